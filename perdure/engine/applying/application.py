"""What an application has been told to do, and how far it has got."""

import os
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from perdure.protocol.text import map_text, texts_in
from perdure.protocol.transcript import Order, Result
from perdure.rehearsal.noted import Noted, Rehearsed, read_rehearsed, value_of
from perdure.rehearsal.progress import Progress
from perdure.rehearsal.stand_ins import Filled, Use, fill, find_uses
from perdure.store import Store
from perdure.store.runs import RunContext
from perdure.toolsets.files import read_file, search_files

from ..runtime import AgentRuntime


class Application:
    def __init__(self, runtime: AgentRuntime, run: RunContext, progress: Progress, order: Order) -> None:
        self.runtime, self.run, self.progress, self.order = runtime, run, progress, order
        self.workspace = runtime.toolbox.workspace(run)
        self.copy = str(runtime.toolbox.copies.place(run.transcripts.family, self.workspace))
        self.rehearsed, self.uses = _read(runtime.store, order.rehearsal, order.at)
        self.chosen = set(order.chosen) - progress.skipped
        self.due = [each for each in self.rehearsed.calls if each.key in self.chosen and not progress.done(each.key)]
        """The effects that are still to be made."""

    def name(self, noted: Noted) -> str:
        return f"{noted.tool} ({noted.name_in(self.run.origin)})"

    def before_last_effect(self) -> list[Noted]:
        return self.rehearsed.calls[: self.rehearsed.calls.index(self.due[-1]) + 1]

    def reads(self) -> Iterator[Noted]:
        """Those to repeat. One that names what the rehearsal had changed cannot come out the same."""
        changed: set[Path] = set()
        for noted in self.before_last_effect():
            changed |= {self.workspace / each.path for each in noted.changes}
            if noted.kind == "read" and not (changed and self._names_one_of(noted, changed)):
                yield noted

    def _names_one_of(self, read: Noted, changed: set[Path]) -> bool:
        if read.tool == search_files.name:  # Only its lines of those files are left out.
            return False
        if read.tool == read_file.name:  # It also lists a folder.
            names, changed = [read.arguments.get("path", "")], changed | {each.parent for each in changed}
        else:
            names = [each for each in texts_in(self.in_workspace(read.arguments)) if re.search(r"[./]", each)]
        return not changed.isdisjoint(Path(os.path.normpath(self.workspace / n)) for n in names)

    def unread_before(self, effect: Noted) -> Iterator[tuple[Noted, Result]]:
        """The reads that were held since the last held effect, each with its real result. No model has judged those."""
        earlier = reversed(self.rehearsed.calls[: self.rehearsed.calls.index(effect)])
        for noted in (each for each in earlier if each.kind == "held" and not effect.is_held_read):
            if not noted.is_held_read and noted.key not in self.progress.skipped:
                return
            if noted.is_held_read and (result := self.progress.done(noted.key)):
                yield noted, result

    def filled(self, noted: Noted) -> Filled:
        filled = fill(noted, self.uses[noted.key], self._real, self.run.origin)
        filled.arguments = self.in_workspace(filled.arguments)
        return filled

    def results_in_files(self, last: Noted) -> dict[str, str]:
        """By stand-in, for all that the calls up to this one wrote."""
        calls = self.rehearsed.calls[: self.rehearsed.calls.index(last) + 1]
        return {text: real for each in calls if each.changes for text, real in self.filled(each).texts.items()}

    def in_workspace(self, value: Any) -> Any:
        """With the real workspace where it names the rehearsal's copy."""
        return map_text(value, lambda text: text.replace(self.copy, str(self.workspace)))

    def value(self, result: Result) -> Any:
        return value_of(result, self.run.transcripts)

    @cached_property
    def tools_of_other_forks(self) -> set[str]:
        """Those that have been applied for them. A fork is mostly another way to do the same thing."""
        others = (tries for key, tries in self.progress.tries.items() if key not in self.uses)
        return {
            each.call.tool
            for tries in others
            for each in tries
            if not each.result or each.result.outcome == "unknown" or each.result.ok
        }

    @cached_property
    def _real(self) -> dict[str, Any]:
        """A duplicate has the first call's result only if that may be shown here."""
        sources = {use.stand_in.source.key for uses in self.uses.values() for use in uses}
        results = ((key, self.progress.done(key)) for key in sources)
        return {key: self.value(each) for key, each in results if each and (each.ran or each.data)}


@lru_cache(8)
def _read(store: Store, uid: str, ordered_at: float) -> tuple[Rehearsed, dict[str, list[Use]]]:
    """An order names only calls that had been made by then, so it can be read once for all its steps."""
    rehearsed = read_rehearsed(store, store.runs.get(uid))
    return rehearsed, find_uses(rehearsed)
