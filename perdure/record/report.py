"""The HTML report: one file, with no script and nothing to fetch."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import jinja2

from perdure.models.messages import Picture
from perdure.protocol.budget import describe
from perdure.protocol.text import visible
from perdure.protocol.transcript import Attachment

from .health import findings
from .steps import Step
from .story import Story

_MAX_BARS = 120
_TEXT_CHARS = 6_000_000
"""Shared among all the texts of a report, so that a long run still opens quickly."""
_IMAGE_CHARS = 20_000_000


@dataclass
class Bar:
    """One step or, in a long run, the mean of several."""

    first: int
    last: int
    input_tokens: float
    output_tokens: float
    usd: float
    marks: set[str]


def bars(steps: list[Step]) -> list[Bar]:
    width = max(1, math.ceil(len(steps) / _MAX_BARS))
    return [_bar(steps[start : start + width]) for start in range(0, len(steps), width)]


def _bar(steps: list[Step]) -> Bar:
    def mean(value: Callable[[Step], float]) -> float:
        return sum(map(value, steps)) / len(steps)

    tokens = mean(lambda step: step.usage.input_tokens), mean(lambda step: step.usage.output_tokens)
    usd = mean(lambda step: step.usage.usd or 0)
    return Bar(steps[0].number, steps[-1].number, *tokens, usd, set().union(*map(marks, steps)))


def marks(step: Step) -> set[str]:
    found = {"person" if note.who else note.kind for note in step.notes} & {"person", "compaction", "retry"}
    return found | {"person" for call in step.calls if call.who not in ("", "script")}


def render(story: Story) -> str:
    room = max(300, min(20_000, _TEXT_CHARS // (1 + sum(1 + 2 * len(step.calls) for step in story.steps))))
    image_chars = 0

    def shorten(text: str) -> str:
        return text if len(text) <= room else f"{text[:room]}\n[… {len(text) - room:,} more. See perdure export.]"

    def pictures(attachments: list[Attachment]) -> Iterator[tuple[str, str]]:
        """Each image's name and data URL. Once the report is full, the URL is empty."""
        nonlocal image_chars
        for image in (each for each in attachments if each.is_image):
            url = Picture(image, story.transcripts.text(image.ref)).url if image_chars < _IMAGE_CHARS else ""
            image_chars += len(url)
            yield image.name or "An image", url

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("perdure.record", "."),
        autoescape=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "shorten": shorten,
        "pictures": pictures,
        "marks": marks,
        "thousands": lambda number: f"{number:,.0f}",
    }
    templates.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False, indent=2)
    return templates.get_template("report.html").render(
        status=story.status,
        story=story,
        bars=bars([step for step in story.steps if step.number]),
        findings=findings(story.steps),
        plans=[entry for entry in story.entries if entry.kind == "plan"],
        attached=[each for step in story.steps for each in step.attached],
        describe=describe,
    )
