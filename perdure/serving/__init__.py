"""The worker: agents, served on their task queues."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from functools import partial

from perdure.agent import Agent
from perdure.agent.team import Member, team_of
from perdure.client import Client
from perdure.client.backend import Backend
from perdure.engine.runtime import AgentRuntime
from perdure.engine.runtime.own_files import OwnFiles
from perdure.errors import PerdureError
from perdure.extras import require
from perdure.garbage import rare_collections
from perdure.hosting.heritage import inherited_queues
from perdure.hosting.lookout import Lookout
from perdure.hosting.room import Room
from perdure.intake.taking import Intake
from perdure.intake.triggers import TriggerIntake
from perdure.log import logger
from perdure.protocol.waits import Pending
from perdure.store import Store
from perdure.store.reservations import Demand
from perdure.threads import in_thread

from .polling import Polling


@asynccontextmanager
async def serve(*agents: Agent, metrics_address: str | None = None, deps: object = None) -> AsyncIterator[None]:
    """Serve the agents while the block runs, and then let their calls finish.

    Args:
        metrics_address: Where to offer Prometheus metrics, such as "127.0.0.1:9464".
        deps: What tools find in `context.deps`, such as a connection pool.
    """
    async with open_workers(agents, metrics_address, deps=deps):
        yield


@asynccontextmanager
async def open_workers(
    agents: Sequence[Agent], metrics_address: str | None = None, queue: str | None = None, deps: object = None
) -> AsyncIterator[list[AgentRuntime]]:
    """`queue` is that of a `perdure run`, to serve in place of the agent's own."""
    if not agents:
        raise PerdureError("Name at least one agent to serve.")
    if len({agent.name for agent in agents}) < len(agents):
        raise PerdureError('Two of these agents have one name. Give each its own, with name = "…".')
    async with AsyncExitStack() as stack:
        stack.enter_context(rare_collections())
        store = await in_thread(Store)
        stack.callback(store.close)
        teams = [(agent, member) for agent in agents for member in team_of(agent, queue or agent.queue)]
        members = [member for _, member in teams]
        keys = [name for member in members for name in member.agent.key_names()]
        opening = partial(AgentRuntime.open, store=store, in_foreground=bool(queue), other_keys=keys)
        runtimes = [
            await stack.enter_async_context(opening(m.agent, specialists=m.specialists, lead=lead)) for lead, m in teams
        ]
        client = Client(Backend(store))
        in_slack = _join_slack(teams, runtimes, client, takes_mentions=not queue)
        await (polling := Polling(store, metrics_address)).connect()
        store.database.on_outage = logger.error
        own_files = OwnFiles(agents)
        if why := next(filter(None, (runtime.toolbox.why_no_sandbox for runtime in runtimes)), None):
            logger.warning(f"Commands run with no sandbox, so they can read your keys and reach any host: {why}")
        inherited, by_queue = dict[str, list[str]](), dict[str, AgentRuntime]()
        for (lead, member), runtime in zip(teams, runtimes, strict=True):
            if lead.name not in inherited:  # A lead comes before its specialists.
                inherited[lead.name] = await in_thread(inherited_queues, store, lead, runtime.toolbox.tools)
            runtime.toolbox.deps, runtime.toolbox.own_files = deps, own_files
            tops = [lead.queue, *inherited[lead.name]]
            for name in dict.fromkeys(member.queue.replace(lead.queue, top, 1) for top in tops):
                lookout, room = Lookout(store, member.agent, name), Room(store, name, partial(_demand_of, by_queue))
                polling.add(runtime, name, [lookout.look, room.look])
                by_queue[name] = runtime
        await stack.enter_async_context(polling.running())
        if not queue:
            served = [name for agent in agents for name in (agent.queue, *inherited[agent.name])]
            intake = Intake(store.deliveries)
            intake.handlers = {name: TriggerIntake(client.backend, by_queue[name].secrets).handle for name in served}
            await stack.enter_async_context(intake.running())
        await stack.enter_async_context(in_slack)
        try:
            yield runtimes
        finally:
            for runtime in runtimes:
                runtime.claimed_calls.draining = True


def _join_slack(
    teams: list[tuple[Agent, Member]],
    runtimes: list[AgentRuntime],
    client: Client,
    takes_mentions: bool,
) -> AbstractAsyncContextManager[None]:
    """Gives the block in which the worker listens to Slack."""
    if not (leads := {lead.name: lead for lead, _ in teams if lead.slack}):
        return nullcontext()
    require("slack", "[slack]")
    from perdure.slack.connecting import join, listening

    apps, intake = {}, Intake(client.backend.store.deliveries)  # Its own, so that no click queues behind webhooks.
    for lead in leads.values():
        team = [runtime for (each, _), runtime in zip(teams, runtimes, strict=True) if each is lead]
        api = join(lead, team, client, intake, takes_mentions=takes_mentions)
        apps[api.app_token] = api
    return listening(apps, client, intake)


def _demand_of(served: dict[str, AgentRuntime], queue: str, call: Pending, family: str) -> Demand | None:
    """Nothing, if a deploy has removed the tool or its agent."""
    tool = (runtime := served.get(queue)) and runtime.toolbox.tools.get(call.tool)
    return runtime.demand_of(tool, call.arguments, family) if runtime and tool else None
