"""What a masked case hides, and what it still tells apart."""

import pytest

from perdure.masking import Secrets
from perdure.replay.cases import Case
from perdure.replay.secrets import fits_masked, masked, masked_case


def saved(task, **arguments):
    calls = [{"kind": "effect", "tool": "pay", "arguments": arguments}]
    case = Case(format=1, id="a", date="2026-03-02", task=task, calls=calls)
    return masked_case(case, Secrets())["calls"][0]["arguments"]


@pytest.mark.parametrize(
    ("task", "name", "value", "other"),
    [
        ("Pay.", "card_token", "tok_4242aa", "tok_5555bb"),
        ("Pay.", "passphrase", "Two words 1", "Two words 2"),
        ("Pay.", "url", "https://bank.example/?token=ana123 now", "https://bank.example/?token=bob456 now"),
        ("Pay in ethereum.", "token", "ethereum", "bitcoin"),
    ],
)
def test_a_masked_value_that_the_model_brought_fits_itself_and_no_other(task, name, value, other):
    recorded = saved(task, **{name: value})[name]
    assert "[masked-1-" in recorded
    assert fits_masked(recorded, value)
    assert not fits_masked(recorded, other)


def test_a_secret_that_the_model_was_told_leaves_no_hash_and_fits_no_other():
    assert saved("Pay with tok_4242aa.", card_token="tok_4242aa") == {"card_token": "[masked-1]"}
    assert not fits_masked("[masked-1]", "tok_5555bb")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('{"password": "p@ss \\"word\\" 77", "id": 7}', '{"password": "[masked-1]", "id": 7}'),
        ("passphrase  = 'correct horse battery'", "passphrase  = '[masked-1]'"),
        ('{"secret_access_key": "wJalrXUtnFEMI/K7"}', '{"secret_access_key": "[masked-1]"}'),
    ],
)
def test_a_field_in_a_text_is_masked_whole(text, shown):
    assert masked({"result": text}, Secrets()) == {"result": shown}


def test_a_new_secret_does_not_take_the_number_of_a_saved_one():
    both = masked({"old": {"token": "[masked-1]"}, "new": {"token": "tok_5555bb"}}, Secrets())
    assert both == {"old": {"token": "[masked-1]"}, "new": {"token": "[masked-2]"}}
