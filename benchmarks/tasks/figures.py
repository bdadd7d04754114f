"""The benchmark's tables. Each interval is one of 95%."""

import math
import random
from collections import defaultdict
from statistics import NormalDist

from .trial import Row

_MEASURES = {
    "success": "Right",
    "false_completed": "False `completed`",
    "wrong_effects": "Wrong effects",
    "tokens": "Tokens a task",
}
_DRAWS = 10_000
_Z = NormalDist().inv_cdf(0.975)


def tables(rows: list[Row]) -> str:
    """Each runner's figures, and those of `defaults` over the others'. Each runner has the same tasks, in order."""
    by_runner = defaultdict(list)
    for row in rows:
        by_runner[row["runner"]].append(row)
    text = _table("Runner", {runner: _figures(own) for runner, own in by_runner.items()})
    if (ours := by_runner.pop("defaults", None)) and by_runner:
        ratios = {runner: [_ratio(ours, theirs, key) for key in _MEASURES] for runner, theirs in by_runner.items()}
        text += "\n\n" + _table("`defaults` over", ratios)
    return text


def _table(corner: str, cells: dict[str, list[str]]) -> str:
    lines = [[corner, *_MEASURES.values()], ["---"] * 5, *([f"`{name}`", *own] for name, own in cells.items())]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _figures(rows: list[Row]) -> list[str]:
    tasks, (right, false, wrong, tokens) = len(rows), (sum(row[key] for row in rows) for key in _MEASURES)
    shares = ["{} of {} ({:.0%} to {:.0%})".format(count, tasks, *wilson(count, tasks)) for count in (right, false)]
    wrongs, means = (ratio_interval([(row[key], 1) for row in rows]) for key in ("wrong_effects", "tokens"))
    return [
        *shares,
        f"{wrong} ({wrongs[0] * tasks:.0f} to {wrongs[1] * tasks:.0f})",
        f"{tokens / tasks:,.0f} ({means[0]:,.0f} to {means[1]:,.0f})",
    ]


def _ratio(ours: list[Row], theirs: list[Row], key: str) -> str:
    pairs = [(one[key], other[key]) for one, other in zip(ours, theirs, strict=True)]
    return "{:.2f} ({:.2f} to {:.2f})".format(_ratio_of_sums(pairs), *ratio_interval(pairs))


def wilson(count: int, tasks: int) -> tuple[float, float]:
    middle, spread = count + _Z**2 / 2, _Z * math.sqrt(count * (tasks - count) / tasks + _Z**2 / 4)
    return max(0, middle - spread) / (tasks + _Z**2), (middle + spread) / (tasks + _Z**2)


def ratio_interval(pairs: list[tuple[int, int]]) -> tuple[float, float]:
    """By drawing tasks with replacement. A task's two figures stay together, since a hard task is hard for both."""
    draw = random.Random(0).choices
    ratios = sorted(_ratio_of_sums(draw(pairs, k=len(pairs))) for _ in range(_DRAWS))
    return ratios[_DRAWS // 40], ratios[-_DRAWS // 40]


def _ratio_of_sums(pairs: list[tuple[int, int]]) -> float:
    above, below = map(sum, zip(*pairs, strict=True))
    return above / below if below else math.inf if above else 1
