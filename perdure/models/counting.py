"""Counting tokens, with tiktoken once its vocabulary is at hand and by estimate until then."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cachetools import LRUCache, cached

from perdure.protocol.transcript import Reply

from .messages import ModelMessage, ToolSpec

_SLICE_CHARS = 4000
"""tiktoken panics on very long runs of one character."""
_MESSAGE_TOKENS = 4
_PIXELS_A_TOKEN = 750
_REMEMBERED_COUNTS = 8000
_TRUSTED_SHARE = 0.5


def estimate(text: str) -> int:
    """About four ASCII characters make a token, and any other character, as in Chinese, makes one."""
    narrow = len(text) if text.isascii() else len(text.encode("ascii", "ignore"))
    return (narrow + 3) // 4 + len(text) - narrow


class Counter:
    def __init__(self, load: Callable[[], Any] | None = None) -> None:
        """Start to load the encoding that `PERDURE_TOKENIZER` names. No count ever waits for it."""
        self._encoding: Any = None
        # By its hash, so that the cache keeps no text alive.
        self._exact = cached(LRUCache(_REMEMBERED_COUNTS), key=hash, lock=threading.Lock())(self._count)
        name = os.environ.get("PERDURE_TOKENIZER", "cl100k_base")
        self.loading = threading.Thread(target=self._load, args=(load, name), daemon=True)
        self.loading.start()

    def _load(self, load: Callable[[], Any] | None, name: str) -> None:
        if load or name != "estimate":
            with suppress(Exception):  # Offline. The estimate serves.
                import tiktoken

                self._encoding = load() if load else tiktoken.get_encoding(name)

    def text(self, text: str) -> int:
        return self._exact(text) if self._encoding else estimate(text)

    def _count(self, text: str) -> int:
        slices = (text[start : start + _SLICE_CHARS] for start in range(0, len(text), _SLICE_CHARS))
        return sum(len(self._encoding.encode_ordinary(piece)) for piece in slices)

    def request(self, messages: list[ModelMessage], tools: list[ToolSpec]) -> int:
        parts = [message.text for message in messages] + [tool.to_json().decode() for tool in tools]
        parts += [f"{call.tool}{call.arguments}" for message in messages for call in message.calls]
        parts += [m.reply.reasoning for m in messages if m.reply and m.reply.extra]
        pixels = sum(each.attachment.width * each.attachment.height for m in messages for each in m.images)
        return sum(self.text(part) + _MESSAGE_TOKENS for part in parts) + pixels // _PIXELS_A_TOKEN


def looks_truncated(counted_tokens: int, reported_tokens: int) -> bool:
    """Ollama cuts a request down to its window without a word."""
    return 0 < reported_tokens < counted_tokens * _TRUSTED_SHARE


def corrected(counted_tokens: int, last: Reply | None) -> int:
    """Our count, corrected by what the server reported for the last request."""
    if not last or not last.reported_tokens or looks_truncated(last.counted_tokens, last.reported_tokens):
        return counted_tokens
    ratio = min(2, last.reported_tokens / max(1, last.counted_tokens))
    return max(1, round(last.reported_tokens + (counted_tokens - last.counted_tokens) * ratio))
