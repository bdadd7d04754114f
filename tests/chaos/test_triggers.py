import pytest

from tests.chaos.triggers import judge


@pytest.mark.parametrize(
    ("heard", "problem"),
    [("a", "was lost"), ("a b forged", "should not have"), ("a b b", "twice"), ("b a", "out of order"), ("a b", "")],
)
def test_the_judge_finds_each_fault(heard, problem):
    found = judge({"run": ["a", "b"]}, {"run": heard.split()})
    assert [problem in each for each in found] == [True] * bool(problem)
