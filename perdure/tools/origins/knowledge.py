"""What a run has been told and by whom, indexed so that judging a target does not read the record again."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import dataclass, replace

from perdure.protocol.transcript import ToolCall
from perdure.protocol.values import Json

from ..targets import names
from ..targets.addresses import as_address, squeezed
from ..targets.finding import Role, Target, leaves, scalars
from ..targets.spelling import Scalar, as_whole, could_be_address, is_long_number, key_of, keys_in, national_forms
from .texts import Text, arguments_text, values_of

_MAX_KEY_CHARS = 2000
_MIN_WRITTEN_CHARS = 3
"""A shorter value, such as a quantity, is too common to count as planted."""
_CHARS_A_KEY = 100
_SAME_DIGITS = 7
_URL_PATH = re.compile(r"\w\.[a-z]{2,}(?::\d+)?(/\S+)")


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
        self.read_back: set[str] = set()
        """What would be a record, had the model not written it first."""
        self.size = 0
        """Grows with all that it learns, so it also tells what came first."""
        self._sources = sources
        self._said, self._vouched = list[_Passage](), list[_Passage]()
        self._returned: dict[str, list[_Passage]] = defaultdict(list)
        self._records: dict[str, set[str]] = defaultdict(set)
        self._confirmed: dict[str, set[str]] = defaultdict(set)
        """By tool, what it was asked about and gave back as one value among others."""
        self._written: dict[str, int] = {}
        """When the model first put each value somewhere. A lookup that returns it later may only be reading it back."""
        self.learn(Text("person", "the agent file", instructions))

    def was_said(self, target: Target) -> bool:
        return any(self._stands_in(self._said, each, math.inf) for each in _spellings(target))

    def is_record(self, target: Target) -> bool:
        return self._is_in(self._records.values(), self._vouched, target)

    def came_from(self, tool: str, target: Target) -> bool:
        is_confirmed = target.key in self._confirmed[tool] and not as_address(str(target.value))
        return is_confirmed or self._is_in([self._records[tool]], self._returned[tool], target)

    def is_confirmed(self, target: Target) -> bool:
        """A lookup shows that a name or an id is the owner's. It would give any address back."""
        is_plain = target.is_own_id or not could_be_address(target.key)
        return is_plain and any(target.key in keys for keys in self._confirmed.values())

    def learn(self, text: Text) -> None:
        self.has_read_outside = self.has_read_outside or text.can_instruct
        tool, arguments = (text.call.tool, text.call.arguments) if text.call else ("", {})
        if text.origin == "person":
            self._said.append(self._passage(text, {}))
            # They have given the ticket in `/tickets/4812/edit`, although not as something to delete.
            self._records[""] |= {
                key_of(each) for path in _URL_PATH.findall(text.whole) for each in re.split("[/?=&#]", path)
            }
            return
        if text.origin == "record":
            self._vouched.append(self._passage(text, arguments))
        is_whole = text.origin == "record" or not (text.fields or text.keys or text.untrusted)
        if tool in self._sources and text.origin != "model" and text.is_ok and is_whole:
            self._returned[tool].append(self._passage(text, arguments))
        fields, keys = self._unplanted(text.fields), self._unplanted(text.keys)
        echoes = _echoes(fields | keys, arguments)
        self._records[tool] |= (fields | keys) - echoes
        if fields - echoes:  # A search takes anything, and a key may only repeat the question.
            asked = (value for path, value in leaves(arguments) if names.noun(path[-1]) not in names.SEARCHES)
            self._confirmed[tool] |= fields.intersection(map(key_of, asked))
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
        keys = set(map(key_of, short))
        self.read_back |= (planted := {key for key in keys if key in self._written})
        return keys - planted

    def _passage(self, text: Text, arguments: Json) -> _Passage:
        self.size += 1 + len(text.whole) // _CHARS_A_KEY
        return _Passage(text.whole, squeezed(text.whole), self.size, arguments_text(arguments))

    def _is_in(self, records: Collection[set[str]], passages: list[_Passage], target: Target) -> bool:
        return any(
            any(each.key in keys for keys in records)
            or self._stands_in(passages, each, self._written.get(each.key, math.inf))
            for each in _spellings(target)
        )

    @staticmethod
    def _stands_in(passages: list[_Passage], target: Target, before: float) -> bool:
        letters = squeezed(target.key)
        return any(
            as_whole(target.value).search(each.text, concurrent=True)
            and not as_whole(target.value).search(each.asked_with, concurrent=True)
            for each in reversed(passages)
            if each.at < before and letters in each.letters
        )


def _spellings(target: Target) -> Iterator[Target]:
    yield target
    yield from (replace(target, value=each) for each in (*target.aliases, *national_forms(target.value)))


def _echoes(keys: set[str], arguments: Json) -> set[str]:
    """Those that the call was given. A number may come back with a country's code, or inside an IBAN."""
    given = {key for each in scalars(arguments) for key in keys_in(each)} if keys else set()
    tails = {key[-_SAME_DIGITS:] for key in given if is_long_number(key)}
    return (keys & given) | {key for key in keys if any(tail in key for tail in tails) and could_be_address(key)}
