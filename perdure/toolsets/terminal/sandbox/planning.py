"""Deciding what one command may see, write and reach."""

import json
import os
import re
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import perdure
from perdure import hosts
from perdure.agent.settings import GuardSettings
from perdure.errors import PerdureError
from perdure.snapshots.reach import Reach

from ..confinement import repositories
from ..confinement.command import Plan
from ..guard.judging import judge
from ..supervising import interpreter
from . import bubblewrap, git, private
from .notes import UNSEEN
from .programs import show_programs
from .settings_files import files_named_in, settings_files
from .view import View

_MAX_MOUNTED_REPOSITORIES = 30
"""Each mount costs time. Those beyond are still disarmed after the command."""
_MAX_NAMED = 50
_GIT = Path("/run/git")
_GIT_VARIABLES = {"GIT_CONFIG_GLOBAL": f"{_GIT}/config", "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"}
_READS_A_REMOTE = re.compile(r"(?s)\bgit\b.*\b(clone|fetch|pull|push|remote|submodule|file)\b")
"""Any other command would take a repository of which only the history shows for one whose files are deleted."""
_PATH = re.compile(r"(?<![\w.:/~$}-])(?:(?:git\+)?file://)?((?:~|\$HOME|\$\{HOME\}|\.\.)?/[^\s'\"`;|&<>()@#\0]{1,300})")

Confined = Callable[[Path, dict[str, str]], tuple[Plan, dict[str, str]]]
"""`Sandbox.plan`, for one command."""


@dataclass
class Command:
    text: str
    workspace: Path
    shared: Path
    """A folder for what the commands of its run share."""
    allow_hosts: list[str] = field(default_factory=list)
    reach: Reach = field(default_factory=Reach)
    is_approved: bool = False
    """Whether a person made the call, or approved it."""
    original: Path | None = None
    """The real workspace, if this one is a rehearsal's copy of it."""

    @property
    def is_offline(self) -> bool:
        """A rehearsal runs what would need approval, so that must not reach even the hosts that are allowed."""
        return bool(self.original) and self.is_approved


class Governing(Protocol):
    """The files that say what the agent may do."""

    def within(self, workspace: Path) -> set[Path]: ...

    def touched_by(self, reach: Reach, workspace: Path) -> list[Path]:
        """Those, and git's, for which a call with this reach only starts once it is approved."""


@dataclass
class Sandbox:
    settings: GuardSettings
    store_files: list[Path]
    store_servers: list[str]
    own_files: Callable[[], Governing]

    def __post_init__(self) -> None:
        if why := bubblewrap.why_unusable():
            raise PerdureError(f"sandbox = true needs bubblewrap, and {why.replace('bubblewrap', 'that', 1)}")
        self._program = bubblewrap.program()

    def plan(self, command: Command, folder: Path, environment: dict[str, str]) -> tuple[Plan, dict[str, str]]:
        """With the command's environment. `folder` is its supervisor's."""
        workspace, given_home = command.workspace, Path(environment.get("HOME") or Path.home())
        home = repositories.real(given_home)
        (tmp := command.shared / "tmp").mkdir(parents=True, exist_ok=True)
        view = private.base_view(workspace, home, self.store_files)
        writable = [workspace]
        if not command.original:
            writable += git.show_own_repository(view, workspace, home, environment)
        private.add_own_folders(view, workspace, home, tmp, is_copy=bool(command.original))
        view.follow(given_home)
        show_programs(view, environment, home, self.settings.pass_env)
        _add_settings(view, command, folder, environment, home)
        skipped = list(map(str, view.unseen_in(workspace)))
        folders = repositories.writable_git_folders(writable, skipped)
        named = _paths_named(command, home)
        if _READS_A_REMOTE.search(command.text):
            git.show_sources(view, [*named, *git.remotes_of(folders)], home, folder)
        approved = self.own_files().touched_by(command.reach, workspace) if command.is_approved else []
        own = {*self.own_files().within(workspace), *private.not_to_be_made(workspace, home), interpreter()}
        own = set(filter(view.is_writable, set(map(_unit_of, own)) - set(map(_unit_of, approved))))
        for path in own:
            view.protect(path)
        mounted = _protect_git(view, folders, command.reach, approved)
        private.hide_perdure(view, workspace, self.store_files)  # Again, in case it lies in what has been shown.
        private.hide_sockets(view)
        start = workspace
        if command.original and command.original.is_dir() and not workspace.is_relative_to(command.original):
            view.cover(start := command.original, workspace)  # A virtualenv, for one, knows its project's whole path.
        _note_unseen(view, named, folder)
        changes_git = any(".git" in path.parts for path in approved)
        plan = Plan(
            bubblewrap=[self._program, *view.options(), *bubblewrap.ISOLATION, "--chdir", str(start)],
            network=str(command.shared / "network"),
            allowed_hosts=[] if command.is_offline else [*self.settings.allow_hosts, *command.allow_hosts],
            barred=[*hosts.temporal_servers(), *self.store_servers],
            upstream=urllib.request.getproxies(),
            writable=list(map(str, writable)),
            skipped=skipped,
            known_to_git=None if changes_git else sorted(repositories.fingerprints(folders)),
            own_files=[str(path.resolve()) for path in own if path.exists()],
            repositories=list(map(str, mounted)),
            absent=[str(path) for path in own if not os.path.lexists(path)],
            modules=[str(path) for path in own if path.suffix == ".py"],
        )
        return plan, private.environment_for(environment, workspace) | _GIT_VARIABLES


def _add_settings(view: View, command: Command, folder: Path, environment: dict[str, str], home: Path) -> None:
    """Copies of the user's settings. The run may change git's, as a model that has no name there will want to."""
    if not (users := command.shared / "git-settings").exists():
        settings = os.fsencode(git.user_settings(environment, command.workspace))
        (command.shared / "git").mkdir(exist_ok=True)
        with suppress(FileExistsError), (command.shared / "git" / "config").open("xb") as file:
            file.write(settings)
        users.write_bytes(settings)
    view.replace(_GIT, command.shared / "git", writable=True)
    wanted = git.files_named_by(repositories.text_of(users), home)
    for number, (named, text) in enumerate(settings_files(environment, home)):
        path = view.follow(named)
        if path and not view.is_writable(path) and (path.is_file() or not view.is_visible(path)):
            (copy := folder / f"settings-{number}").write_bytes(os.fsencode(text))
            view.replace(path, copy)
            wanted += files_named_in(text, home)
    for path in wanted:
        view.show(path)


def _protect_git(view: View, git_folders: list[Path], reach: Reach, approved: list[Path]) -> list[Path]:
    """Returns the folders in which both hooks and config are now read-only."""
    # A repository may be deleted or moved as a whole, and a mount would stand in the way.
    going = {*reach.destroys, *reach.moves}
    staying = [each for each in git_folders[:_MAX_MOUNTED_REPOSITORIES] if going.isdisjoint([each, *each.parents])]
    for folder in staying:
        with suppress(OSError):
            if (folder / "objects").is_dir():
                (folder / "hooks").mkdir()
        for path in (folder / "hooks", *repositories.configs(folder)):
            if not any(each.is_relative_to(path) for each in approved):
                view.protect(path, pinned=False)
    return [each for each in staying if not (view.is_writable(each / "hooks") or view.is_writable(each / "config"))]


def _unit_of(path: Path) -> Path:
    """An installed package is protected as a whole, since it has too many modules for a mount each."""
    if "site-packages" in path.parts[:-1]:
        return Path(*path.parts[: path.parts.index("site-packages") + 2])
    package = Path(perdure.__file__).parent
    return package if path.is_relative_to(package) else path


def _paths_named(command: Command, home: Path) -> list[Path]:
    """Those that may lie outside the workspace."""
    commands = judge(command.text, command.workspace).commands
    words = [re.sub(r"^(~|\$HOME|\$\{HOME\})", lambda _: str(home), word) for word in _PATH.findall(command.text)]
    folders = {command.workspace, *(Path(each.folder) for each in commands)}
    words = [re.sub(r"[^/]*[*?[].*", "", word) for word in words]  # Of a wildcard, its folder.
    named = [folder / word for word in list(dict.fromkeys(words))[:_MAX_NAMED] for folder in folders]
    named += [Path(each.folder, word) for each in commands if each.name == "git" for word in [*each.args, "."]]
    plain = (Path(os.path.normpath(path)) for path in named if path.is_absolute() and "\0" not in str(path))
    return [path for path in dict.fromkeys(plain) if os.path.lexists(path)][:_MAX_NAMED]


def _note_unseen(view: View, named: list[Path], folder: Path) -> None:
    unseen = [str(path) for path in named if not view.is_visible(repositories.real(path)) and path != private.TMP]
    (folder / UNSEEN).write_text(json.dumps(unseen[:3]))
