"""How far the application of a family's rehearsals has got, read from its own record."""

from dataclasses import dataclass, field

from perdure.protocol.transcript import Entry, Happening, Order, Reply, Result, calls_of
from perdure.protocol.values import digest

AS_REHEARSED = "as rehearsed"
"""The `remark` of an approval that was given by applying."""
CHECKED = "checked"
"""The happening which says that an agent's tools, files and reads are still as they were. `remark` names the agent."""


def application_uid(family: str) -> str:
    """A rehearsal and its forks have one application between them, so that what they share is applied once."""
    return digest("application", family)


@dataclass
class Try:
    call: str
    tool: str
    result: Result | None = None


@dataclass
class Progress:
    """Calls go by their keys."""

    order: Order | None = None
    """The latest."""
    skipped: set[str] = field(default_factory=set)
    tries: dict[str, list[Try]] = field(default_factory=dict)
    fresh: dict[str, Result] = field(default_factory=dict)
    """The results since a person last set it going, or answered it."""
    checked: set[str] = field(default_factory=set)
    """The agents that have been checked since then."""

    def done(self, key: str) -> Result | None:
        return next((each.result for each in self.tries.get(key, ()) if each.result and each.result.ok), None)


def read_progress(entries: list[Entry]) -> Progress:
    progress, open_tries = Progress(), dict[str, tuple[str, Try]]()
    effects = {call.id for entry in entries for call in calls_of(entry) if call.effect != "read"}
    for entry in entries:
        match entry:
            case Order():
                progress.order, progress.fresh, progress.checked = entry, {}, set()
                progress.skipped = progress.skipped.union(entry.skipped).difference(entry.chosen)
            case Happening() if _ends_a_wait(entry, effects):  # The world may have moved on meanwhile.
                progress.fresh, progress.checked = {}, set()
            case Happening() if entry.what == CHECKED:
                progress.checked.add(entry.remark)
            case Reply():
                for call in entry.calls:
                    open_tries[call.id] = call.applies, (made := Try(call.id, call.tool))
                    progress.tries.setdefault(call.applies, []).append(made)
            case Result() if entry.call in open_tries:
                key, made = open_tries.pop(entry.call)
                progress.fresh[key] = made.result = entry
    return progress


def _ends_a_wait(event: Happening, effects: set[str]) -> bool:
    """A read that is approved must not set all reads going again."""
    is_answer = event.what in ("approve", "resolve") and event.call in effects and event.remark != AS_REHEARSED
    return is_answer or event.what == "resume"
