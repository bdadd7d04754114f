"""Replaying many cases, several at a time."""

import asyncio
import math
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from perdure.agent import Agent, load_agent
from perdure.errors import PerdureError
from perdure.masking import Secrets
from perdure.protocol.budget import Usage
from perdure.protocol.state import RunInput, RunState
from perdure.protocol.status import RunStatus
from perdure.store.runs import family_of
from perdure.threads import in_thread

from .cases import Case
from .direct import opened
from .files import case_files, load_case
from .playing import QUEUE, TOTAL_IS_SPENT, Play, Player
from .secrets import masked
from .stage import Stage, open_stage
from .verdicts import Difference, Replay, Replayed, verdict_of

_AT_ONCE = 8


async def replay_saved(
    *paths: str | Path, agent: Agent | str | Path | None = None, times: int = 1, total_usd: float | None = None
) -> Replay:
    """Replay the cases that were saved in these folders or files. It needs no store and no Temporal.

    `agent` is the present agent or its file, by default `agent.toml`.
    """
    return await replay_cases(await in_thread(load_cases, paths), present_agent(agent), times, total_usd)


def load_cases(paths: Sequence[str | Path]) -> list[Case]:
    return [load_case(file) for file in dict.fromkeys(file for path in paths for file in case_files(Path(path)))]


def present_agent(agent: Agent | str | Path | None) -> Agent:
    return agent if isinstance(agent, Agent) else load_agent(agent)


async def replay_cases(
    cases: Sequence[Case],
    agent: Agent,
    times: int = 1,
    total_usd: float | None = None,
    on_done: Callable[[], object] = lambda: None,
) -> Replay:
    if not cases:
        raise PerdureError("There is no case to replay.")
    if times < 1 or not (total_usd is None or 0 < total_usd < math.inf):
        raise PerdureError("`times` must be at least 1, and a total in dollars more than 0.")
    room, spent = asyncio.Semaphore(min(_AT_ONCE, agent.worker.slots or _AT_ONCE)), Usage()

    async def once(stage: Stage, case: Case) -> Replayed:
        nonlocal spent
        async with room:
            done = await _replay(stage, case, may_start=spent.of("usd") < (total_usd or math.inf))
        spent += done.usage
        on_done()
        return done

    async with open_stage(agent, total_usd) as stage, asyncio.TaskGroup() as group:
        tasks = [[group.create_task(once(stage, case)) for _ in range(times)] for case in cases]
    found, secrets = [_together([each.result() for each in same]) for same in tasks], Secrets(agent.key_names())
    shown = await in_thread(lambda: [_masked(each, case, secrets) for each, case in zip(found, cases, strict=True)])
    return Replay(agent=agent.name, cases=shown)


async def _replay(stage: Stage, case: Case, *, may_start: bool) -> Replayed:
    uid, state = uuid.uuid4().hex, None
    play = stage.plays[family_of(uid)] = Play(case, stage.store.objects.transcripts(family_of(uid)))
    try:
        if not may_start:
            raise PerdureError(TOTAL_IS_SPENT)
        state = await _open(stage, play, uid)
        await Player(state, QUEUE, stage.runtimes, play, case.messages).come_to_rest()
    except Exception as error:  # The other cases are paid for.
        play.give_up(str(error) if isinstance(error, PerdureError) else repr(error))
    del stage.plays[family_of(uid)]
    ending = state.ending if state else None
    if not ending or ending.status != "completed" or (ending.verified is False and case.ended != "unverified"):
        play.give_up(ending.cause if ending else "")
    differences = play.differences()
    verdict, answer, usage = verdict_of(differences), ending and ending.answer, state.spent if state else Usage()
    return Replayed(
        id=case.id,
        rehearsal=case.rehearsal,
        verdict=verdict,
        verdicts=[verdict],
        differences=differences,
        answer=answer,
        usage=usage,
    )


async def _open(stage: Stage, play: Play, uid: str) -> RunState:
    case, runtime = play.case, stage.runtimes[QUEUE]
    attachments = await in_thread(play.attach, case.attachments)
    given = RunInput(task=case.task, pins=case.pins, labels=case.labels, attachments=attachments, uid=uid)
    given.rehearse = case.rehearsal  # Its placeholders then fit any type.
    await in_thread(stage.store.runs.create, RunStatus(id=uid, agent=runtime.agent.name), QUEUE, given)
    return await opened(runtime, given, uid, QUEUE)


def _together(times: list[Replayed]) -> Replayed:
    differences: list[Difference] = []
    for each in times:
        differences += [found for found in each.differences if found not in differences]
    worst = next(each for each in times if each.verdict == verdict_of(differences))
    together = {"verdicts": [each.verdict for each in times], "usage": sum((each.usage for each in times), Usage())}
    return worst.model_copy(update={"differences": differences, **together})


def _masked(found: Replayed, case: Case, secrets: Secrets) -> Replayed:
    """It ends up in the logs of CI. What is a secret may only show in the case."""
    texts = [each.model_dump(include={"recorded", "replayed", "cause"}) for each in found.differences]
    shown = masked({"case": case.model_dump(), "texts": texts, "answer": found.answer}, secrets)
    differences = [each.model_copy(update=own) for each, own in zip(found.differences, shown["texts"], strict=True)]
    return found.model_copy(update={"differences": differences, "answer": shown["answer"]})
