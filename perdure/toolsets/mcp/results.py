"""What an MCP call brought: its result as the model gets it, or what its error says about its effect."""

import base64
import json
from contextlib import suppress
from typing import Any

import httpx2
import mcp
from mcp import types

from perdure.errors import NotHappened, OutcomeUnknown
from perdure.protocol import prompts
from perdure.protocol.transcript import Effect
from perdure.tools.results import Output, Structured
from perdure.toolsets.text_file import NotText, TextFile

from .connection import UNAUTHORISED, cause_of

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_REFUSALS = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)


def value_of(result: types.CallToolResult) -> Output | Structured | str | None:
    images: list[bytes] = []
    texts = [_text(block, images) for block in result.content]
    if (data := result.structured_content) is not None and not _is_told(data, result.content, texts):
        texts.append(json.dumps(data, ensure_ascii=False))
    text = "\n".join(texts)
    if result.is_error or images:
        output = Output(
            text or "The tool failed.", "failed" if result.is_error else "done", progress_key=text, images=images
        )
        output.may_have_crashed = not output.ok  # The SDKs turn any exception into such a result.
        return output
    if data is None:  # Many servers send their records as text alone.
        data = [*map(_parsed, texts)]
        data = data if all(isinstance(each, dict | list) for each in data) else None
    is_wrapped_text = isinstance(data, dict) and list(data.values()) == [text]
    return Structured(text, data) if text and isinstance(data, dict | list) and not is_wrapped_text else text or None


def failure_of(server: str, error: Exception, statuses: list[int], effect: Effect) -> Output:
    """For an error that came in place of a result. It may be a gateway's, or have struck after the effect.

    Raises `NotHappened` or `OutcomeUnknown`, unless the call was refused and a retry would not help.
    """
    status = statuses[-1] if statuses else 200
    text = f"The call to the MCP server {server} failed: {cause_of(error, statuses).rstrip('.')}."
    # With a status it was sent, and what could not connect was the client's try to pick up a cut stream.
    if isinstance(error.__cause__, _NEVER_SENT) and not statuses:
        raise NotHappened(text)
    code = error.code if isinstance(error, mcp.MCPError) else None
    is_answer = status in (200, 400) and not isinstance(error, mcp.ConnectionClosedError | TimeoutError)
    is_answer = is_answer and code != types.CONNECTION_CLOSED
    if status in UNAUTHORISED or (is_answer and (code in _REFUSALS or effect != "once")):
        # Some servers refuse a tool's output with the code for wrong arguments.
        return Output.failure(text) if effect == "read" else Output.in_doubt(text)
    raise OutcomeUnknown(text)


def _text(block: types.ContentBlock, images: list[bytes]) -> str:
    """An image is added to `images`, and leaves its number."""
    inner = block.resource if isinstance(block, types.EmbeddedResource) else block
    encoded, kind = getattr(inner, "data", None) or getattr(inner, "blob", None), str(getattr(inner, "mime_type", ""))
    with suppress(ValueError, NotText):
        if encoded and kind.startswith("image/"):
            images.append(base64.b64decode(encoded))
            return prompts.IMAGE.format(number=len(images))
        if encoded and kind.startswith(("text/", "application/json")):
            file = TextFile.decode(base64.b64decode(encoded), "It")
            return file.guess_note + file.text
    text = getattr(inner, "text", None)
    return text if isinstance(text, str) else f"[{block.type} {getattr(inner, 'uri', 'that cannot be shown')}]"


def _is_told(data: Any, blocks: list[types.ContentBlock], texts: list[str]) -> bool:
    """Whether the blocks hold the structured content too, as the protocol advises. It may wrap them under one key."""
    if not any(texts):
        return False
    parsed, whole = [_parsed(text) for text in texts], "\n".join(texts)
    as_sent = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in blocks]
    forms = [data, *data.values()] if isinstance(data, dict) and len(data) == 1 else [data]
    if any(form in (whole, texts, parsed, as_sent, *texts, *parsed) for form in forms):
        return True
    return "".join(json.dumps(data, ensure_ascii=False).split()) in "".join(whole.split())


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
