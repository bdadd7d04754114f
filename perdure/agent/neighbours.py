"""Letting a user's file import the modules beside it, even if another agent has modules of the same names.

A folder goes at the end of `sys.path`, and usually that is all. If another agent's folder has one of its names
already, its files get an `__import__` of their own, which finds those names in a package made of the folder.
"""

import builtins
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

from perdure.protocol.values import digest

_agent_folders: set[Path] = set()
_opened: dict[Path, "_Apart | None"] = {}


def note_agent_folder(folder: Path) -> None:
    """All that lies beneath it is one agent's, and shares its modules."""
    _agent_folders.add(folder.resolve())


def let_import_neighbours(module: ModuleType, folder: Path) -> None:
    """Call this before the module runs."""
    if folder not in _opened:
        names = _names_in(folder)
        others = {other for other in (*_opened, *_agent_folders) if _owner(other) != _owner(folder)}
        taken = {name for name in names if others and others & _found_in(name)}
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
        _opened[folder] = apart = _Apart(folder, names, taken) if taken else None
        if apart:
            apart.install()
    if apart := _opened[folder]:
        vars(module)["__builtins__"] = apart.builtins


class _Apart:
    """The importer of a folder whose names `taken` mean another agent's modules to the rest of the process."""

    def __init__(self, folder: Path, names: set[str], taken: set[str]) -> None:
        self._folder, self._names, self._taken = folder, names, taken
        self._package = f"perdure_folder_{digest(str(folder), chars=8)}"
        self.builtins = vars(builtins) | {"__import__": self._import}

    def install(self) -> None:
        spec = ModuleSpec(self._package, None)
        spec.submodule_search_locations = [str(self._folder)]
        sys.modules[self._package] = importlib.util.module_from_spec(spec)
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """The folder's modules import as its first file does, so that one of them can import another."""
        top = name.partition(".")[0]
        if name in self._taken:  # Or a package here would win over another agent's that has no __init__.py.
            return PathFinder.find_spec(name, [entry for entry in sys.path if entry != str(self._folder)])
        if top != self._package and top not in self._names:
            return None
        spec = PathFinder.find_spec(name, path)
        if not spec or not isinstance(spec.loader, SourceFileLoader) or top in sys.stdlib_module_names:
            return None
        own = self._folder if top == self._package else self._folder / top
        if not (file := Path(spec.loader.path)).with_suffix("").is_relative_to(own):
            return None
        spec.loader = _Loader(name, str(file), self.builtins)
        return spec

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        if level or (top := name.partition(".")[0]) not in self._taken:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{top}"]


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, own_builtins: dict[str, object]) -> None:
        super().__init__(name, path)
        self._builtins = own_builtins

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)


def _owner(folder: Path) -> Path:
    return next((each for each in (folder, *folder.parents) if each in _agent_folders), folder)


def _names_in(folder: Path) -> set[str]:
    """What Python could import from the folder. Any folder in it may be a package."""
    names = {path.stem for path in folder.glob("*.py")} | {path.name for path in folder.glob("*/")}
    return {name for name in names if name.isidentifier() and not name.startswith("__")}


def _found_in(name: str) -> set[Path]:
    """The folders in which a plain `import name` finds it."""
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            places = spec.submodule_search_locations or ([spec.origin] if spec.origin and spec.has_location else [])
            return {Path(place).parent.resolve() for place in places}
    return set()
