"""The record says what really happened, in plain words."""

import pytest

from perdure.testing import call
from tests.helpers import finished, ledger, notes, pay, waiting_for

WRITING = {"tools": ["files", "terminal"], "guard": {"shell": "allow"}}


def write(path):
    return call("write_file", path=path, content="new\n")


def files(stack):
    return sorted(path.name for path in stack.folder.glob("*.txt"))


@pytest.mark.parametrize(
    ("command", "told"),
    [("sleep 0.1", "printed nothing"), ("cd . && true", "printed nothing"), ("find . -name none", "Nothing was found")],
)
async def test_only_a_search_finds_nothing(engine, command, told):
    engine.model.replies(call("terminal", command=command), "done")
    await engine.serve(**WRITING)
    await engine.run()
    assert told in engine.model.requests[-1].results[0]


async def test_an_undo_is_shown_in_words(stack):
    stack.model.replies(write("a.txt"), "done")
    await stack.serve(**WRITING)
    await finished(run := await stack.submit())
    await run.undo(0)
    for command in ("show", "watch"):
        shown = await stack.command(command, run.id)
        assert "Deleted: a.txt." in shown.stdout + shown.stderr
        assert '"restored"' not in shown.stdout + shown.stderr


async def test_one_step_is_undone_alone_and_so_is_that_undo(stack):
    stack.model.replies(write("a.txt"), write("b.txt"), write("c.txt"), "done")
    await stack.serve(**WRITING)
    await finished(run := await stack.submit())
    assert (await stack.command("undo", run.id, "--only", "2")).returncode == 0
    assert files(stack) == ["a.txt", "c.txt"]
    await run.undo(only=1)
    assert (await run.undo(only="p1")).restored == ["b.txt"]
    assert files(stack) == ["b.txt", "c.txt"]
    assert (await stack.command("undo", run.id)).returncode == 2


async def test_a_fork_and_its_model_are_told_what_was_not_put_back(engine):
    engine.model.replies(write("a.txt") + write("b.txt"), "done")
    await engine.serve(**WRITING)
    await finished(run := await engine.submit())
    (engine.folder / "b.txt").write_text("mine\n")
    engine.model.replies("forked")
    await finished(fork := (await run.fork(0, restore=True)).run)
    assert "restore: Not put back: b.txt (something else has changed it since).\nDeleted: a.txt." in await notes(fork)
    assert "These files were not put back: b.txt" in engine.model.requests[-1].text


async def test_an_edited_call_is_recorded_with_the_arguments_that_ran(engine):
    engine.model.replies(call("pay", cents=90), call("pay", cents=7), "done")
    await engine.serve(tools=[pay], guard={"approve": ["pay"]})
    run = await engine.submit()
    for edit in ({"cents": 20}, {"cents": "many"}, None):
        await waiting_for(run, "approval")
        await run.approve(arguments=edit)
    await finished(run)
    assert ledger(engine) == ["20", "7"]
    assert [each.label for step in (await run.story()).steps for each in step.calls] == ["pay 20", "pay 7"]
    assert [each.arguments["cents"] for each in (await run.fork(0)).later_effects] == [20, 7]


async def test_a_message_that_waits_is_shown_until_it_is_read(stack):
    run = await stack.submit()
    await run.send("Be quick", who="ada")
    assert await notes(run) == ["waiting message by ada (claimed): send: Be quick"]
    stack.model.replies("done")
    await stack.serve()
    await finished(run)
    assert [note for note in await notes(run) if "quick" in note] == ["message by ada (claimed): Be quick"]
    assert [(sent.text, sent.reason) for sent in await run.commands()] == [("", "")]
