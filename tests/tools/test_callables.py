"""Ordinary Python works as a tool, or is refused at the start with a reason."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import gc
import itertools
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pytest

from perdure import PerdureError, ToolContext, ToolError, tool
from perdure.testing import call, until
from perdure.tools.tool import Internals

if TYPE_CHECKING:
    from decimal import Decimal

    import perdure

CONTEXT = ToolContext("key", "1.1", "run", Path(), 1, Internals(None, None, Path()))
Size = Literal[1, 2]


class Shop:
    currency = "EUR"

    def __init__(self, name="north"):
        self.name, self.refunds = name, []

    def is_large(self, n):
        return n > len(self.name)

    @tool(approval=is_large)
    def refund(self, context: ToolContext, n: int) -> Decimal:
        """Look it up."""
        self.refunds.append(n)
        return f"{self.name} {n} {context.call_id}"

    @refund.reconcile
    def find_refund(self, n: int):
        return f"{self.name} found {n}"

    @tool
    @classmethod
    def price(cls, n: Size):
        """Look it up."""
        return f"{n} {cls.currency}"

    @tool
    @staticmethod
    def double(n: Size):
        """Look it up."""
        return 2 * n

    async def plain(self, n: Size):
        """Look it up."""
        return self.name * n


@dataclass
class FindOrder:
    prefix: str

    async def __call__(self, n: Size):
        """Look it up."""
        return f"{self.prefix}{n}"


def lookup(database: Decimal, n: Size, customer: str = "anyone") -> Decimal:
    """Look it up."""
    return f"{database} {n} {customer}"


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        return function(*args, **keywords)

    return wrapper


def with_database(function):
    @functools.wraps(function)
    def wrapper(n):
        return function("db", n)

    return wrapper


def typed_for_checkers(context: perdure.ToolContext | None, n: Size) -> Decimal:
    """Look it up."""
    return f"{context.call_id} {n}"


def rows(n: Size):
    """Look it up."""
    yield from range(n)


async def async_rows(n: Size):
    """Look it up."""
    for row in range(n):
        yield row


KINDS = {
    "method": (lambda: Shop().refund, "refund", "north 2 1.1"),
    "class method": (lambda: Shop.price, "price", "2 EUR"),
    "static method": (lambda: Shop().double, "double", 4),
    "bound method": (lambda: tool(Shop("a").plain), "plain", "aa"),
    "callable object": (lambda: tool(FindOrder("A-")), "find_order", "A-2"),
    "partial": (lambda: tool(functools.partial(lookup, "db", customer="c-7")), "lookup", "db 2 c-7"),
    "named partial": (
        lambda: tool(functools.update_wrapper(functools.partial(lookup, "db", customer="c-7"), lookup)),
        "lookup",
        "db 2 c-7",
    ),
    "decorated partial": (
        lambda: tool(name="lookup")(passing_on(functools.partial(lookup, "db", customer="c-7"))),
        "lookup",
        "db 2 c-7",
    ),
    "decorator that supplies an argument": (lambda: tool(with_database(lookup)), "lookup", "db 2 anyone"),
    "cached": (lambda: tool(functools.cache(typed_for_checkers.__get__(CONTEXT))), "typed_for_checkers", "1.1 2"),
    "types for checkers": (lambda: tool(typed_for_checkers), "typed_for_checkers", "1.1 2"),
    "generator": (lambda: tool(rows), "rows", [0, 1]),
    "async generator": (lambda: tool(async_rows), "async_rows", [0, 1]),
    "decorated async generator": (lambda: tool(passing_on(async_rows)), "async_rows", [0, 1]),
    "tool": (lambda: tool(name="other")(tool(rows)), "other", [0, 1]),
}
each_kind = pytest.mark.parametrize(("declare", "name", "result"), KINDS.values(), ids=KINDS)


@each_kind
def test_the_model_sees_its_name_its_docstring_and_only_what_it_must_give(declare, name, result):
    declared = declare()
    assert (declared.name, declared.description, list(declared.schema["properties"])) == (name, "Look it up.", ["n"])


@each_kind
async def test_it_runs(declare, name, result):
    declared = declare()
    assert await declared.invoke(declared.function, CONTEXT, {"n": 2}) == result


async def test_a_methods_hook_and_approval_rule_get_its_object():
    refund = Shop("south").refund
    assert await refund.invoke(refund.reconciler, CONTEXT, {"n": 2}) == "south found 2"
    assert [refund.approval(n=n) for n in (5, 6)] == [False, True]


def test_a_method_is_still_a_method():
    assert Shop("south").refund(CONTEXT, 3) == "south 3 1.1"


def takes_decimal(amount: Decimal): ...
def takes_lock(lock: threading.Event): ...


def declare_class_method_below():
    class Wrong:
        @classmethod
        @tool
        def price(cls): ...


@pytest.mark.parametrize(
    ("declare", "reason"),
    [
        (lambda: Shop.refund, "Take it from an object"),
        (declare_class_method_below, "above @classmethod"),
        (lambda: tool(takes_decimal), "type of amount.*TYPE_CHECKING"),
        (lambda: tool(takes_lock), "JSON cannot give.*Event"),
        (lambda: tool(lambda n: n), r"@tool\(name="),
        (lambda: tool(name="bare")(lambda *args, **keywords: None), "functools.wraps"),
        (lambda: tool(contextlib.contextmanager(rows)), "context manager"),
        (lambda: tool(contextlib.asynccontextmanager(async_rows)), "context manager"),
        (lambda: tool("find"), "goes on a function"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(declare, reason):
    with pytest.raises((ValueError, AttributeError), match=reason):
        declare()


async def test_an_endless_generator_is_ended():
    endless = tool(name="endless")(lambda: itertools.repeat("x" * 100_000))
    with pytest.raises(ToolError, match="more than a result can hold"):
        await endless.invoke(endless.function, CONTEXT, {})


async def test_a_generator_goes_no_further_once_its_call_is_given_up():
    begun, go_on, reached = threading.Event(), threading.Event(), []

    @tool
    def slow():
        try:
            begun.set()
            yield go_on.wait()
            reached.append("more")
        finally:
            reached.append("end")

    task = asyncio.create_task(slow.invoke(slow.function, CONTEXT, {}))
    await until(begun.is_set)
    task.cancel()
    await asyncio.wait([task])
    del task
    go_on.set()
    await until(lambda: gc.collect() >= 0 and reached)
    assert reached == ["end"]


async def test_a_run_calls_a_method_and_hears_of_a_generators_error(engine):
    @tool
    async def broken():
        """Fail halfway."""
        yield 1
        raise ToolError("The feed broke.")

    shop = Shop()
    engine.model.replies(call("refund", n=3) + call("async_rows", n=2) + call("broken"), "done")
    await engine.serve(tools=[shop.refund, tool(async_rows), broken])
    await engine.run()
    assert engine.model.requests[-1].results == ["north 3 1.1", "[0,1]", "Error: The feed broke."]
    assert shop.refunds == [3]


@pytest.mark.parametrize(
    ("entry", "reason"),
    [(passing_on(tool(rows)), "above the others"), (tool(Shop.plain), "is a method"), (FindOrder(""), "find_order")],
)
async def test_a_worker_refuses_a_tool_that_it_could_not_call(engine, entry, reason):
    with pytest.raises(PerdureError, match=reason):
        await engine.serve(tools=[entry])
