"""From a delivery's body to a task. The filter and each hole are JMESPath expressions."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import unquote_to_bytes

import jmespath

from perdure.protocol.limits import MAX_ID_CHARS, MAX_TASK_BYTES, check_size
from perdure.protocol.template import Holes, Template
from perdure.protocol.text import clean, preview
from perdure.protocol.values import Json, digest
from perdure.store.deliveries import DeliveryRow
from perdure.store.triggers import Hook, TriggerRow

_FORM = b"payload="
"""Starts a body of GitHub's, unless its webhook is set to send JSON."""
_HOW_TO_WRITE = "Write a text as 'opened', and a number or true as `100`"


@dataclass
class Reading:
    state: Literal["waiting", "filtered", "failed"]
    cause: str = ""
    task: str = ""
    holes: Holes | None = None
    conversation: str = ""


def check_hook(hook: Hook) -> None:
    """Raises `ValueError`."""
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,99}", hook.secret_env):  # It may be the secret itself, so it is not shown.
        raise ValueError("secret_env is the name of a variable, such as GITHUB_WEBHOOK_SECRET, and not the secret")
    holes, of_conversation = Template(hook.input.task, "field").holes, Template(hook.conversation, "field").holes
    if doubled := re.search(r"(?<!\{)\{\{ *(\w[\w.]*) *\}\}", hook.input.task):
        raise ValueError(f"{doubled[0]} would stay as it is. Write a hole with single braces: {{{doubled[1]}}}")
    if hook.conversation and not of_conversation:
        raise ValueError('The conversation names no field. Write it like "{issue.number}"')
    if unknown := next((each for each in hook.trust if each.strip() not in map(str.strip, holes)), None):
        raise ValueError(f'`trust` names "{unknown}", which the template lacks. It has: {", ".join(holes) or "none"}')
    for expression in filter(None, [hook.when, *holes, *of_conversation]):
        _check_expression(expression)


def read_body(hook: Hook, event: str, body: bytes) -> Reading:
    try:
        data = json.loads(unquote_to_bytes(body[len(_FORM) :].replace(b"+", b" ")) if body.startswith(_FORM) else body)
    except (ValueError, RecursionError) as error:
        return Reading("failed", f"its body is not JSON: {preview(str(error))}")
    try:
        if event and isinstance(data, dict):
            data["_event"] = event
        if event == "ping" or (hook.when and not _search(hook.when, data)):
            return Reading("filtered")
        return _filled(hook, _without_nulls(data))
    except (ValueError, RecursionError) as error:
        return Reading("failed", preview(clean(str(error)), 300))


def sorted_in(trigger: TriggerRow, delivery: DeliveryRow, body: bytes) -> DeliveryRow:
    """The delivery with its state and its conversation. With no template for that, it is one of its own."""
    read = read_body(trigger.hook, delivery.event, body)
    conversation = name_conversation(trigger.name, read.conversation or delivery.key[:10])
    return replace(delivery, state=read.state, cause=read.cause, conversation=conversation, run="", refused_at="")


def name_conversation(trigger: str, key: str) -> str:
    """The start of its run's id. No two keys share one."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "-", key)[: MAX_ID_CHARS - len(trigger) - 40]
    return f"{trigger}-{plain}" + f"={digest(key, chars=16)}" * (plain != key)


def _filled(hook: Hook, data: Any) -> Reading:
    task, conversation = Template(hook.input.task, "field"), Template(hook.conversation, "field")
    values = {hole: _text_of(hole, data) for hole in [*task.holes, *conversation.holes]}
    if empty := next((hole for hole in conversation.holes if not values[hole].strip()), None):
        raise ValueError(f"its {empty} is empty, so it belongs to no conversation")
    if not (text := task.fill(values.__getitem__)).strip():
        raise ValueError("the task that it makes is empty")
    holes = Holes(words=task.words, authors=[hook.input.who, *hook.input.coauthors])
    for hole in dict.fromkeys(task.holes):
        (holes.trusted if hole.strip() in map(str.strip, hook.trust) else holes.outside).append(values[hole])
    check_size("the task that it makes", text, MAX_TASK_BYTES)
    return Reading("waiting", "", text, holes, conversation.fill(values.__getitem__))


def _text_of(hole: str, data: Any) -> str:
    if (value := _search(hole, data)) is None:
        raise ValueError(f"its body has no {hole.strip()}")
    return clean(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _search(expression: str, data: Any) -> Any:
    try:
        return jmespath.search(expression, data)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{expression} does not fit its body: {error}") from None


def _without_nulls(value: Any) -> Any:
    """A field that is null is there, and empty, like the text of an issue that has only a title."""
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items()}
    return list(map(_without_nulls, value)) if isinstance(value, list) else "" if value is None else value


def _check_expression(expression: str) -> None:
    try:
        tree = jmespath.compile(expression).parsed
    except (ValueError, RecursionError):
        raise ValueError(f'"{preview(expression, 80)}" is not valid JMESPath. {_HOW_TO_WRITE}') from None
    for node in _nodes(tree):
        # Such a name would stand for a field that is not there. Then `!=` would let everything pass.
        is_test = node["type"] == "comparator" or node.get("value") in ("contains", "starts_with", "ends_with")
        if is_test and node["children"][1:] and (last := node["children"][-1])["type"] == "field":
            name = last["value"]
            raise ValueError(f'"{name}" would be read as a field. {_HOW_TO_WRITE}. For a field, write @.{name}')


def _nodes(node: Any) -> Iterator[Json]:
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _nodes(child)
