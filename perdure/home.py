"""Where Perdure keeps its files on this machine."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from .errors import PerdureError


def home(*inside: str) -> Path:
    """`PERDURE_HOME` or a folder in it, made if it is missing. Transcripts are private, so only its owner may enter."""
    root = Path(os.environ.get("PERDURE_HOME") or platformdirs.user_data_dir("perdure")).expanduser().absolute()
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        root.joinpath(*inside).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PerdureError(f"Cannot use {root}: {error.strerror}. Set PERDURE_HOME to a folder of yours.") from None
    return root.joinpath(*inside)


def scratch(call_key: str, generation: int) -> Path:
    """A call's own folder on this host. A detached call leaves a file `ended` there."""
    return home("calls") / f"{call_key}-{generation}"


def cache() -> Path:
    """Downloads, shared by every home."""
    return platformdirs.user_cache_path("perdure", ensure_exists=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock that the system frees if this process dies."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
