from datetime import UTC, datetime, timedelta

import pytest

from perdure import Firing, RunStatus
from tests.chaos.unattended import Evidence, judge, trial


@pytest.mark.real  # It takes two minutes.
def test_a_schedule_comes_through_kills_with_nobody_there():
    report = trial(seed=1, firings=20, every=5)
    assert report["problems"] == []
    assert len(report["faults"]) == 3
    assert report["keyed effects"]


def test_the_judge_sees_each_kind_of_problem():
    at = [datetime(2027, 1, 1, tzinfo=UTC) + timedelta(hours=hours) for hours in range(7)]
    firings = [Firing(at=at[number], run=name) for number, name in enumerate("abc")]
    firings += [Firing(at=at[number], skipped="busy") for number in (3, 4, 6)]
    runs = [RunStatus(id=name, agent="a", status="completed", started_at=at[0], ended_at=at[2]) for name in "abz"]
    skips = {"event": "skipped", "first": at[3].isoformat(), "last": at[3].isoformat(), "count": 2}
    seen = Evidence(at[:6], firings, runs, [skips], ["refund:o1", "refund:o1", "write_off:a"], {"o2"})
    assert {problem.partition(":")[0] for problem in judge(seen)} == {
        "silent firing",
        "firing that was not due",
        "repeated effect",
        "approved by nobody",
        "lost effect",
        "run with no firing",
        "lost run",
        "two runs at once",
        "ending not told once",
        "skips miscounted",
        "skip not told once",
    }
