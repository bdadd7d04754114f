"""schemathesis makes requests from the OpenAPI description, and holds each answer against it."""

import asyncio
import json
import os
from urllib.parse import urlsplit

import pytest
from fastapi.routing import iter_route_contexts

from perdure import OutcomeUnknown, tool
from perdure.hosting.server import EmbeddedServer, Server
from perdure.testing import Stack, call
from perdure.web.app import create_app
from perdure.web.server import serve_web
from tests.helpers import finished, pay, waiting_for

pytestmark = pytest.mark.real

SETTINGS = """
max-redirects = 0
request-timeout = 60
continue-on-failure = true
suppress-health-check = ["all"]
generation = {{ max-examples = 40, no-shrink = true, database = "none" }}
# No schema can say that a text is not a cron expression, or that a run has no such step.
checks.positive_data_acceptance.enabled = false

[dictionaries]
runs.values = ["completed"]
schedules.values = ["nightly"]
agents.values = ["{agent}"]
tools.values = ["pay"]
crons.values = ["0 6 * * *", "30 2 * * SUN", "0 9 30 2 *"]

[parameters]
"path.run_id" = {{ dictionary = "runs", probability = 0.5 }}
"path.name" = {{ dictionary = "schedules", probability = 0.5 }}
"body.name" = {{ dictionary = "schedules", probability = 0.5 }}
"body.cron" = {{ dictionary = "crons", probability = 0.5 }}
"body.agent" = {{ dictionary = "agents", probability = 0.5 }}
"body.tool" = {{ dictionary = "tools", probability = 0.5 }}

# A trigger of the fuzzer's own making has no secret, and rightly answers 503.
[[operations]]
include-operation-id = "deliver"
parameters = {{ "path.name" = "hooked" }}

[[operations]]
include-operation-id = "delivered_file"
parameters = {{ "path.run_id" = "delivering", "path.name" = "brief.txt" }}
"""
OPERATION = """
[[operations]]
include-operation-id = "{0}"
parameters = {{ "path.run_id" = "{0}" }}
"""
WAITS = {"approve": "approval", "deny": "approval", "resolve": "unknown_effect", "follow": None, "fork": None}
WAITS |= dict.fromkeys(["send", "steer", "stop", "takeover", "resume", "finish", "call", "undo"], "question")
REHEARSED = ("rehearsal", "apply")
WAITS |= dict.fromkeys(REHEARSED)
"""These operations each get a run of their own, named after them, in a state that takes them."""


@tool
def ship() -> str:
    raise OutcomeUnknown("No answer.")


def script(request):
    waits = {
        "approval": call("pay", cents=5),
        "unknown_effect": call("ship"),
        "question": call("ask_user", question="?"),
        "Deliver.": "done" if request.results else call("deliver_file", path="brief.txt"),
    }
    return waits.get(request.messages[1]["content"], "done")


@pytest.fixture
def temporal_server(tmp_path_factory):
    """One for each test, since the fuzzer leaves runs and schedules of any name behind."""
    embedded = EmbeddedServer(tmp_path_factory.mktemp("temporal"), Server(port=0, ui_port=0))
    yield embedded.start()
    embedded.stop()


@pytest.fixture
async def stack(stack, url):
    """On each kind of store, with the runs, the schedule and the triggers that the settings name."""
    os.environ["PERDURE_STORE"] = url
    async with Stack(stack.folder, stack.model) as own:
        own.model.script = script
        await own.serve(tools=[pay, ship, "ask", "deliver"], guard={"approve": ["pay"]})
        for name, wait in (WAITS | {"completed": None}).items():
            run = await own.submit(wait or "Finish.", id=name, rehearse=name in REHEARSED)
            await (waiting_for(run, wait) if wait else finished(run))
        await own.client.schedules.add("nightly", "Count.", agent=own.name, every="24h")
        for name in ("nightly", "hooked"):
            await own.client.triggers.add(name, "Count {a}.", agent=own.name, verify="token", secret_env="HOOK")
        (own.folder / "brief.txt").write_text("Brief.")
        await own.run("Deliver.", id="delivering")
        yield own


def never_succeeded(stack, sent):
    requests = [each["request"] for each in sent if 200 <= each["response"]["status"] < 300]
    succeeded = {(each["method"], urlsplit(each["url"]).path) for each in requests}
    return [
        route.name
        for route in iter_route_contexts(create_app(stack.client).routes)
        if route.path.startswith(("/api/", "/hooks/"))
        and not any(method in route.methods and route.path_regex.match(path) for method, path in succeeded)
    ]


async def fuzz(stack, caplog, phases, operations=()):
    """The requests that were sent, with their answers."""
    settings = SETTINGS.format(agent=stack.name) + "".join(map(OPERATION.format, operations))
    (stack.folder / "schemathesis.toml").write_text(settings)
    token = os.environ["HOOK"] = await stack.client.tokens.add("fuzzer")
    async with serve_web(stack.client) as address:
        options = ["--header", f"Authorization: Bearer {token}", "--report-har-path", "sent.har", "--no-color"]
        fuzzer = stack.spawn("-m", "schemathesis.cli", "run", f"{address}/openapi.json", "--phases", phases, *options)
        code = await asyncio.to_thread(fuzzer.process.wait)
    assert [each.exc_text or each.message for each in caplog.records if each.levelname == "ERROR"][:3] == []
    assert code == 0, fuzzer.log.read_text()
    return json.loads((stack.folder / "sent.har").read_text())["log"]["entries"]


async def test_no_request_meets_a_bug_and_each_answer_is_as_described(stack, caplog):
    sent = await fuzz(stack, caplog, "examples,coverage,fuzzing", WAITS)
    assert never_succeeded(stack, sent) == [], "Refusals alone say little about an operation"


async def test_what_is_created_can_be_used_until_it_is_deleted(stack, caplog):
    """No operation has a run of its own here: that id would replace the one that an earlier answer gave."""
    sent = await fuzz(stack, caplog, "stateful")
    assert any(each["request"]["method"] == "DELETE" and each["response"]["status"] < 300 for each in sent)
