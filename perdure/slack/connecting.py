"""Joining a worker's agents to Slack."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from perdure.agent import Agent
from perdure.client import Client
from perdure.engine.runtime import AgentRuntime
from perdure.errors import PerdureError, Unavailable
from perdure.intake.taking import Intake

from .acting import Acting, turn_away_untaken
from .api import Api
from .listening import lane_of_mentions, listen
from .telling import Teller

_ROUND_SECONDS = 10


def join(lead: Agent, team: Sequence[AgentRuntime], client: Client, intake: Intake, *, takes_mentions: bool) -> Api:
    """Raises `PerdureError`. A specialist's waits are told in its lead's threads."""
    settings = lead.slack
    assert settings
    teller = Teller(Api(settings), settings, f"slack for {lead.queue}", team[0].store, team[0].secrets)
    for runtime in team:
        runtime.tell_slack = teller.tell
    for lane in [teller.lane, *[lane_of_mentions(settings.channel)] * (takes_mentions and settings.mentions)]:
        if lane in intake.handlers:
            raise PerdureError(f"Two agents answer mentions in {settings.channel}. Give one `mentions = false`.")
        intake.handlers[lane] = Acting(lead, client, teller).handle
    return teller.api


@asynccontextmanager
async def listening(apps: Mapping[str, Api], client: Client, intake: Intake) -> AsyncIterator[None]:
    """With one socket for each app."""
    store, wake = client.backend.store, partial(asyncio.get_running_loop().call_soon_threadsafe, intake.wake)

    async def keep_turning_away(api: Api) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            with suppress(Unavailable):
                await turn_away_untaken(api, store, intake.handlers)

    tasks = [
        asyncio.create_task(work)
        for api in apps.values()
        for work in (listen(api, store, wake), keep_turning_away(api))
    ]
    try:
        async with intake.running():
            yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
