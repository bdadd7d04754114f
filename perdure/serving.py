"""The worker: agents, served on their task queues."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from datetime import timedelta
from functools import cache, partial
from importlib.metadata import version

from temporalio.runtime import (
    LogForwardingConfig,
    LoggingConfig,
    PrometheusConfig,
    Runtime,
    TelemetryConfig,
    TelemetryFilter,
)
from temporalio.service import RPCError
from temporalio.worker import FixedSizeSlotSupplier, Worker, WorkerTuner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from .activities import activities_of
from .activities.interruptions import POLL_SECONDS
from .activities.scrubbing import Scrubbing
from .activities.slots import Slots
from .agent import Agent
from .agent.team import Member, team_of
from .client import Client
from .client.backend import Backend
from .engine.runtime import AgentRuntime
from .engine.runtime.own_files import OwnFiles
from .errors import PerdureError
from .extras import require
from .garbage import rare_collections
from .hosting.connection import Connection, connect, send_signal
from .hosting.heritage import inherited_queues
from .hosting.lookout import Lookout
from .hosting.pulse import Pulse
from .hosting.room import Room
from .hosting.server import EmbeddedServer
from .hosting.sweeper import sweeping
from .intake.taking import Intake
from .intake.triggers import TriggerIntake
from .log import logger
from .protocol.activities import control_queue
from .protocol.commands import Recheck
from .protocol.waits import Pending
from .store import Store
from .store.reservations import Demand
from .store.workers import Station
from .threads import in_thread
from .workflows.agent_run import AgentRun
from .workflows.batch import BatchWorkflow
from .workflows.firing import FiringWorkflow
from .workflows.notification import Notification

WORKFLOWS = [AgentRun, BatchWorkflow, FiringWorkflow, Notification]
_MAX_CONTROL_ACTIVITIES = 200
_MAX_WORKFLOW_TASKS = 16
_WATCH_SECONDS = 1


def workflow_runner() -> SandboxedWorkflowRunner:
    """Importing Perdure afresh for each run would be slow, and its workflow code keeps no state in modules."""
    return SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules("perdure", "structlog"))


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
        identity = f"{os.getpid()}@{socket.gethostname()} {secrets.token_hex(4)}"  # A container has the same pid again.
        reconnect = partial(connect, runtime=_temporal_core(metrics_address), identity=identity)
        connection = await reconnect()
        store.database.on_outage = logger.error
        searchable = await connection.is_searchable()
        own_files = OwnFiles(agents)
        if why := next(filter(None, (runtime.toolbox.why_no_sandbox for runtime in runtimes)), None):
            logger.warning(f"Commands run with no sandbox, so they can read your keys and reach any host: {why}")
        cluster, workers, lookouts = await connection.cluster(), list[Worker](), list[Lookout | Room]()
        inherited, by_queue, slots = dict[str, list[str]](), dict[str, AgentRuntime](), dict[str, Slots]()
        pulse = Pulse(store, lambda: workers[0].client, lambda: [name for name in slots if slots[name].is_full])
        for (lead, member), runtime in zip(teams, runtimes, strict=True):
            if lead.name not in inherited:  # A lead comes before its specialists.
                inherited[lead.name] = await in_thread(inherited_queues, store, lead, runtime.toolbox.tools)
            runtime.cluster, runtime.toolbox.deps, runtime.toolbox.own_files = cluster, deps, own_files
            runtime.is_open_to_all = bool(connection.embedded)
            tops = [lead.queue, *inherited[lead.name]]
            for name in dict.fromkeys(member.queue.replace(lead.queue, top, 1) for top in tops):
                slots[name] = Slots(member.agent.worker.slots)
                workers += _workers(connection, runtime, name, slots[name], pulse, searchable)
                lookouts += [Lookout(store, member.agent, name), Room(store, name, partial(_demand_of, by_queue))]
                by_queue[name] = runtime
        stations = [
            Station(identity, name, cluster or "", each.agent.timing.heartbeat, each.agent.memory.label or "")
            for name, each in by_queue.items()
        ]
        await stack.enter_async_context(pulse.beating(stations))
        await stack.enter_async_context(sweeping(store, lambda: workers[0].client, lookouts))
        for worker in workers:
            await stack.enter_async_context(worker)
        if not queue:
            served = [name for agent in agents for name in (agent.queue, *inherited[agent.name])]
            intake = Intake(store.deliveries)
            intake.handlers = {name: TriggerIntake(client.backend, by_queue[name].secrets).handle for name in served}
            await stack.enter_async_context(intake.running())
        await stack.enter_async_context(in_slack)
        if connection.embedded:
            watching = asyncio.create_task(_keep_alive(connection.embedded, connection.address, workers, reconnect))
            stack.callback(watching.cancel)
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
    from .slack.connecting import join, listening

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


def _workers(
    connection: Connection, runtime: AgentRuntime, queue: str, slots: Slots, pulse: Pulse, searchable: bool
) -> list[Worker]:
    """One for control, with a queue and slots of its own, and one for the workflow and its work."""

    async def wake(run_id: str, call_id: str) -> None:
        with suppress(RPCError):  # The run has ended. It finds the result if it is resumed.
            await send_signal(worker.client, run_id, Recheck(call=call_id))

    runtime.on_late_result, runtime.ui_link = wake, connection.page
    new_worker = partial(
        Worker,
        connection.client,
        activities=activities_of(runtime, searchable),
        interceptors=[Scrubbing(runtime.secrets)],
        # Activities space their heartbeats themselves, and one that comes early is meant to.
        max_heartbeat_throttle_interval=timedelta(seconds=POLL_SECONDS),
        build_id=f"perdure-{version('perdure')}",  # Or Temporal would hash every module that is loaded.
        graceful_shutdown_timeout=timedelta(seconds=runtime.agent.timing.drain),
    )
    control = new_worker(task_queue=control_queue(queue), max_concurrent_activities=_MAX_CONTROL_ACTIVITIES)
    worker = new_worker(
        task_queue=queue,
        workflows=WORKFLOWS,
        workflow_runner=workflow_runner(),
        patch_activation_callback=pulse.allows,
        tuner=WorkerTuner.create_composite(
            activity_supplier=slots,
            # With more, a crowd of tasks would all be slow, all time out, and all be tried again.
            workflow_supplier=FixedSizeSlotSupplier(_MAX_WORKFLOW_TASKS),
            local_activity_supplier=FixedSizeSlotSupplier(_MAX_CONTROL_ACTIVITIES),
            nexus_supplier=FixedSizeSlotSupplier(1),
        ),
        # How long a run's next task waits for the worker that had it, which may be dead.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    )
    return [control, worker]


@cache  # A runtime has threads of its own, which never end.
def _temporal_core(metrics_address: str | None) -> Runtime:
    metrics = PrometheusConfig(bind_address=metrics_address) if metrics_address else None
    # Temporal's core warns at length about what Perdure expects and handles, such as a late attempt.
    only_errors = TelemetryFilter(core_level="ERROR", other_level="ERROR")
    logs = LoggingConfig(only_errors, LogForwardingConfig(logging.getLogger("temporalio.core")))
    try:
        return Runtime(telemetry=TelemetryConfig(logging=logs, metrics=metrics))
    except (ValueError, RuntimeError) as error:
        raise PerdureError(f"Cannot offer metrics at {metrics_address}: {error}") from None


async def _keep_alive(
    server: EmbeddedServer, address: str, workers: list[Worker], reconnect: Callable[[], Awaitable[Connection]]
) -> None:
    """Nobody may be there to run a command that would start a crashed server again."""
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        try:
            if (known := server.known()).pid and not known.process():
                known = await in_thread(server.start, only_if_crashed=True)
            if known.pid and known.address != address:  # Another program took its port.
                moved = await reconnect()
                address = moved.address
                for worker in workers:
                    worker.client = moved.client
        except PerdureError as error:
            logger.error(str(error))
