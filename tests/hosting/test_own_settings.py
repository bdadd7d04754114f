"""A user's own codec, interceptors and plugins."""

import os
import re

import pytest
from temporalio.client import Client as Temporal

from perdure import Client, PerdureError
from perdure.client.delivery import stop_without_store
from perdure.hosting.connection import connect
from perdure.hosting.own_settings import VARIABLE
from perdure.testing import Stack, call, error, say, until
from tests.docs.test_docs import blocks
from tests.helpers import ROOT, finished, waiting_for

SECRET = "marzipan"
CODEC = """
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

class Flip(PayloadCodec):
    async def encode(self, payloads):
        return [Payload(metadata={"encoding": b"flip"}, data=flip(each.SerializeToString())) for each in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(flip(p.data)) if p.metadata["encoding"] == b"flip" else p for p in payloads]

def flip(data):
    return bytes(byte ^ 0xFF for byte in data)
"""
BY_PLUGIN = """
from temporalio.converter import DataConverter
from temporalio.plugin import SimplePlugin

plugins = [SimplePlugin("theirs", data_converter=DataConverter(payload_codec=Flip()))]
"""
WATCHERS = """
from pathlib import Path
from temporalio import client, worker

def note(what):
    with Path(__file__).with_name("seen").open("a") as file:
        print(what, file=file)

class Calls(client.OutboundInterceptor):
    async def start_workflow(self, input):
        note("start")
        return await super().start_workflow(input)

class OfClient(client.Interceptor):
    def intercept_client(self, next):
        return Calls(next)

class Activities(worker.ActivityInboundInterceptor):
    async def execute_activity(self, input):
        note(input.fn.__name__)
        return await super().execute_activity(input)

class OfWorker(worker.Interceptor):
    def intercept_activity(self, next):
        return Activities(next)

class Runs(worker.Plugin):
    def configure_worker(self, config):
        return config
    async def run_worker(self, worker, next):
        note("plugin")
        await next(worker)
    configure_replayer = run_replayer = None

interceptors, plugins = [OfClient(), OfWorker()], [Runs()]
"""
TOOLS = f"""
from perdure import TryAgain, ToolContext, tool

@tool(effect="read")
def look(context: ToolContext, name: str) -> str:
    if not (context.workspace / "go").exists():
        raise TryAgain("no {SECRET} yet")
    return "{SECRET} is there"
"""


def use(stack, code):
    (path := stack.folder / f"settings_{len(list(stack.folder.glob('settings_*')))}.py").write_text(code)
    os.environ[VARIABLE] = str(path)


async def all_that_temporal_has(stack, *run_ids):
    """As one who has no codec reads it."""
    temporal, found = await Temporal.connect(os.environ["TEMPORAL_ADDRESS"]), b""
    for workflow in map(temporal.get_workflow_handle, run_ids):
        found += (await workflow.describe()).raw_description.SerializeToString()
        found += b"".join(event.SerializeToString() for event in (await workflow.fetch_history()).events)
    return found


@pytest.mark.parametrize(
    ("settings", "is_hidden"), [("codec = Flip()", True), (BY_PLUGIN, True), ("codec = None", False)], ids=range(3)
)
async def test_with_a_codec_nothing_of_a_run_is_readable_in_temporal(stack, settings, is_hidden):
    def script(request):
        if "child" in request.messages[1]["content"]:
            return say(f"{SECRET} of a child")
        steps = [
            call("look", name=SECRET),
            call("delegate_task", task=f"child {SECRET}"),
            call("ask_user", question=SECRET),
        ]
        return steps[len(request.results)] if len(request.results) < len(steps) else error(400, f"bad {SECRET}")

    async def is_retrying():
        return f"no {SECRET} yet" in (await run.status()).detail

    use(stack, CODEC + settings)
    stack.model.script = script
    stack.write_agent('tools = ["tools.py", "ask", "delegate"]\ntiming.retry = 3', TOOLS)
    await stack.start_worker()
    run = stack.client.run((await stack.command("submit", f"Find {SECRET}")).stdout.strip())
    await until(is_retrying)
    seen = [await all_that_temporal_has(stack, run.id)]
    (stack.folder / "go").touch()
    await waiting_for(run, "question")
    await run.resume(f"Yes, {SECRET}.")
    await waiting_for(run, "provider")
    await run.stop(f"Enough {SECRET}")
    await finished(run)
    seen += [await all_that_temporal_has(stack, run.id), await all_that_temporal_has(stack, f"{run.id}.2.1")]
    assert [SECRET.encode() not in each for each in seen] == [is_hidden] * 3


async def test_a_schedule_and_a_failed_run_work_through_a_codec(stack):
    use(stack, CODEC + "codec = Flip()")
    stack.model.replies("done")
    await stack.serve()
    await stack.client.schedules.add("night", f"Find {SECRET}", agent=stack.name, every="1d")
    await stack.client.schedules.edit("night", every="2d")
    run = stack.client.run((await stack.client.schedules.trigger("night")).run)
    assert (await finished(run)).answer == "done"
    refused = await finished(await stack.submit(SECRET, usd=1))
    assert refused.status == "failed"
    seen = await all_that_temporal_has(stack, run.id, refused.id)
    assert SECRET.encode() not in seen and b"price" not in seen and "price" in refused.detail


@pytest.mark.parametrize(
    "settings",
    [None, "interceptors = []", CODEC.replace("0xFF", "0x0F") + "codec = Flip()"],
    ids=["no variable", "no codec", "wrong key"],
)
async def test_a_process_that_lacks_the_workers_codec_sends_nothing(stack, settings):
    use(stack, CODEC + "codec = Flip()")
    await stack.serve()
    use(stack, settings) if settings else os.environ.pop(VARIABLE)
    for arguments in (["submit", SECRET], ["doctor"], ["worker"]):
        done = await stack.command(*arguments)
        assert done.returncode == 2 and VARIABLE in done.stdout + done.stderr
    assert stack.client.backend.store.runs.latest() == []


async def test_with_the_store_down_a_stop_needs_the_workers_key(stack):
    stack.model.replies(call("ask_user", question="Go on?"))
    use(stack, CODEC + "codec = Flip()")
    await stack.serve(tools=["ask"])
    asked = await stack.run()
    use(stack, CODEC.replace("0xFF", "0x0F") + "codec = Flip()")
    with pytest.raises(PerdureError, match=VARIABLE):
        await stop_without_store(asked.id, None)
    assert b"stop" not in await all_that_temporal_has(stack, asked.id)
    use(stack, CODEC + "codec = Flip()")
    await stop_without_store(asked.id, None)
    assert (await finished(stack.client.run(asked.id))).status == "stopped"


async def test_a_run_under_another_stores_codec_is_not_taken_for_this_ones(stack, monkeypatch):
    use(stack, CODEC + "codec = Flip()")
    run = await stack.submit()
    del os.environ[VARIABLE]
    monkeypatch.setenv("PERDURE_STORE", f"sqlite:///{stack.folder}/other.sqlite")
    async with await Client.connect() as other:
        with pytest.raises(PerdureError, match="belongs to another store"):
            await other.run(run.id).status()


async def test_a_codec_can_be_given_up(stack):
    stack.model.replies("done", "again")
    stack.write_agent()
    use(stack, CODEC + "codec = Flip()")
    worker = await stack.start_worker()
    earlier = await stack.run()
    worker.kill()
    use(
        stack,
        f"{CODEC}class Plain(Flip):\n    async def encode(self, payloads):\n        return payloads\ncodec = Plain()",
    )
    await stack.start_worker()
    del os.environ[VARIABLE]
    async with await Client.connect() as client:
        assert (await client.run(earlier.id).status()).answer == "done"
        assert (await finished(await client.submit("Count", agent=stack.name))).answer == "done"


async def test_runs_from_before_the_codec_go_on(stack):
    stack.model.replies(call("ask_user", question="Go on?"), "done")
    stack.write_agent('tools = ["ask"]')
    worker = await stack.start_worker()
    asked = await stack.run()
    worker.kill()
    use(stack, CODEC + "codec = Flip()")
    async with Stack(stack.folder, stack.model) as later:
        await later.start_worker()
        await (run := later.client.run(asked.id)).resume(SECRET)
        assert (await finished(run)).answer == "done"
    assert SECRET.encode() not in await all_that_temporal_has(stack, run.id)


async def test_the_manuals_codec_works(stack, monkeypatch):
    monkeypatch.setenv("PAYLOAD_SECRET", os.urandom(32).hex())
    use(stack, *blocks(ROOT / "docs/operating/codec.md", "python"))
    stack.model.replies(SECRET)
    await stack.serve()
    status = await stack.run(SECRET)
    assert status.answer == SECRET
    assert SECRET.encode() not in await all_that_temporal_has(stack, status.id)


async def test_interceptors_and_plugins_reach_clients_and_workers(stack):
    use(stack, WATCHERS)
    stack.model.replies("done")
    await stack.serve()
    assert (await stack.run()).answer == "done"
    seen = (stack.folder / "seen").read_text().split()
    assert [seen.count(each) for each in ("start", "ask_model", "plugin")] == [1, 1, 2]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("codek = None", "defines none of"),
        (CODEC + "codec = Flip", "must be an instance"),
        ("interceptors = [print]", "`interceptors` must be a list"),
        ("plugins = 3", "`plugins` must be a list"),
        ("import os\nos.environ['NO_KEY']", "at line 2: KeyError"),
        (CODEC + BY_PLUGIN + "codec = Flip()", "Leave one out"),
    ],
    ids=range(6),
)
async def test_wrong_settings_are_refused(stack, code, message):
    use(stack, code)
    with pytest.raises(PerdureError, match=re.escape(message)):
        await connect()


@pytest.mark.parametrize(("path", "message"), [("settings.py", "absolute path"), ("/none.py", "no Python file")])
async def test_a_wrong_path_is_refused(stack, path, message):
    os.environ[VARIABLE] = path
    with pytest.raises(PerdureError, match=message):
        await connect()
