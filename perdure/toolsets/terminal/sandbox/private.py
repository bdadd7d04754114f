"""What a command never sees, and the folders of its own that take the place of /tmp and of the user's caches."""

import os
import pwd
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from perdure.home import FOLDERS, remove
from perdure.home import home as perdure_home
from perdure.protocol.values import digest

from ..confinement.repositories import walk
from .view import View

TMP = Path("/tmp")
_SHARED = ("/home", "/root", "/run", "/var/run", "/var/tmp")
_CACHES = ".cache .config .local/share .local/state .npm .yarn .cargo .conda .m2 .gradle .nuget .bundle go".split()
_MOVES_A_CACHE = re.compile(
    r"(?i)XDG_(CACHE|CONFIG|DATA|STATE)_HOME|XDG_RUNTIME_DIR|(PIP|UV)_CACHE_DIR|NPM_CONFIG_CACHE|GO(PATH|CACHE|MODCACHE)"
    r"|CARGO_(HOME|TARGET_DIR)|GRADLE_USER_HOME|HF_HOME|DENO_DIR|CONDA_PKGS_DIRS|PYTHONPYCACHEPREFIX|TMPDIR|TE?MP"
)
_LEADS_OUT = re.compile(r"(?i)SSH_AUTH_SOCK|DBUS_.*|(WAYLAND_)?DISPLAY|XAUTHORITY|(PIP|NPM_CONFIG)_(HTTPS?_)?PROXY")
_OF_A_PROJECT = re.compile(r"\.(git|gitignore|gitattributes|github|agents|venv|tox|\w+_cache)")
_READ_AT_LOGIN = ".bashrc .bash_profile .bash_login .profile .zshrc .zshenv .zprofile .gitconfig .ssh".split()
_KEY_NAME = re.compile(r"(?i)(.*[._-])?(id_\w+|keys?|secrets?|credentials?|tokens?)|.*\.(pem|p12|pfx|ppk|kdbx)")
_UNUSED_SECONDS = 14 * 86_400


def base_view(workspace: Path, home: Path, store_files: list[Path]) -> View:
    view = View()
    homes = [home]
    with suppress(KeyError):
        homes += [Path(pwd.getpwuid(os.getuid()).pw_dir)] * (os.getuid() >= 1000)  # A service's may be /usr/sbin.
    for path in (*map(Path, _SHARED), *homes, TMP):
        view.hide(path)
    view.let_write(workspace)
    if workspace == home:
        for path in _secrets_of_home(home):
            view.hide(path)
    hide_perdure(view, workspace, store_files)
    return view


def hide_perdure(view: View, workspace: Path, store_files: list[Path]) -> None:
    own = perdure_home().resolve()
    for path in [*store_files, *(map(perdure_home, FOLDERS) if own == workspace else [own])]:
        if view.is_visible(path.resolve()):
            view.hide(path)


def not_to_be_made(workspace: Path, home: Path) -> list[Path]:
    return [home / name for name in _READ_AT_LOGIN] if workspace == home else []


def add_own_folders(view: View, workspace: Path, home: Path, tmp: Path, *, is_copy: bool) -> None:
    """The caches belong to the workspace, whose runs can already change each other's files. A copy's go with it."""
    if not view.is_writable(TMP):
        view.replace(TMP, tmp, writable=True)
    if not view.is_visible(Path("/var/tmp")):
        view.replace(Path("/var/tmp"), tmp, writable=True)
    if workspace != home and (view.is_visible(home) or not home.is_dir()):
        return
    caches = workspace.parent if is_copy else _caches_of(workspace)
    for name in _CACHES:
        if not (place := view.follow(home / name)) or home.is_relative_to(place):
            continue
        if not view.is_writable(place) or (workspace == home and name == ".cache" and not place.exists()):
            (source := caches / name.replace("/", "-")).mkdir(exist_ok=True)
            view.replace(place, source, writable=True)


def hide_sockets(view: View) -> None:
    """A read-only mount does not stop a connection to a socket, such as Docker's."""
    listed = os.fsdecode(Path("/proc/net/unix").read_bytes())
    for name in {*re.findall(r"(?m)^(?:\S+ +){7}(/.*)$", listed), os.environ.get("SSH_AUTH_SOCK", "/")}:
        with suppress(OSError):
            if view.is_visible(path := Path(name).resolve()) and path.is_socket() and path.parts[1] != "dev":
                view.hide(path)


def environment_for(environment: Mapping[str, str], workspace: Path) -> dict[str, str]:
    """A program that is not told where its cache is takes the usual place, which is the sandbox's own."""
    kept = {
        name: value
        for name, value in environment.items()
        if not (_MOVES_A_CACHE.fullmatch(name) and not (workspace / value).is_relative_to(workspace))
        and not _LEADS_OUT.fullmatch(name)
    }
    # The cache is on another mount than the workspace, and uv would warn each time that it cannot link.
    return {"TMPDIR": str(TMP), "UV_LINK_MODE": "copy", "NODE_USE_ENV_PROXY": "1"} | kept


def _caches_of(workspace: Path) -> Path:
    """Whenever a workspace gets its folder, those that have long been unused go."""
    if not (folder := perdure_home("sandbox") / digest(str(workspace))).exists():
        for other in folder.parent.iterdir():
            with suppress(OSError):
                if other.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                    remove(other)
    folder.mkdir(exist_ok=True)
    os.utime(folder)
    return folder


def _secrets_of_home(home: Path) -> Iterator[Path]:
    """A home folder that is the workspace has to be shown, so here a list must do."""
    dotted = [each for each in home.glob(".*") if not _OF_A_PROJECT.fullmatch(each.name)]
    yield from (each for each in dotted if not each.is_symlink() or each.resolve().is_relative_to(home))
    for entry in walk(home, map(str, dotted)):
        with suppress(OSError):
            if entry.is_file(follow_symlinks=False) and (_KEY_NAME.fullmatch(entry.name) or _holds_key(entry)):
                yield Path(entry)


def _holds_key(entry: os.DirEntry[str]) -> bool:
    if Path(entry.name).suffix not in ("", ".key", ".txt", ".json", ".asc") or entry.stat().st_size > 20_000:
        return False
    return bool(re.search(rb"-----BEGIN [A-Z ]*PRIVATE KEY", Path(entry).read_bytes()))
