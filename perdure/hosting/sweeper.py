"""A worker's rounds: clearing up after runs that ended unseen, waking runs, and looking out.

The worker that saves a run's end also ends its commands and drops a rehearsal's copy. But that worker may be on
another host, and a run that is terminated in Temporal is never saved.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from temporalio.client import Client
from temporalio.service import RPCError

from perdure.errors import PerdureError
from perdure.log import logger
from perdure.snapshots.copies import Copies
from perdure.store import Store
from perdure.threads import in_thread
from perdure.toolsets.terminal.background import BackgroundCommands

from .connection import OPEN, RPC_TIMEOUT
from .folders import remove_left_folders
from .waking import wake_waiters

_SWEEP_SECONDS = 5
_CLOCK_SLACK_SECONDS = 300
_QUIET_SECONDS = 60
"""A rehearsal that has ended may be about to go on."""


Look = Callable[[Client], Awaitable[None]]


@asynccontextmanager
async def sweeping(
    store: Store, temporal: Callable[[], Client], looks: Sequence[Look], on_failure: Callable[[], None]
) -> AsyncIterator[None]:
    """Make the rounds while the block runs, and sweep once more at its end."""
    left_since = 0.0

    async def remove_folders(_: Client) -> None:
        """Whoever deleted their runs was elsewhere."""
        nonlocal left_since
        began = time.time()
        await in_thread(remove_left_folders, store, left_since)
        left_since = began - _CLOCK_SLACK_SECONDS

    async def keep_sweeping() -> None:
        own: list[Look] = [remove_folders, partial(sweep, store), partial(wake_waiters, store)]
        told = set[str]()
        while True:
            causes = set[str]()
            for look in (*own, *looks):
                try:
                    await look(temporal())
                except Exception as error:  # It costs this part of this round, and no more.
                    on_failure()
                    if (cause := f"{type(error).__name__}: {error}") not in told | causes:
                        logger.error(
                            "sweep failed", cause=cause, exc_info=not isinstance(error, PerdureError | RPCError)
                        )
                    causes.add(cause)
            told = causes
            await asyncio.sleep(_SWEEP_SECONDS)

    task = asyncio.create_task(keep_sweeping())
    try:
        yield
    finally:
        task.cancel()
        with suppress(TimeoutError, PerdureError):
            await asyncio.wait_for(sweep(store, temporal()), _SWEEP_SECONDS)


async def sweep(store: Store, temporal: Client) -> None:
    # The commands are listed before the run is asked about, which spares those of a run that is resumed meanwhile.
    for commands in await in_thread(BackgroundCommands(store.database.id).by_run):
        with suppress(OSError):  # Another worker is ending them.
            if await _has_ended(store, temporal, *commands.run(), has_jobs=bool(commands.commands)):
                await commands.end()
    for family in await in_thread((copies := Copies(store)).families):
        rehearsals = [row for row in await in_thread(store.runs.family, family) if row.mode == "rehearsal"]
        is_quiet = all(row.updated_at < time.time() - _QUIET_SECONDS for row in rehearsals)
        if is_quiet and all([await _has_ended(store, temporal, row.uid, row.id, has_jobs=True) for row in rehearsals]):
            await in_thread(copies.drop, family)


async def _has_ended(store: Store, temporal: Client, uid: str, run_id: str, *, has_jobs: bool) -> bool:
    row = await in_thread(store.runs.find, run_id)
    if not row or row.uid != uid:  # It was deleted, or a later run has its id.
        return True
    if not (has_jobs or row.status.finished):  # Only a sandbox's files are at stake, and most runs have those.
        return False
    try:
        return (await temporal.get_workflow_handle(run_id).describe(rpc_timeout=RPC_TIMEOUT)).status not in OPEN
    except RPCError:
        return row.status.finished
