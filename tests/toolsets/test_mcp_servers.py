import asyncio
import socket
import sys
from pathlib import Path

import psutil
import pytest

from perdure import PerdureError
from perdure.hosting.server import free_port
from perdure.testing import call, until
from tests.helpers import finished, is_gone, ledger, page, waiting_for
from tests.tools.origins.test_guard import ON_FILE, PAY, pay

SERVER = str(Path(__file__).with_name("mcp_server.py"))


async def test_a_stdio_server_gives_effects_and_errors_and_is_restarted(stack):
    def kill_it_and_read_again(request):
        psutil.Process(int(request.results[0].split()[1])).kill()  # The server that this test's worker started.
        return call("notes_fail") + call("books_page", number=2) + call("die")

    stack.model.replies(call("books_page", number=1) + call("page", number=1), kill_it_and_read_again, "done")
    await stack.serve(tools=[page], mcp={"books": {"command": [sys.executable, SERVER]}})
    run = await stack.submit()
    await waiting_for(run, "unknown_effect")
    await run.resolve(skip=True)
    await finished(run)
    first, own, failed, second, _ = stack.model.requests[-1].results
    assert first != second and second.startswith("pid") and own.startswith("page 1")
    assert "It cannot be done." in failed and ledger(stack) == ["tried"]
    assert [each.request.effect for each in (await run.story()).steps[2].calls] == ["idempotent", "read", "once"]


async def test_an_http_server(stack):
    server = stack.spawn(SERVER, str(port := free_port()))

    def listens():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    await until(listens)
    stack.model.replies(call("page", number=1), lambda request: request.results[0])
    await stack.serve(mcp={"books": {"url": f"http://127.0.0.1:{port}/mcp"}})
    assert (await stack.run()).answer == f"pid {server.process.pid}"


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"command": ["no-such-program"]}, "No such file"),
        ({"command": [sys.executable, "-c", "exit('out of cheese')"]}, "out of cheese"),
        ({"command": ["sleep", "60"], "start_timeout": 0.2}, "did not answer in time"),
        ({"command": ["true"], "env": {"A": "$NOT_SET_ANYWHERE"}}, "NOT_SET_ANYWHERE' is not set"),
        ({"url": "http://127.0.0.1:{port}/mcp"}, "connect"),
    ],
)
async def test_a_server_that_will_not_start_gets_a_clear_message(engine, settings, said):
    settings = {key: value.format(port=free_port()) if key == "url" else value for key, value in settings.items()}
    with pytest.raises(PerdureError, match=rf"(?s)The MCP server books .* did not start.*{said}.*\[mcp.books\]"):
        await engine.serve(mcp={"books": settings})


@pytest.mark.parametrize("wholly", [True, False])
async def test_a_server_that_hangs_in_a_once_call_is_restarted(stack, wholly, monkeypatch):
    monkeypatch.setattr("perdure.toolsets.mcp.server._MIN_OVERTIME_SECONDS", 0, raising=False)
    stack.model.replies(call("hang", wholly=wholly), call("page", number=1), lambda request: request.results[1])
    await stack.serve(mcp={"books": {"command": [sys.executable, SERVER]}}, tool={"hang": {"timeout": 1}})
    await waiting_for(run := await stack.submit(), "unknown_effect")
    hung = int(await until(lambda: (path := stack.folder / "hanging").exists() and path.read_text()))
    await until(lambda: is_gone(hung), 30)
    await run.resolve(skip=True)
    assert (await finished(run)).answer.startswith("pid ")


async def test_a_late_call_keeps_its_server_while_other_runs_get_a_new_one(stack):
    def script(request):
        asked = call("hang", wholly=True, until_file="go") if "Hang" in request.text else call("page", number=1)
        return request.results[0] if request.results else asked

    stack.model.script = script
    await stack.serve(mcp={"books": {"command": [sys.executable, SERVER]}}, tool={"hang": {"timeout": 1}})
    await waiting_for(late := await stack.submit("Hang"), "unknown_effect")
    hung = await until(lambda: (path := stack.folder / "hanging").exists() and path.read_text())
    await asyncio.sleep(1)  # The server's count of the timeout began when the call was sent.
    assert (await stack.run()).answer.removeprefix("pid ") != hung
    (stack.folder / "go").touch()
    assert (await finished(late)).answer == "late"
    await until(lambda: is_gone(int(hung)))


async def test_a_tool_that_a_server_gains_can_be_called(stack):
    def script(request):
        if "trick" in str(request.body["tools"]):
            return "done" if "ta-da" in request.results else call("trick")
        return call("sleep", seconds=0.2 * request.turn) if request.results else call("learn")

    stack.model.script = script
    await stack.serve(mcp={"books": {"command": [sys.executable, SERVER]}}, tools=["sleep"])
    await waiting_for(run := await stack.submit(steps=8), "approval")
    await run.approve()
    assert (await finished(run)).answer == "done"


@pytest.mark.parametrize("name", ["vendors", "as_text"])
async def test_a_field_of_a_structured_result_is_a_record(engine, name):
    engine.model.replies(call(name), call("pay", iban=ON_FILE), PAY)
    await engine.serve(tools=[pay], mcp={"books": {"command": [sys.executable, SERVER], "env": {"ORIGINS": "1"}}})
    assert (await engine.run()).pending[0].origins["iban"].tool == name
    assert ledger(engine) == [ON_FILE]
