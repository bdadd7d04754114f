"""Runs, steps and requests, laid out for reading."""

import csv
import math
import re
import sys
from collections.abc import Sequence

from rich.table import Column, Table
from rich.text import Text

from perdure.masking import masked_preview
from perdure.protocol.budget import Usage, describe
from perdure.protocol.effects import EffectRecord
from perdure.protocol.people import shown_name
from perdure.protocol.status import RunStatus, describe_not_done
from perdure.protocol.text import count, csv_cell, first_of, preview, utc
from perdure.protocol.values import Json
from perdure.record.changes import Diff
from perdure.record.health import findings
from perdure.record.steps import Note, Step
from perdure.record.story import Story
from perdure.store.audit import AuditRecord

from .output import console, emit, print_status, sign_of, state, style_of, styled, to_json

_LEVELS = "▁▂▃▄▅▆▇█"
_SPARK_CELLS = 60
_ARGUMENT_CHARS = 400
_OUTCOME_STYLES = {"happened": "green", "failed": "red", "unknown": "yellow", "rehearsed": "cyan"}


def new_table(*columns: Column) -> Table:
    return Table(*columns, box=None, pad_edge=False, header_style="dim")


def print_table(table: Table) -> None:
    out = console(stderr=False)
    with out.capture() as captured:
        out.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_runs(statuses: Sequence[RunStatus]) -> None:
    columns = [Column(name, no_wrap=True) for name in ("ID", "AGENT", "STATUS")]
    table = new_table(*columns, Column("STEPS", justify="right"), Column("TASK"))
    for status in statuses:
        task = styled(masked_preview(status.task, 60))
        if status.needs_person or (status.not_done and status.status == "completed"):
            task.append("\n").append(styled(status.detail, "dim"))
        cells = styled(status.id), styled(status.agent), styled(state(status), style_of(status))
        table.add_row(*cells, str(status.usage.steps), task)
    print_table(table)


def total_of(statuses: Sequence[RunStatus]) -> str:
    """A child's cost is part of its parent's."""
    ids = {status.id for status in statuses}
    tops = [status for status in statuses if status.parent not in ids]
    total = sum((status.usage for status in tops), Usage())
    cost = "no known price" if total.usd is None else describe("usd", total.usd)
    unpriced = sum(each.usage.usd is None and each.usage.tokens > 0 for each in tops if total.usd is not None)
    without = f", and {count(unpriced, 'run')} with no known price" * bool(unpriced)
    return f"Total for {count(len(statuses), 'run')}: {count(total.tokens, 'token')}, {cost}{without}."


def print_csv(statuses: Sequence[RunStatus]) -> None:
    names = sorted({name for status in statuses for name in status.labels})
    writer = csv.writer(sys.stdout, lineterminator="\n")
    own = ["id", "agent", "status", "waiting_for", "started_at", "ended_at"]
    own += ["rehearsal"] * any(status.rehearsal for status in statuses)
    own += ["not_done"] * any(status.not_done for status in statuses)
    writer.writerow([*own, "steps", "tokens", "usd", *(f"label:{name}" for name in names), "task", "answer"])
    for status in statuses:
        fields, usage = status.model_dump(mode="json", include=set(own)), status.usage
        fields["rehearsal"], fields["not_done"] = "yes" * status.rehearsal, describe_not_done(status)
        cells = [*map(fields.get, own), usage.steps, usage.tokens, usage.usd, *map(status.labels.get, names)]
        writer.writerow(map(csv_cell, [*cells, status.task, status.answer]))


def print_effects(effects: Sequence[EffectRecord]) -> None:
    """Each takes a few lines, since its arguments would not fit in a column."""
    for each in effects:
        where = preview(f"{each.run} {each.call} {each.tool}", 400) + " (rehearsal)" * each.rehearsal
        line = styled(f"{utc(each.at)}  ").append(f"{each.outcome:9}  ", _OUTCOME_STYLES.get(each.outcome, "dim"))
        arguments = to_json(each.arguments)
        if (hidden := len(arguments) - _ARGUMENT_CHARS) > 0:
            arguments = f"{arguments[:_ARGUMENT_CHARS]}… [{hidden:,} more. --json has all.]"
        people = {
            "submitted": shown_name(each.submitter, each.submitter_verified),
            "denied" if each.outcome == "denied" else "approved": shown_name(each.approver, each.approver_verified),
        }
        by = ", ".join(f"{deed} by {who}" for deed, who in people.items() if who)
        line.append(styled(where, "bold")).append(styled(f"\n  {arguments}"))
        if about := preview("; ".join(filter(None, [by, each.reason])), 400):
            line.append(styled(f"\n  {about}", "dim"))
        console(stderr=False).print(line, soft_wrap=True)


def print_audit(lines: Sequence[AuditRecord]) -> None:
    table = new_table(*(Column(name, no_wrap=True) for name in ("WHEN", "WHO", "WHAT", "RUN")), Column("DETAIL"))
    for each in lines:
        is_applied = each.verdict in (None, "applied")
        what = styled(each.what + f" ({each.verdict})" * (not is_applied), "" if is_applied else "yellow")
        who = shown_name(preview(each.who or "", 64), each.verified)
        detail = preview(": ".join(filter(None, [each.detail, each.reason])), _ARGUMENT_CHARS)
        table.add_row(utc(each.at), styled(who), what, styled(preview(each.run or "", 200)), styled(detail))
    print_table(table)


def sparkline(values: Sequence[int]) -> str:
    width = math.ceil(len(values) / _SPARK_CELLS)
    peaks = [max(values[start : start + width]) for start in range(0, len(values), width)]
    return "".join(_LEVELS[peak * (len(_LEVELS) - 1) // max(1, *peaks)] for peak in peaks)


def print_story(story: Story, link: str | None) -> None:
    numbers = [Column(name, justify="right", no_wrap=True) for name in ("CONTEXT", "COST")]
    table = new_table(Column("STEP", justify="right", no_wrap=True), Column("WHAT HAPPENED", overflow="fold"), *numbers)
    for step in story.steps:
        cost = "" if step.usage.usd is None else describe("usd", step.usage.usd)
        what = _happenings(step, max(40, console(stderr=False).width - 28))
        table.add_row(str(step.number or ""), what, f"{step.context_tokens:,}" if step.reply else "", cost)
    print_table(table)
    if sizes := [step.context_tokens for step in story.steps if step.reply]:
        emit(f"\nContext: {sparkline(sizes)} up to {max(sizes):,} tokens")
    for finding in findings(story.steps):
        emit(f"Health: {finding.what} ({finding.where}). {finding.remedy}")
    _print_changes(story.changes)
    emit("")
    print_status(story.status, link)


def _print_changes(changes: Diff) -> None:
    if changes.files:
        emit("\nChanged files:")
        for line in first_of([str(file) for file in changes.files]):
            emit(f"  {line}")
    if changes.left_out:
        emit(f"Not in the snapshots: {', '.join(first_of(list(changes.left_out)))}")
    for note in changes.notes:
        emit(note)


def _happenings(step: Step, width: int) -> Text:
    lines = [(step.thinking, "italic dim" if step.calls else "")] if step.thinking else []
    for each in step.timeline:
        if isinstance(each, Note):
            lines.append((str(each), "magenta" if each.who else "yellow"))
            continue
        lines.append((each.label + (f" (by {each.by})" if each.who else ""), "bold"))
        outcome = f"{sign_of(each.result.outcome)} {each.text}" if each.result else "… no result yet"
        lines.append((outcome, "red" if each.failed else "dim"))
    return styled("\n").join(styled(masked_preview(text, width), style) for text, style in lines)


def print_exchange(exchange: Json) -> None:
    if exchange["request"]:
        _print_request(dict(exchange["request"]))
    reply = exchange["reply"]
    emit(f"=== Reply ({reply['use']}) {to_json(reply['usage'])}")
    calls = [f"{call['id']} {call['tool']} {to_json(call['arguments'])}" for call in reply["calls"]]
    emit("\n".join(filter(None, [reply["reasoning"], reply["text"], *calls, *reply["repairs"]])))


def _print_request(request: Json) -> None:
    messages, tools = request.pop("messages", None) or request.pop("input"), request.pop("tools", [])
    emit(f"=== Request {to_json(request)}")
    for tool in tools:
        emit(f"--- tool {to_json(tool)}")
    for message in messages:
        rest = {name: value for name, value in message.items() if name not in ("role", "content")}
        content = message.get("content") or ""
        text = f"--- {message.get('role', 'item')} {to_json(rest) if rest else ''}\n"
        text += content if isinstance(content, str) else to_json(content)
        emit(re.sub(r"(;base64,)[\w+/=]{100,}", r"\1…", text).strip())
