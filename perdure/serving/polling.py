"""Temporal's side of a worker: one connection, and two of the SDK's workers for each queue."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from functools import cache, partial
from importlib.metadata import version

from temporalio.client import Client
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

from perdure.activities import activities_of
from perdure.activities.interruptions import POLL_SECONDS
from perdure.activities.scrubbing import Scrubbing
from perdure.activities.slots import Slots
from perdure.engine.runtime import AgentRuntime
from perdure.errors import PerdureError
from perdure.hosting.connection import Connection, connect, send_signal
from perdure.hosting.metrics import Gauges, counter
from perdure.hosting.pulse import Pulse
from perdure.hosting.server import EmbeddedServer
from perdure.hosting.sweeper import Look, sweeping
from perdure.log import logger
from perdure.protocol.activities import control_queue
from perdure.protocol.commands import Recheck
from perdure.store import Store
from perdure.store.workers import Station
from perdure.threads import in_thread
from perdure.workflows.agent_run import AgentRun
from perdure.workflows.batch import BatchWorkflow
from perdure.workflows.firing import FiringWorkflow
from perdure.workflows.notification import Notification

WORKFLOWS = [AgentRun, BatchWorkflow, FiringWorkflow, Notification]
_MAX_CONTROL_ACTIVITIES = 200
_MAX_WORKFLOW_TASKS = 16
"""With more, a crowd of tasks would all be slow, all time out, and all be tried again."""
_WATCH_SECONDS = 1


def workflow_runner() -> SandboxedWorkflowRunner:
    """Importing Perdure afresh for each run would be slow, and its workflow code keeps no state in modules."""
    return SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules("perdure", "structlog"))


class Polling:
    _connection: Connection

    def __init__(self, store: Store, metrics_address: str | None) -> None:
        self._store, self._core, self._has_metrics = store, _temporal_core(metrics_address), bool(metrics_address)
        # In a container, the pid and the host's name are the same again after a restart.
        self._identity = f"{os.getpid()}@{socket.gethostname()} {secrets.token_hex(4)}"
        self._slots, self._stations, self._looks = dict[str, Slots](), list[Station](), list[Look]()
        self._for_control, self._for_work = list[Worker](), list[Worker]()
        self._pulse = Pulse(store, self._client, lambda: [name for name, each in self._slots.items() if each.is_full])

    async def connect(self) -> None:
        self._connection = await connect(runtime=self._core, identity=self._identity)
        await self._connection.check_codec(self._store.database, renews=True)
        self._is_searchable, self._cluster = await self._connection.is_searchable(), await self._connection.cluster()

    def add(self, runtime: AgentRuntime, queue: str, looks: list[Look]) -> None:
        """`looks` are made in each of the sweeper's rounds."""
        agent, connection = runtime.agent, self._connection
        runtime.cluster, runtime.is_open_to_all = self._cluster, bool(connection.embedded)
        runtime.on_late_result, runtime.ui_link = self._wake, connection.page
        meter = self._core.metric_meter.with_additional_attributes({"queue": queue})
        runtime.count_notice_given_up = counter(meter, "perdure_notices_given_up_total")
        self._looks += [*looks, Gauges(meter, self._store, agent, queue).look] if self._has_metrics else looks
        self._stations.append(
            Station(self._identity, queue, self._cluster or "", agent.timing.heartbeat, agent.memory.label or "")
        )
        self._slots[queue] = Slots(agent.worker.slots)
        new_worker = partial(
            Worker,
            connection.client,
            activities=activities_of(runtime, self._is_searchable),
            interceptors=[Scrubbing(runtime.secrets)],
            plugins=connection.own.worker_plugins if connection.own else [],
            # Activities space their heartbeats themselves, and one that comes early is meant to.
            max_heartbeat_throttle_interval=timedelta(seconds=POLL_SECONDS),
            build_id=f"perdure-{version('perdure')}",  # Or Temporal would hash every module that is loaded.
            graceful_shutdown_timeout=timedelta(seconds=agent.timing.drain),
        )
        control = new_worker(task_queue=control_queue(queue), max_concurrent_activities=_MAX_CONTROL_ACTIVITIES)
        work = new_worker(
            task_queue=queue,
            workflows=WORKFLOWS,
            workflow_runner=workflow_runner(),
            patch_activation_callback=self._pulse.allows,
            tuner=WorkerTuner.create_composite(
                activity_supplier=self._slots[queue],
                workflow_supplier=FixedSizeSlotSupplier(_MAX_WORKFLOW_TASKS),
                local_activity_supplier=FixedSizeSlotSupplier(_MAX_CONTROL_ACTIVITIES),
                nexus_supplier=FixedSizeSlotSupplier(1),
            ),
            # How long a run's next task waits for the worker that had it, which may be dead.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        )
        self._for_control.append(control)
        self._for_work.append(work)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """At its end all queues drain together, and control is served until they have."""
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._pulse.beating(self._stations))
            on_failure = counter(self._core.metric_meter, "perdure_failed_sweeps_total")
            await stack.enter_async_context(sweeping(self._store, self._client, self._looks, on_failure))
            for worker in (*self._for_control, *self._for_work):
                await stack.enter_async_context(worker)
            stack.push_async_callback(self._drain)
            if server := self._connection.embedded:
                stack.callback(asyncio.create_task(self._keep_alive(server)).cancel)
            yield

    def _client(self) -> Client:
        return self._connection.client

    async def _drain(self) -> None:
        await asyncio.gather(*(worker.shutdown() for worker in self._for_work))

    async def _wake(self, run_id: str, call_id: str) -> None:
        with suppress(RPCError):  # The run has ended. It finds the result if it is resumed.
            await send_signal(self._client(), run_id, Recheck(call=call_id))

    async def _keep_alive(self, server: EmbeddedServer) -> None:
        """Nobody may be there to run a command that would start a crashed server again."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            try:
                if (known := server.known()).pid and not known.process():
                    known = await in_thread(server.start, only_if_crashed=True)
                if known.pid and known.address != self._connection.address:  # Another program took its port.
                    self._connection = await connect(runtime=self._core, identity=self._identity)
                    for worker in (*self._for_control, *self._for_work):
                        worker.client = self._client()
            except PerdureError as error:
                logger.error(str(error))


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
