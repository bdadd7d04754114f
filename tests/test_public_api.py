"""All that users are handed can be imported from `perdure`, and explains itself."""

import inspect
import re

import pytest

import perdure
import perdure.testing

PUBLIC = [
    getattr(package, name) for package in (perdure, perdure.testing) for name in package.__all__ if name != "RunEvent"
]  # a union


def members(thing):
    found = list(vars(thing).items()) if inspect.isclass(thing) else ()
    unwrapped = {name: getattr(each, "fget", None) or getattr(each, "__func__", each) for name, each in found}
    return [each for name, each in unwrapped.items() if inspect.isfunction(each) and not name.startswith("_")]


@pytest.mark.parametrize("thing", PUBLIC, ids=lambda thing: thing.__name__)
def test_each_public_name_has_a_docstring(thing):
    assert thing.__doc__
    assert not thing.__doc__.startswith(f"{thing.__name__}("), "That is the text that dataclass makes up."
    assert [member.__name__ for member in members(thing) if not member.__doc__] == []


def test_each_type_that_the_client_returns_can_be_imported():
    returns = [
        str(member.__annotations__["return"]) for each in (perdure.Client, perdure.Run) for member in members(each)
    ]
    named = set(re.findall(r"\b[A-Z]\w+", " ".join(returns))) - {"None", "Self", "Path", "Sequence", "AsyncIterator"}
    assert "Story" in named
    assert named - set(perdure.__all__) == set()
