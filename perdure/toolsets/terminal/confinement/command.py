"""One command's sandbox, from just before its start to just after its end."""

import json
import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, TypedDict

from .mounts import Mounts
from .network import Network, refused_ports
from .proxy import Proxy
from .repositories import disarm, set_aside, writable_git_folders

REPORT = "report"
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "yarn_http_proxy", "yarn_https_proxy")
_NO_PROXY = "localhost,.localhost,127.0.0.1,0.0.0.0,::1"


class Plan(TypedDict):
    """What the worker decided. It is the supervisor's input."""

    bubblewrap: list[str]
    """The program and its options."""
    network: str
    """The folder through which the run's supervisors find its network."""
    allowed_hosts: list[str]
    barred: list[str]
    """The addresses of Temporal and the store."""
    upstream: dict[str, str]
    writable: list[str]
    skipped: list[str]
    """Folders in the workspace that the command does not see."""
    known_to_git: list[str] | None
    """The hooks and settings that were there before. `None` if a person approved a change to them."""
    own_files: list[str]
    repositories: list[str]
    """Those whose hooks and config are read-only."""
    absent: list[str]
    """Files that the command must not make."""
    modules: list[str]
    """Python files that it must not replace through their compiled copies."""


class Report(TypedDict):
    refused: dict[str, bool]
    set_aside: list[str]


class Confinement:
    def __init__(self, written_plan: bytes, folder: Path, *, is_job: bool) -> None:
        plan: Plan = json.loads(written_plan)
        self._refusals: socket.socket | None = None
        self._plan, self._folder, self._is_job, self._began = plan, folder, is_job, time.time()
        self._proxy = Proxy(plan["allowed_hosts"], plan["barred"], plan["upstream"])
        self.mounts, self._by_a_person = Mounts(plan["own_files"], plan["repositories"]), set[str]()
        self._told: Report = {"refused": {}, "set_aside": []}

    def start(self, argv: list[str], script: IO[bytes], output: int) -> "subprocess.Popen[bytes]":
        """If the sandbox cannot be set up, what starts in the command's place says why, and fails."""
        try:
            return self._start(argv, script, output)
        except (OSError, subprocess.SubprocessError) as error:
            failing = ["/bin/sh", "-c", 'echo "$0"; exit 126', f"The sandbox did not start: {error}"]
            return subprocess.Popen(failing, stdout=output, start_new_session=True)

    def _start(self, argv: list[str], script: IO[bytes], output: int) -> "subprocess.Popen[bytes]":
        self._network = network = Network(self._plan["bubblewrap"][0], Path(self._plan["network"]))
        self._refusals, listener, *mirrors = network.sockets(self._proxy.local_ports(), lasting=self._is_job)
        proxies = dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{listener.getsockname()[1]}")
        proxies |= {"no_proxy": f"{_NO_PROXY},{os.uname().nodename}"}
        proxies |= {name.upper(): value for name, value in proxies.items()}
        command = subprocess.Popen(
            [*self._plan["bubblewrap"], "--", *argv],
            env=os.environ | proxies,
            stdin=script,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=network.enter,
        )
        self._proxy.serve(listener, mirrors)  # Only now, since a process with threads must not fork.
        return command

    def watch(self) -> None:
        """For several times a second, while the command runs."""
        self._by_a_person |= self.mounts.by_a_person(is_fresh=True)
        self._report()

    def _report(self, set_aside: list[str] | None = None) -> None:
        """Write down what has been refused so far."""
        if self._refusals:
            self._proxy.missed(refused_ports(self._refusals))
        if (report := Report(refused=self._proxy.refused.copy(), set_aside=set_aside or [])) != self._told:
            with suppress(OSError):
                (draft := self._folder / f"{REPORT}.new").write_text(json.dumps(report))
                draft.replace(self._folder / REPORT)
                self._told = report

    def finish(self) -> None:
        """Take back what no mount could prevent."""
        plan = self._plan
        undone = [path for path in map(Path, plan["absent"]) if os.path.lexists(path) and set_aside(path)]
        if plan["known_to_git"] is not None:
            folders = writable_git_folders(list(map(Path, plan["writable"])), plan["skipped"])
            undone += disarm(
                folders, {*plan["known_to_git"], *self._by_a_person, *self.mounts.by_a_person(is_fresh=False)}
            )
        for module in map(Path, plan["modules"]):
            with suppress(OSError):
                for compiled in module.parent.glob(f"__pycache__/{module.stem}.*.pyc"):
                    if compiled.lstat().st_ctime >= self._began - 1:
                        compiled.unlink()
        self._report(list(map(str, undone)))
