"""The files that say what an agent may do. A call that changed one could lift its own guards at the next start."""

import sys
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from perdure.agent import Agent
from perdure.agent.loading import DEFAULT_FILE
from perdure.agent.team import team_of
from perdure.snapshots.reach import Reach


class OwnFiles:
    def __init__(self, agents: Iterable[Agent]) -> None:
        """Make this once the agents' tools and checks are loaded, since it includes all that they import."""
        team = [member.agent for agent in agents for member in team_of(agent, "")]
        loaded = list(sys.modules.values()) if team else []
        modules = (vars(module).get("__file__") for module in loaded if module)
        self._code = {name for name in modules if isinstance(name, str)}
        self.named = {path for agent in team for path in _files_of(agent)}
        """The agent files, and those that they name."""

    def within(self, workspace: Path) -> set[Path]:
        return self.named | {Path(name) for name in self._code if name.startswith(f"{workspace}/")}

    def touched_by(self, reach: Reach, workspace: Path) -> list[Path]:
        own = self.within(workspace)
        whole = {path for path in (*reach.moves, *reach.destroys) if path not in reach.allowed}
        single = whole | {path for path in reach.changes if path not in reach.allowed}
        found = {path for path in own if path in single or (path.exists() and not whole.isdisjoint(path.parents))}
        return sorted(found | set(filter(_is_run_by_git, single)))


def _files_of(agent: Agent) -> Iterator[Path]:
    yield from map(agent.path, filter(None, [agent.file, DEFAULT_FILE]))
    names = [*agent.tools, *(str(check).partition(":")[0] for check in agent.checks if isinstance(check, str))]
    names += [word for server in agent.mcp.values() for word in server.command or ()]
    for name in (*names, agent.output_schema):
        if isinstance(name, str | Path) and Path(name).suffix and (path := agent.path(name)).is_file():
            yield path


def _is_run_by_git(path: Path) -> bool:
    return any(pair in ((".git", "hooks"), (".git", "config")) for pair in pairwise(path.parts))
