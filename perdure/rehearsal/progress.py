"""How far the application of a family's rehearsals has got, read from its own record."""

from dataclasses import dataclass, field

from perdure.protocol.transcript import (
    EDIT,
    LIMIT_TRIED,
    Entry,
    Happening,
    Order,
    Reply,
    Result,
    ToolCall,
    edited_arguments,
)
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
    call: ToolCall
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
    approved: dict[str, Happening] = field(default_factory=dict)
    """A person's approvals of calls that were put off for a new check, until those are made."""
    editors: dict[str, list[str]] = field(default_factory=dict)
    """Who has changed the arguments of each call, for a tool with `approvers`."""

    def done(self, key: str) -> Result | None:
        return next((each.result for each in self.tries.get(key, ()) if each.result and each.result.ok), None)


def read_progress(entries: list[Entry]) -> Progress:
    progress, open_tries = Progress(), dict[str, Try]()
    edited = edited_arguments(entries)
    for entry in entries:
        match entry:
            case Order():
                progress.order, progress.fresh, progress.checked, progress.approved = entry, {}, set(), {}
                progress.skipped = progress.skipped.union(entry.skipped).difference(entry.also)
            case Happening() if entry.what == CHECKED:
                progress.checked.add(entry.remark)
            case Happening() if _ends_a_wait(entry, open_tries):  # The world may have moved on meanwhile.
                progress.fresh, progress.checked = {}, set()
                if entry.what == "approve":  # An edit stands through later approvals, also of the call made anew.
                    earlier = progress.approved.get(key := open_tries[entry.call].call.applies)
                    arguments = edited.get(entry.call, earlier.arguments if earlier else None)
                    progress.approved[key] = entry.model_copy(update={"arguments": arguments})
            case Happening() if entry.what == EDIT and entry.call in open_tries:
                progress.editors.setdefault(open_tries[entry.call].call.applies, []).append(entry.who)
            case Reply():
                for call in entry.calls:
                    progress.tries.setdefault(call.applies, []).append(open_tries.setdefault(call.id, Try(call)))
            case Result(outcome="put_off") if made := open_tries.pop(entry.call, None):
                progress.tries[made.call.applies].remove(made)
            case Result() if made := open_tries.pop(entry.call, None):
                progress.fresh[made.call.applies] = made.result = entry
                progress.approved.pop(made.call.applies, None)
    return progress


def _ends_a_wait(event: Happening, open_tries: dict[str, Try]) -> bool:
    """A read that is approved must not set all reads going again."""
    if event.what in ("approve", "resolve") and event.remark != AS_REHEARSED:
        return event.call in open_tries and open_tries[event.call].call.effect != "read"
    return event.what in ("resume", "event", LIMIT_TRIED)
