"""What formats 1 and 2 said only in words is read as fields."""

import json

import pytest

from perdure.protocol.activities import ActivityResult
from perdure.protocol.notices import Receipt
from perdure.protocol.transcript import Happening, Result

DOUBT = "It may have taken effect all the same. Check before you repeat it."


@pytest.mark.parametrize(
    ("stored", "outcome"),
    [
        ({"text": "paid"}, "done"),
        ({"text": "[]", "note": "Nothing was found."}, "empty"),
        ({"text": "This was already done, so it was not done again.", "ran": False}, "duplicate"),
        ({"text": "No such order.", "ok": False}, "failed"),
        ({"text": "ConnectionError", "ok": False, "note": DOUBT}, "unknown"),
        (
            {"text": "Skipped. It is not known whether this call took effect.", "ok": False},
            "unknown",
        ),
        ({"text": "Interrupted before it finished.", "ok": False}, "interrupted"),
        ({"ok": False, "note": "The calls that it had made stand. Check before you repeat them."}, "partly_done"),
        ({"text": "ada denied this call, so it did not run. Too much", "ok": False, "ran": False}, "denied"),
        ({"text": "Not run: the run ended first.", "ok": False, "ran": False}, "not_run"),
    ],
)
def test_an_older_result_gets_its_outcome(stored, outcome):
    result = Result.model_validate_json(json.dumps(stored))
    assert (result.outcome, result.ok, result.ran) == (outcome, stored.get("ok", True), stored.get("ran", True))


def test_an_older_twin_is_known_as_one():
    assert Result.model_validate({"note": "This call was in the reply twice. It ran once."}).repeat == "twin"


@pytest.mark.parametrize("outcome", ["done", "failed"])
def test_a_tools_own_words_do_not_change_a_new_outcome(outcome):
    assert Result.model_validate_json(Result(outcome=outcome, text=DOUBT).to_json()).outcome == outcome


@pytest.mark.parametrize(
    ("what", "text", "remark"),
    [
        ("approve", "2.1 pay", ""),
        ("approve", "2.1 pay, for the rest of the run", "for the rest of the run"),
        ("deny", "2.1 pay Too much", "Too much"),
        ("resolve", "2.1 pay: retry", "retry"),
    ],
)
def test_an_older_answer_gets_its_call(what, text, remark):
    happening = Happening.model_validate({"what": what, "text": text})
    assert (happening.call, happening.tool, happening.remark) == ("2.1", "pay", remark)


def test_an_older_notice_gets_its_receipt():
    assert Receipt.model_validate("given up: answered 410") == Receipt(outcome="given_up", cause="answered 410")


def test_an_older_cap_is_a_hold():
    assert ActivityResult.model_validate({"capped": {"reason": "cap", "cap": "day"}}).hold.cap == "day"
