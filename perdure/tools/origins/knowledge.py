"""What a run has been told and by whom, indexed so that judging a target does not read the record again."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

from perdure.protocol.transcript import ToolCall

from ..addresses import Scalar, as_whole, key_of, keys_in, squeezed
from ..targets import Role, Target, looked_up, scalars
from .texts import Text, values_of

_MAX_KEY_CHARS = 2000
_MIN_WRITTEN_CHARS = 3
"""A shorter value, such as a quantity, is too common to count as planted."""
_CHARS_A_KEY = 100


@dataclass
class _Passage:
    """A text in which a value counts wherever it stands."""

    text: str
    letters: str
    at: int
    asked_with: str
    """The arguments of the call that returned it."""


class Knowledge:
    def __init__(self, instructions: str, sources: Container[str]) -> None:
        """`sources` are the tools that some `grounded` names."""
        self.has_read_outside = False
        self.used: set[tuple[Role, str]] = set()
        """The targets of calls that have run, and so have passed this guard or a person."""
        self.approved: set[tuple[str, str]] = set()
        """Those that a person approved, each with its tool."""
        self.confirmed: set[str] = set()
        """The names and ids that a lookup was given, and gave back as a field of something that it found."""
        self.size = 0
        """Grows with all that it learns, so it also tells what came first."""
        self._sources = sources
        self._said, self._vouched = list[_Passage](), list[_Passage]()
        self._returned: dict[str, list[_Passage]] = defaultdict(list)
        self._records: dict[str, set[str]] = defaultdict(set)
        self._written: dict[str, int] = {}
        """When the model first put each value somewhere. A lookup that returns it later may only be reading it back."""
        self.learn(Text("person", "the agent file", instructions))

    def was_said(self, target: Target) -> bool:
        spellings = (replace(target, value=value) for value in (target.value, *target.aliases))
        return any(self._stands_in(self._said, each, math.inf) for each in spellings)

    def is_record(self, target: Target) -> bool:
        is_field = any(target.key in keys for keys in self._records.values())
        return is_field or self._stands_in(self._vouched, target, self._written.get(target.key, math.inf))

    def came_from(self, tool: str, target: Target) -> bool:
        is_field = target.key in self._records[tool]
        return is_field or self._stands_in(self._returned[tool], target, self._written.get(target.key, math.inf))

    def learn(self, text: Text) -> None:
        self.has_read_outside |= text.can_instruct
        tool, arguments = (text.call.tool, list(scalars(text.call.arguments))) if text.call else ("", [])
        if text.origin == "person":
            self._said += self._passages(text, [])
            return
        if text.origin == "record":
            self._vouched += self._passages(text, arguments)
        if tool in self._sources and text.origin != "model" and text.is_ok:
            is_whole = text.origin == "record" or not (text.fields or text.keys or text.untrusted)
            self._returned[tool] += self._passages(text, arguments) if is_whole else []
        fields, keys = self._unplanted(text.fields), self._unplanted(text.keys)
        given = {key for each in arguments for key in keys_in(each)} if fields or keys else set()
        self._records[tool] |= (fields | keys) - given
        if text.call and fields - given:  # A key may only repeat the question, so it confirms nothing.
            self.confirmed |= fields & looked_up(text.call.arguments)
        self.size += len(fields) + len(keys)

    def note_call(self, call: ToolCall, targets: Iterable[Target] = (), *, was_approved: bool = False) -> None:
        for target in targets:
            self.used.add((target.role, target.key))
            if was_approved and target.role != "mention":
                self.approved.add((call.tool, target.key))
        if call.effect in ("once", "idempotent") and not call.id.startswith("p"):
            for key in (key for each in scalars(call.arguments) for key in keys_in(each)):
                if _MIN_WRITTEN_CHARS <= len(key) < _MAX_KEY_CHARS:
                    self.size += 1
                    self._written.setdefault(key, self.size)

    def _unplanted(self, values: list[Scalar]) -> set[str]:
        short = (each for whole in set(values) if len(str(whole)) < _MAX_KEY_CHARS for each in values_of(whole))
        return {key for key in map(key_of, short) if key not in self._written}

    def _passages(self, text: Text, arguments: Iterable[object]) -> list[_Passage]:
        whole = "\n\0".join(map(str, text.parts))
        self.size += 1 + len(whole) // _CHARS_A_KEY
        return [_Passage(whole, squeezed(whole), self.size, "\n\0".join(map(str, arguments)))]

    @staticmethod
    def _stands_in(passages: list[_Passage], target: Target, before: float) -> bool:
        letters = squeezed(target.key)
        return any(
            as_whole(target.value).search(each.text, concurrent=True)
            and not as_whole(target.value).search(each.asked_with, concurrent=True)
            for each in reversed(passages)
            if each.at < before and letters in each.letters
        )
