"""An agent with the specialists that it may delegate to, and theirs."""

from dataclasses import dataclass, field
from pathlib import Path

from perdure.errors import PerdureError
from perdure.protocol.activities import specialist_queue

from .loading import load_agent
from .settings import Agent


@dataclass
class Member:
    agent: Agent
    queue: str
    specialists: dict[str, "Member"] = field(default_factory=dict, repr=False)


def team_of(lead: Agent, queue: str) -> list[Member]:
    """The lead first, and each agent once, even if they name one another in a cycle."""
    members = [Member(lead, queue)]
    for member in members:
        for entry in member.agent.delegate.agents:
            if not isinstance(entry, Agent | str | Path):
                raise PerdureError(f"delegate.agents: {entry!r} is neither an agent file nor an Agent.")
            agent = entry if isinstance(entry, Agent) else load_agent(member.agent.path(entry))
            known = next((each for each in members if each.agent.name == agent.name), None)
            if known and not _is_same(known.agent, agent):
                raise PerdureError(f'delegate.agents: two agents are named {agent.name}. Give each its own name = "…".')
            if not known:
                # Whoever hears of the lead's waits must hear of those that hold it up.
                agent = agent.model_copy(update={"notify": agent.notify or lead.notify, "slack": lead.slack})
                members.append(known := Member(agent, specialist_queue(queue, agent.name)))
            member.specialists[agent.name] = known
    return members


def _is_same(known: Agent, other: Agent) -> bool:
    """Flags and the lead's targets may have changed the known one since it was loaded."""
    return all(getattr(known, key) == getattr(other, key) for key in ("description", "instructions", "tools"))
