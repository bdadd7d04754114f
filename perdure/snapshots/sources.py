"""Filling a run's own folder from `workspace_from`: a git repository, or any other folder."""

import os
import re
import subprocess
from pathlib import Path

from perdure.agent import Agent
from perdure.errors import PerdureError
from perdure.masking import masked_preview
from perdure.protocol.limits import MAX_PREPARE_SECONDS

from .copying import CannotCopy, copy_folder

_REMOTE = re.compile(r"\w+://|[\w.-]+@[\w.-]+:")
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")


def check_source(agent: Agent) -> None:
    """Raises `PerdureError` for one that is plainly not there."""
    if not (source := agent.workspace_from) or _REMOTE.match(source):
        return
    if not (folder := agent.path(source)).is_dir():
        raise PerdureError(f"workspace_from: {folder} is not a folder.")
    if folder == _shared_by_runs(agent):
        raise PerdureError('workspace_from: it would hold the other runs\' folders. Try workspace = "runs/{run_id}".')


def fill_from_source(agent: Agent, draft: Path, place: Path, left_out: set[Path]) -> None:
    """Make `draft`, which will be renamed to `place`. Raises `PerdureError`."""
    check_source(agent)
    if not (source := agent.workspace_from):
        draft.mkdir()
    elif _REMOTE.match(source):
        _clone(source, draft)
    elif _is_repository(folder := agent.path(source)):
        _clone(str(folder), draft)
    else:
        try:
            copy_folder(folder, draft, place, {*left_out, _shared_by_runs(agent)}, with_caches=False)
        except CannotCopy as error:
            raise PerdureError(f"workspace_from cannot be copied: {error}.") from None


def _shared_by_runs(agent: Agent) -> Path:
    return agent.path(str(agent.workspace).partition("{run_id}")[0] + "name").parent


def _is_repository(folder: Path) -> bool:
    return (folder / ".git").exists() or all((folder / name).exists() for name in ("HEAD", "objects", "refs"))


def _clone(source: str, draft: Path) -> None:
    """With no hard links, through which a command could damage the original."""
    environment = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
    try:
        subprocess.run(
            ["git", "clone", "--quiet", "--no-hardlinks", "--", source, str(draft)],
            env=environment | {"GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,  # Or ssh would ask on the worker's terminal.
            timeout=MAX_PREPARE_SECONDS,
            check=True,
        )
    except subprocess.CalledProcessError as error:
        raise PerdureError(
            f"workspace_from cannot be cloned: {masked_preview(os.fsdecode(error.stderr), 500)}"
        ) from None
    except subprocess.TimeoutExpired:
        raise PerdureError(f"workspace_from was not cloned within {MAX_PREPARE_SECONDS:,} seconds.") from None
    except FileNotFoundError:
        raise PerdureError("workspace_from is a git repository, and this worker has no git. Install it.") from None
