"""Which reads could supply a call's values. A small model does not find them by itself."""

from collections import Counter
from collections.abc import Collection, Iterable

import regex

from perdure.models.messages import as_dict

from ..tool import Tool
from .texts import REREADING_TOOL

_MAX_LOOKUPS = 3
_WORD = regex.compile(r"\p{Lu}?\p{Ll}{3,}|\p{Lu}{4,}|\p{Lo}{2,}")
_MIN_LETTERS = 4


def likely_lookups(needy: Tool, tools: Iterable[Tool], arguments: Collection[str]) -> list[str]:
    """Those that share the rarest words with the tool, and above all with these of its parameters."""
    known = needy.schema.get("properties", {})
    reads = [tool for tool in tools if tool.effect == "read" and tool.name not in (needy.name, REREADING_TOOL)]
    offered = {tool.name: _words(tool.name, tool.description, *tool.schema.get("properties", {})) for tool in reads}
    uses = Counter(word for words in offered.values() for word in words)
    wanted = Counter(_words(needy.name, needy.description, *known))
    wanted.update(_words(*(f"{name} {as_dict(known.get(name)).get('description', '')}" for name in arguments)))

    def rank(tool: Tool) -> tuple[float, bool]:
        """Of two that are alike, one that needs no other argument comes first."""
        score = sum(wanted[word] / uses[word] for word in sorted(offered[tool.name]))
        return score, known.keys() >= set(tool.schema.get("required", []))

    return [tool.name for tool in sorted(reads, key=rank, reverse=True)[:_MAX_LOOKUPS] if rank(tool)[0]]


def _words(*texts: str) -> set[str]:
    return {word.lower().removesuffix("s") for word in _WORD.findall(" ".join(texts)) if len(word) >= _MIN_LETTERS}
