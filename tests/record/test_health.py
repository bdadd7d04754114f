import pytest

from perdure import RunStatus
from perdure.protocol.budget import Usage
from perdure.protocol.transcript import Action, Reply, Result, ToolCall
from perdure.record.health import findings
from perdure.record.report import render
from perdure.record.steps import CallRecord, Note, Step, arrange
from perdure.record.story import Story


def step(number, tool=None, text="", result="fine", ok=True, tokens=1000, effect="read"):
    request = ToolCall(id=f"{number}.1", tool=tool or f"tool{number % 2}", effect=effect)
    usage = Usage(input_tokens=tokens, output_tokens=10, usd=0.01)
    return Step(
        number,
        Reply(text=text, usage=usage),
        [CallRecord(request, "", Result(outcome="done" if ok else "failed", text=result), result)],
        [],
        usage,
    )


@pytest.mark.parametrize(
    ("steps", "found"),
    [
        ([step(n, tokens=1000 + 300 * n) for n in range(1, 40)], []),
        ([step(n, text="x" * 300 * n) for n in range(1, 6)], [("Thinking grows", "steps 1 to 5")]),
        ([step(n, text="x" * 300 * n, effect="once") for n in range(1, 6)], []),
        ([step(n, "search") for n in range(1, 10)], []),
        ([step(n, "search") for n in range(1, 11)], [("Only search", "steps 1 to 10")]),
        ([step(n, result=f"No order {n}", ok=n % 2 == 0) for n in range(1, 6)], [("tool1 fails", "steps 1, 3, 5")]),
        ([step(1), step(2, result="x" * 60_000)], [("An outsized", "step 2")]),
        ([step(1), step(2, tokens=9000), step(3, tokens=9500)], [("The context", "step 2")]),
    ],
)
def test_each_finding_points_at_its_steps(steps, found):
    assert [(" ".join(each.what.split()[:2]), each.where) for each in findings(steps)] == found


def test_a_report_of_5000_steps_stays_small_and_keeps_its_marks():
    steps = [step(n, result="word " * 2000) for n in range(1, 5001)]
    steps[10].notes = [Note("compaction", ""), Note("retry", ""), Note("takeover", "", "ada")]
    page = render(Story(RunStatus(id="r", agent="a"), steps, [], [], [], None, ""))
    assert len(page) < 6_000_000 and page.count("<details") == 5000 and page.count("<rect") <= 360
    assert all(f'<text class="{mark}"' in page for mark in ("compaction", "retry", "person"))
    assert "http:" not in page and "https:" not in page


def test_a_report_marks_the_claimed_name_on_a_persons_call():
    steps = arrange([Action(call=ToolCall(id="p1", tool="pay"), who="ada")], None)
    assert "by ada (claimed)" in render(Story(RunStatus(id="r", agent="a"), steps, [], [], [], None, ""))
