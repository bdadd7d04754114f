"""Reading agent files and the Python files that they name."""

import difflib
import importlib.util
import sys
import tomllib
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from perdure.errors import PerdureError
from perdure.protocol.values import digest

from .neighbours import let_import_neighbours, note_agent_folder
from .settings import Agent

DEFAULT_FILE = Path("agent.toml")


def load_agent(path: Path | str | None = None) -> Agent:
    """The agent in a TOML or Python file. With no path: `agent.toml` if it is there, else the defaults."""
    if path is None and not DEFAULT_FILE.exists():
        return Agent()
    path = Path(path or DEFAULT_FILE)
    if path.is_dir():
        path /= DEFAULT_FILE
    if not path.is_file():
        raise PerdureError(f"There is no agent file {path}. `perdure init` writes one.")
    note_agent_folder(folder := path.absolute().parent)
    agent = _from_python(path) if path.suffix == ".py" else _from_toml(path)
    agent = agent.model_copy(update={"folder": folder / agent.folder if "folder" in agent.model_fields_set else folder})
    agent._file = path.absolute()
    return agent


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise PerdureError(f"Cannot read {path}: {error.strerror}.") from None


def decode(data: bytes, name: str) -> str:
    """Text as any editor or shell saves it."""
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        return text.replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise PerdureError(f"{name}, line {line}: this is not UTF-8. Save it as UTF-8.") from None


def _from_toml(path: Path) -> Agent:
    try:
        return Agent.model_validate(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise PerdureError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise PerdureError(f"{path}: {_explain(error)}") from None


def _from_python(path: Path) -> Agent:
    agents = {id(value): value for value in vars(load_module(path)).values() if isinstance(value, Agent)}
    if len(agents) != 1:
        raise PerdureError(f"{path} must define exactly one Agent, and it has {len(agents)}.")
    return agents.popitem()[1]


def load_module(path: Path) -> ModuleType:
    """Import a user's file once, under a name that cannot clash. It can import its neighbours."""
    path = path.resolve()
    name = f"perdure_user_{digest(str(path), chars=8)}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or not spec or not spec.loader:
        raise PerdureError(f"There is no Python file {path}.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    let_import_neighbours(module, path.parent)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, ValidationError) and error.title == Agent.__name__:
            cause = _explain(error)
        raise PerdureError(f"{path} does not import{f', at line {lines[-1]}' if lines else ''}: {cause}") from None
    return module


def _explain(error: ValidationError) -> str:
    problems = {}
    for problem in error.errors():
        # Pydantic also puts the names of a union's members in the place.
        place = [str(part) for part in problem["loc"] if not isinstance(part, str) or "[" not in part]
        key = ".".join(place)
        if problem["type"] == "extra_forbidden":
            problems[key] = f'unknown key "{key}".{_suggestion(place)}'
        elif key == "tool":
            problems[key] = 'tool: this is for tables such as [tool.search]. Did you mean "tools"?'
        else:
            problems.setdefault(key, f"{key}: {problem['msg'].removeprefix('Value error, ')}.".removeprefix(": "))
    return "\n".join(problems.values())


def _suggestion(place: list[str]) -> str:
    table: type[BaseModel] = Agent
    for part in place[:-1]:
        if field := table.model_fields.get(part):
            table = _table_in(field.annotation) or table
    if close := difflib.get_close_matches(place[-1], table.model_fields, 1):
        return f' Did you mean "{close[0]}"?'
    if place[-1] in Agent.model_fields:
        return " It belongs at the top, before the first [table]."
    for name, field in Agent.model_fields.items():
        if (other := _table_in(field.annotation)) and place[-1] in other.model_fields:
            return f" It belongs under [{name}]."
    return f" The keys here are: {', '.join(table.model_fields)}."


def _table_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_table_in, get_args(annotation))), None)
