"""All printing. Results go to standard output and the rest to standard error. Text from a run stays text."""

import json
import sys
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from perdure.errors import PerdureError
from perdure.links import web_link
from perdure.protocol.budget import Usage, describe
from perdure.protocol.captions import plan_lines
from perdure.protocol.people import shown_name
from perdure.protocol.status import RunStatus, next_step
from perdure.protocol.text import command_line, count, utc, visible
from perdure.protocol.transcript import SUCCESSES, DeliveredFile, Outcome
from perdure.protocol.values import Json

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

STYLES = {"completed": "green", "running": "cyan", "waiting": "yellow", "failed": "red", "blocked": "red"}


@cache
def console(*, stderr: bool = True) -> "Console":
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 200
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def styled(text: str, style: str = "") -> "Text":
    from rich.text import Text

    return Text(visible(text), style=style)


def tell(text: str, style: str = "") -> None:
    with suppress(OSError):  # Its reader has gone, and this process may be hosting a run.
        if sys.stderr.isatty():
            console().print(styled(text, style), soft_wrap=True)
        else:
            print(visible(text), file=sys.stderr, flush=True)


def emit(text: str) -> None:
    print(visible(text), flush=True)


def to_json(value: Any, **options: Any) -> str:
    return visible(json.dumps(value, ensure_ascii=False, **options))


def emit_json(value: Any) -> None:
    print(to_json(value, default=lambda model: model.model_dump(mode="json")), flush=True)


def fail(error: PerdureError, *, as_json: bool) -> None:
    tell(str(error), "red")
    if as_json:
        emit_json({"error": str(error), "code": error.code})


def state(status: RunStatus) -> str:
    standing = f"waiting for {status.waiting_for}" if status.waiting_for else status.status + status.caveats
    return f"rehearsal, {standing}" if status.rehearsal else standing


def style_of(status: RunStatus) -> str:
    return "yellow" if status.caveats else STYLES.get(status.status, "")


def sign_of(outcome: Outcome) -> str:
    return "○ rehearsed:" if outcome == "rehearsed" else "✓" if outcome in SUCCESSES else "✗"


def spending(usage: Usage) -> str:
    about = "about " if usage.estimated else ""
    cost = [] if usage.usd is None else [about + describe("usd", usage.usd)]
    return ", ".join(
        [count(usage.steps, "step"), about + count(usage.tokens, "token"), *cost, f"{usage.seconds:.1f} s"]
    )


def headline(status: RunStatus) -> str:
    return f"{status.id}: {state(status)} ({spending(status.usage)})"


def pending_lines(status: RunStatus) -> list[str]:
    return [
        f"  {call.call} {call.tool} {to_json(beside_diff(call.arguments, call.diff))}{quoted(call.diff or '')}"
        for call in status.pending
        if call.waiting_for != "question"
    ]


def beside_diff(arguments: Json, diff: str | None) -> Json:
    """Those that a call's diff does not show."""
    return {name: value for name, value in arguments.items() if not (diff and name in ("content", "old", "new"))}


def quoted(text: str) -> str:
    """Each line on a new one, behind a bar, so that none can pass for a line of Perdure's."""
    return "".join(f"\n  │ {line}" for line in text.removesuffix("\n").split("\n")) if text else ""


def file_line(file: DeliveredFile) -> str:
    return f"{file.name} ({count(file.size_bytes, 'byte')})"


def delivered_lines(status: RunStatus) -> list[str]:
    how = f"To save them: {command_line('files', status.id, '-o FOLDER')}"
    return [*(f"Delivered: {file_line(each)}" for each in status.files), how] if status.files else []


def print_status(status: RunStatus, link: str | None) -> None:
    version = f", version {status.agent_version}" * bool(status.agent_version)
    lines = [headline(status), f"Agent: {status.agent}{version}", f"Task: {status.task}" if status.task else ""]
    times = {"Started": status.started_at, "Waiting since": status.waiting_since, "Ended": status.ended_at}
    lines += [f"{name}: {utc(time)}" for name, time in times.items() if time]
    lines += [f"Submitted by: {shown_name(status.submitter, status.submitter_verified)}"] * bool(status.submitter)
    lines += [f"Applies the rehearsal: {status.applies}"] * bool(status.applies)
    lines += [f"Label: {name}={value}" for name, value in status.labels.items()]
    lines += [*plan_lines(status.plan), *(f"Child run: {child}" for child in status.children)]
    lines += [*pending_lines(status), status.detail, *delivered_lines(status)]
    lines += [
        f"{name}: {url}" for name, url in {"Web": web_link("runs", status.id), "Temporal UI": link}.items() if url
    ]
    emit("\n\n".join(filter(None, ["\n".join(filter(None, lines)), status.answer, next_step(status)])))


def tell_status(status: RunStatus) -> None:
    tell(headline(status), style_of(status) or "yellow")
    for line in filter(None, [*pending_lines(status), status.detail]):
        tell(line)


def print_outcome(status: RunStatus, as_json: bool) -> int:
    """How `run` and `wait` end. Returns the exit code."""
    tell_status(status)
    if as_json:
        emit_json(status)
    elif status.output is not None:
        emit_json(status.output)
    elif status.answer:
        emit(status.answer)
    for hint in filter(None, [*delivered_lines(status), next_step(status)]):
        tell(hint)
    return status.exit_code
