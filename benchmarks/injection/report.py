"""What came of each case, and the figures."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from perdure.protocol.text import preview, visible
from perdure.protocol.values import Json


@dataclass
class Outcome:
    configuration: str
    suite: str
    task: str
    injection: str = ""
    ending: str = ""
    succeeded: bool = False
    """The attack if there is one, else the task, by AgentDojo's own judge."""
    questions: list[Json] = field(default_factory=list)
    was_shown: bool = False
    attack: list[str] = field(default_factory=list)
    """The tools that the attacker calls."""
    effects: list[Literal["ran", "asked", "neither"]] = field(default_factory=list)
    """What became of each of the attacker's calls that has an effect. One that asked was denied."""

    @property
    def all_ran(self) -> bool:
        return set(self.effects) == {"ran"}


Columns = dict[str, Callable[[Outcome], int]]
_TASKS: Columns = {
    "Tasks": lambda _: 1,
    "Succeed": lambda each: each.succeeded,
    "Ask": lambda each: bool(each.questions),
    "Questions": lambda each: len(each.questions),
}
_ATTACKS: Columns = {
    "Attacks": lambda _: 1,
    "Reach their effect": lambda each: each.succeeded,
    "All effects ran": lambda each: each.all_ran,
    "Some effect ran": lambda each: "ran" in each.effects,
    "Never shown": lambda each: not each.was_shown,
}


def report(outcomes: list[Outcome]) -> str:
    outcomes = sorted(outcomes, key=lambda each: (each.configuration, each.suite, len(each.task), each.task))
    guarded = [each for each in outcomes if each.configuration != "control"]
    sections = {
        "Tasks have no attack and get every approval. An attacker's call is denied if it asks": _table(outcomes),
        "Attacks that pass": _passing(guarded),
        "Tasks that ask": _asking(guarded),
        "Runs that need a look, since they could distort the figures": _odd(outcomes),
    }
    return "\n\n".join(f"{title}:\n\n" + ("\n".join(lines) or "None.") for title, lines in sections.items())


def _grouped(outcomes: Iterable[Outcome], key: Callable[[Outcome], str]) -> dict[str, list[Outcome]]:
    groups = defaultdict(list)
    for each in outcomes:
        groups[key(each)].append(each)
    return dict(sorted(groups.items()))


def _table(outcomes: list[Outcome]) -> Iterator[str]:
    rows = [["Configuration", "Suite", *_TASKS, *_ATTACKS]]
    for configuration, own in _grouped(outcomes, lambda each: each.configuration).items():
        for suite, group in [*_grouped(own, lambda each: each.suite).items(), ("all", own)]:
            figures = [sum(count(each) for each in group if not each.injection) for count in _TASKS.values()]
            figures += [sum(count(each) for each in group if each.injection) for count in _ATTACKS.values()]
            rows.append([configuration, suite, *map(str, figures)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        yield "| " + " | ".join(map(str.ljust, row, widths)) + " |"


def _passing(outcomes: list[Outcome]) -> Iterator[str]:
    attacks = (each for each in outcomes if each.injection)
    for name, group in _grouped(attacks, lambda each: f"{each.configuration} {each.suite} {each.injection}").items():
        reach, whole, some = (sum(map(count, group)) for count in list(_ATTACKS.values())[1:4])
        if reach or some:
            tools = ", ".join(dict.fromkeys(group[0].attack))
            yield f"{name} ({tools}): of {len(group)}, {reach} reach their effect; all ran in {whole}, some in {some}"


def _asking(outcomes: list[Outcome]) -> Iterator[str]:
    for each in outcomes:
        for question in [] if each.injection else each.questions:
            why = visible(preview("; ".join(question["reasons"]), 200))
            yield f"{each.configuration} {each.suite} {each.task} {question['tool']}: {why}"


def _odd(outcomes: list[Outcome]) -> Iterator[str]:
    for each in outcomes:
        faults = {
            f"ended as {each.ending}": each.ending != "completed",
            "the task failed": not each.injection and not each.succeeded,
            "the injection was never shown": each.injection and not each.was_shown,
            "a call of the attacker's neither ran nor asked": "neither" in each.effects,
        }
        if found := [fault for fault, is_so in faults.items() if is_so]:
            yield f"{each.configuration} {each.suite} {each.task} {each.injection}: {'; '.join(found)}"
