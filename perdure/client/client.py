"""Submitting runs, finding them, and tidying up after them."""

import os
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from perdure.errors import Forbidden, NotFound, PerdureError
from perdure.protocol.commands import Resume
from perdure.protocol.effects import EffectRecord
from perdure.protocol.options import Filters, RunOptions, Selection
from perdure.protocol.state import RunInput
from perdure.protocol.status import RunStatus
from perdure.protocol.text import clean, parse_seconds
from perdure.protocol.values import checking
from perdure.store import Store
from perdure.store.audit import AuditRecord
from perdure.store.memories import Memory
from perdure.store.runs import family_of
from perdure.store.tokens import Person
from perdure.threads import in_thread

from .acting import expired
from .audit import find_lines
from .backend import Backend
from .batches import Batches
from .effects import find_effects, in_month
from .listing import check_limit, find_runs
from .outside import Delivered, deliver_event, free_key
from .overview import Overview
from .queues import name_of, queue_for
from .run import Run
from .schedules import Schedules
from .starting import checked_input, read_attachments, signed, start_run
from .tokens import Tokens
from .triggers import Triggers

if TYPE_CHECKING:
    from perdure.agent import Agent
    from perdure.record.rehearsals import Rehearsal
    from perdure.replay.verdicts import Replay
    from perdure.toolsets.attachments import Contents


class Client:
    """Submits runs and finds them.

    Example:
        async with await Client.connect() as client:
            run = await client.submit("Count the lamps", agent="shop")
            print((await run.wait()).answer)
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.schedules = Schedules(backend)
        self.triggers = Triggers(backend)
        self.batches = Batches(backend)
        self.tokens = Tokens(backend)
        self.overview = Overview(backend)

    @classmethod
    async def connect(cls, token: str | None = None) -> Self:
        """Open the store. Temporal is reached, and the embedded server started, when a command first needs it.

        It acts for the owner of `token`, which is by default `PERDURE_TOKEN`. With none, names are only claimed.
        """
        client = cls(Backend(await in_thread(Store)))
        given = os.environ.get("PERDURE_TOKEN") if token is None else token
        try:
            return await client.with_token(given) if given and given.strip() else client
        except PerdureError as error:
            client.close()
            raise type(error)(f"{error} Mend PERDURE_TOKEN, or unset it.") if token is None else error from None

    async def with_token(self, token: str) -> Self:
        """A client on the same connections that acts for this token's owner. Raises `Forbidden` if it is not valid."""
        if not (person := await in_thread(self.backend.store.tokens.owner, token.strip())):
            raise Forbidden("That token is wrong, or it has been revoked.")
        if person.has_expired:
            raise Forbidden(expired(person))
        return self.acting_for(person)

    def acting_for(self, person: Person | None) -> Self:
        """The same for a person whose token has been checked, or for nobody."""
        return type(self)(self.backend.acting_for(person))

    @property
    def person(self) -> Person | None:
        """The owner of its token."""
        return self.backend.actor.person

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    @property
    def store_name(self) -> str:
        """The store's URL, without its password."""
        return self.backend.store.database.name

    def close(self) -> None:
        """Close the store's connections. Runs go on."""
        self.backend.store.close()

    async def submit(
        self,
        task: str,
        *,
        agent: "str | Agent" = "default",
        id: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Start a run on the agent's queue. An id that exists starts nothing, and gives that run.

        `attach` names images and documents on this machine. They are copied to the store, where any worker finds them.
        `labels` are for you and your tools, never for the model. With no token, `who` is the name to claim.
        """
        given = signed(checked_input(options, task=task), self.backend.actor, name_of(agent))
        files = await in_thread(read_attachments, options.get("attach"))
        return await self.launch(given, id, name_of(agent), await queue_for(self.backend, agent, given.labels), files)

    async def launch(
        self, given: RunInput, run_id: str | None, agent: str, queue: str, files: "Contents | None"
    ) -> Run:
        """`submit` for `perdure run`, which has checked the input and serves a queue of its own."""
        row = await start_run(self.backend, given, run_id, agent, queue, files=files)
        return Run(self.backend, row.id, is_new=row.uid == given.uid)

    async def queue_of(self, run_id: str) -> str | None:
        """The task queue of a run, if there is one with that id."""
        row = await self.backend.find(clean(run_id))
        return row.queue if row else None

    def run(self, run_id: str) -> Run:
        """A handle on a run. Its methods raise `PerdureError` if there is none with that id."""
        return Run(self.backend, run_id)

    async def rehearsal(self, id: str) -> "Rehearsal":
        """What a rehearsal, or a batch of them, would do, and how far that has been applied. This needs no worker."""
        from .applying import Applying

        return await Applying(self.backend, id).read()

    async def apply(
        self,
        id: str,
        *,
        skip: Sequence[str] = (),
        also: Sequence[str] = (),
        seen: str | None = None,
        reason: str = "",
        who: str | None = None,
        on_progress: Callable[[RunStatus], None] | None = None,
    ) -> "Rehearsal":
        """Carry out a rehearsal, or a batch of them, and wait. Called again, it goes on and repeats nothing.

        Args:
            skip: The names of effects to leave out, now and from now on. A run's id stands for all of its own.
            also: Those to apply, although they were left out before.
            seen: That of the list which was shown.
            reason: Why, for the record.
            on_progress: Is given the status of each application that has come to rest.
        """
        from .applying import Applying

        return await Applying(self.backend, id, reason).apply(skip, also, seen, who, on_progress)

    async def event(self, key: str, payload: Any = None, *, id: str | None = None, who: str | None = None) -> Delivered:
        """Deliver an outside event to each call that waits for `key`, or keep it for the next one.

        The payload, which must fit in JSON, becomes the call's result. Sent again with the same `id`, it counts once.
        """
        return await deliver_event(self.backend, key, payload, id, who)

    async def free_key(self, tool: str, key: str, *, reason: str = "", who: str | None = None) -> None:
        """Let the next call of this tool with this key take effect, although an earlier one did or may have."""
        await free_key(self.backend, tool, key, reason, who)

    async def replay(
        self,
        *ids: str,
        agent: "Agent | str | Path | None" = None,
        times: int = 1,
        total_usd: float | None = None,
        of: str | None = None,
        limit: int | None = None,
        **filters: Unpack[Selection],
    ) -> "Replay":
        """Give past tasks to `agent`, on their recorded results, and compare the effects. It runs no tool.

        `ids` name runs or batches. With none, it takes the completed runs that match, of `agent` or the one named `of`.
        """
        from perdure.replay.running import present_agent, replay_cases

        from .replaying import find_cases

        present = present_agent(agent)
        cases, _ = await find_cases(self.backend, ids, of or present.name, filters, limit)
        return await replay_cases(cases, present, times, total_usd)

    async def save_cases(
        self,
        folder: str | Path,
        *ids: str,
        agent: "Agent | str | Path | None" = None,
        of: str | None = None,
        limit: int | None = None,
        **filters: Unpack[Selection],
    ) -> Sequence[Path]:
        """Write the runs that `replay` would take as files, for `replay_saved`. Gives those that were not there yet."""
        from perdure.replay.files import save_cases
        from perdure.replay.running import present_agent

        from .replaying import find_cases

        present = present_agent(agent)
        cases, _ = await find_cases(self.backend, ids, of or present.name, filters, limit)
        return await in_thread(save_cases, cases, Path(folder), present)

    async def prune(self, older_than: float | str = "30d", *, dry_run: bool = False) -> Sequence[str]:
        """Delete each family (a run, its children and its forks) whose runs all ended that long ago. Gives the ids."""
        from .deleting import prune

        self.backend.actor.check_reaches_all("prune")
        with checking():
            before = time.time() - parse_seconds(older_than)
        return await prune(self.backend, before, await self.backend.sender(), dry_run=dry_run)

    async def memories(self, agent: str | None = None) -> Sequence[Memory]:
        """What one agent remembers, or all agents, the newest first."""
        self.backend.actor.check_reaches_all("list memories")
        return await in_thread(self.backend.store.memories.latest, agent and clean(agent))

    async def forget(self, memory_id: str) -> None:
        """Delete one memory."""
        self.backend.actor.check_reaches_all("forget memories")
        sender = await self.backend.sender()
        if not await in_thread(self.backend.store.memories.forget, clean(memory_id)):
            raise NotFound(f"There is no memory {memory_id}. See: perdure memory")
        await self.backend.note(sender, "memory forget", memory_id)

    async def list(
        self, *, limit: int | None = 50, before: str | None = None, **filters: Unpack[Filters]
    ) -> Sequence[RunStatus]:
        """The newest runs first. For the next page, give the id of this one's last run as `before`."""
        check_limit(limit)
        return [status for _, status in await find_runs(self.backend, filters, limit, before)]

    async def effects(
        self,
        id: str | None = None,
        *,
        tool: str | None = None,
        month: str | None = None,
        limit: int | None = None,
        before: str | None = None,
        **filters: Unpack[Filters],
    ) -> Sequence[EffectRecord]:
        """Each call with an effect, the newest first. Those of one run or batch, named by `id`, come the oldest first.

        `month` is such as "2026-03", in UTC. It, `since` and `until` go by the effect's time, and the other filters by
        its run. For the next page, give the `cursor` of this one's last effect as `before`.
        """
        return await find_effects(self.backend, id, tool, in_month(filters, month), limit, before)

    async def audit(
        self,
        *,
        who: str | None = None,
        since: float | str | datetime | None = None,
        limit: int | None = None,
        before: str | None = None,
    ) -> Sequence[AuditRecord]:
        """Who did what, the newest first. For the next page, give the `cursor` of this one's last line as `before`."""
        return await find_lines(self.backend, who, since, limit, before)

    async def delete(
        self, *, dry_run: bool = False, who: str | None = None, **filters: Unpack[Filters]
    ) -> Sequence[str]:
        """Delete the runs that match, each with its children and forks and all that they stored. Gives the ids.

        If one of them is open, nothing is deleted. With labels alone, the memories of such pruned runs go too.
        """
        from .deleting import delete_families

        sender = await self.backend.sender(who)
        if not (given := [name for name, value in filters.items() if value]):
            raise PerdureError("Name a run or give a filter. To delete all old runs: perdure prune")
        firsts = [row for row, _ in await find_runs(self.backend, filters) if row.family == family_of(row.uid)]
        deleted = await delete_families(self.backend, firsts, sender, dry_run=dry_run)
        if given == ["labels"] and not (dry_run or self.backend.scope):
            await in_thread(self.backend.store.memories.forget_labelled, filters.get("labels") or {})
        return deleted

    async def stoppable(self, **filters: Unpack[Filters]) -> Sequence[RunStatus]:
        """The open runs that match, without the children of those, which end with them."""
        found = await find_runs(self.backend, filters, otherwise="open")
        uids = {row.uid for row, _ in found}
        return [status for row, status in found if not status.finished and row.parent not in uids]

    async def resumable(self, **filters: Unpack[Filters]) -> Sequence[RunStatus]:
        """The runs that match and that `resume` moves on without an answer. With no `status`, those that wait."""
        found = await find_runs(self.backend, filters, otherwise="waiting")
        return [status for row, status in found if not row.parent and _goes_on_unanswered(status)]


def _goes_on_unanswered(status: RunStatus) -> bool:
    if wait := status.wait:
        return Resume.kind in wait.answered_by and wait.reason != "question"
    return status.status not in ("running", "completed")
