"""Submitting runs, finding them, and tidying up after them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.service import RPCError

from perdure.errors import PerdureError
from perdure.hosting import launches
from perdure.hosting.connection import RPC_TIMEOUT
from perdure.protocol.status import RunStatus
from perdure.protocol.text import clean, parse_seconds
from perdure.snapshots.trees import free_unused
from perdure.store import Store
from perdure.store.memories import Memory
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .backend import Backend, Unreachable
from .run import Run
from .starting import checked_input, read_attachments, start_run

if TYPE_CHECKING:
    from perdure.agent import Agent

_POLL_INTERVAL_SECONDS = 70
"""A live worker polls at least once a minute."""


class Client:
    """Submits runs and finds them.

    Example:
        async with await Client.connect() as client:
            run = await client.submit("Count the lamps", agent="shop")
            print((await run.wait()).answer)
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    @classmethod
    async def connect(cls) -> Self:
        """Open the store. Temporal is reached, and the embedded server started, when a command first needs it."""
        return cls(Backend(await in_thread(Store)))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the store's connections. Runs go on."""
        self.backend.store.close()

    async def submit(
        self,
        task: str,
        *,
        agent: "str | Agent" = "default",
        id: str | None = None,
        pins: Sequence[str] = (),
        attach: Sequence[str | Path] = (),
        steps: int | None = None,
        tokens: int | None = None,
        usd: float | None = None,
        time: float | str | None = None,
    ) -> Run:
        """Start a run on the agent's queue. An id that exists starts nothing, and gives that run.

        `attach` names images and documents on this machine. They are copied to the store, where any worker finds them.
        """
        pins = [pins] if isinstance(pins, str) else list(pins)
        given = checked_input(task=task, pins=pins, steps=steps, tokens=tokens, usd=usd, time=time)
        name = agent if isinstance(agent, str) else agent.name
        files = await in_thread(read_attachments, attach)
        row = await start_run(self.backend, given, id, name, queue=name, files=files)
        return Run(self.backend, row.id, is_new=row.uid == given.uid)

    def run(self, run_id: str) -> Run:
        """A handle on a run. Its methods raise `PerdureError` if there is none with that id."""
        return Run(self.backend, run_id)

    async def has_worker(self, queue: str) -> bool:
        """Whether a worker has polled the queue lately. One that has just died still counts."""
        client = (await self.backend.connection()).client
        request = DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        with suppress(RPCError):
            described = await client.workflow_service.describe_task_queue(request, timeout=RPC_TIMEOUT)
            return any(time.time() - p.last_access_time.seconds < _POLL_INTERVAL_SECONDS for p in described.pollers)
        return True

    async def prune(self, older_than: float | str = "30d", *, dry_run: bool = False) -> Sequence[str]:
        """Delete each family (a run, its children and its forks) whose runs all ended that long ago. Gives the ids."""
        try:
            before = time.time() - parse_seconds(older_than)
        except ValueError as error:
            raise PerdureError(f"{error}.") from None
        runs, deleted = self.backend.store.runs, list[str]()
        families: dict[str, list[RunRow]] = defaultdict(list)
        for row in await in_thread(runs.latest):
            families[row.family].append(row)
        old = {family: rows for family, rows in families.items() if all(row.updated_at <= before for row in rows)}
        await self._check_temporal([row for rows in old.values() for row in rows if not row.status.finished])
        for family, rows in old.items():
            if not all([(await self.run(row.id).status()).finished for row in rows]):
                continue
            if dry_run or await in_thread(runs.delete_family, family, before):
                deleted += [row.id for row in rows]
                for row in rows if not dry_run else ():
                    launches.forget(row.queue)
        if deleted and not dry_run:
            await in_thread(free_unused, self.backend.store.snapshots)
        return deleted

    async def _check_temporal(self, open_rows: Sequence[RunRow]) -> None:
        """To the wrong Temporal, a run that waits looks like one that was terminated and then forgotten."""
        for row in open_rows:
            with suppress(Unreachable):
                if not await self.backend.describe(row.id) and not await self.backend.is_own_cluster(row):
                    raise self.backend.elsewhere(row.id)

    async def memories(self, agent: str | None = None) -> Sequence[Memory]:
        """What one agent remembers, or all agents, the newest first."""
        return await in_thread(self.backend.store.memories.latest, agent and clean(agent))

    async def forget(self, memory_id: str) -> None:
        """Delete one memory."""
        if not await in_thread(self.backend.store.memories.forget, clean(memory_id)):
            raise PerdureError(f"There is no memory {memory_id}. See: perdure memory")

    async def list(self, *, waiting: bool = False, limit: int | None = 50) -> Sequence[RunStatus]:
        """The newest runs first."""
        if limit is not None and limit < 1:
            raise PerdureError("The limit must be at least 1, or None for all runs.")
        rows = await in_thread(self.backend.store.runs.latest, None if waiting else limit, only_open=waiting)
        turns = asyncio.Semaphore(16)

        async def status(row: RunRow) -> RunStatus:
            async with turns:
                return row.status if row.status.finished and not row.unheard else await self.run(row.id).status()

        statuses = await asyncio.gather(*map(status, rows))
        return [each for each in statuses if each.status == "waiting" or not waiting][:limit]
