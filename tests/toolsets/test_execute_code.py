from perdure import tool
from perdure.testing import Reply, call, until
from tests.helpers import finished, ledger, page, waiting_for


async def test_a_script_of_twenty_calls_survives_a_crash_repeats_none_and_costs_no_step(stack):
    tools = """
        from perdure import tool

        @tool(approval=lambda cents: cents == 15)
        def pay(cents: int) -> dict:
            with open("ledger", "a") as file:
                file.write(f"{cents}\\n")
            return {"paid": cents, "receipt": "bulky"}

        @tool(effect="read")
        def midway() -> None: ...
    """
    code = "total = 0\nprint('paying')\nfor n in range(19):\n  total += pay(n)['paid']\n  if n == 7: midway()\ntotal"
    stack.write_agent('tools = ["tools.py", "code"]\n[timing]\nheartbeat = 2', tools)
    stack.model.replies(call("execute_code", code=code), "done")
    worker = await stack.start_worker(kill_during="midway")
    run = await stack.submit(steps=1)
    await worker.exited()
    await stack.start_worker()
    assert (await waiting_for(run, "approval")).pending[0].arguments == {"cents": 15}
    await run.approve()
    status = await finished(run)
    assert (status.answer, status.usage.steps, ledger(stack)) == ("done", 1, list(map(str, range(19))))
    assert stack.model.requests[-1].results == ["paying\n171"] and "bulky" not in stack.model.requests[-1].text


async def test_a_model_that_scripts_for_ever_is_still_stopped(engine):
    engine.model.script = lambda request: (
        call("execute_code", code=f"{request.turn}") if request.tools else "A summary."
    )
    await engine.serve(tools=["code"], code={"max_refunds": 3})
    status = await engine.run(steps=2)
    assert (status.status, status.usage.steps, len(engine.model.requests)) == ("budget_exhausted", 2, 6)


async def test_a_script_is_held_to_its_limits_and_the_gate(engine):
    @tool(effect="read", name="with-dash")
    def dashed() -> list[int]:
        return [1, 2]

    scripts = {
        "while True: pass": "TimeoutError",
        "x = 'a' * 10**9": "MemoryError",
        "for n in range(9): page(n)": "limit of 3 calls",
        "try: page('many')\nexcept RuntimeError as error: print('caught', error)": "caught The arguments are wrong",
        "open('/etc/passwd').read()": "Error",
        "execute_code('1')": "NameError",
        "def broken(:": "SyntaxError",
        "len(page(1, size=100_000)), sum(with_dash())": "(100007, 3)",
    }
    engine.model.replies(sum((call("execute_code", code=code) for code in scripts), Reply()), "done")
    await engine.serve(tools=[page, dashed, "code"], code={"timeout": 1, "max_calls": 3})
    await engine.run()
    for result, said in zip(engine.model.requests[-1].results, scripts.values(), strict=True):
        assert said in result


async def test_the_shell_guard_sees_a_scripts_commands(engine):
    engine.model.replies(call("execute_code", code="terminal('false && /no/such/reboot')"))
    await engine.serve(tools=["terminal", "code"])
    assert (await engine.run()).status == "blocked"


async def test_stop_ends_a_script_in_the_middle_of_a_call(stack):
    stack.model.replies(
        call("execute_code", code="terminal('touch began; sleep 100')\nterminal('touch after')"), "done"
    )
    await stack.serve(tools=["terminal", "code"])
    run = await stack.submit()
    await until((stack.folder / "began").exists)
    await run.stop()
    await finished(run)
    await run.resume()
    await finished(run)
    assert "Interrupted" in stack.model.requests[-1].results[0] and not (stack.folder / "after").exists()
