"""Finding each of a replay's calls among a case's, and what is left over on either side."""

from collections import defaultdict
from dataclasses import dataclass, field

from perdure.protocol.values import Json
from perdure.tools.tool import Tool

from .cases import Case, Recorded
from .matching import Mismatch, mismatches
from .verdicts import Difference, Kind


@dataclass
class Match:
    recorded: Recorded
    is_new: bool = True
    """False for a read that is made more often than it was recorded."""
    as_edited: bool = False
    differing: list[Mismatch] = field(default_factory=list)


class Comparison:
    """Of the calls of the agent itself, or of one specialist."""

    def __init__(self, case: Case, specialist: str) -> None:
        self._specialist = specialist
        self._open: dict[str, list[Recorded]] = defaultdict(list)
        """By tool, those that no call has matched yet."""
        for each in case.calls:
            if each.specialist == specialist:
                self._open[each.tool].append(each)
        self._read: list[Recorded] = []
        self._extra: list[tuple[Tool, Json]] = []
        self._noted: list[Difference] = []

    def take(self, tool: Tool, arguments: Json) -> Match | None:
        """Each recorded call counts once, in their order. Only a read's last result is given again."""
        if not (match := self._find(tool, arguments)):
            earlier = (each for each in reversed(self._read) if each.tool == tool.name)
            return next(
                (Match(each, False) for each in earlier if not mismatches(tool, each.arguments, arguments)), None
            )
        recorded = match.recorded
        self._close(recorded)
        if recorded.kind == "read" and recorded.outcome != "not_run":
            self._read.append(recorded)
        if match.as_edited:
            self._noted.append(self._between("now_as_edited", tool, recorded.arguments, arguments))
        elif match.differing:
            self._noted.append(self._between("reworded", tool, recorded.arguments, arguments))
        return match

    def _find(self, tool: Tool, arguments: Json) -> Match | None:
        """An equal call comes before one that is only worded otherwise. Any question stands for any other."""
        reworded = None
        for recorded in self._open[tool.name]:
            for expected in [recorded.arguments, *([] if recorded.edited is None else [recorded.edited])]:
                found = mismatches(tool, expected, arguments)
                match = Match(recorded, as_edited=expected is not recorded.arguments, differing=found)
                if not found:
                    return match
                is_wording = recorded.kind == "effect" and all(each.is_wording for each in found)
                reworded = reworded or (match if is_wording or recorded.kind == "question" else None)
        return reworded

    def note_extra(self, tool: Tool, arguments: Json) -> Recorded | None:
        """Gives the recorded effect that this one seems to stand for."""
        self._extra.append((tool, arguments))
        return self._nearest(tool, arguments)

    def _nearest(self, tool: Tool, arguments: Json) -> Recorded | None:
        effects = (each for each in self._open[tool.name] if each.kind == "effect" and each.outcome != "not_run")
        return min(effects, key=lambda each: len(mismatches(tool, _expected(each), arguments)), default=None)

    def _close(self, recorded: Recorded) -> None:
        self._open[recorded.tool] = [each for each in self._open[recorded.tool] if each is not recorded]

    def finish(self, *, is_whole: bool) -> list[Difference]:
        """A replay that is not whole may have had the remaining calls ahead of it."""
        found = list(self._noted)
        for tool, arguments in self._extra:
            if nearest := self._nearest(tool, arguments):
                self._close(nearest)
                found.append(self._between("changed", tool, _expected(nearest), arguments))
            else:
                found.append(self.difference("extra", tool.name, None, arguments))
        for each in (each for same in self._open.values() for each in same if is_whole):
            if each.denied or (each.kind == "effect" and each.outcome != "not_run"):
                kind: Kind = "denied_is_gone" if each.denied else "dropped"
                found.append(self.difference(kind, each.tool, _expected(each), None))
        return found

    def difference(self, kind: Kind, tool: str, recorded: Json | None, replayed: Json | None) -> Difference:
        return Difference(kind=kind, specialist=self._specialist, tool=tool, recorded=recorded, replayed=replayed)

    def _between(self, kind: Kind, tool: Tool, recorded: Json, replayed: Json) -> Difference:
        found = self.difference(kind, tool.name, recorded, replayed)
        found.arguments = list(dict.fromkeys(each.path[0] for each in mismatches(tool, recorded, replayed)))
        return found


def _expected(recorded: Recorded) -> Json:
    return recorded.arguments if recorded.edited is None else recorded.edited
