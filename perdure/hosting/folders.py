"""A folder that belongs to one family of runs.

Its mark lies beside it, and so is wherever the folder is: on one host, or on a volume that several share.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from perdure.home import locked, remove
from perdure.protocol.values import Value
from perdure.store import Store

_MARKS = ".perdure"


class Mark(Value):
    family: str = ""
    is_made: bool = False
    """Whether Perdure made the folder, and so may remove it."""
    is_ready: bool = False
    execution: str = ""
    """The workflow that launched `prepare`."""


@dataclass
class RunFolder:
    path: Path

    def beside(self, what: str) -> Path:
        return self.path.parent / _MARKS / f"{self.path.name}.{what}"

    def mark(self) -> Mark:
        with suppress(OSError, ValueError):
            return Mark.model_validate_json(self.beside("mark").read_bytes())
        return Mark()

    def set_mark(self, mark: Mark) -> None:
        (draft := self.beside("new")).write_bytes(mark.to_json())
        draft.replace(self.beside("mark"))

    @contextmanager
    def held(self) -> Iterator[None]:
        lock = self.beside("lock")
        with ExitStack() as stack:
            while True:  # The folder of marks goes with the last of them, perhaps just now.
                if not lock.parent.is_dir():
                    lock.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):
                    stack.enter_context(locked(lock))
                    if lock.exists():
                        break
            yield

    def remove_for(self, family: str) -> bool:
        """Gives whether it is gone. A later run with the same id may have taken it over."""
        if self.mark().family != family:
            return False
        with self.held():
            if (mark := self.mark()).family != family:
                return False
            for folder in [self.beside("prepare"), self.beside("draft"), *[self.path] * mark.is_made]:
                remove(folder)
            if mark.is_made and os.path.lexists(self.path):
                return False
            for what in ("mark", "lock"):
                self.beside(what).unlink(missing_ok=True)
        with suppress(OSError):  # It holds other runs' marks.
            (self.path.parent / _MARKS).rmdir()
        return True


def remove_left_folders(store: Store, since: float) -> None:
    """Those of deleted runs that are on this host."""
    for left in store.folders.left(since):
        with suppress(OSError):  # It is another user's, whose worker will remove it.
            if RunFolder(left.path).remove_for(left.family):
                store.folders.forget(left)
