"""What a run has seen of a file."""

import re

import pytest

from perdure.testing import call
from tests.helpers import finished, waiting_for

READ, WRITE = call("read_file", path="f"), call("write_file", path="./f", content="mine\n")
EDIT = call("edit_file", path="f", old="first", new="1st")
LONG = "first\n" + "".join(f"line {number} of a file that is too long for one read\n" for number in range(1499))
PAGE_2 = call("read_file", path="f", offset=2)
PAGE_1 = call("read_file", path="f", limit=1)


def script(code):
    return call("execute_code", code=code)


async def play(stack, *replies, text="first\nsecond\n", **settings):
    """The results. Just before a reply that is given in a list, a person adds a line to the file."""
    (file := stack.folder / "f").write_text(text)

    def after_a_person(reply):
        return lambda _: file.write_text(file.read_text() + "theirs\n") and reply

    stack.model.replies(*(after_a_person(*each) if isinstance(each, list) else each for each in replies), "done")
    await stack.serve(tools=["files", "terminal", "code"], **settings)
    await stack.run()
    return stack.model.requests[-1].results


@pytest.mark.parametrize(
    "replies",
    [
        pytest.param([READ, [WRITE]], id="a person's line"),
        pytest.param([READ, [READ + WRITE]], id="a read in the same reply"),
        pytest.param([READ, [EDIT], WRITE], id="an edit in between"),
        pytest.param([READ, [call("search_files", pattern="first")], WRITE], id="a search in between"),
        pytest.param([READ, call("terminal", command="echo theirs >> f"), WRITE], id="a command's line"),
        pytest.param([READ, [script("len(read_file('f'))")], WRITE], id="a script's read"),
    ],
)
async def test_a_write_never_replaces_a_change_that_the_model_has_not_seen(engine, replies):
    assert "has changed since you read it" in (await play(engine, *replies))[-1]
    assert "theirs" in (engine.folder / "f").read_text()


@pytest.mark.parametrize(
    "replies",
    [
        pytest.param([[WRITE]], id="never read"),
        pytest.param([EDIT, [WRITE]], id="only edited"),
        pytest.param([READ, [WRITE], READ, WRITE], id="read again"),
        pytest.param([READ + EDIT, WRITE], id="its own edit"),
        pytest.param([READ, call("write_file", path="f", content="draft") + WRITE], id="its own write"),
        pytest.param([PAGE_2, PAGE_1, WRITE], id="every page"),
        pytest.param([READ, PAGE_1, WRITE], id="a second look"),
        pytest.param([READ, call("terminal", command="mv f g"), WRITE], id="gone"),
    ],
)
async def test_a_write_goes_through_when_nothing_unseen_is_lost(engine, replies):
    await play(engine, *replies)
    assert (engine.folder / "f").read_text() == "mine\n"


async def test_a_long_file_ends_on_a_whole_line_and_cannot_be_written_back_from_that(engine):
    read, write = await play(engine, READ, WRITE, text=LONG)
    shown = re.fullmatch(r"(.*\n)\n\n\[This is lines 1-(\d+) of 1,500. Go on with offset=(\d+).\]", read, re.DOTALL)
    assert shown[1].splitlines() == LONG.splitlines()[: int(shown[2])]
    assert f"Read it from offset={shown[3]}" in write
    assert (engine.folder / "f").read_text() == LONG


async def test_one_enormous_line_is_clipped_and_cannot_be_written_back(engine):
    read, write = await play(engine, READ, WRITE, text="word " * 20_000)
    assert "read_result" in read
    assert "more than you have in view" in write


async def test_a_script_reads_a_long_file_whole_and_may_write_it_back(engine):
    await play(engine, READ, script("write_file('f', read_file('f').upper())"), text=LONG)
    assert (engine.folder / "f").read_text() == LONG.upper()


async def test_a_read_that_compaction_took_away_must_be_made_again(engine):
    (engine.folder / "f").write_text("line\n" * 100)
    looks = [call("search_files", glob=f"{{f,{number}}}", pattern="line", limit=number) for number in (1, 2, 3)]
    replies = iter([READ, *looks, WRITE, READ, WRITE, "done"])
    engine.model.script = lambda request: next(replies) if request.tools else "[]"
    await engine.serve(tools=["files"], context={"keep_steps": 1})
    await engine.run()
    assert any("more than you have in view" in request.text for request in engine.model.requests)
    assert (engine.folder / "f").read_text() == "mine\n"


async def test_a_fork_knows_only_what_came_before_its_step(engine):
    (engine.folder / "f").write_text("first\n")
    engine.model.replies(READ, EDIT, "done")
    await engine.serve(tools=["files"])
    await finished(run := await engine.submit())
    engine.model.replies(READ, WRITE, "done")
    await finished((await run.fork(1)).run)
    assert (engine.folder / "f").read_text() == "1st\n"


async def test_a_line_that_is_added_while_a_write_waits_for_approval_survives(engine):
    (file := engine.folder / "f").write_text("first\n")
    engine.model.replies(READ, WRITE, "done")
    await engine.serve(tools=["files"], guard={"approve": ["write_file"]})
    await waiting_for(run := await engine.submit(), "approval")
    file.write_text("first\ntheirs\n")
    await run.approve()
    await finished(run)
    assert file.read_text() == "first\ntheirs\n"


async def test_an_edit_that_was_reconciled_after_a_crash_counts_as_seen(stack):
    stack.write_agent('tools = ["files"]')
    (stack.folder / "f").write_text("first\n")
    stack.model.replies(READ, EDIT, WRITE, "done")
    worker = await stack.start_worker(kill_during="edit_file")
    run = await stack.submit()
    await worker.exited()
    await stack.start_worker()
    await finished(run)
    assert (stack.folder / "f").read_text() == "mine\n"


async def test_a_file_that_grows_is_read_and_searched_afresh(engine):
    both = READ + call("search_files", pattern="theirs", path="f")
    assert (await play(engine, both, [both]))[2:] == ["first\nsecond\ntheirs\n", "f:3: theirs"]


async def test_the_same_command_runs_again_after_a_write_in_the_same_reply(engine):
    before, _, after = await play(engine, (cat := call("terminal", command="cat f")) + WRITE + cat)
    assert ("first" in before, "mine" in after) == (True, True)


async def test_an_edit_uses_the_encoding_in_which_the_file_was_read(engine):
    (file := engine.folder / "f").write_bytes("Łódź\n".encode("cp1250"))
    edit = call("edit_file", path="f", old="Łódź", new="Gdańsk")
    engine.model.replies(call("read_file", path="f", encoding="cp1250"), edit, "done")
    await engine.serve(tools=["files"])
    await engine.run()
    assert file.read_bytes() == "Gdańsk\n".encode("cp1250")
