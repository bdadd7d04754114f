"""Passing replies to their watchers as they arrive, through the store. They would swamp Temporal's history."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from perdure.masking import Secrets
from perdure.protocol.activities import Cursor
from perdure.store.database import StoreUnavailable
from perdure.store.runs import Runs
from perdure.threads import in_thread

_PAUSE_SECONDS = 0.15
_PAUSE_SECONDS_A_REPLY = 0.01
_MAX_PAUSE_SECONDS = 2
_SHOWN_CHARS = 4000


@dataclass(eq=False)
class _Reply:
    at: Cursor
    text: str = ""
    shown: str = ""


class LiveText:
    """One write serves all of a worker's replies, and a busy worker makes it less often."""

    def __init__(self, runs: Runs, secrets: Secrets) -> None:
        self._runs, self._secrets = runs, secrets
        self._replies: set[_Reply] = set()
        self._publishing: asyncio.Task[None] | None = None

    @contextmanager
    def showing(self, at: Cursor) -> Iterator[Callable[[str], None]]:
        """Gives a function that takes the reply's text so far."""
        self._replies.add(reply := _Reply(at))
        if not self._publishing or self._publishing.done():
            self._publishing = asyncio.create_task(self._keep_publishing())
        try:
            yield lambda text: setattr(reply, "text", text)
        finally:
            self._replies.remove(reply)

    async def _keep_publishing(self) -> None:
        while self._replies:
            await asyncio.sleep(min(_MAX_PAUSE_SECONDS, _PAUSE_SECONDS + len(self._replies) * _PAUSE_SECONDS_A_REPLY))
            if news := [reply for reply in self._replies if reply.text != reply.shown]:
                with suppress(StoreUnavailable):
                    await in_thread(self._publish, news)

    def _publish(self, replies: list[_Reply]) -> None:
        for reply in replies:
            reply.shown = reply.text
        self._runs.show_all_live([(each.at, self._secrets.scrub(each.shown)[-_SHOWN_CHARS:]) for each in replies])
