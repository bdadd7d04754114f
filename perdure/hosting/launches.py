"""Runs that began with `perdure run`. Each has a queue of its own, and whoever holds its lock hosts its worker.

Temporal lists a dead worker long after its death, so it cannot say whether the run has a host. The lock can.
"""

import fcntl
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from perdure.agent import Agent, load_agent
from perdure.home import home, is_locked
from perdure.masking import mask
from perdure.protocol.activities import top_queue
from perdure.store.filters import HOSTED_PREFIX

_SAVED_VARIABLES = ("OPENAI_BASE_URL", "PERDURE_MODEL")


class Launch(BaseModel):
    """What it takes to host the run again. It holds no key."""

    folder: Path
    agent_file: Path | None = None
    model: str | None = None
    workspace: Path | None = None
    variables: dict[str, str] = {}

    @classmethod
    def here(cls, agent_file: Path | None, model: str | None, workspace: Path | None) -> Self:
        agent_file = agent_file or (Path("agent.toml") if Path("agent.toml").exists() else None)
        found = {name: os.environ.get(name, "") for name in _SAVED_VARIABLES}
        return cls(
            folder=Path.cwd(),
            agent_file=agent_file and agent_file.absolute(),
            model=model,
            workspace=workspace and workspace.absolute(),
            variables={name: value for name, value in found.items() if value and mask(value) == value},
        )

    @classmethod
    def of(cls, queue: str) -> Self | None:
        with suppress(OSError):
            if queue.startswith(HOSTED_PREFIX):
                return cls.model_validate_json(_file(queue, "json").read_bytes())
        return None

    def save(self) -> str:
        """Returns a new queue for it."""
        queue = HOSTED_PREFIX + uuid.uuid4().hex[:16]
        _file(queue, "json").write_text(self.model_dump_json())
        return queue

    def agent(self) -> Agent:
        """The agent as it was launched. A variable that is set now wins, so that a wrong address can be mended."""
        for name, value in self.variables.items():
            os.environ[name] = os.environ.get(name) or value
        with suppress(OSError):
            os.chdir(self.folder)
        agent = load_agent(self.agent_file) if self.agent_file else Agent(folder=self.folder)
        if self.model:
            agent.model = agent.model.model_copy(update={"name": self.model})
        agent.workspace = self.workspace or agent.workspace
        return agent


def bare_agent() -> Agent:
    """Enough to end a run and its command. Its model is never asked, since the run has a halt mark."""
    model = {"name": "none", "base_url": "http://none.invalid", "context_window": 8192}
    return Agent.model_validate({"tools": ["terminal"], "model": model, "folder": home()})


def _file(queue: str, suffix: str) -> Path:
    return home("launches") / f"{Path(top_queue(queue)).name}.{suffix}"


def lacks_host(queue: str) -> bool:
    return queue.startswith(HOSTED_PREFIX) and _file(queue, "json").exists() and not is_locked(_file(queue, "lock"))


def forget(queue: str) -> None:
    if queue.startswith(HOSTED_PREFIX):
        for suffix in ("json", "lock"):
            _file(queue, suffix).unlink(missing_ok=True)


@contextmanager
def hosting(queue: str) -> Iterator[bool]:
    """Gives whether this process got the lock."""
    with _file(queue, "lock").open("a") as file:
        got_it = False
        for _ in range(5):  # `lacks_host` holds the lock for an instant.
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                got_it = True
                break
            time.sleep(0.01)
        yield got_it
