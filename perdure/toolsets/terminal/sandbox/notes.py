"""What the model is told of the sandbox. Programs word its refusals in their own ways, or hide them."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from ..confinement.command import REPORT, Report
from ..confinement.repositories import SET_ASIDE

UNSEEN = "unseen"
"""A file in the command's folder, with the paths that it names and cannot see."""
_WAY_OUT = "run the command again with no_sandbox=true, which a person must approve."
_SIGNS = {
    r"(could not (write|lock) config file|unable to write upstream|could not set '|could not unset ')": (
        "In the sandbox a repository's config is read-only. Use git config --global, which lasts for this run, "
        f"--no-track, or a URL in place of a new remote. Otherwise {_WAY_OUT}"
    ),
    r"Read-only file system|Device or resource busy|EROFS|EBUSY|unable to create temporary object": (
        "The sandbox lets commands write only in the workspace and /tmp, and not to the agent's own files or git's "
        f"hooks and config. If the task needs that, {_WAY_OUT}"
    ),
    r"Network is unreachable|Temporary failure in name resolution|Could not resolve host|ENETUNREACH|EAI_AGAIN": (
        f"The sandbox's only network is the proxy in HTTPS_PROXY. For a program that cannot use it, {_WAY_OUT}"
    ),
    r"docker\.sock|Docker daemon|no new privileges|sudo: .*(must be owned|setres[ug]id)": (
        f"The sandbox has no Docker and no sudo. If the task needs that, {_WAY_OUT}"
    ),
}
_NOT_FOUND = re.compile(
    r"(?i)no such file|not found|no[nt].exist|permission denied|cannot (access|open|find)|ENOENT|not a git repo"
)
_TAIL_CHARS = 20_000


def sandbox_note(folder: Path, output: str) -> str:
    """For the command that has this folder. Empty if it ran with no sandbox."""
    if not (folder / UNSEEN).exists():
        return ""
    output, notes = output[-_TAIL_CHARS:], _of_report(report_in(folder))
    complaints = "\n".join(filter(_NOT_FOUND.search, output.splitlines()))
    if complaints and (unseen := json.loads((folder / UNSEEN).read_text()) or _in_home(complaints)):
        notes.append(f"The sandbox hides {', '.join(unseen)}. If the task needs that, {_WAY_OUT}")
    notes += [note for sign, note in _SIGNS.items() if re.search(sign, output)][:1]
    return " ".join(notes)


def report_in(folder: Path) -> Report:
    """The supervisor writes one only if it has something to say."""
    with suppress(OSError):
        report: Report = json.loads((folder / REPORT).read_text())
        return report
    return Report(refused={}, set_aside=[])


def _in_home(complaints: str) -> list[str]:
    """A script's paths show only in what it prints."""
    named = re.findall(
        rf"{re.escape(str(Path.home()))}/[^\s'\":]{{1,300}}(?='? ?:? (?:does not exist|No such file))", complaints
    )
    return list(filter(os.path.lexists, dict.fromkeys(named)))[:3]


def _of_report(report: Report) -> list[str]:
    notes = []
    if hosts := [host for host, may_be_allowed in report["refused"].items() if may_be_allowed]:
        notes.append(
            f"The sandbox refused a connection to {', '.join(hosts)}. If the task needs that, run the command again "
            f"with allow_hosts={json.dumps(hosts)}, which a person must approve."
        )
    if never := [host for host in report["refused"] if host not in hosts]:
        notes.append(f"The sandbox refused a connection to {', '.join(never)}, which commands may never reach.")
    if paths := report["set_aside"][:5]:
        notes.append(
            f"The sandbox took back what the command put in {', '.join(paths)}, which could run outside it. "
            f"A copy ends in {SET_ASIDE}. If the task needs it, {_WAY_OUT}"
        )
    return notes
