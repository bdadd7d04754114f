"""Where Perdure keeps its files on this machine, and whose they are."""

import fcntl
import getpass
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from .errors import PerdureError

FOLDERS = ("background", "calls", "launches", "processes", "rehearsals", "sandbox", "server")


def home(name: str = "") -> Path:
    """`PERDURE_HOME` or a folder in it, made if it is missing. Transcripts are private, and so are these folders.

    A `PERDURE_HOME` that was there before is the user's, and keeps its mode.
    """
    root = Path(os.environ.get("PERDURE_HOME") or platformdirs.user_data_dir("perdure")).expanduser().absolute()
    try:
        if not (folder := root / name).is_dir():
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise PerdureError(f"Cannot use {root}: {error.strerror}. Set PERDURE_HOME to a folder of yours.") from None
    make_private(*(root / each for each in ([name] if name else FOLDERS)))
    return folder


def make_private(*paths: Path) -> None:
    """Leave them to their owner alone. What is missing, another user's, or only linked to stays as it is."""
    for path in paths:
        with suppress(OSError):
            if (mode := path.lstat().st_mode) & 0o077 and not stat.S_ISLNK(mode):
                path.chmod(stat.S_IMODE(mode) & ~0o077)


def scratch(call_key: str, generation: int) -> Path:
    """A call's own folder on this host. A detached call leaves a file `ended` there."""
    return home("calls") / f"{call_key}-{generation}"


def cache() -> Path:
    """Downloads, shared by every home."""
    return platformdirs.user_cache_path("perdure", ensure_exists=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock that the system frees if this process dies."""
    with open(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def remove(folder: Path) -> None:
    """Also what a program has made read-only, as Go does with its modules."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in [".", *names]):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def login_name() -> str:
    """Empty if the system has none for this user, as in some containers."""
    with suppress(OSError, KeyError):
        return getpass.getuser()
    return ""
