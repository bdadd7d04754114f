"""Which other queues a worker serves for an agent with no name. Each has one heir, so no run changes its project."""

from collections.abc import Container
from pathlib import Path

from perdure.agent import Agent
from perdure.log import logger
from perdure.protocol.text import clean
from perdure.protocol.transcript import Prompt, calls_of
from perdure.store import Store
from perdure.store.projects import Project


def inherited_queues(store: Store, agent: Agent, tools: Container[str]) -> list[str]:
    """Those that it had before its folder was moved, and that of its bare name, where runs name no folder."""
    if not agent.project:
        return []
    stamp = f"{info.st_size} {info.st_mtime_ns}" if (info := agent.file and agent.file.stat()) else ""
    place = clean(str((agent.file or agent.folder).resolve()))
    store.projects.put(own := Project(agent.queue, place, stamp, heir=agent.queue))
    known = store.projects.all()
    moved = {queue for queue, old in known.items() if stamp and old.stamp == stamp and _is_gone(old)}
    for old in (each for each in known.values() if each.heir in moved):
        store.memories.move(old.heir.partition("@")[2], agent.project)
        store.projects.put(own._replace(queue=old.queue))
    last = None if agent.name in known else store.projects.last_run(agent.name)
    if last and _could_have_made(store, agent, tools, last):
        store.projects.add(own._replace(queue=agent.name))
    known = store.projects.all()
    queues = [each.queue for each in known.values() if each.heir == own.queue != each.queue]
    if agent.name not in known and not last:  # Nothing tells yet whose it is.
        return [*queues, agent.name]
    if agent.name not in known and store.runs.open_on(agent.name):
        logger.warning(
            f'The open runs on the queue "{agent.name}" seem to be another project\'s, and are left to it. '
            f'If they are this agent\'s, give it name = "{agent.name}".'
        )
    return queues


def _is_gone(project: Project) -> bool:
    return project.heir == project.queue and not Path(project.place).exists()


def _could_have_made(store: Store, agent: Agent, tools: Container[str], uid: str) -> bool:
    """By the workspace that the queue's runs have changed or, with none, by this run's instructions and calls."""
    if (changed := store.projects.last_workspace(agent.name)) and Path(changed[0]).exists():
        return agent.workspace_of(changed[1]) == Path(changed[0])
    row = store.runs.get(uid)
    entries = list(store.objects.transcripts(row.family).entries_back(row.head))
    calls = (call for entry in entries for call in calls_of(entry) if not call.refusal and call.id[0] != "p")
    prompts = (entry.text for entry in entries if isinstance(entry, Prompt))
    return all(call.tool in tools for call in calls) and all(agent.instructions.strip() in text for text in prompts)
