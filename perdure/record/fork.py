"""Where in a run's chain a fork starts, and what it is told of the calls that it leaves behind."""

import json
from collections import Counter

from perdure.errors import PerdureError
from perdure.protocol import prompts
from perdure.protocol.state import DELEGATE_TOOL, UNDO_TOOL, Fork
from perdure.protocol.text import count
from perdure.protocol.transcript import (
    Action,
    Entry,
    Happening,
    Pin,
    Prompt,
    Reply,
    Result,
    Said,
    ToolCall,
    calls_of,
    edited_arguments,
)
from perdure.snapshots.restore import Undone
from perdure.store import Store
from perdure.store.claims import call_key
from perdure.store.objects import Transcripts
from perdure.store.runs import RunRow

from .undoing import describe_undone

_BUILT_IN_READS = {"read_file", "search_files", "read_result", "load_skill", "recall"}
_FILE_WRITES = {"write_file", "edit_file"}
_TOLD_CALLS_PER_TOOL = 10
_TOLD_CHARS = 200


def fork_point(store: Store, row: RunRow, step: int, undone: Undone | None = None) -> tuple[Fork, list[ToolCall]]:
    """The point just after the step's last result, and the calls with an effect that came later.

    `undone` is what became of putting the workspace's files back as they were at that point.
    """
    if row.mode == "application":
        raise PerdureError(f"Run {row.id} applies a rehearsal, and has no model. Fork {row.origin} instead.")
    transcripts = store.objects.transcripts(row.family, preload=True)
    entries = transcripts.entries(row.head)
    last = max((entry.step for entry in entries if isinstance(entry, Reply) and entry.use == "step"), default=0)
    if not entries or not 0 <= step <= last:
        raise PerdureError(f"Run {row.id} has {count(last, 'step')}, so it cannot be forked after step {step}.")
    length = 1 + max(index for index, entry in enumerate(entries) if entry.step <= step and _is_work(entry))
    unstarted = _unstarted(store, row, entries)
    results = {entry.call: entry for entry in entries if isinstance(entry, Result)} | unstarted
    reads = _BUILT_IN_READS | {call.tool for entry in entries for call in calls_of(entry) if call.effect == "read"}
    later = [
        call for entry in entries[length:] for call in calls_of(entry) if call.id[0] != "p" or call.tool not in reads
    ]
    edited = edited_arguments(entries)
    later = [call.model_copy(update={"arguments": edited.get(call.id, call.arguments)}) for call in later]
    later = [call for call in later if not (undone and call.tool == UNDO_TOOL)]
    effects = [call for call in later if _may_stand(call, results.get(call.id))]
    told: list[Entry] = [unstarted[c.id] for entry in entries[:length] for c in calls_of(entry) if c.id in unstarted]
    # If this run is a fork itself, what it was told still stands.
    told += [entry for entry in entries[length:] if isinstance(entry, Said) and entry.lasting == "fork"]
    if standing := [call for call in effects if not (undone and call.tool in _FILE_WRITES)]:
        account = _account(transcripts, standing, results) + f"\n{prompts.FORK_RESTORED}" * bool(undone)
        told.append(Said(text=account, source="perdure", lasting="fork"))
    told += _restoring(undone) if undone else []
    node = next(node for node in transcripts.nodes_back(row.head) if node.start < length)
    head = transcripts.append(node.parent, node.entries[: length - node.start])
    head = transcripts.append(head, [entry.model_copy(update={"step": step}) for entry in told])
    person_calls = sum(isinstance(entry, Action) and bool(entry.who) for entry in entries)
    return Fork(of=row.id, head=head, step=step, person_calls=person_calls), effects


def _restoring(undone: Undone) -> list[Entry]:
    """The fork's record says what was put back, and its model is told what was not."""
    missed = prompts.FORK_NOT_RESTORED.format(paths=prompts.shortened(", ".join(undone.kept), 10 * _TOLD_CHARS))
    told: list[Entry] = [Said(text=missed, source="perdure", lasting="fork")] if undone.kept else []
    return [Happening(what="restore", text=describe_undone(undone)), *told]


def _unstarted(store: Store, row: RunRow, entries: list[Entry]) -> dict[str, Result]:
    """A result for each call that still waits for its approval or its turn."""
    forks = [index for index, entry in enumerate(entries) if isinstance(entry, Happening) and entry.what == "fork"]
    entries = entries[max(forks, default=0) :]  # Earlier calls have their claims under another run.
    settled = {entry.call for entry in entries if isinstance(entry, Result)}
    # An approval may have changed the arguments, and so the claim's key.
    settled |= {entry.call for entry in entries if isinstance(entry, Happening) and entry.what == "approve"}
    calls = [call for entry in entries for call in calls_of(entry) if call.id not in settled and call.id[0] != "p"]
    return {
        call.id: Result(call=call.id, outcome="not_run", text=prompts.NOT_RUN.format(why="the run was forked first"))
        for call in calls
        if call.effect in ("once", "idempotent")
        and store.claims.started_generation(call_key(row.uid, call.id, call.tool, call.arguments)) is None
    }


def _may_stand(call: ToolCall, result: Result | None) -> bool:
    """A command or a user's tool that failed may have done a part of its work."""
    if call.effect not in ("once", "idempotent") and call.tool != DELEGATE_TOOL:
        return False
    if not result:
        return True
    if not result.ran or result.repeat == "twin":
        return False
    if call.tool in _FILE_WRITES and not result.ok:
        return result.outcome in ("unknown", "interrupted")
    return call.tool != "edit_file" or call.arguments.get("old", "") != call.arguments.get("new")


def _account(transcripts: Transcripts, effects: list[ToolCall], results: dict[str, Result]) -> str:
    """Each tool's latest calls, so that a hundred commands cannot crowd out one payment."""
    lines, uses = [], Counter[str]()
    for call in reversed(effects):
        uses[call.tool] += 1
        if uses[call.tool] > _TOLD_CALLS_PER_TOOL:
            continue
        outcome = "has no known outcome"
        if result := results.get(call.id):
            text = " ".join(prompts.shortened(transcripts.shown(result), _TOLD_CHARS).split())
            outcome = f"{'returned' if result.ok else 'failed'}: {text} {prompts.shortened(result.note, _TOLD_CHARS)}"
        arguments = prompts.shortened(json.dumps(call.arguments, ensure_ascii=False), _TOLD_CHARS)
        lines.append(f"- {call.tool} {arguments} {outcome}".rstrip())
    for tool, times in uses.items():
        if times > _TOLD_CALLS_PER_TOOL:
            lines.append(
                prompts.MORE_CALLS.format(calls=count(times - _TOLD_CALLS_PER_TOOL, "earlier call"), tool=tool)
            )
    return prompts.FORKED.format(calls="\n".join(reversed(lines)))


def _is_work(entry: Entry) -> bool:
    """What people said after a step is left behind, since a fork is mostly made to say something else."""
    match entry:
        case Said():
            return entry.source == "task" or bool(entry.question)
        case Pin():
            return not entry.who and entry.step == 0
        case Reply():
            return entry.use == "step"
        case Result():
            return not entry.call.startswith("p")
    return isinstance(entry, Prompt) and entry.step == 0
