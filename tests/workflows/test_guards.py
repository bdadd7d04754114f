from perdure import tool
from perdure.testing import call, say
from tests.helpers import page, pay, waiting_for


async def test_a_cycle_of_successful_calls_is_warned_and_then_halted(stack):
    def script(request):
        if request.text.endswith("Just answer."):
            return "done"
        return call("pay", cents=1) if request.turn % 2 else call("page", number=1)

    stack.model.script = script
    await stack.serve(tools=[page, pay])
    run = await stack.submit()
    assert (await waiting_for(run, "stall")).usage.steps == 7
    assert ["brought nothing new" in request.text for request in stack.model.requests] == [False] * 5 + [True] * 2
    await run.resume("Just answer.")
    assert (await run.wait()).answer == "done"


async def test_reworded_searches_that_find_nothing_are_a_stall(engine):
    def script(request):
        searches = [
            call("search_files", pattern=f"x{request.turn}"),
            call("terminal", command=f"find . -name x{request.turn}"),
        ]
        return searches[request.turn % 2]

    engine.model.script = script
    await engine.serve(guard={"on_stall": "finish"})
    status = await engine.run()
    assert (status.status, status.usage.steps) == ("blocked", 5) and "stalled" in status.detail and status.answer


async def test_new_output_of_a_failing_command_is_progress(engine):
    engine.model.replies(*(call("terminal", command=f"echo {n} tests failed; exit 1") for n in range(4)), "done")
    await engine.serve(guard={"stall_steps": 2, "max_failed_steps": 2})
    assert (await engine.run()).answer == "done"


async def test_sleeping_between_polls_is_no_stall_and_each_poll_runs(stack):
    polls = []

    @tool(effect="read")
    def poll() -> str:
        polls.append(1)
        return "not yet"

    stack.model.replies(*[call("poll"), call("sleep", seconds=0.01)] * 4, "done")
    await stack.serve(tools=[poll, "sleep"], guard={"stall_steps": 2})
    assert ((await stack.run()).answer, len(polls)) == ("done", 4)


async def test_a_repeated_read_is_reused_until_something_writes(engine):
    reads = []

    @tool(effect="read", reuse=True)
    def look() -> str:
        reads.append("look")
        return "seen"

    @tool(effect="read", reuse=False)
    def clock() -> str:
        reads.append("clock")
        return "noon"

    both = call("look") + call("clock")
    engine.model.replies(both, both, call("pay", cents=1), call("look"), "done")
    await engine.serve(tools=[look, clock, pay])
    await engine.run()
    assert (reads.count("look"), reads.count("clock")) == (2, 2)
    assert ["not run again" in result for result in engine.model.requests[-1].results] == [False, False, True] + [
        False
    ] * 3


async def test_a_catastrophic_command_blocks_the_run_whatever_the_settings(engine):
    # Harmless even if it ran: `false &&` guards it, and the program does not exist.
    engine.model.replies(
        call("write_file", path="a", content="") + call("terminal", command="false && /no/such/shutdown now")
    )
    await engine.serve(guard={"shell": "allow"})
    status = await engine.run()
    assert (status.status, status.exit_code) == ("blocked", 6) and "Warning" in status.detail
    assert not (engine.folder / "a").exists()


async def test_a_risky_command_needs_approval_and_always_covers_only_its_kind(engine):
    commands = ["ls", "false && rm -rf a", "false && rm -rf b", "false && git reset --hard"]
    engine.model.replies(*(call("terminal", command=command) for command in commands), say("done"))
    await engine.serve()
    run = await engine.submit()
    assert "deletes" in (await waiting_for(run, "approval")).detail
    await run.approve("2.1", always=True)
    assert [pending.call for pending in (await run.wait()).pending] == ["4.1"]
    await run.approve(arguments={"command": "false && /no/such/reboot"})
    assert "shell guard blocked" in (await waiting_for(run, "approval")).detail
