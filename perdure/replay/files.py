"""Cases as files: one for each run, in JSON that suits a repository."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from perdure.agent import Agent
from perdure.agent.loading import read_text
from perdure.errors import PerdureError
from perdure.masking import Secrets
from perdure.protocol.text import clean, map_text, visible
from perdure.protocol.values import Json, digest, explain

from .cases import FORMAT, Case
from .secrets import masked_case


def save_cases(cases: Iterable[Case], folder: Path, agent: Agent) -> list[Path]:
    """Gives the files that are new. One that is there stays, since a person may have edited it."""
    written, secrets = [], Secrets(agent.key_names())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for case in cases:
            if not (path := folder / _file_name(case.id)).exists():
                data = masked_case(case, secrets) | {"id": case.id}
                text = json.dumps(data, ensure_ascii=False, indent=2, default=str)
                path.write_text(f"{visible(text)}\n", encoding="utf-8")
                written.append(path)
    except OSError as error:
        raise PerdureError(f"Cannot save cases in {folder}: {error.strerror}.") from None
    return written


def _file_name(run_id: str) -> str:
    """Two ids must not share one, even where a file system ignores case."""
    plain = re.sub(r"[^a-z\d._-]|^\.", "_", run_id.lower())[:100]
    return f"{plain}.json" if plain == run_id else f"{plain}-{digest(run_id, chars=6)}.json"


def case_files(path: Path) -> list[Path]:
    """The file itself, or those in the folder and below it."""
    if path.is_file():
        return [path]
    found = (each for each in path.rglob("*.[jJ][sS][oO][nN]") if not re.search(r"/\.", f"/{each.relative_to(path)}"))
    if not (files := sorted(found)):
        raise PerdureError(f"There are no cases in {path}. To write some: perdure replay --save FOLDER")
    return files


def load_case(path: Path) -> Case:
    try:
        data = map_text(json.loads(read_text(path), object_pairs_hook=_without_repeats), clean)
        if not isinstance(data, dict) or not isinstance(number := data.get("format"), int):
            raise ValueError(f'it must be a JSON object that has "format": {FORMAT}')
        if number > FORMAT:
            raise ValueError(f"it has format {number}, which needs a later release of Perdure")
        return Case.model_validate(data)
    except (ValueError, RecursionError) as error:
        why = explain(error) if isinstance(error, ValueError) else "it is nested too deeply"
        raise PerdureError(
            f"{path} cannot be read as a case: {why}. Mend it, or delete it and save it again."
        ) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f'"{next(name for name in found if names.count(name) > 1)}" is given twice')
    return found
