"""What a snapshot costs, on 5,000 files under a typical .gitignore."""

import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import sqlalchemy as sql

from perdure.masking import Secrets
from perdure.snapshots.recorder import Recorder
from perdure.store import Store, tables

FILES = 5000
IGNORED = [f"{pattern}{n}" for pattern in ("*.tmp", "build", "/out", "**/cache") for n in range(25)]


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def fill(workspace: Path) -> None:
    words = random.Random(0)
    for number in range(FILES):
        (folder := workspace / f"package{number % 20}" / f"module{number % 500}").mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.py").write_text(" ".join(f"w{words.randrange(5000)}" for _ in range(1000)))
    (workspace / ".gitignore").write_text("\n".join(IGNORED))
    time.sleep(2.1)  # Files that have only just changed are always read.


def main(folder: Path, store: Store) -> None:
    fill(workspace := folder / "work")

    def snapshot(recorder: Recorder, run: str) -> None:
        row = recorder.begin(run, 1, "1.1", run, 0, workspace)
        assert row.before, row.problem

    def stored_bytes() -> int:
        total = sql.select(sql.func.sum(sql.func.length(tables.blobs.c.body)))
        return int(store.database.read(lambda db: db.scalar(total)))

    recorder = Recorder(store, Secrets())
    first, first_bytes = cpu_seconds(lambda: snapshot(recorder, "first")), stored_bytes()
    unchanged = statistics.median(cpu_seconds(lambda: snapshot(recorder, "first")) for _ in range(11))
    floor = statistics.median(cpu_seconds(lambda: [path.lstat() for path in workspace.rglob("*")]) for _ in range(5))
    second = cpu_seconds(lambda: snapshot(Recorder(store, Secrets()), "second"))
    print(f"First snapshot of {FILES:,} files: {first:.2f} s of CPU, {first_bytes:,} bytes of content stored")
    print(f"Unchanged: {unchanged:.3f} s of CPU, {unchanged / floor:.1f} times a bare listing with lstat")
    print(f"A second run, on a new worker: {second:.2f} s of CPU, {stored_bytes() - first_bytes:,} bytes more")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.environ["PERDURE_HOME"] = f"{name}/home"
        with closing(Store(f"sqlite:///{name}/store.db")) as opened:
            main(Path(name).resolve(), opened)
