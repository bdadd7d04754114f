import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.engine.review.citations import objections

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
        "Travel takes 1250.5 / 2000 = 62.5% of the budget [1.1][2.1].",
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


def check_against(result, answer, given=""):
    return objections(answer, given, {"1.1": (True, result)}.get)


MANY = "\nother rows: 7001, 7013, 7027, 7039, 7057"


@pytest.mark.parametrize(
    ("result", "answer"),
    [
        ("revenue: 1234567", "Revenue was $1.2 million [1.1]."),
        ("revenue: 1234567", "Revenue was $1.23M [1.1]."),
        ("revenue: 1234567", "Revenue was 1,235k [1.1]."),
        ("revenue: 1234567", "收入为123万元[1.1]。"),
        ("revenue: 1234567", "Revenue was about 1,200,000 [1.1]."),
        ("revenue: 2.5bn", "Revenue was 2,500,000,000 [1.1]."),
        ("in millions: 45.2", "Revenue was $45.2 million [1.1]."),
        ("length: 5", "It is 5m long [1.1]."),
        ("loss: -1234567", "The result was -$1.2 million [1.1]."),
        ("p = 1.5e-05", "It is 0.000015 [1.1]."),
        ('{"cents": 9050}', "We refunded $90.50 [1.1]."),
        ("rate: 0.237", "The rate is 23.7% [1.1]."),
        ("rate: 0.237", "The rate is 24 percent [1.1]."),
        ("rate: 23.7%", "The rate is 0.237 [1.1]."),
        ("rate: 0.237", "Die Quote ist 23,7 % [1.1]."),
        ("Miete;1.234,56\nStrom;80,5", "Rent is 1,234.56 and power is 80.50 [1.1]."),
        ("rent: 1234.56", "Die Miete ist 1.234,56 € [1.1]."),
        ("due 2025-03-05T10:30:00", "It is due on Mar. 5, 2025 at 10:30 [1.1]."),
        ("fee: 30, day: 5", "The fee was 30 on Jan. 5 [1.1]."),
        ("40 48" + MANY, "Growth was (48 - 40) / 40 × 100 = 20% [1.1]."),
        ("12 30 45" + MANY, "The mean is (12 + 30 + 45) / 3 = 29 [1.1]."),
        ("3 120 45" + MANY, "**3 nights × $120 + $45 = $405** [1.1]"),
        ("12 30" + MANY, "Travel (12) + meals (30) = 42 [1.1]."),
        ('[{"id": "a"}, {"id": "b"}, {"id": "c"}]', "There are 3 orders [1.1]."),
        ("12 30" + MANY, "The costs [1.1]:\n\n- Travel: 12\n- Meals: 30\n- Total: 42"),
        ("12 30" + MANY, "The top 2 costs:\n1. Travel: 12 [1.1]\n2. Meals: 30 [1.1]"),
        ("12 30" + MANY, "## Costs [1.1]\nThey are low.\n* Travel: 12\n\n* Meals: 30"),
        ("12 30" + MANY, "- Costs [1.1]\n  - Travel: 12\n  - Meals: 30"),
        ("12 30" + MANY, "| What | Cost [1.1] |\n|---|---|\n| Travel | 12 |\n| Meals | 30 |\n| Total | 42 |"),
        ("12 30" + MANY, "- Travel: 12\n- Meals: 30\n\nSource: [1.1]"),
        ("12 30" + MANY, '[\n  {"cost": 12},\n  {"cost": 30, "from": "[1.1]"}\n]'),
    ],
)
def test_a_true_figure_passes_however_it_is_written(result, answer):
    assert check_against(result, answer) == []


@pytest.mark.parametrize(
    ("result", "answer", "said"),
    [
        ("year 2021, users 87", "23% of them left [1.1].", "23% is not in"),
        ("year 2021, users 87", "23 of them left [1.1].", "23 is not in"),
        ("year 2021, users 87", "In 2021, 23% of the 87 users left [1.1].", "23% is not in"),
        ("31 47 89 113", "35% of them left [1.1].", "35% is not in"),
        ("revenue: 1234567", "Revenue was $1.3 million [1.1].", "1.3 million is not in"),
        ("revenue: 1234567", "Revenue was $1.2 billion [1.1].", "1.2 billion is not in"),
        ("revenue: 1234567", "Revenue was about 1,000,000 [1.1].", "1000000 is not in"),
        ("revenue: 1234567", "Revenue was 1,200,000 [1.1].", "1200000 is not in"),
        ("meals: 30", "Meals cost 30 million [1.1].", "30 million is not in"),
        ("meals: 30", "Meals cost \u221230 [1.1].", "-30 is not in"),
        ("meals: 30", "Meals cost -$30 [1.1].", "-30 is not in"),
        ("meals: 30", "The fee is $.99 [1.1].", "0.99 is not in"),
        ("recent: 9000", "We refunded $90 [1.1].", "90 is not in"),
        ("rate: 0.237", "The rate is 2.37% [1.1].", "2.37% is not in"),
        ("errors: 1", "100% failed [1.1].", "100% is not in"),
        ("40 48", "Orders went from 40 to 48, up 17% [1.1].", "17% is not in"),
        ("40 48", "Orders went from 40 to 48, up 8% [1.1].", "8% is not in"),
        ("12 30", "12 + 30 = 360 [1.1].", "360 is not in"),
        ("12 30", "It is 77 + 12 = 89, since 89 - 12 = 77 [1.1].", "77 is not in"),
        ("12 30", "12 + 99 = 111 [1.1].", "99 is not in"),
        ("12 30" + MANY, "12 + 18.5 = 30.5 [1.1].", "18.5 is not in"),
        ("12 30", "The costs [1.1]:\n- Travel: 12\n- Meals: 31", "31 is not in"),
        ("12 30" + MANY, "The costs [1.1]:\n- Travel: 12\n- Meals: 30\n- Total: 43", "43 is not in"),
        ("12 30", "- Travel: 12 [1.1]\n- Meals: 30", "cites no call"),
        ("12 30", "## Travel [1.1]\n- 12\n## Meals\n- 30", "cites no call"),
        ("12 30", "Travel [1.1]:\n- 12\n\nMeals:\n- 30", "cites no call"),
        ('["a", "b", "c"]', "There are 4 orders [1.1].", "4 is not in"),
    ],
)
def test_a_false_figure_is_not_explained_away(result, answer, said):
    assert said in " ".join(check_against(result, answer))


@pytest.mark.parametrize(
    ("result", "answer"),
    [
        ("rate: 0.237" + MANY, "23.7% passed, so 76.3% failed [1.1]."),
        ("40 48" + MANY, "Orders went from 40 to 48, up 20% [1.1]."),
        ("40 48" + MANY, "Orders fell 16.7%, to 40 from 48 [1.1]."),
        ("before: 40, after: 48", "Orders are up 20% [1.1]."),
        ("year 2021: 50 of 87", "57% passed [1.1]."),
        ("200 0.19" + MANY, "Tax is 200 x 19% = 38, so 238 in all [1.1]."),
        ("3 120 2 45" + MANY, "3 × 120 + 2 × 45 = 360 + 90 = 450 [1.1]."),
        ("1250.5 30", "In all, 1,280.50 [1.1]."),
    ],
)
def test_a_computed_figure_is_sent_back_for_its_sum(result, answer):
    assert "write the sum out" in " ".join(check_against(result, answer))


def test_a_persons_figure_needs_no_citation_in_another_spelling():
    assert (
        check_against("ok", "The limit is 1,200,000. It holds [1.1].", given="Is the limit of 1.2 million kept?") == []
    )


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"0019.,%-+*/=()#e|k$ \n", "1e99", " million", "[1.1]", "from ", " to ", "٣"])))
def test_no_text_breaks_the_check(parts):
    assert isinstance(check_against("".join(parts[::2]), "".join(parts) + " [1.1]"), list)
