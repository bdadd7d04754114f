"""Reading and saving the files that a run has delivered."""

from collections.abc import Sequence
from pathlib import Path

from perdure.errors import NotFound, PerdureError
from perdure.protocol.text import command_line, preview
from perdure.store import Store
from perdure.store.runs import RunRow


def read_file(store: Store, row: RunRow, name: str) -> bytes:
    if file := next((each for each in row.status.files if each.name == name), None):
        return store.objects.transcripts(row.family).file(file.ref)
    raise NotFound(f"Run {row.id} has delivered no file {preview(name)}. See: {command_line('files', row.id)}")


def save_files(store: Store, row: RunRow, folder: Path) -> Sequence[Path]:
    """A model chose their names, so none takes the place of a file that is there."""
    paths = [folder / each.name for each in row.status.files]
    try:
        for path in (path for path in paths if path.exists() or path.is_symlink()):
            if not path.is_file() or path.read_bytes() != read_file(store, row, path.name):
                raise PerdureError(f"Nothing was saved: {path} exists, and differs. Name another folder.")
        for path in (path for path in paths if not path.exists()):
            folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(read_file(store, row, path.name))
    except OSError as error:
        raise PerdureError(f"Cannot write in {folder}: {error.strerror}.") from None
    return paths
