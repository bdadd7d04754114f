"""Tools for models without function calling: calls and answers are JSON in the text of a chat."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from perdure.protocol import prompts
from perdure.protocol.values import Json

from . import chat
from .messages import Completion, ModelMessage, RawCall, RequestSettings

PATH, headers, reader = chat.PATH, chat.headers, chat.reader
_MAX_STARTS = 200


def body(settings: RequestSettings, messages: list[ModelMessage]) -> Json:
    plain: list[ModelMessage] = []
    for message in messages:
        role, text = ("user" if message.call else message.role), _text(message, settings)
        images = message.images
        if plain and plain[-1].role == role:
            text, images = f"{plain[-1].text}\n\n{text}", plain.pop().images + images
        plain.append(ModelMessage(role, text, images=images))
    return chat.body(settings.model_copy(update={"tools": [], "placeholders": []}), plain)


def _text(message: ModelMessage, settings: RequestSettings) -> str:
    if message.call:
        return prompts.TEXT_RESULT.format(tool=message.call.tool, text=message.text)
    if message.role == "system" and settings.tools:
        tools = "\n".join(json.dumps(dict(tool), ensure_ascii=False) for tool in settings.tools)
        return f"{message.text}\n\n{prompts.TEXT_TOOLS.format(tools=tools)}"
    calls = [json.dumps({"tool": call.tool, "arguments": call.arguments}, ensure_ascii=False) for call in message.calls]
    return "\n".join(filter(None, [message.text, *calls]))


def interpret(done: Completion) -> None:
    """Turn the JSON in the reply's text into calls or an answer."""
    found = list(json_values(done.text))
    objects = [o for value, _ in found for o in (value if isinstance(value, list) else [value]) if isinstance(o, dict)]
    for each in objects:
        name = each.get("tool") or (each.get("name") if "arguments" in each else None)
        if isinstance(name, str):
            beside = {key: value for key, value in each.items() if key not in ("tool", "thought")}
            done.calls.append(RawCall(name, each.get("arguments", each.get("args", beside))))
    answers = [each[key] for each in objects for key in ("answer", "final_answer") if each.get(key) not in (None, "")]
    if done.calls:
        done.text = re.sub(r"(```\w*|<tool_call>)\s*$", "", done.text[: found[0][1]]).strip()
    elif answers:
        done.text = answers[-1] if isinstance(answers[-1], str) else json.dumps(answers[-1], ensure_ascii=False)
    elif done.text:
        done.problem = prompts.TEXT_UNPARSED


def json_values(text: str) -> Iterator[tuple[Any, int]]:
    """The JSON objects and arrays in some prose, each with its offset. Nothing inside a broken one counts."""
    decoder, position = json.JSONDecoder(strict=False), 0
    for _ in range(_MAX_STARTS):
        if not (start := re.compile(r'\{\s*["}]|\[\s*[\]{"]').search(text, position)):
            return
        with suppress(ValueError, RecursionError):
            value, position = decoder.raw_decode(text, start.start())
            yield value, start.start()
            continue
        position = _end_of_brackets(text, start.start())


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for token in re.compile(r'"(?:\\.|[^"\\])*"|[\[\]{}]', re.DOTALL).finditer(text, start):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if not depth:
            return token.end()
    return len(text)
