from perdure import RunStatus
from perdure.testing import Request, ScriptedModel
from tests.chaos import limit
from tests.chaos.rehearsals import Rehearsed, judge_rehearsed
from tests.chaos.trial import Case, judge, trial


def test_a_dozen_runs_come_through_one_fault_of_each_kind():
    report = trial(seed=1, runs=12, faults=9)
    assert report["problems"] == [] and len(report["faults"]) == 9 and report["effects"]["pay"]
    assert report["rehearsals"] == {"applied": 2, "refused": 1}


def test_the_judge_of_rehearsals_sees_each_kind_of_problem():
    case = Rehearsed("a1 pay buy", False, False, listed=["pay:a1:0"], early=["buy:a1:1"], exit_code=1)
    assert len({each.partition(":")[0] for each in judge_rehearsed(case, ["buy:a1:1", "pay:a10:0"])}) == 4


def test_the_judge_sees_each_kind_of_problem():
    model, done = ScriptedModel(), RunStatus(id="r", agent="a", status="completed")
    opening = [{"role": "system", "content": "s"}, {"role": "user", "content": "r1 pay shell"}]
    for results in (0, 1):
        messages = opening + [{"role": "tool", "content": "x"}] * results
        model.requests.append(Request("", {"messages": messages, "tools": [{"name": "pay"}]}, {}))
    model.violations.append("wrong")
    cases = [Case("r1 pay shell", 1, True, done, ["a note"]), Case("r2 pay", 9, False)]
    cases[0].answers, cases[0].undecided = [("c1", "pay:r1:0", ["approve 0", "deny 0"])], ["a steer"]
    kinds = {problem.partition(":")[0] for problem in judge(cases, ["pay:r1:0"] * 2, model)}
    assert kinds == {
        "malformed request",
        "repeated effect",
        "step budget overrun",
        "lost signal",
        "lost effect",
        "lost run",
        "two answers counted",
        "lost denial",
        "command with no verdict",
    }


def test_twenty_runs_race_for_a_limit_while_workers_are_killed():
    report = limit.trial("sqlite", runs=20, fits=8, kills=1)
    assert report["problems"] == [] and report["runs"]["limit"]


def test_the_judge_of_the_race_sees_each_kind_of_problem():
    assert len(limit.judge([1, 1, 2], {1: "happened", 2: "failed"}, 2)) == 4
