"""Which task queue a run starts on. Agents with no name would all share one, and do each other's work."""

from pathlib import Path
from typing import TYPE_CHECKING

from perdure.errors import PerdureError
from perdure.threads import in_thread

from .backend import Backend

if TYPE_CHECKING:
    from perdure.agent import Agent

UNNAMED = "default"


async def queue_for(backend: Backend, agent: "str | Agent", labels: dict[str, str]) -> str:
    """`default` means the agent of the present folder. Outside any project, it means the only one that is served."""
    if not isinstance(agent, str):
        agent.check_labels(labels)
        return agent.queue
    if agent != UNNAMED:
        return agent
    from perdure.agent import Agent, load_agent

    workers, here = backend.store.workers, Agent().queue
    if Path("agent.toml").is_file():
        found = await in_thread(load_agent)
        return found.queue if found.name == UNNAMED else here
    if Path("agent.py").is_file() or await in_thread(workers.was_served, here):
        return here
    moved = {each.queue for each in (await in_thread(backend.store.projects.all)).values() if each.heir != each.queue}
    served = [each for each in await in_thread(workers.served) if each.startswith(f"{UNNAMED}@") and each not in moved]
    if len(served) > 1:
        raise PerdureError(
            'Several agents with no name are served. Give yours a name = "…", or start the run from its folder.'
        )
    return served[0] if served else UNNAMED


def name_of(agent: "str | Agent") -> str:
    """A text may be the queue of an agent with no name."""
    return agent.name if not isinstance(agent, str) else UNNAMED if agent.startswith(f"{UNNAMED}@") else agent
