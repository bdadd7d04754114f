"""The private copy of a workspace in which a rehearsal works.

It is only a cache of the workspace and the rehearsal's snapshots. So any host can make it again, and it goes when the
rehearsal ends.
"""

import os
import socket
from contextlib import suppress
from pathlib import Path

from perdure.home import home, locked, remove
from perdure.protocol.values import digest
from perdure.store import Store

from .carrying import carry, changes_of
from .copying import CannotCopy, copy_folder, own_paths
from .trees import Trees

_NAME = "workspace"
_CLOCK_SLACK_SECONDS = 0.01
_SMALLER = " Give the agent a smaller `workspace`."


class Copies:
    def __init__(self, store: Store) -> None:
        self._store, self._folder = store, home().resolve() / "rehearsals" / store.database.id

    def place(self, family: str, workspace: Path) -> Path:
        """Its parent folder is its own too."""
        return self._folder / family / digest(str(workspace), chars=8) / _NAME

    def families(self) -> list[str]:
        """Those that have a copy on this host."""
        return [each.name for each in self._folder.glob("*")]

    def drop(self, family: str) -> None:
        with suppress(FileNotFoundError):  # In one step, so that nobody finds half of it.
            remove((self._folder / family).rename(self._folder / f"{family}.{os.urandom(4).hex()}"))

    def prepare(self, family: str, workspace: Path, *, with_caches: bool) -> None:
        """Make the copy unless it is there, and bring it up to date. Raises `CannotCopy` if it is too large.

        Only commands need the caches, such as a virtualenv.
        """
        home("rehearsals")
        (copy := self.place(family, workspace)).parent.mkdir(parents=True, exist_ok=True)
        with locked(copy.with_name("lock")):
            if copy.exists():
                self._catch_up(family, copy, is_new=False)
                return
            remove(draft := copy.with_name("draft"))
            copy.with_name("carried").unlink(missing_ok=True)
            self._copy(workspace, draft, with_caches)
            self._catch_up(family, draft, is_new=True)
            draft.rename(copy)

    def _catch_up(self, family: str, copy: Path, *, is_new: bool) -> None:
        """Make the changes that the rehearsal made in an earlier copy, or on another host."""
        snapshots, log = self._store.snapshots, copy.with_name("carried")
        known = set(log.read_text().split()) if log.exists() else set()
        rows = [row for row in snapshots.of_family(family) if Path(row.workspace).parent.name == copy.parent.name]
        for row in rows:
            if row.ended and row.id not in known and (is_new or row.host != socket.gethostname()):
                carry(trees := Trees(snapshots.get), changes_of(trees, row), copy)
                with log.open("a") as file:
                    file.write(f"{row.id}\n")

    def _copy(self, workspace: Path, draft: Path, with_caches: bool) -> None:
        try:
            copy_folder(workspace, draft, draft.with_name(_NAME), own_paths(self._store), with_caches=with_caches)
        except CannotCopy as error:
            raise CannotCopy(f"A rehearsal copies its workspace, and {error}.{_SMALLER * error.is_too_large}") from None


def has_new_history(copy: Path, since: float) -> bool:
    """Whether git has moved a branch or a tag there, which no snapshot shows."""
    with suppress(OSError):
        refs = [*copy.glob(".git/HEAD"), *copy.glob(".git/refs/heads/**/*"), *copy.glob(".git/refs/tags/**/*")]
        return any(each.lstat().st_mtime > since - _CLOCK_SLACK_SECONDS for each in refs if each.is_file())
    return False
