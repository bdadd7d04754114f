import pytest

from perdure.engine.citations import objections

RESULTS = {"1.1": (True, "travel,1250.5\nmeals,30"), "2.1": (True, "budget: 2,000"), "3.1": (False, "error 77")}


def check(answer):
    return objections(answer, "Check order 42.", RESULTS.get)


@pytest.mark.parametrize(
    "answer",
    [
        "Travel cost $1,250.50 [1.1].",
        "Travel cost 1250.5. [1.1] The budget is 2000 [2.1]. All is well.",
        "Order 42 is fine.\n1. Meals: 30 [1.1]\n2. Budget: 2,000 [call 2.1]",
        "That leaves 2000 - 1250.5 = 749.5 [1.1, 2.1].",
        "In all, 1,280.50 [1.1].",
        "Travel, at 1250.5, is 62.5% of the budget of 2000 [1.1][2.1].",
        "差旅费是1250.5元[1.1]。预算是2000元[2.1]。",
    ],
)
def test_a_sound_answer_passes(answer):
    assert check(answer) == []


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ("All is well.", "cites no call"),
        ("Travel cost 1,350 [1.1].", "1350 is not in the cited results"),
        ("Travel cost 250 [1.1].", "250 is not in"),
        ("The budget is 2000 [1.1].", "2000 is not in"),
        ("Meals cost 30 [1.1]. The budget is 2000.", "states a figure and cites no call"),
        ("That leaves 2000 - 1250.5 = 849.5 [1.1][2.1].", "849.5 is not in"),
        ("Meals cost -30 [1.1].", "-30 is not in"),
        ("Meals cost USD9999 [1.1].", "9999 is not in"),
        ("It is 77 [3.1].", "failed"),
        ("It is so [9.1].", "not a call of this run"),
        ("差旅费是999元[1.1]。", "999 is not in"),
    ],
)
def test_an_unsound_one_is_told_why(answer, said):
    assert said in " ".join(check(answer))
