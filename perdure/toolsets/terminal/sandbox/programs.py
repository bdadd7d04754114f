"""The programs that are installed in hidden places. Only the parts that they need are shown, not their folders."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import perdure

from .view import View

_PARTS = {
    "": "bin sbin lib lib32 lib64 libexec include share pyvenv.cfg node_modules install/global",
    "shims": "shims versions version plugins installs pyenv.d rbenv.d",
    "conda-meta": "conda-meta condabin envs ssl etc/profile.d etc/conda",
    "toolchains": "toolchains settings.toml",
    "nvm.sh": "nvm.sh versions alias",
    "candidates": "candidates",
    "tools/image": "tools",
    "bin/cargo": "env",
    "bin/go": "pkg src api go.env VERSION",
    "bin/java": "conf release jmods",
    "bin/mvn": "boot conf/logging",
}
"""What an installation needs, by a path in it that tells its kind."""
_PREFIXES = ".pyenv .nvm .rustup .rbenv .asdf .volta .sdkman .local/share/mise".split()
_WHOLE = """
.local/lib .local/include .local/share/uv/python .local/share/uv/tools .local/share/pipx/venvs .local/share/pipx/shared
.local/pipx/venvs .local/pipx/shared .local/share/pnpm/global .local/share/virtualenvs .local/share/gem/ruby .gem/ruby
.cache/ms-playwright .cache/pypoetry/virtualenvs .tool-versions .python-version .nvmrc .config/git/ignore
.config/git/attributes
""".split()
_PREFIX_VARIABLES = """
VIRTUAL_ENV CONDA_PREFIX MAMBA_ROOT_PREFIX PYENV_ROOT NVM_DIR RUSTUP_HOME RBENV_ROOT ASDF_DIR ASDF_DATA_DIR VOLTA_HOME
SDKMAN_DIR MISE_DATA_DIR PYTHONHOME PYTHONUSERBASE M2_HOME MAVEN_HOME GRADLE_HOME
""".split()
_PATH_VARIABLES = """
PYTHONPATH NODE_PATH PERL5LIB CLASSPATH *LIBRARY_PATH CPATH *_INCLUDE_PATH PKG_CONFIG_PATH GOROOT JAVA_HOME DOTNET_ROOT
GEM_HOME GEM_PATH R_HOME R_LIBS* ANDROID_HOME ANDROID_SDK_ROOT PLAYWRIGHT_BROWSERS_PATH UV_PYTHON_INSTALL_DIR UV_PYTHON
SSL_CERT_* *_CA_BUNDLE *_CA_CERTS *_CAINFO *_CAFILE PIP_CERT *_FIND_LINKS *_CONSTRAINT *_INDEX_URL UV_*INDEX CC CXX
""".split()
_LOGINS = (
    "credentials* .credentials* .npmrc etc/npmrc node/*/etc/npmrc .condarc */.condarc pip.conf .netrc .env".split()
)
"""Where a token may lie in what is shown."""


def show_programs(view: View, environment: Mapping[str, str], home: Path, passed: Iterable[str]) -> None:
    """`passed` names the variables that the agent's settings give to commands. What they point to is wanted too."""
    shower = _Shower(view, home)
    prefixes = [*(home / name for name in _PREFIXES), Path(sys.prefix), Path(sys.base_prefix)]
    for prefix in prefixes + [Path(environment[name]) for name in _PREFIX_VARIABLES if name in environment]:
        shower.installation(prefix)
    package = Path(perdure.__file__).parent
    for path in (*(home / name for name in _WHOLE), package, package / "workflows", package / "activities"):
        shower.whole(path)
    for name, value in environment.items():
        if name in passed or any(fnmatchcase(name.upper(), pattern) for pattern in _PATH_VARIABLES):
            for path in paths_in(value, home):
                shower.whole(path)
    for folder in map(Path, dict.fromkeys(environment.get("PATH", "").split(":"))):
        shower.folder_of_programs(folder)


def paths_in(text: str, home: Path) -> list[Path]:
    """The absolute paths among its words. Other URLs than `file:` are none."""
    text = re.sub(r"\w+://\S*", "", re.sub(r"(git\+)?file://", " ", text))
    words = re.findall(r"(?<![^\s:=,\"'\[])~?/[^\s:,\"'\]]+", text)
    return [home / word[2:] if word.startswith("~") else Path(word) for word in words]


class _Shower:
    def __init__(self, view: View, home: Path) -> None:
        self._view, self._seen = view, set[Path]()
        self._mixed = {Path(os.path.realpath(home / name)) for name in ("", ".local", ".config", ".local/share")}
        """Folders that hold much besides programs."""

    def whole(self, path: Path) -> None:
        if (found := self._unseen(path)) and os.path.lexists(found):
            self._view.show(found)
            for login in (each for pattern in _LOGINS for each in found.glob(pattern)) if found.is_dir() else ():
                if login.is_file() and not login.is_symlink() and login.suffix not in (".py", ".js"):
                    self._view.hide(login)

    def installation(self, prefix: Path) -> None:
        if (found := self._unseen(prefix)) and found not in self._seen and os.path.isdir(found):  # noqa: PTH112
            self._seen.add(found)
            kinds = [parts for sign, parts in _PARTS.items() if os.path.lexists(found / sign)]
            for part in [*" ".join(kinds).split(), *(each.name for each in found.glob("*-conda*-linux-*"))]:
                if os.path.lexists(found / part):
                    self.whole(found / part)
            self._program(found / "bin" / "python")

    def folder_of_programs(self, folder: Path) -> None:
        if not (found := self._view.follow(folder)) or self._view.is_writable(found):
            return
        is_hidden, is_plain = not self._view.is_visible(found), found.name in ("bin", "sbin", "shims", "condabin")
        if is_plain:
            self.installation(found.parent)
            self.whole(found)
        else:  # It may be any folder, so only its programs are shown.
            self.installation(found)
        with suppress(OSError), os.scandir(found) as entries:
            for entry in entries:
                is_system_link = not is_hidden and entry.is_symlink()
                if is_system_link and not re.match(r"/(?!usr/|etc/|s?bin/|lib)", os.readlink(entry)):  # noqa: PTH115
                    continue
                if (is_hidden or is_system_link) and entry.is_file() and os.access(entry, os.X_OK):
                    self._program(Path(entry))

    def _program(self, path: Path) -> None:
        """With the installation that it is a link into, and its interpreter."""
        if not (found := self._view.follow(path)) or found in self._seen or self._view.is_writable(found):
            return
        self._seen.add(found)
        if packages := [each for each in found.parents if each.name == "node_modules"]:
            self.whole(packages[-1])
        self.installation(found.parent.parent if found.parent.name == "bin" else found.parent)
        self._view.show(found)
        with suppress(OSError), found.open("rb") as file:
            if named := re.match(rb"#! ?(?:/bin/sh\n'''exec' ['\"]?)?(/[^\s'\"\0]+)", file.read(300)):
                if (interpreter := Path(os.fsdecode(named[1]))).parent.name == "bin":
                    self.installation(interpreter.parent.parent)
                self._program(interpreter)

    def _unseen(self, path: Path) -> Path | None:
        found = self._view.follow(path)
        is_too_much = not found or any(each.is_relative_to(found) for each in self._mixed)
        return None if not found or is_too_much or self._view.is_visible(found) else found
