"""What git needs from outside the workspace: the user's settings, the repository around it, and those to clone."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from perdure.masking import mask
from perdure.snapshots.rebuilt import is_cache, is_rebuilt

from ..confinement.repositories import git_folders, real, text_of
from .view import View

_KEPT = re.compile(
    r"(user|author|committer)\.(name|email)|init\.defaultbranch|commit\.(cleanup|verbose)|http\.ssl(cainfo|capath|verify)"
    r"|core\.(?!askpass|sshcommand|fsmonitor).*|url\.(?!ssh|[^/]*@).*|(alias|advice|apply|branch|checkout|color|diff|fetch|filter"
    r"|format|grep|log|merge|protocol|pull|push|rebase|rerere|safe|status|submodule|transfer)\..*"
)
_FILES = re.compile(r'(?m)^\t(?:excludesfile|attributesfile|hookspath|sslcainfo|sslcapath) = "([~/].*)"$')
_FORMAT = re.compile(r"(?im)^\s*(\[(core|extensions)\]|(repositoryformatversion|bare|objectformat|refstorage) = \w+)$")
_MAX_IGNORED = 100
_CONTENT = "HEAD objects refs packed-refs shallow reftable".split()


def user_settings(environment: Mapping[str, str], workspace: Path) -> str:
    """The global ones as they apply here, with nothing that logs in or signs."""
    fields, lines = _listed(environment, workspace, workspace, "config", "--list", "--show-scope"), []
    for scope, entry in zip(fields[::2], fields[1::2], strict=False):
        key, has_value, value = entry.partition("\n")
        has_login = mask(entry) != entry or re.search(r"://[^/\s]*@", entry)
        if scope == "global" and _KEPT.fullmatch(key) and not has_login:
            section, *middle, name = key.split(".")
            heading = f"[{section} {_quoted('.'.join(middle))}]" if middle else f"[{section}]"
            lines += [heading, f"\t{name} = {_quoted(value if has_value else 'true')}"]
    return "".join(f"{line}\n" for line in lines)


def files_named_by(settings: str, home: Path) -> list[Path]:
    return [home / name.removeprefix("~/") for name in _FILES.findall(settings)]


def show_own_repository(view: View, workspace: Path, home: Path, environment: Mapping[str, str]) -> list[Path]:
    """Returns the git folders outside the workspace, in which a commit has to write."""
    top = next((each for each in (workspace, *workspace.parents) if os.path.lexists(each / ".git")), None)
    if not top or (top != workspace and (home.is_relative_to(top) or top == Path("/tmp"))):
        return []
    folders = git_folders(top / ".git")
    if not folders or folders[0].is_relative_to(workspace):
        return []
    if folders[0] != top / ".git" and not _points_back(folders[0], top):
        return []
    if not view.is_visible(top):
        view.show(top)  # Or git would take all else for deleted.
        for path in _ignored(environment, workspace, top):
            view.hide(path)
    # A command can write `commondir`, so only where the folder lies says what it shares.
    is_linked = folders[0].parent.name == "worktrees" and folders[0] != top / ".git"
    whole = folders[0].parent.parent if is_linked else folders[0]
    view.let_write(whole)
    return [whole]


def show_sources(view: View, named: Iterable[Path], home: Path, copies: Path) -> None:
    """What is committed in the repositories that a command names. Those in a dot folder of the home are private."""
    for number, path in enumerate(dict.fromkeys(named)):
        if not (found := view.follow(path)) or view.is_visible(found):
            continue
        top = found.parent if found.name == ".git" else found
        if home.is_relative_to(top) or (top.is_relative_to(home) and top.relative_to(home).parts[0].startswith(".")):
            continue
        folders = git_folders(top / ".git") or [top]
        if view.is_visible(folders[-1]) or not all(os.path.exists(folders[-1] / each) for each in _CONTENT[:3]):  # noqa: PTH110
            continue
        for folder in folders:
            for name in (*_CONTENT, "commondir"):
                view.show(folder / name)
        if (top / ".git").is_file():
            view.show(top / ".git")
        settings = "".join(f"{found[0]}\n" for found in _FORMAT.finditer(text_of(folders[-1] / "config")))
        (copy := copies / f"git-{number}").write_text(settings)
        view.replace(folders[-1] / "config", copy)


def remotes_of(folders: Iterable[Path]) -> list[Path]:
    """Those on this machine."""
    texts = (text_of(folder / "config") for folder in folders)
    return [Path(each) for text in texts for each in re.findall(r"(?m)^\s*url = (?:file://)?(/[^\0\n]*)$", text)]


def _ignored(environment: Mapping[str, str], workspace: Path, top: Path) -> list[Path]:
    """Such as `.env`, outside the workspace. What builds make may be needed there."""
    names = _listed(
        environment, workspace, top, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory"
    )
    paths = (top / name for name in sorted(filter(None, names), key=lambda name: name.rstrip("/").count("/")))
    paths = (path for path in paths if not (path.is_relative_to(workspace) or path.is_symlink()))
    hidden = [path for path in paths if not (os.access(path, os.X_OK) and (is_rebuilt(path, top) or is_cache(path)))]
    return hidden[:_MAX_IGNORED]


def _listed(environment: Mapping[str, str], workspace: Path, folder: Path, *args: str) -> list[str]:
    """This runs outside the sandbox, so nothing in the workspace may choose a program for it."""
    programs = [each for each in os.get_exec_path(environment) if not (workspace / each).is_relative_to(workspace)]
    kept = {name: value for name, value in environment.items() if re.match("HOME$|XDG_|GIT_CONFIG", name)}
    argv = ["git", "-C", str(folder), "-c", "core.fsmonitor=", *args, "-z"]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(argv, cwd="/", env=kept | {"PATH": ":".join(programs)}, capture_output=True, timeout=10)
        return os.fsdecode(done.stdout).split("\0")
    return []


def _points_back(folder: Path, top: Path) -> bool:
    """A command can write a `.git` file that names any repository. A real worktree or submodule is named in turn."""
    trees = [real(folder / name) for name in re.findall(r"(?m)^\s*worktree = (.*)$", text_of(folder / "config"))]
    link = text_of(folder / "gitdir").strip()
    return top in trees or (bool(link) and real(folder / link) == top / ".git")


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
