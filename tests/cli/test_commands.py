"""The commands, as processes."""

import asyncio
import json
import re
import subprocess
import sys

import httpx2
import pytest
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

from perdure import PerdureError
from perdure.hosting.server import EmbeddedServer, free_port
from perdure.testing import call, say, until
from tests.helpers import DIMS_THE_LAMP, ROOT, finished, handle, is_forgotten, json_lines, page, pages, pay, waiting_for

NASTY = "<script>alert(1)</script>\x1b[2J\x1b]0;title\x07\x9b31m[bold]"


async def test_run_prints_the_answer_and_logs_each_step_as_json(stack):
    (stack.folder / "a.txt").write_text("token=abcdefgh12345 你好")
    stack.model.replies(say("Let me look.") + call("read_file", path="a.txt"), "答案")
    done = await stack.command("run", "-", stdin="\ufeff读一下\r\n".encode())
    assert (done.returncode, done.stdout) == (0, "答案\n") and "/workflows/" in done.stderr
    assert stack.model.requests[0].messages[1]["content"] == "读一下"
    first, second = [event for event in json_lines(done.stderr) if event["event"] == "step"]
    assert {"round": 1, "thinking": "Let me look.", "action": "read_file a.txt", "cost": None}.items() <= first.items()
    assert first["observation"] == "token=[masked] 你好" and second["context_size"] == stack.model.requests[1].tokens


async def test_without_a_terminal_run_exits_3_and_the_next_command_hosts_it_again(stack):
    stack.write_agent('guard.approve = ["write_file"]')
    stack.model.replies(call("write_file", path="f", content="x"), call("ask_user", question="More?"), "done")
    first = await stack.command("run", "Write", "--id", stack.name, "--json")
    status = json.loads(first.stdout)
    assert (first.returncode, status["waiting_for"], status["pending"][0]["call"]) == (3, "approval", "1.1")
    assert f"perdure approve {stack.name} 1.1" in first.stderr and not (stack.folder / "f").exists()
    assert (await stack.command("approve", stack.name)).returncode == 3
    assert (await stack.command("call", stack.name, "read_file", '{"path": "f"}')).stdout == "x\n"
    last = await stack.command("resume", stack.name, "No")
    assert (last.returncode, last.stdout) == (0, "done\n")
    again = await stack.command("run", "Write", "--id", stack.name)
    assert (again.stdout, len(stack.model.requests)) == ("done\n", 3)


async def test_a_run_whose_process_is_killed_says_so_and_can_be_stopped(stack):
    stack.model.replies(say("").held())
    host = stack.start("run", "Think", "--id", stack.name)
    await until(lambda: stack.model.requests)
    host.kill()
    waited = await stack.command("wait", stack.name, "--json")
    assert (waited.returncode, json.loads(waited.stdout)["waiting_for"]) == (3, "worker")
    assert "only queued" in await (await (await handle(stack, stack.name)).describe()).static_details()
    assert (await stack.command("stop", stack.name)).returncode == 0
    assert ((await stack.client.run(stack.name).status()).status, len(stack.model.requests)) == ("stopped", 1)


async def test_the_entry_scripts_submit_take_over_resume_and_stop(stack):
    async def starter(*arguments):
        process = stack.start(*arguments, module="starter")
        assert await process.exited() == 0
        return process.log.read_text()

    stack.write_agent()
    stack.model.replies(say("").held())
    assert "No worker is polling" in await starter("submit", "Think", "--id", stack.name)
    await stack.spawn(str(ROOT / "worker.py"), "--metrics", str(port := free_port())).ready()
    await until(lambda: stack.model.requests)
    assert "waiting for takeover" in await starter("takeover", stack.name)
    await starter("resume", stack.name, "Think again")
    await until(lambda: len(stack.model.requests) == 2)
    await starter("stop", stack.name)
    assert (await stack.command("wait", stack.name)).returncode == 4
    assert "temporal_activity" in httpx2.get(f"http://127.0.0.1:{port}/metrics").text


@pytest.mark.parametrize(
    ("arguments", "variables", "code", "said"),
    [
        (["status", "nonesuch"], {}, 2, "There is no run nonesuch"),
        (["status", "a\udcff"], {}, 2, "There is no run a"),
        (["memory", "forget", "a\udcff"], {}, 2, "There is no memory a"),
        (["run", " "], {}, 2, "The task is empty"),
        (["submit", "-"], {}, 2, "over the limit of 256,000"),
        (["submit", "x", "--time", "soon"], {}, 2, "not a duration"),
        (["submit", "x", "--id", "../x"], {}, 2, "An id starts with"),
        (["run", "x", "--agent", "none.toml"], {}, 2, "no agent file"),
        (["run", "x", "--usd", "1"], {}, 2, "needs a price"),
        (["run", "x"], {"OPENAI_BASE_URL": "", "PERDURE_MODEL": ""}, 2, "No model is set"),
        (["run", "x"], {"OPENAI_BASE_URL": "http://127.0.0.1:{port}/v1"}, 3, "cannot be reached.*\n.*perdure resume"),
        (["submit", "x"], {"TEMPORAL_ADDRESS": "127.0.0.1:{port}"}, 2, "Cannot reach Temporal"),
    ],
)
async def test_a_mistake_gets_one_clear_message(stack, monkeypatch, arguments, variables, code, said):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(port=free_port()))
    done = await stack.command(*arguments, stdin=b"x" * 300_000)
    assert (done.returncode, done.stdout, len(re.findall(said, done.stderr))) == (code, "", 1), done.stderr
    assert "Traceback" not in done.stderr and len(await stack.client.list()) == (code == 3)


async def test_text_from_a_run_stays_text_and_is_readable_after_temporal_has_forgotten_it(stack):
    (stack.folder / "f").write_text(NASTY)
    stack.model.replies(say(NASTY) + call("read_file", path="f"), NASTY)
    await stack.serve()
    await finished(run := await stack.submit(NASTY))
    temporal = (await stack.client.backend.connection()).client
    request = DeleteWorkflowExecutionRequest(namespace="default", workflow_execution={"workflow_id": run.id})
    await temporal.workflow_service.delete_workflow_execution(request)
    await until(lambda: is_forgotten(stack, run.id))
    readers = [["status"], ["show"], ["show", "--step", "2"], ["watch"], ["export"], ["report", "-o", "r.html"]]
    *outputs, _ = await asyncio.gather(
        stack.command("list"), *(stack.command(v, run.id, *rest) for v, *rest in readers)
    )
    page = (stack.folder / "r.html").read_text()
    for done in outputs:
        assert done.returncode == 0 and "<script>alert(1)</script>\\u001b[2J" in done.stdout, done.stderr
    assert not re.search("[\x1b\x07\x9b]", page + "".join(done.stdout + done.stderr for done in outputs))
    assert "&lt;script&gt;alert(1)" in page and "<script" not in page
    assert [line["text"] for line in json_lines(outputs[-1].stdout) if line["kind"] == "result"] == [NASTY]


async def test_help_and_status_import_nothing_heavy(stack):
    run = await stack.submit()
    for arguments in (["--help"], ["status", run.id]):
        argv = [sys.executable, "-X", "importtime", "-m", "perdure", *arguments]
        imported = (await asyncio.to_thread(subprocess.run, argv, capture_output=True, text=True, check=True)).stderr
        assert "typer" in imported and not re.search(r"\| +(openai|tiktoken|mcp|alembic|fastapi|uvicorn)\b", imported)


async def test_two_commands_at_once_start_one_embedded_server(model, tmp_path):
    argv = [sys.executable, "-m", "perdure", "server", "start", "--json"]
    try:
        first, second = (json.loads(p.communicate()[0]) for p in [subprocess.Popen(argv, stdout=-1) for _ in range(2)])
        assert first == second and httpx2.get(first["ui"]).is_success
        config = await until(lambda: httpx2.get(f"{first['ui']}/api/v1/namespaces/default").json().get("config"))
        assert config["workflowExecutionRetentionTtl"] == f"{90 * 86400}s"
    finally:
        assert EmbeddedServer().stop()
    assert not EmbeddedServer().known().process()


async def test_init_writes_an_agent_that_doctor_finds_sound_until_something_is_wrong(stack):
    stack.model.replies(DIMS_THE_LAMP)
    assert [(await stack.command("init")).returncode for _ in range(2)] == [0, 2]
    sound = await stack.command("doctor")
    assert sound.returncode == 0 and "count_words" in sound.stdout, sound.stdout + sound.stderr
    stack.model.stop()
    stack.write_agent('tools = ["gone.py"]\nmcp.x.command = ["no-such-program"]')
    checks = json.loads((await stack.command("doctor", "--json")).stdout)
    assert [check["name"] for check in checks if not check["ok"]] == ["Model", "MCP server x", "Tools"]


async def test_prune_keeps_what_a_live_fork_uses(stack):
    stack.model.script = lambda request: call("pay", cents=1) if "Pay" in request.text else pages(1)(request)
    await stack.serve(tools=[page, pay], guard={"approve": ["pay"]})
    alone, original = await stack.run(), await stack.run()
    fork = (await stack.client.run(original.id).fork(1, "Pay")).run
    await waiting_for(fork, "approval")
    with pytest.raises(PerdureError, match="at least 1"):
        await stack.client.list(limit=-1)
    assert await stack.client.prune() == [] and await stack.client.prune(0, dry_run=True) == [alone.id]
    assert (await stack.command("prune", "--older-than", "0s")).stdout.split() == [alone.id]
    assert [status.id for status in await stack.client.list(waiting=True)] == [fork.id]
    assert "page 1" in (await fork.story()).steps[1].calls[0].text
    await fork.stop()
    await finished(fork)
    assert set(await stack.client.prune(0)) == {original.id, fork.id}
