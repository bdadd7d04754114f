"""What a page that supervises runs needs to read. None of it needs a worker."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Unpack

from perdure.hosting import launches
from perdure.protocol.commands import TakeOver
from perdure.protocol.options import Filters
from perdure.protocol.status import RunStatus
from perdure.store.costs import Costs, read_costs
from perdure.store.filters import RunFilter
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .backend import Backend, Unreachable
from .listing import statuses_of, store_filter
from .queues import UNNAMED, name_of
from .status import status_of

if TYPE_CHECKING:
    from perdure.record.comparison import Comparison
    from perdure.record.story import Story
    from perdure.snapshots.history import Span

_STEPS_THAT_LED_THERE = 3


@dataclass
class Inbox:
    waiting: "list[Story]"
    """The runs that have waited longest, each with its last few steps."""
    more: int
    """About how many others wait."""
    for_others: list[RunStatus] = field(default_factory=list)
    """Some of those that wait for an approval which this person cannot give."""


class Overview:
    """`Client.overview`."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._store = backend, backend.store

    async def agents(self) -> dict[str, str]:
        """The served agents' queues, each with a title. A worker that has died counts for up to 15 seconds more."""
        served, projects = await in_thread(self._store.workers.served), await in_thread(self._store.projects.all)
        titles = {queue: each.title for queue, each in projects.items() if queue in served and each.heir == queue}
        named = (queue for queue in served if queue not in projects and not (titles and queue == UNNAMED))
        found = sorted((titles | {queue: queue for queue in named}).items())
        return {queue: title for queue, title in found if self._backend.scope.has_agent(name_of(queue))}

    async def needed_labels(self) -> dict[str, str]:
        """By queue, the label that each of its runs must have."""
        needed, scope = await in_thread(self._store.workers.served), self._backend.scope
        return {queue: label for queue, label in needed.items() if label and scope.has_agent(name_of(queue))}

    async def reaches_temporal(self) -> bool:
        """Whether Temporal answers just now."""
        try:
            await self._backend.describe("perdure/ping")
        except Unreachable:
            return False
        return True

    async def statuses(self, run_ids: Iterable[str]) -> dict[str, RunStatus]:
        """By id. A run that has been deleted is left out."""
        rows = await in_thread(lambda: list(filter(None, map(self._store.runs.find, run_ids))))
        return {status.id: status for status in await statuses_of(self._backend, filter(self._backend.sees, rows))}

    async def is_served(self, run_id: str) -> bool:
        """Whether some process is there to move this run on."""
        return await self._backend.is_served((await self._backend.row(run_id)).queue)

    async def is_batch_served(self, name: str) -> bool:
        """Whether some worker is there to start this batch's rows."""
        batch = await self._backend.find_batch(name)
        return batch is not None and await self._backend.is_served(batch.plan.queue)

    async def inbox(self, limit: int) -> Inbox:
        """The runs that need a person. A child stands for its parent, unless a person has taken over both."""
        from perdure.record.story import read_story

        rows = await in_thread(self._store.runs.page, RunFilter("waiting", scope=self._backend.scope), None)
        held = {row.uid for row in rows if _is_taken_over(row)}
        rows = [row for row in rows if row.parent not in held and _may_need_person(row)]
        rows.sort(key=lambda row: row.status.waiting_since.timestamp() if row.status.waiting_since else row.updated_at)
        others = [row.status for row in rows if self._is_for_others(row)]
        rows, waiting = [row for row in rows if not self._is_for_others(row)], list["Story"]()
        while rows and (room := limit - len(waiting)):
            some, rows = rows[:room], rows[room:]
            statuses = await asyncio.gather(*(status_of(self._backend, row.id) for row in some))
            for row, status in zip(some, statuses, strict=True):
                if status.needs_person and not status.waiting_child:
                    waiting.append(await in_thread(read_story, self._store, row, status, _STEPS_THAT_LED_THERE, None))
        return Inbox(waiting, len(rows), others[:limit])

    def _is_for_others(self, row: RunRow) -> bool:
        person = self._backend.actor.person
        return bool(person and not (person.read_only or row.halt) and row.status.waits_for_another(person.sender))

    async def excerpt(self, run_id: str, steps: int | None = None, until: int | None = None) -> "Story":
        """A run's last `steps`, or all. With `until`, they end at that step."""
        from perdure.record.story import read_story

        status = await status_of(self._backend, run_id)
        return await in_thread(read_story, self._store, await self._backend.row(run_id), status, steps, until)

    async def image(self, run_id: str, ref: str) -> tuple[str, bytes] | None:
        """The media type and the bytes of an image in the run's record, by its attachment's `ref`."""
        from perdure.record.story import read_image

        return await in_thread(read_image, self._store, await self._backend.row(run_id), ref)

    async def changes(self, run_id: str, span: "Span", path: str | None = None) -> "Comparison":
        """What a part of a run did to its files, or to the one at `path`."""
        from perdure.record.comparison import compare

        return await in_thread(compare, self._store, await self._backend.row(run_id), span, path)

    async def costs(self, **filters: Unpack[Filters]) -> Costs:
        """What the runs that match have cost."""
        return await in_thread(read_costs, self._store.database, await store_filter(self._backend, filters))


def _is_taken_over(row: RunRow) -> bool:
    return row.status.waiting_for == "takeover" or isinstance(row.halt, TakeOver)


def _may_need_person(row: RunRow) -> bool:
    return row.status.needs_person or _is_taken_over(row) or launches.lacks_host(row.queue)
