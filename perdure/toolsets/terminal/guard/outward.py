"""The hosts and the outside paths that a command names. With no sandbox, the origin guard judges these."""

import os
import re
import tempfile
from collections.abc import Container, Iterator
from pathlib import Path

from perdure.tools.targets import Target
from perdure.tools.targets.addresses import addresses_in

from . import rules
from .arguments import git_command, operands, written_files
from .judging import Judgement, Simple
from .words import UNKNOWN

_CONNECTING = rules.DOWNLOADERS | {"dig", "host", "nslookup", "ping", "telnet", "socat", "ftp", "sftp"}
_LOCAL = (rules.READERS | rules.WRITE_TO_ALL | {"cp", "ln", ">", ">>"}) - _CONNECTING
_CONNECTING_GIT = set("archive clone config fetch ls-remote pull push remote send-email submodule".split())
_MAILERS = {"mail", "mailx", "msmtp", "mutt", "sendmail"}
_HOST = re.compile(r"[\w-]+(\.[\w-]+)+(:\d+)?(/.*)?")
_LOOPBACK = re.compile(r"(.+\.)?localhost|127(\.\d+){3}|0\.0\.0\.0|\[::1\]")
_PATH = re.compile(r"(?<![\w.:/~-])(?:/|~(?![\w-])|\$HOME\b|\.\.(?![\w.])|[\w.-]+/(?=\S*\.\./))[^\s'\"`,:;|&<>(){}]*")
_FOR_ANYONE = re.compile(r"/(usr|s?bin|lib\w*|opt|nix/store|etc/(os-release|ssl/certs)|proc/(cpu|mem)info)(/|$)")


def outward(script: str, verdict: Judgement, workspace: Path, is_allowed: Container[int | None]) -> Iterator[Target]:
    """`is_allowed` holds the places of the commands that need no approval."""
    judged = [each for each in verdict.commands if each.start_byte not in is_allowed]
    connecting = [each for each in judged if not _is_local(each)]
    harmless = _keys([each for each in verdict.commands if each not in connecting]) - _keys(connecting)
    sends_mail = not _MAILERS.isdisjoint(each.name for each in judged)
    # The whole script is searched, since what `ssh` or a container is given is in no command of this machine's.
    words = [script, *(word for each in connecting for word in each.args)]
    found = [each for word in words for each in addresses_in(word) if each.key not in harmless]
    hosts = [each.text for each in found if each.form == "host"]
    hosts += [each.text if sends_mail else each.text.rpartition("@")[2] for each in found if each.form == "email"]
    hosts += [word for each in connecting for word in _bare_hosts(each)]
    hosts += re.findall(r"/dev/(?:tcp|udp)/([^/]+)", script)
    yield from (each for host in hosts if not _LOOPBACK.fullmatch((each := Target("command", host, "party")).key))
    inputs = Simple("<", re.findall(r"(?<!<)<\s*[\"']?([^\s<(\"']+)", script), str(workspace))
    for path in dict.fromkeys(path for each in [*judged, inputs] for path in _paths(each)):
        if _is_elsewhere(path, workspace):
            yield Target("command", str(path), "party", aliases=_spellings(path))


def _is_local(command: Simple) -> bool:
    if command.name == "git":
        verb, *rest = git_command(command.args) or [""]
        return verb not in _CONNECTING_GIT or "user.email" in rest
    return command.name in _LOCAL


def _keys(commands: list[Simple]) -> set[str]:
    return {found.key for each in commands for text in each.args + each.documents for found in addresses_in(text)}


def _bare_hosts(command: Simple) -> list[str]:
    named = set(operands(command.args)) - set(written_files(command.name, command.args))
    hosts = sorted(filter(_HOST.fullmatch, named)) if command.name in _CONNECTING else []
    return [
        each
        for each in hosts
        if not os.path.lexists(f"{command.folder}/{each}") and not re.fullmatch(r"\d+\.\d+", each)
    ]


def _paths(command: Simple) -> Iterator[Path]:
    is_text = command.name in ("echo", "printf") or (command.name == "git" and "-m" in command.args)
    code = command.documents if rules.INTERPRETER.fullmatch(command.name) else []
    for word in (each for text in [*command.args * (not is_text), *code] for each in _PATH.findall(text)):
        word = re.sub(r"^(~|\$HOME)", lambda _: str(Path.home()), re.split(rf"[*?\[{UNKNOWN}]", word)[0])
        if UNKNOWN not in command.folder and word != "/" and len(word) < 1000:
            yield Path(os.path.realpath(Path(command.folder, word)))


def _is_elsewhere(path: Path, workspace: Path) -> bool:
    """Programs and scratch files are part of ordinary work. A word such as `/api/users` is no path at all."""
    if path.is_relative_to(workspace) or path.is_relative_to("/dev"):
        return False
    if not (os.path.lexists(path) or (len(path.parts) > 2 and os.path.lexists(path.parent))):
        return False
    for temporary in {Path("/tmp").resolve(), Path(tempfile.gettempdir()).resolve()}:
        if path.is_relative_to(temporary) and not workspace.is_relative_to(path):
            top = Path(*path.parts[: len(temporary.parts) + 1])
            return any(each.is_relative_to(top) for each in (workspace, Path.home()))
    return path.is_relative_to(Path.home()) or not _FOR_ANYONE.match(str(path))


def _spellings(path: Path) -> tuple[str, ...]:
    """A person who names a folder has named what is in it."""
    home = Path.home()
    places = [each for each in (path, *path.parents) if not home.is_relative_to(each)]
    return (*map(str, places), *(f"~/{each.relative_to(home)}" for each in places if each.is_relative_to(home)))
