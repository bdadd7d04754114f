import pytest

from perdure.protocol.captions import call_label


@pytest.mark.parametrize(
    ("arguments", "label"),
    [
        ({"path": "a.txt", "old": "x"}, "tool a.txt"),
        ({"ignore_case": True, "limit": 5, "pattern": "TODO"}, "tool TODO"),
        ({"dry_run": False, "cents": 0}, "tool 0"),
        ({"force": True, "rows": [1, 2]}, "tool"),
    ],
)
def test_a_call_is_named_by_its_most_telling_argument(arguments, label):
    assert call_label("tool", arguments) == label


@pytest.mark.parametrize(
    ("arguments", "label"),
    [({"to": 0}, "undo to step 0"), ({"only": "3"}, "undo step 3"), ({"only": "p1"}, "undo call p1")],
)
def test_an_undo_is_named_by_what_it_takes_back(arguments, label):
    assert call_label("perdure.undo", arguments) == label
