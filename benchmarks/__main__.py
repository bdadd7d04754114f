"""Runs each benchmark in a process of its own, and saves what it prints. After a break, it goes on with the rest."""

import argparse
import hashlib
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
_OWN = "tokens snapshots documents origins stop sandbox listing effects batch replay streams hooks"
_ON_A_RIG = (
    "speed effect concurrent stored kill streaming crowd heartbeats billed billed_effects turns waiting overload long"
)
_CODE = ("perdure", "workflows", "activities", "benchmarks", "constraints.txt")
_TIMEOUT_SECONDS = 2700
_CLEANUP_SECONDS = 30


def commands() -> dict[str, list[str]]:
    """The peers' libraries have an environment of their own."""
    with_peers = str(ROOT / "benchmarks/.venv/bin/python")
    on_a_rig = {name: [with_peers, "-m", "benchmarks.speed", name] for name in _ON_A_RIG.split()}
    return on_a_rig | {name: [sys.executable, "-m", f"benchmarks.{name}"] for name in _OWN.split()}


def code_version() -> str:
    """Results of other code are never taken for this one's."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", *_CODE]
    files = [ROOT / name for name in sorted(subprocess.check_output(listing, cwd=ROOT, text=True).splitlines())]
    return hashlib.sha256(b"".join(each.read_bytes() for each in files if each.is_file())).hexdigest()[:12]


def run_missing(wanted: dict[str, list[str]], folder: Path, seconds: float = _TIMEOUT_SECONDS) -> list[str]:
    """Gives the names of those that failed."""
    folder.mkdir(parents=True, exist_ok=True)
    failed = []
    for name, argv in wanted.items():
        print(f"\n## {name}\n", flush=True)
        if not (result := folder / f"{name}.txt").exists():
            began, draft = time.monotonic(), result.with_suffix(".log")
            if problem := _run(argv, draft, seconds):
                failed.append(name)
                print(f"It {problem}. Its output so far is in {draft}")
                continue
            draft.write_text(f"{draft.read_text()}\n(Took {time.monotonic() - began:.0f} s.)\n")
            draft.replace(result)
        print(result.read_text(), flush=True)
    return failed


def _run(argv: list[str], output: Path, seconds: float) -> str:
    """Gives what went wrong, if anything did."""
    with output.open("w") as file:
        process = psutil.Popen(argv, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=file, start_new_session=True)
    try:
        return f"exited with {code}" if (code := process.wait(seconds)) else ""
    except psutil.TimeoutExpired:
        return f"took over {seconds:.0f} s"
    finally:
        _end(process)


def _end(process: psutil.Popen) -> None:
    """It is first asked, so that it can stop its servers."""
    with suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        process.send_signal(signal.SIGINT)
        psutil.wait_procs([process], _CLEANUP_SECONDS)
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(known := commands()), default=list(known), metavar="NAME")
    parser.add_argument("--again", action="store_true", help="measure these afresh, although their results are saved")
    options, folder = parser.parse_args(), ROOT / "benchmarks/out" / code_version()
    for name in options.only * options.again:
        (folder / f"{name}.txt").unlink(missing_ok=True)
    failed = run_missing({name: known[name] for name in options.only}, folder)
    print(f"The results are in {folder}." + f" These failed: {', '.join(failed)}." * bool(failed))
    return int(bool(failed))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell has its background jobs ignore it.
    raise SystemExit(main())
