"""What a replay found."""

from collections import Counter
from typing import Literal, get_args
from xml.etree import ElementTree as xml

from pydantic import BaseModel, computed_field

from perdure.protocol.budget import Usage
from perdure.protocol.text import preview, visible
from perdure.protocol.values import Json

from .cases import compact_json

Verdict = Literal["same", "improved", "changed", "diverged"]
"""From the best to the worst."""
Kind = Literal["reworded", "now_as_edited", "denied_is_gone", "changed", "dropped", "extra", "unrecorded", "unfinished"]

_VERDICTS: dict[Kind, Verdict] = {
    "reworded": "same",
    "now_as_edited": "improved",
    "denied_is_gone": "improved",
    "changed": "changed",
    "dropped": "changed",
    "extra": "changed",
    "unrecorded": "diverged",
    "unfinished": "diverged",
}
_WORDS: dict[Kind, str] = {
    "now_as_edited": "now as a person edited it",
    "denied_is_gone": "no longer made, and a person had denied it",
    "unrecorded": "never recorded",
}
_SHOWN_CHARS = 300


class Difference(BaseModel):
    """One way in which a replay departs from its case."""

    kind: Kind
    specialist: str = ""
    """Whose call it is, if not the agent's own."""
    tool: str = ""
    recorded: Json | None = None
    """The arguments of the case's call."""
    replayed: Json | None = None
    """Those of the present agent's."""
    arguments: list[str] = []
    """The names of those that differ."""
    cause: str = ""
    """Why the replay did not finish."""

    def describe(self) -> str:
        """In words. It holds what a model wrote, so escape it."""
        if self.kind == "unfinished":
            return f"did not finish: {self.cause}"
        whose = f"{self.specialist}'s " if self.specialist else ""
        old, new = self.recorded or {}, self.replayed or {}
        lead = f"{_WORDS.get(self.kind, self.kind)}: {whose}{self.tool}"
        if not self.arguments:
            return f"{lead} {_shown(old or new)}"
        equal = {name: value for name, value in new.items() if name not in self.arguments}
        changes = (f"\n  {preview(name)}: {' → '.join(_both(old, new, name))}" for name in self.arguments)
        return f"{lead} {_shown(equal) if equal else ''}".rstrip() + "".join(changes)


def _shown(value: object, start: int = 0) -> str:
    text = compact_json(value)
    return "…" * bool(start) + text[start : start + _SHOWN_CHARS] + "…" * (len(text) > start + _SHOWN_CHARS)


def _both(old: Json, new: Json, name: str) -> list[str]:
    """Long values are shown from just before the place where they part."""
    pairs = zip(compact_json(old.get(name)), compact_json(new.get(name)), strict=False)
    parting = next((index for index, (one, other) in enumerate(pairs) if one != other), 0)
    start = parting - 40 if parting > _SHOWN_CHARS // 2 else 0
    return [_shown(each[name], start) if name in each else "(not given)" for each in (old, new)]


def verdict_of(differences: list[Difference]) -> Verdict:
    return max((_VERDICTS[each.kind] for each in differences), key=get_args(Verdict).index, default="same")


class Replayed(BaseModel):
    """What became of one case. If it was replayed several times, the worst of them counts."""

    id: str
    rehearsal: bool = False
    """Whether its run was one."""
    verdict: Verdict
    verdicts: list[Verdict]
    """One for each time."""
    differences: list[Difference]
    answer: str | None
    usage: Usage

    @property
    def title(self) -> str:
        """Its id, and the mark of a rehearsal."""
        return self.id + " (rehearsal)" * self.rehearsal

    def describe(self) -> str:
        """Its differences, in words."""
        return "\n".join(each.describe() for each in self.differences)


class Replay(BaseModel):
    """The verdicts on some cases, and what they cost."""

    agent: str
    cases: list[Replayed]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """Whether there are cases, and all are the same."""
        return self.counts.keys() == {"same"}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def counts(self) -> dict[Verdict, int]:
        """How many cases have each verdict."""
        found = Counter(each.verdict for each in self.cases)
        return {verdict: found[verdict] for verdict in get_args(Verdict) if found[verdict]}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def usage(self) -> Usage:
        """That of all cases together."""
        return sum((each.usage for each in self.cases), Usage())

    def junit(self) -> str:
        """As JUnit XML. A case that is not the same is a failure, or an error if it did not finish."""
        suite = xml.Element("testsuite", name=_for_xml(f"replay {self.agent}"), tests=str(len(self.cases)))
        for case in self.cases:
            names = {"classname": _for_xml(f"replay.{self.agent}"), "name": _for_xml(case.title)}
            element, text = xml.SubElement(suite, "testcase", names, time=f"{case.usage.seconds:.3f}"), case.describe()
            if case.verdict != "same":
                tag = "error" if any(each.kind == "unfinished" for each in case.differences) else "failure"
                xml.SubElement(element, tag, type=case.verdict, message=case.verdict).text = _for_xml(text)
            elif text:
                xml.SubElement(element, "system-out").text = _for_xml(text)
        suite.attrib |= {f"{tag}s": str(len(suite.findall(f"*/{tag}"))) for tag in ("failure", "error")}
        (root := xml.Element("testsuites")).append(suite)
        xml.indent(root)
        return f'<?xml version="1.0" encoding="utf-8"?>\n{xml.tostring(root, "unicode")}\n'


def _for_xml(text: str) -> str:
    return visible(text).replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")
