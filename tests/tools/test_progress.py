import itertools

import pytest

from perdure import tool
from perdure.testing import call
from perdure.tools.progress import is_reworded, without_noise


def search(text):
    return (
        {"command": text[2:]} if isinstance(text, str) and text.startswith("$ ") else {"pattern": text, "path": "src"}
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("refund policy", "What is the policy for refunds?"),
        ("refund policy", "refund rules"),
        ("parse_config", r"(?i)\bparseConfig\b"),
        ("config", "configuration"),
        ("def load_user", "load_user"),
        ("退款政策", "退款的政策"),
        ("$ grep -rn foo .", '$ rg -i "foo" src 2>/dev/null | head -n 20'),
        ("$ grep -A 3 foo log", "$ grep -A 30 foo log"),
        ("$ grep -r needle src", "needle"),
    ],
)
def test_a_search_in_other_words_is_the_same_search(one, other):
    assert is_reworded(search(one), search(other))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("TODO", "FIXME"),
        ("import requests", "import urllib"),
        (r"os\.system", r"os\.popen"),
        ("AWS_SECRET_KEY", "STRIPE_SECRET_KEY"),
        ("<<<<<<<", "eval"),
        ("order A-1", "order A-2"),
        ("revenue in 2023", "revenue in 2024"),
        (1001, 1002),
        ("$ grep -rn eval src/app --include=*.py", "$ grep -rn pickle src/app --include=*.py"),
        ("$ find . -name '*.orig'", "$ find . -name '*.rej'"),
        ("$ ls", "$ grep -r eval ."),
    ],
)
def test_a_search_for_something_else_is_another_search(one, other):
    assert not is_reworded(search(one), search(other))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("==== 1 failed in 9.52s ====", "=== 1 failed in 10.03s ===="),
        ("Ran 3 tests in 0.001s", "Ran 3 tests in 0.014s"),
        ("✕ adds (3 ms)\nTime:  0.41 s", "✕ adds (12 ms)\nTime:  1.2 s"),
        ("real\t0m0.003s", "real\t1m2.100s"),
        ('{"duration_ms": 41.5, "at": "2026-01-05T10:00:01.5Z"}', '{"duration_ms": 7, "at": "2026-01-05T10:00:09Z"}'),
        (
            "<Cart at 0x7f3a2c1d0e50> /tmp/pytest-7/a /tmp/tmpk3_x9abc",
            "<Cart at 0x7f11aa00bc10> /tmp/pytest-8/a /tmp/tmp0q1w2e3r",
        ),
        ("Randomized with seed 4121 at 1798220065.25", "Randomized with seed 77 at 1798220071.5"),
    ],
)
def test_times_and_addresses_are_noise(one, other):
    assert without_noise(one) == without_noise(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("3 failed, 2 skipped in 1s", "3 failed, 1 skipped in 1s"),
        ("a.py:10:12: E1", "a.py:10:14: E1"),
        ("0.5 != 1", "0.7 != 1"),
    ],
)
def test_counts_places_and_values_are_not_noise(one, other):
    assert without_noise(one) != without_noise(other)


async def outcome(engine, calls, **settings):
    engine.model.replies(*calls, "done")
    await engine.serve(guard={"on_stall": "finish", "stall_steps": 3}, **settings)
    return (await engine.run()).status


async def test_different_searches_that_find_nothing_go_on(engine):
    searches = [call("search_files", pattern=word) for word in ("TODO", "FIXME", "pickle")]
    searches += [call("terminal", command=f"grep -rn {word} .") for word in ("eval", "md5", "telnet")]
    (engine.folder / "empty").mkdir()
    assert await outcome(engine, searches, workspace=engine.folder / "empty") == "completed"


async def test_a_command_that_sleeps_between_polls_goes_on(engine):
    assert await outcome(engine, [call("terminal", command="sleep 0.01 && git --version")] * 5) == "completed"


@pytest.mark.parametrize("code", [0, 1])
async def test_a_command_whose_output_differs_only_in_its_time_is_a_stall(engine, code):
    test = call("terminal", command=f"echo >> runs; echo 1 test in 0.$(grep -c '' runs)s; exit {code}")
    assert await outcome(engine, [test] * 5) == "blocked"


@pytest.mark.parametrize(
    ("reuse", "suites", "status"),
    [(True, "aaaaa", "blocked"), (True, "abcde", "completed"), (False, "aaaaa", "completed")],
)
async def test_a_tools_new_time_is_news_only_from_another_call_or_a_clock(engine, reuse, suites, status):
    seconds = itertools.count(1)

    @tool(reuse=reuse)
    def time_tests(suite: str) -> dict:
        return {"elapsed": next(seconds)}

    assert await outcome(engine, [call("time_tests", suite=suite) for suite in suites], tools=[time_tests]) == status
