"""Real processes, and a real kill -9."""

import asyncio
import os
import signal
import socket
import threading

import pytest

from perdure import NotHappened, OutcomeUnknown, tool
from perdure.home import home, locked
from perdure.hosting.server import EmbeddedServer, Server, free_port
from perdure.testing import Stack, call, error, say, until
from tests.helpers import SPACE, finished, freeze, histories, is_gone, ledger, lose_attempts, pid_in, waiting_for

AGENT = """
tools = ["tools.py", "files", "terminal", "ask", "sleep", "pin"]
model = { context_window = 100_000, price = { input = 1, output = 1 } }
[timing]
heartbeat = 2
"""
TOOLS = """
    import os, time
    from pathlib import Path
    from perdure import NotHappened, OutcomeUnknown, tool

    def hold(name):
        Path(name).touch()
        while Path("hold").exists():
            time.sleep(0.02)

    @tool(effect="read")
    def look(n: int) -> str:
        with open("looks", "a") as file:
            file.write(f"{n}\\n")
        if n == 2:
            hold("looking")
        return f"seen {n}"

    @tool(effect="read")
    def poison(deadly: bool) -> None:
        if deadly:
            os.kill(os.getpid(), 9)

    @tool
    def pay(context, cents: int) -> str:
        hold("paying")
        with open("ledger", "a") as file:
            file.write(f"{cents}\\n")
        return f"paid {cents}"

    @tool(approval=True)
    def careful() -> str:
        raise OutcomeUnknown
"""
HOOK = """
    @pay.reconcile
    def find(cents: int):
        if not Path("ledger").exists():
            raise NotHappened
        return "found it"
"""


def exists(stack, name):
    return until((stack.folder / name).exists)


async def test_a_new_worker_goes_on_and_repeats_no_finished_step(stack):
    stack.write_agent(AGENT, TOOLS)
    (stack.folder / "hold").touch()
    steps = [call("look", n=n) for n in (1, 2, 3)]
    stack.model.in_order(steps[0], say("").held(), *steps[1:], "A summary.")
    worker = await stack.start_worker()
    run = await stack.submit(steps=3)
    await until(lambda: len(stack.model.requests) == 2)
    worker.kill()
    worker = await stack.start_worker()
    await exists(stack, "looking")
    worker.kill()
    (stack.folder / "hold").unlink()
    await stack.start_worker()
    status = await finished(run)
    assert (status.status, status.usage.steps) == ("budget_exhausted", 3)
    assert [request.turn for request in stack.model.requests] == [0, 1, 1, 2, 3]
    assert (stack.folder / "looks").read_text().split() == ["1", "2", "2", "3"]
    answered = sum(request.tokens for request in stack.model.requests if not request.hung_up_at)
    assert status.usage.estimated and status.usage.input_tokens > answered


async def test_a_kill_during_a_backoff_keeps_the_count_of_attempts(stack):
    stack.write_agent(AGENT + "retry = 0.05\noutage = 600", TOOLS)
    stack.model.in_order(error(500), error(429, headers={"retry-after": "5"}), error(500))
    worker = await stack.start_worker()
    run = await stack.submit()

    async def is_backing_off():
        return "429" in (await run.status()).detail

    await until(is_backing_off)
    worker.kill()
    await stack.start_worker()
    await waiting_for(run, "provider")
    assert len(stack.model.requests) == 5


async def test_a_stop_or_takeover_sent_while_no_worker_lives_is_honoured(stack):
    stack.write_agent(AGENT, TOOLS)
    reply = threading.Event()
    stack.model.replies(call("look", n=1).held(reply), "done")
    worker = await stack.start_worker()
    stopped, taken = await stack.submit(), await stack.submit()
    await until(lambda: len(stack.model.requests) == 2)
    worker.kill()
    reply.set()
    await asyncio.gather(stopped.stop(), taken.takeover())
    await stack.start_worker()
    assert (await finished(stopped)).status == "stopped"
    await until(lambda: not stack.client.backend.store.runs.find(taken.id).unheard)
    assert (await taken.status()).waiting_for == "takeover" and len(stack.model.requests) == 2
    await taken.resume()
    assert (await taken.wait()).answer == "done"


@pytest.mark.parametrize(("moment", "verdict"), [("before", {"retry": True}), ("after", {"happened": "I saw it"})])
async def test_a_once_call_that_was_cut_short_waits_for_a_person(stack, moment, verdict):
    stack.write_agent(AGENT, TOOLS)
    stack.model.replies(call("pay", cents=5), "done")
    worker = await stack.start_worker(kill_during="pay", moment=moment)
    run = await stack.submit()
    await worker.exited()
    await stack.start_worker()
    status = await waiting_for(run, "unknown_effect")
    assert f"perdure resolve {run.id} 1.1" in status.detail and ledger(stack) == ["5"] * (moment == "after")
    await run.stop()
    assert "not known" in (await finished(run)).detail
    await run.resume()
    await waiting_for(run, "unknown_effect")
    await run.resolve(**verdict)
    assert (await run.wait()).answer == "done" and ledger(stack) == ["5"]


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_reconcile_hook_settles_it_with_no_person(stack, moment):
    stack.write_agent(AGENT, TOOLS + HOOK)
    stack.model.replies(call("pay", cents=5), "done")
    worker = await stack.start_worker(kill_during="pay", moment=moment)
    run = await stack.submit()
    await worker.exited()
    await stack.start_worker()
    assert (await run.wait()).answer == "done" and ledger(stack) == ["5"]
    assert stack.model.requests[-1].results == ["found it" if moment == "after" else "paid 5"]


async def test_a_frozen_worker_is_not_taken_for_dead_and_its_late_result_settles_the_call(stack):
    stack.write_agent(AGENT, TOOLS + HOOK)
    (stack.folder / "hold").touch()
    stack.model.replies(call("pay", cents=5), "done")
    frozen = await stack.start_worker()
    run = await stack.submit()
    await exists(stack, "paying")
    stack.client.backend.store.database.write(lambda _: freeze(frozen))  # Not while it holds SQLite's lock.
    await stack.start_worker()
    await waiting_for(run, "unknown_effect")
    (stack.folder / "hold").unlink()
    frozen.process.send_signal(signal.SIGCONT)
    assert (await finished(run)).answer == "done" and ledger(stack) == ["5"]


async def test_a_command_outlives_its_worker(stack):
    stack.write_agent(AGENT, TOOLS)
    wait = "touch began-{0}; while [ -e hold ]; do sleep 0.05; done; echo x >> ledger; echo ok"
    commands = {
        "real": (wait.format("real"), 100),
        "stopped": (f"echo $$ {SPACE} > pid; sleep 100", 100),
        "late": ("touch late; sleep 100", 3),
    }
    (stack.folder / "hold").touch()

    def script(request):
        command, timeout = commands[request.messages[1]["content"]]
        return request.results[0] if request.results else call("terminal", command=command, timeout=timeout)

    stack.model.script = script
    worker = await stack.start_worker()
    runs = {name: await stack.submit(name) for name in commands}
    await asyncio.gather(exists(stack, "began-real"), exists(stack, "late"))
    pid = await pid_in(stack.folder / "pid")
    worker.kill()
    await runs["stopped"].stop()
    await stack.start_worker()
    (stack.folder / "hold").unlink()
    assert (await runs["real"].wait()).answer == "ok" and ledger(stack) == ["x"]
    assert "ran out of time" in (await runs["late"].wait()).answer
    assert (await finished(runs["stopped"])).status == "stopped"
    assert is_gone(pid)


async def test_an_edit_reconciles_itself(stack):
    stack.write_agent(AGENT, TOOLS)
    (stack.folder / "f").write_text("a")
    stack.model.replies(call("edit_file", path="f", old="a", new="a+"), "done")
    worker = await stack.start_worker(kill_during="edit_file")
    run = await stack.submit()
    await worker.exited()
    await stack.start_worker()
    assert (await run.wait()).answer == "done" and (stack.folder / "f").read_text() == "a+"
    assert stack.model.requests[-1].results == ["Edited f at line 1."]


@pytest.mark.parametrize("before", [say(""), pytest.param(call("pin", text="A timed entry"), marks=pytest.mark.real)])
async def test_a_tool_that_kills_every_worker_ends_as_an_error(stack, before):
    stack.write_agent(AGENT, TOOLS)
    stack.model.replies(call("poison", deadly=False), before + call("poison", deadly=True), "done")
    run = await stack.submit()
    ending = asyncio.create_task(finished(run))
    for _ in range(6):  # Five attempts, and one worker that lives.
        worker = await stack.start_worker()
        await until(lambda: ending.done() or worker.process.poll())  # noqa: B023
        if ending.done():
            break
    assert (await ending).answer == "done" and "worker was lost each time" in stack.model.requests[-1].results[-1]


async def test_sigterm_lets_a_call_finish_and_leaves_a_command_to_the_next_worker(stack):
    stack.write_agent(AGENT, TOOLS)
    (stack.folder / "hold").touch()
    command = call("terminal", command="touch began; while [ ! -e next ]; do sleep 0.05; done; echo ok")
    stack.model.replies(lambda r: call("pay", cents=5) if "Pay" in r.text else command, lambda r: r.results[0])
    worker = await stack.start_worker()
    paying, running = await stack.submit("Pay"), await stack.submit("Run")
    await asyncio.gather(exists(stack, "paying"), exists(stack, "began"))
    worker.process.terminate()
    await until(lambda: "draining" in worker.log.read_text())
    (stack.folder / "hold").unlink()
    assert await worker.exited() == 0
    await stack.start_worker()
    (stack.folder / "next").touch()
    assert [(await run.wait()).answer for run in (paying, running)] == ["paid 5", "ok"]


async def test_each_kind_of_waiting_survives_the_worker_and_the_server(model, tmp_path):
    server = EmbeddedServer(wanted=Server(port=0, ui_port=0))
    await asyncio.to_thread(server.start)
    firsts = {
        "question": call("ask_user", question="?"),
        "approval": call("careful"),
        "unknown_effect": call("careful"),
        "stall": call("search_files", pattern="zzz", glob="*.none"),
        "budget": call("look", n=1),
        "provider": error(401),
        "takeover": say("").held(),
        "sleep": call("sleep", seconds=9999),
        "request": say("").held(),
    }
    model.script = lambda request: firsts[request.messages[1]["content"]]
    try:
        async with Stack(tmp_path, model) as stack:
            stack.write_agent(AGENT + 'outage = 600\n[guard]\nstall_steps = 1\n[budget]\non_exhausted = "wait"', TOOLS)
            worker = await stack.start_worker()
            runs = {name: await stack.submit(name, steps=1 if name == "budget" else 9) for name in firsts}
            await until(lambda: len(model.requests) == len(firsts))
            await waiting_for(runs["unknown_effect"], "approval")
            await asyncio.gather(runs["unknown_effect"].approve(), runs["takeover"].takeover())
            reasons = [name for name in firsts if name not in ("sleep", "request")]
            for reason in reasons:
                await waiting_for(runs[reason], reason)
            worker.kill()
            os.kill(server.known().pid, signal.SIGKILL)
            assert [(await runs[reason].status()).waiting_for for reason in reasons] == reasons
            model.replies("done")
            await stack.start_worker()
            assert [(await runs[reason].status()).waiting_for for reason in reasons] == reasons
            await asyncio.gather(
                *(
                    runs[name].resume("Go on", steps=1)
                    for name in ("question", "stall", "budget", "provider", "takeover")
                ),
                runs["approval"].deny(),
                runs["unknown_effect"].resolve(skip=True),
                runs["sleep"].steer("Wake up"),
            )
            assert {(await finished(run)).answer for run in runs.values()} == {"done"}

            # With only the server killed, the worker starts it again by itself.
            model.in_order(call("look", n=7).held(reply := threading.Event()), "done")
            before, run = len(model.requests), await stack.submit()
            await until(lambda: len(model.requests) > before)
            with locked(home("server") / "lock"):  # Meanwhile, another program takes its port.
                os.kill(server.known().pid, signal.SIGKILL)
                squatter = socket.create_server(("127.0.0.1", free_port(server.known().port, 10)))
            reply.set()
            with squatter:
                await until(lambda: server.known().port != squatter.getsockname()[1])
            assert (await finished(run)).answer == "done"
    finally:
        server.stop()


async def test_a_call_that_blocks_its_worker_and_is_taken_for_lost_is_waited_for(stack):
    stack.write_agent(
        AGENT,
        """
        import asyncio, time
        from perdure import tool

        @tool
        async def pay(cents: int) -> str:
            open("paying", "w").close()
            time.sleep(3)
            await asyncio.sleep(2)
            with open("ledger", "a") as file:
                file.write(f"{cents}\\n")
            return "paid"
        """,
    )
    stack.model.replies(call("pay", cents=5), "done")
    await stack.start_worker()
    run = await stack.submit()
    await exists(stack, "paying")
    await lose_attempts(stack, run.id)
    assert (await run.wait()).answer == "done" and ledger(stack) == ["5"]
    [history] = await histories(stack, run.id)
    assert max(event.activity_task_started_event_attributes.attempt for event in history.events) > 1


async def test_a_once_call_past_its_timeout_is_unknown_until_its_result_arrives(stack):
    go_on = threading.Event()

    @tool(timeout=0.2)
    def slow() -> str:
        return str(go_on.wait(60))

    stack.model.replies(call("slow"), lambda request: request.results[0])
    await stack.serve(tools=[slow])
    run = await stack.submit()
    await waiting_for(run, "unknown_effect")
    go_on.set()
    assert (await finished(run)).answer == "True"


async def test_a_once_call_is_retried_only_when_it_says_that_nothing_happened(stack):
    keys = []

    @tool
    def send(context, fault: str) -> str:
        keys.append(context.call_key)
        if context.attempt == 1:
            raise {"not": NotHappened, "reset": ConnectionResetError, "unknown": OutcomeUnknown}[fault]
        return "sent"

    stack.model.replies(*(call("send", fault=fault) for fault in ("not", "reset", "unknown")), "done")
    await stack.serve(tools=[send], guard={"on_unknown_effect": "tell_model"})
    await stack.run()
    sent, reset, unknown = stack.model.requests[-1].results
    assert sent == "sent" and "may have taken effect" in reset and "not known" in unknown
    assert keys[0] == keys[1] and len(keys) == 4 and len(set(keys)) == 3
