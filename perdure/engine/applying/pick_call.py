"""An application's next step: repeat the reads, see that nothing has changed, and then make each effect in turn."""

import json
import time
from collections.abc import Iterator
from itertools import islice, takewhile

from perdure.masking import mask, masked_preview
from perdure.protocol.activities import Picked, PickInput
from perdure.protocol.limits import MAX_CALLS_PER_REPLY, MAX_MESSAGE_BYTES
from perdure.protocol.people import Sender, may_not_approve
from perdure.protocol.state import CARRY_TOOL, Call
from perdure.protocol.text import clean, count, first_of, head_bytes, preview
from perdure.protocol.transcript import Entry, Happening, Reply, ToolCall
from perdure.protocol.values import Json
from perdure.rehearsal.noted import Noted
from perdure.rehearsal.progress import AS_REHEARSED, CHECKED, read_progress
from perdure.store.runs import RunContext
from perdure.tools.gate import Vetted
from perdure.tools.running import call_any
from perdure.toolsets.terminal.tool import TERMINAL

from ..calls.checks import TOOL_CHANGED, reasons_at_start
from ..runtime import AgentRuntime
from .application import Application
from .staleness import objections

_MAX_TOLD = 5
_MAX_TOLD_CHARS = 1000


async def pick_call(runtime: AgentRuntime, job: PickInput) -> Picked:
    run = await runtime.enter(job.at)
    try:
        picked = await call_any(_pick, runtime, run, job.specialist) if run.may_ask else Picked(halt=run.halt)
    except (ValueError, ArithmeticError, RecursionError) as error:  # Another attempt would end the same way.
        picked = Picked(verdict="failed", text=masked_preview(f"A result could not be compared: {error!r}", 500))
    picked.head = picked.head or run.head
    return picked


def _pick(runtime: AgentRuntime, run: RunContext, specialist: str) -> Picked:
    progress = read_progress(run.transcripts.entries(run.head))
    if not progress.order:
        return Picked(verdict="refused", text="Nobody has said what to apply.")
    it = Application(runtime, run, progress, progress.order)
    if failed := next((noted for noted in it.due if noted.key in progress.fresh), None):
        text = mask(run.transcripts.readable(progress.fresh[failed.key]))
        why = preview(text[-_MAX_TOLD_CHARS:] if failed.tool == TERMINAL else text, _MAX_TOLD_CHARS)
        return Picked(verdict="failed", text=f"It stopped at {it.name(failed)}: {why}")
    if not it.due:
        left_out = f", and left out {len(progress.skipped):,}" * bool(progress.skipped)
        return Picked(verdict="done", text=f"Applied {count(len(it.chosen), 'effect')}{left_out}.")
    if orphan := next((noted for noted in it.due if noted.specialist not in runtime.team), None):
        return Picked(verdict="refused", text=f"The agent no longer has the specialist that made {it.name(orphan)}.")
    reads = [noted for noted in it.reads() if noted.key not in progress.fresh and noted.specialist in runtime.team]
    unchecked = sorted({noted.specialist for noted in it.before_last_effect()} & runtime.team - progress.checked)
    wanted = reads[0].specialist if reads else unchecked[0] if unchecked else it.due[0].specialist
    if wanted != specialist:
        return Picked(verdict="again", specialist=wanted)
    if reads:
        return _step(it, list(takewhile(lambda each: each.specialist == wanted, reads[:MAX_CALLS_PER_REPLY])))
    return _check(it, specialist) if unchecked else _step(it, it.due[:1])


def _check(it: Application, specialist: str) -> Picked:
    if found := list(islice(objections(it, specialist), _MAX_TOLD)):
        text = "\n".join(["Nothing more was applied, since things have changed since the rehearsal.", *found])
        return Picked(verdict="refused", text=head_bytes(mask(text), MAX_MESSAGE_BYTES // 8))
    text = "what the effects rest on is as it was in the rehearsal"
    checked = Happening(what=CHECKED, text=text, remark=specialist, step=it.run.step, at=time.time())
    return Picked(verdict="again", specialist=specialist, head=it.run.transcripts.append(it.run.head, [checked]))


def _step(it: Application, batch: list[Noted]) -> Picked:
    step, now = it.run.step + 1, round(time.time(), 2)
    reply, approvals, calls = Reply(step=step, at=now, agent_version=it.runtime.version), list[Entry](), list[Call]()
    for number, noted in enumerate(batch, 1):
        approval = it.progress.approved.get(noted.key)
        vetted = _vet(it, noted, f"{step}.{number}", approval.arguments if approval else None)
        # Applying is the approval of what the list showed, and of nothing that has come up since.
        shown = list(dict.fromkeys([*noted.reasons, *(approval.reasons if approval else ())]))
        unseen = [] if approval and approval.arguments else [ask for ask in vetted.asks if ask not in shown]
        vetted.asks, vetted.request.applies = list(dict.fromkeys([*unseen, *shown, *vetted.asks])), noted.key
        vetted.barred += it.progress.editors.get(noted.key, [])
        reply.calls.append(vetted.request)
        calls.append(call := vetted.as_call(it.run.transcripts))
        if call.effect == "once":
            call.effect_key = f"{it.run.uid} {noted.key} {len(it.progress.tries.get(noted.key, ()))}"
        by = Sender(who=(approval or it.order).who, roles=(approval or it.order).roles)
        if noted.is_effect and not (unseen or vetted.refusal or may_not_approve(by, call.approvers, call.barred)):
            call.state, call.approver = "ready", by
            text = f"{call.id} {call.tool}, rehearsed as {noted.name_in(it.run.origin)}"
            about = Happening(step=step, at=now, what="approve", text=text, why=(approval or it.order).why, **dict(by))
            about.call, about.tool, about.remark, about.reasons = call.id, call.tool, AS_REHEARSED, shown
            approvals.append(about)
    head = it.run.transcripts.append(it.run.head, [reply, *approvals])
    return Picked(verdict="calls", calls=calls, head=head, specialist=batch[0].specialist)


def _vet(it: Application, noted: Noted, call_id: str, edited: Json | None) -> Vetted:
    """The origins of its values were judged in the rehearsal, which had read what they came from."""
    runtime, filled = it.runtime, it.filled(noted)
    if noted.kind == "files":
        paths = clean(", ".join(first_of([change.path for change in noted.changes if change.is_held], 5)))
        results = {"results": texts} if (texts := it.results_in_files(noted)) else {}
        arguments = {"paths": paths or "no file", "rehearsed": noted.key, **results}
        vetted = Vetted(ToolCall(id=call_id, tool=CARRY_TOOL, arguments=arguments, effect="idempotent"), runtime.carry)
    elif noted.tool in (gate := runtime.toolbox.gate(it.run)).tools:
        vetted = gate.vet(
            call_id, noted.tool, filled.arguments if edited is None else edited, it.workspace, it.run, it.order.who
        )
    else:  # The gate would look for a tool of a similar name.
        request = ToolCall(id=call_id, tool=noted.tool, arguments=filled.arguments, refusal="name")
        vetted = Vetted(request, None, "name", f"The agent no longer has the tool {noted.tool}.")
    if noted.kind == "read" and vetted.tool and vetted.tool.effect != "read":
        vetted.refusal, vetted.message, vetted.asks = "name", f"{noted.tool} is no longer a read.", []
    if vetted.tool and not vetted.refusal:
        vetted.asks += reasons_at_start(runtime, it.run, vetted.tool, vetted.request) + filled.doubts
        vetted.asks += _new_reasons(it, noted, vetted.tool.version)
    return vetted


def _new_reasons(it: Application, noted: Noted, tool_version: str) -> Iterator[str]:
    if not noted.result.held:
        return
    if noted.result.held.tool_version != tool_version:
        yield TOOL_CHANGED
    if any(
        not each.result or (each.result.ran and noted.tool == TERMINAL) for each in it.progress.tries.get(noted.key, ())
    ):
        yield "it was tried before, and may have done some of its work"
    if noted.tool in it.tools_of_other_forks:
        yield "another fork of this rehearsal has had a call of this tool applied, so this may do it twice"
    for source in dict.fromkeys(use.stand_in.source for use in it.uses[noted.key] if use.is_sure):
        if (result := it.progress.done(source.key)) and result.untrusted:
            yield f"it holds the result of {it.name(source)}, which a stranger may have written"
    for read, result in it.unread_before(noted):
        gave = masked_preview(json.dumps(it.value(result), ensure_ascii=False), 300)
        yield f"the rehearsal went on without knowing what {it.name(read)} gives, which is {gave}"
