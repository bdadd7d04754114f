"""Bringing a run's thread up to date.

Notices can pass each other, so none is posted as it comes. Each has all that the thread lacks posted, in order.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import takewhile

from perdure.agent.slack import SlackSettings
from perdure.engine.notifications.targets import Undelivered
from perdure.engine.notifications.wording import about_skips
from perdure.masking import Secrets, mask
from perdure.protocol.notices import Notice, topic_of
from perdure.protocol.status import RunStatus, moment
from perdure.protocol.text import map_text
from perdure.protocol.waits import Approval
from perdure.store import Store
from perdure.store.milestones import read_milestones
from perdure.store.runs import RunRow, UnknownRun
from perdure.store.threads import Post, Thread

from . import messages
from .api import Api, BadMessage, Rejected
from .messages import Message

_NOTICE_SECONDS = 86_400


@dataclass
class Teller:
    """Its methods block, and raise `Undelivered`."""

    api: Api
    settings: SlackSettings
    lane: str
    store: Store
    secrets: Secrets

    def tell(self, notice: Notice, row: RunRow | None) -> None:
        while row and row.parent:
            row = self.store.runs.get(row.parent)
        is_wanted, status = notice.event in self.settings.on, notice.status and self._clean(notice.status)
        if not (row and status):
            lines = about_skips(notice.skips) if notice.skips else []
            if is_wanted:
                self.api.post(self.settings.channel, "", messages.ending(status) if status else messages.saying(*lines))
            return
        if not self.store.threads.of_run(row.id):
            if not is_wanted:
                return
            told = self._before_its_thread(row, status)
            self.store.threads.add(Thread(row.id, self.settings.channel, self.lane, uid=row.uid, told=told))
        with self._holding(row.id) as thread:
            self._catch_up(thread, row.uid)
            if notice.reminder:
                self._post(thread, Post(notice.id), messages.waiting(status, notice.reminder), broadcast=True)
            elif not status.wait_id:  # No worker saved this ending, so it is no milestone.
                self._post(thread, Post(notice.id), messages.ending(status))

    def refresh(self, run_id: str) -> None:
        if row := self.store.runs.find(run_id):
            with self._holding(run_id) as thread:
                self._catch_up(thread, row.uid)

    def _before_its_thread(self, row: RunRow, status: RunStatus) -> int:
        """How many milestones are left out: those that are unwanted, or too old for their notice to be on its way."""
        earlier, since = read_milestones(self.store.database, row.uid, 0), moment(time.time() - _NOTICE_SECONDS)

        def is_left_out(each: RunStatus) -> bool:
            is_due = topic_of(each) in self.settings.on and (each.ended_at or each.waiting_since or since) > since
            return not is_due and each.wait_id != status.wait_id

        return len(list(takewhile(is_left_out, (each.status for each in earlier))))

    @contextmanager
    def _holding(self, run_id: str) -> Iterator[Thread]:
        if not (thread := self.store.threads.hold(run_id)):
            raise Undelivered("is being told of something else in this thread", 1)
        try:
            with suppress(UnknownRun):  # It has just been deleted.
                yield thread
        finally:
            self.store.threads.keep(thread, lets_go=True)

    def _catch_up(self, thread: Thread, uid: str) -> None:
        row = self.store.runs.get(uid)
        if thread.uid != uid:  # A mention has started it, or a later run has taken its id.
            if thread.ts:
                self._post(thread, Post(uid), messages.saying(f"Started {row.id}.", run_id=row.id))
            thread.uid, thread.told = uid, 0
        if not thread.ts:
            thread.ts = self.api.post(thread.channel, "", messages.opening(self._clean(row.status)))
            self._keep(thread)
        for post in self.store.threads.with_buttons(thread.run):
            self._retire_if_over(thread, post)
        for milestone in read_milestones(self.store.database, uid, thread.told):
            if milestone.status.finished:
                self._tell_ending(thread, row, self._clean(milestone.status))
            thread.told += 1
        for each in [self.store.runs.get(uid), *self.store.runs.open_descendants(uid)]:
            if topic_of(each.status) == "waiting":
                self._tell_wait(thread, each.uid, self._clean(each.status))

    def _tell_wait(self, thread: Thread, uid: str, status: RunStatus) -> None:
        if status.waiting_for != Approval.reason:
            return self._post(thread, Post(status.wait_id), messages.waiting(status))
        for call in (each for each in status.pending if each.waiting_for == Approval.reason):
            message = messages.approval(status, call)
            self._post(thread, Post(call.wait_id, uid=uid, call=call.call, blocks=json.dumps(message.blocks)), message)
        return None

    def _tell_ending(self, thread: Thread, row: RunRow, status: RunStatus) -> None:
        status.id, transcripts = row.id, self.store.objects.transcripts(row.family)
        self._post(thread, Post(status.wait_id), messages.ending(status))
        if messages.is_cut(status) and not self._has(thread, key := f"answer {status.wait_id}"):
            self._upload(thread, key, messages.WHOLE_ANSWER, mask(status.answer or "").encode())
        for file in status.files:
            if not self._has(thread, key := f"file {file.ref} {file.name}"):
                self._upload(thread, key, file.name, transcripts.file(file.ref))

    def _retire_if_over(self, thread: Thread, post: Post) -> None:
        status = self.store.runs.get(post.uid).status
        if (wait_id := status.wait_of(post.call)) == post.key:
            return
        answer = self.store.commands.last_answer(post.uid, Approval.answered_by, post.call)
        if wait_id:
            outcome = "It has changed since, so these buttons are gone."
        else:
            outcome = f"{answer.who or 'Someone'} {answer.deed} it." if answer else "It no longer waits."
        with suppress(Rejected):  # Someone has deleted the message.
            self.api.update(thread.channel, post.ts, messages.without_buttons(json.loads(post.blocks), outcome))
        self._keep(thread, replace(post, blocks=""))

    def _post(self, thread: Thread, post: Post, message: Message, *, broadcast: bool = False) -> None:
        if self._has(thread, post.key):
            return
        try:
            post.ts = self.api.post(thread.channel, thread.ts, message, broadcast=broadcast)
        except BadMessage as error:  # It must not hold up all that follows.
            told = f"A message of this run's is only in the console and in `perdure status`, since Slack {error}."
            post = Post(post.key, self.api.post(thread.channel, thread.ts, messages.saying(told, run_id=thread.run)))
        self._keep(thread, post)

    def _keep(self, thread: Thread, post: Post | None = None) -> None:
        if not self.store.threads.keep(thread, post):
            raise Undelivered("was so slow that another worker has taken the thread", 1)

    def _upload(self, thread: Thread, key: str, name: str, content: bytes) -> None:
        try:
            self.api.upload(thread.channel, thread.ts, name, content)
        except Rejected as error:
            told = f"{name} is only in the console and in `perdure files`, since Slack {error}."
            self._post(thread, Post(key), messages.saying(told, run_id=thread.run))
        else:
            self._keep(thread, Post(key))

    def _has(self, thread: Thread, key: str) -> bool:
        return self.store.threads.post(thread.run, key) is not None

    def _clean(self, status: RunStatus) -> RunStatus:
        return RunStatus.model_validate(map_text(status.model_dump(), self.secrets.scrub))
