"""The utility model, as compaction and review see it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from perdure.tools.results import fitting_chars


class NoUtilityReply(Exception):
    """It failed, or cannot be afforded, or a person has halted the run."""


@dataclass
class Utility:
    ask: Callable[[str, str], Awaitable[str]]
    """From instructions and an input to the reply's text. Raises `NoUtilityReply`."""
    window_tokens: int

    @property
    def input_tokens(self) -> int:
        """Leaves room for instructions, a summary so far and the reply."""
        return self.window_tokens // 2

    def chunks(self, parts: list[str]) -> list[str]:
        """The parts, in as few inputs as will hold them."""
        chunks, rest = [], "\n".join(parts)
        while rest:
            size = fitting_chars(rest[: self.input_tokens * 4], self.input_tokens)
            if size < len(rest) and (line_end := rest.rfind("\n", size // 2, size)) > 0:
                size = line_end + 1
            chunks.append(rest[:size])
            rest = rest[size:]
        return chunks
