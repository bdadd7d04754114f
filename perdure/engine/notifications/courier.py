"""One attempt to bring a notice to one target."""

import random
import time
from collections import Counter

from perdure.links import web_link
from perdure.log import logger
from perdure.protocol.captions import marked, plain_chat
from perdure.protocol.limits import MAX_NOTICE_ATTEMPTS
from perdure.protocol.notices import Addressee, DeliverInput, Notice, Receipt
from perdure.protocol.status import RunStatus
from perdure.protocol.transcript import Happening
from perdure.protocol.values import Json
from perdure.store.milestones import whole_status
from perdure.store.runs import RunRow, UnknownRun
from perdure.threads import in_thread
from perdure.tools.running import call_any

from ..runtime import AgentRuntime
from .targets import Gone, Undelivered, open_target
from .wording import about_run, about_skips, inert

_SLACK = "slack"
_MARGIN_CHARS = 30
_AT_ONCE = 16
"""For each target, so that one that hangs cannot take the slots in which runs are saved."""


class Courier:
    def __init__(self, runtime: AgentRuntime) -> None:
        """Raises `PerdureError` if one of the agent's targets cannot work."""
        self._runtime, self._settings = runtime, dict(enumerate(runtime.agent.notify, 1))
        self._targets = {each.key(): open_target(number, each) for number, each in self._settings.items()}
        self._under_way = Counter[str]()

    def targets_of(self, notice: Notice) -> list[Addressee]:
        numbers = {each.key(): number for number, each in self._settings.items() if notice.event in each.on}
        numbers |= {_SLACK: 0} if self._runtime.tell_slack else {}
        return [Addressee(number=number, key=key) for key, number in numbers.items()]

    async def deliver(self, job: DeliverInput, attempt: int) -> Receipt:
        """Raises `Undelivered` if it is to be tried again."""
        notice, runs = job.notice, self._runtime.store.runs
        row = await in_thread(self._row_of, notice)
        present = (t for t in self.targets_of(notice) if (t.key == job.key if job.key else t.number == job.target))
        if not (target := next(present, None)):
            return Receipt(outcome="replaced", cause="the agent no longer has this target")
        if why := _why_stale(notice, row, attempt):
            return Receipt(outcome="dropped", cause=why)
        try:
            await self._send(target.key, notice, row)
        except Undelivered as error:
            problem = f"Slack {error}" if target.key == _SLACK else f"[[notify]] target {target.number} {error}"
            if not isinstance(error, Gone) and attempt < MAX_NOTICE_ATTEMPTS:
                logger.warning("notice not delivered yet", notice=notice.id, attempt=attempt, cause=problem)
                # Slack asks for a second at a time, in which a crowd of notices would use up their attempts.
                spread = random.uniform(0, attempt - 1) * (target.key == _SLACK and error.delay_seconds > 0)
                raise Undelivered(problem, error.delay_seconds + spread) from None
            logger.error("notice given up", notice=notice.id, cause=problem)
            self._runtime.count_notice_given_up()
            if row:
                text = f"the notice ({notice.event}) was given up: {problem}"
                await in_thread(
                    runs.add_side_note, row.uid, Happening(step=row.step, at=time.time(), what="warning", text=text)
                )
            return Receipt(outcome="given_up", cause=problem)
        return Receipt(outcome="delivered")

    def _row_of(self, notice: Notice) -> RunRow | None:
        runs = self._runtime.store.runs
        try:
            return runs.get(notice.uid) if notice.uid else runs.find(notice.status.id) if notice.status else None
        except UnknownRun:
            return None

    async def _send(self, key: str, notice: Notice, row: RunRow | None) -> None:
        if self._under_way[key] >= _AT_ONCE:
            raise Undelivered("is busy with other notices")
        self._under_way[key] += 1
        try:
            if key == _SLACK and self._runtime.tell_slack:
                await call_any(self._runtime.tell_slack, notice, row)
                return
            target = self._targets[key]
            body = await in_thread(self._body, notice, row, target.max_chars)
            await target.send(notice.id, body, await in_thread(self._files, notice, row, target.max_file_bytes))
        finally:
            self._under_way[key] -= 1

    def _files(self, notice: Notice, row: RunRow | None, max_bytes: int) -> dict[str, bytes]:
        files = notice.status.files if notice.status and notice.status.finished else []
        if not row or sum(each.size_bytes for each in files) > max_bytes:
            return {}
        return {each.name: self._runtime.store.objects.transcripts(row.family).file(each.ref) for each in files}

    def _body(self, notice: Notice, row: RunRow | None, max_chars: int) -> Json:
        agent = self._runtime.agent.name
        if skips := notice.skips:
            link = self._link(skips.run) if skips.run else web_link("schedules") or self._runtime.ui_link("schedules")
            schedule, lines = self._runtime.store.schedules.find(skips.schedule), about_skips(skips)
            facts: Json = skips.model_dump(mode="json") | {"agent": agent}
            facts["rehearsal"] = bool(schedule and schedule.definition.input.rehearse)
        else:
            assert notice.status
            # A run that could not be opened knew little of itself.
            known = (
                row.status.model_dump(include={"parent", "task", "labels", "started_at", "rehearsal"}) if row else {}
            )
            status = notice.status.model_copy(update=known | {"agent": agent})
            facts = status.model_dump(mode="json") | {"reminder": notice.reminder, "truncated": notice.is_cut}
            facts["files"] = [dict(f) | {"link": web_link("runs", status.id, "files", f.name)} for f in status.files]
            is_cut = notice.is_cut and status.finished
            if is_cut and (whole := whole_status(self._runtime.store.database, notice.uid, status.wait_id)):
                status.answer = whole.answer
            link = self._link(status.id)
            lines = about_run(status, notice.reminder, max_chars - len(link or "") - _MARGIN_CHARS)
        lines[0] = marked(lines[0], bool(facts["rehearsal"]))  # The first line is also the subject.
        told = inert(self._runtime.secrets.scrub("\n".join(filter(None, lines))))
        text = f"{told}\n{plain_chat(link)}" if link else told
        return facts | {"event": notice.event, "link": link, "text": self._runtime.secrets.scrub(text)}

    def _link(self, run_id: str) -> str | None:
        return web_link("runs", run_id) or self._runtime.ui_link("workflows", run_id)


def _why_stale(notice: Notice, row: RunRow | None, attempt: int) -> str:
    if not row:
        return "the run was deleted" if notice.uid else ""
    if row.parent and notice.event != "waiting":
        return "its parent deals with the end of a child"
    if notice.status and notice.status.waiting_for and not _stands(notice.status, row.status):
        return "the wait is over"
    is_replaced = attempt > 1 and notice.replaced_at and time.time() > notice.replaced_at
    return "a reminder has taken its place" if is_replaced else ""


def _stands(then: RunStatus, now: RunStatus) -> bool:
    if then.waiting_for == "provider":  # It stops waiting for each try, and is not announced again.
        return not now.finished and now.usage.steps == then.usage.steps
    return (now.waiting_for, now.waiting_since) == (then.waiting_for, then.waiting_since)
