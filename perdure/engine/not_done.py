"""The effects that a run set out to have, and did not. Its model may say otherwise."""

from collections.abc import Iterator, Mapping

from perdure.protocol.activities import Cursor
from perdure.protocol.limits import MAX_NOT_DONE
from perdure.protocol.status import NotDone
from perdure.protocol.transcript import Entry, Happening, Result, ToolCall, calls_as_run
from perdure.tools.tool import Tool

from .runtime import AgentRuntime

Ended = tuple[ToolCall, Result]


def not_done_in(runtime: AgentRuntime, at: Cursor) -> list[NotDone]:
    """With those of its children, and of the children that a fork's original had before it."""
    store, row = runtime.store, runtime.store.runs.get(at.uid)
    entries = [*store.objects.transcripts(row.family).entries(at.head), *at.new]
    ended = list(_ended(entries))
    made = [call for call, result in ended if result.ok and _has_effect(call)]
    missed = [(call, result) for call, result in ended if _counts(call, result, runtime.toolbox.tools)]
    order = {call.id: number for number, (call, _) in enumerate(ended)}
    found = [
        NotDone.model_validate({"run": row.id, "call": call.id, "tool": call.tool, "outcome": _outcome(call, result)})
        for call, result in missed
        if not any(order[later.id] > order[call.id] and _makes_up_for(later, call) for later in made)
    ]
    children = (store.runs.find(each.text) for each in entries if isinstance(each, Happening) and each.what == "child")
    found += [each for child in children if child and child.family == row.family for each in child.status.not_done]
    return found[:MAX_NOT_DONE]


def _ended(entries: list[Entry]) -> Iterator[Ended]:
    calls = calls_as_run(entries)
    for result in (entry for entry in entries if isinstance(entry, Result) and entry.call in calls):
        if not result.repeat:
            yield calls[result.call], result


def _has_effect(call: ToolCall) -> bool:
    return call.effect in ("once", "idempotent")


def _counts(call: ToolCall, result: Result, tools: Mapping[str, Tool]) -> bool:
    """A person knows what became of their own call. And edits and commands fail all the time in ordinary work."""
    if result.ok or result.outcome == "put_off" or not _has_effect(call) or call.id.startswith("p"):
        return False
    tool = tools.get(call.tool)
    return result.outcome == "denied" or not tool or not tool.is_built_in or bool(tool.approvers or tool.limit)


def _outcome(call: ToolCall, result: Result) -> str:
    if result.outcome in ("denied", "failed", "not_run"):
        return "refused" if call.refusal else result.outcome
    return "unknown"


def _makes_up_for(later: ToolCall, call: ToolCall) -> bool:
    """The same call does. So does one that mends the one argument for which the gate refused it."""
    names = call.arguments.keys() | later.arguments.keys()
    changed = sum(call.arguments.get(name) != later.arguments.get(name) for name in names)
    return later.tool == call.tool and changed <= bool(call.refusal)
