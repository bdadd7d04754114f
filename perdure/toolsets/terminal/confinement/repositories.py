"""Git's hooks and settings, which name programs that run outside the sandbox when a person next uses git.

A mount keeps those that exist read-only. It cannot cover a repository that a command makes, so that is disarmed after.
"""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

SET_ASIDE = ".refused"
_MAX_FOLDERS = 5000
_MAX_BYTES = 1_000_000
_NOT_SEARCHED = {".git", "node_modules", "site-packages", "__pycache__"}
_SECTION = re.compile(r'\[([\w.-]+)(?: "[^"\\\r]*")?\]')
_SETTING = re.compile(r"([A-Za-z][\w-]*)\s*(?:=.*)?(?<!\\)")
_HARMLESS = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|precomposeunicode|autocrlf|eol"
    r"|sparsecheckout\w*|quotepath|worktree)|remote\.(url|pushurl|fetch|push|tagopt|mirror|promisor|partialclonefilter)"
    r"|(branch|user|extensions|init|pull|push|fetch|advice|color|index|rerere)\.[\w-]+|submodule\.(url|active|branch)"
    r"|(commit|tag)\.gpgsign|gc\.auto|merge\.(ff|conflictstyle)|lfs\.repositoryformatversion"
)


def walk(workspace: Path, skipped: Iterable[str] = ()) -> Iterator[os.DirEntry[str]]:
    """What is in the workspace, from the top down, as far as a command can wait for."""
    pending, skipped = deque([str(workspace)]), set(skipped)
    for _ in range(_MAX_FOLDERS):
        if not pending:
            return
        with suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in entries:
                yield entry
                if entry.is_dir(follow_symlinks=False) and not (entry.name in _NOT_SEARCHED or entry.path in skipped):
                    pending.append(entry.path)


def text_of(path: Path) -> str:
    """Empty for what is not a regular file, such as a pipe that would never end."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return os.fsdecode(file.read(_MAX_BYTES))
    return ""


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(str(path).replace("\0", "")))


def git_folders(dot_git: Path) -> list[Path]:
    """The folder that a `.git` is or points to, and then the one that it shares with other worktrees, if it does."""
    pointer = text_of(dot_git).removeprefix("gitdir:").strip()
    own = real(dot_git.parent / pointer if pointer else dot_git)
    shared = text_of(own / "commondir").strip()
    return [each for each in [own, *([real(own / shared)] if shared else [])] if os.path.isdir(each)]  # noqa: PTH112


def writable_git_folders(roots: list[Path], skipped: Iterable[str]) -> list[Path]:
    """`roots` are the workspace, and then the git folders outside it that are its own."""
    found = roots[1:]
    for entry in walk(roots[0], skipped):
        if entry.name == ".git":
            found += git_folders(Path(entry))
        elif entry.name == "HEAD" and os.path.isdir(Path(entry).with_name("objects")):  # noqa: PTH112 (a bare one)
            found.append(Path(entry).parent)
    found += [real(each) for root in found for each in (*root.glob("worktrees/*"), *root.glob("modules/*"))]
    found += [shared for root in roots[1:] for shared in git_folders(root)]
    return [each for each in dict.fromkeys(found) if any(map(each.is_relative_to, roots))]


def fingerprints(folders: Iterable[Path]) -> set[str]:
    """Of each hook and setting. They do not say where it is, so a repository may be moved or copied."""
    return {each for folder in folders for each in hook_fingerprints(folder) | config_fingerprints(folder)}


def hook_fingerprints(folder: Path) -> set[str]:
    return {_of_hook(hook) for hook in _hooks(folder)}


def config_fingerprints(folder: Path) -> set[str]:
    return {f"{section} {line}" for file in configs(folder) for section, line in _lines(text_of(file))}


def disarm(folders: Iterable[Path], known: set[str]) -> Iterator[Path]:
    """Turn off the hooks and the settings that may run a program, unless they are known. Yields what was changed."""
    for folder in folders:
        for hook in _hooks(folder):
            if _of_hook(hook) not in known and set_aside(hook):
                yield hook
        for file in configs(folder):
            lines = list(_lines(text_of(file)))
            kept = [line if f"{at} {line}" in known or _is_harmless(at, line) else f"# {line}" for at, line in lines]
            is_cut = sum(len(line) + 1 for _, line in lines) > _MAX_BYTES // 4
            if (is_cut or kept != [line for _, line in lines]) and set_aside(file):
                with suppress(OSError), file.open("xb") as new:
                    new.write(os.fsencode("\n".join(kept)))
                yield file


def set_aside(path: Path) -> bool:
    """Nothing is deleted, since a person may have made it while the command ran."""
    with suppress(OSError):
        if not os.access(path.parent, os.W_OK):
            path.parent.chmod(0o755)
        is_taken = os.path.lexists(f"{path}{SET_ASIDE}")
        path.rename(f"{path}{f'.{os.urandom(4).hex()}' * is_taken}{SET_ASIDE}")
        return True
    return False


def configs(folder: Path) -> list[Path]:
    return [folder / "config", folder / "config.worktree"]


def _hooks(folder: Path) -> list[Path]:
    with suppress(OSError):
        if (hooks := folder / "hooks").is_symlink():
            return [hooks]
        if not os.access(hooks, os.R_OK):  # Git could still run what is in there.
            return [hooks] if hooks.exists() else []
        return [each for each in hooks.iterdir() if "." not in each.name]
    return []


def _of_hook(hook: Path) -> str:
    with suppress(OSError):
        return f"{hook.name} -> {hook.readlink()}"
    return f"{hook.name} {sha256(os.fsencode(text_of(hook))).hexdigest()}"


def _lines(config: str) -> Iterator[tuple[str, str]]:
    """Each line with its section, which is empty after a heading that is not plain."""
    section = ""
    for line in config.split("\n"):
        if line.strip().startswith("["):
            section = found[1].lower() if (found := _SECTION.fullmatch(line.strip())) else ""
        yield section, line


def _is_harmless(section: str, line: str) -> bool:
    if not (line := line.strip()) or line[0] in "#;" or _SECTION.fullmatch(line):
        return True
    return bool((found := _SETTING.fullmatch(line)) and _HARMLESS.fullmatch(f"{section}.{found[1].lower()}"))
