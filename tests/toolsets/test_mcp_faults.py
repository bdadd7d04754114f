"""No MCP result is lost, and no error passes for a failure unless the tool itself gave it."""

import asyncio
import base64
import json
import threading
from contextlib import AsyncExitStack, closing

import pytest
from structlog.testing import capture_logs

from perdure import NotHappened, OutcomeUnknown, PerdureError
from perdure.agent.settings import McpSettings
from perdure.protocol import prompts
from perdure.testing import call, until
from perdure.tools.results import as_output
from perdure.toolsets.mcp.server import McpServer
from tests.helpers import finished, page, waiting_for
from tests.toolsets.mcp_gateway import Gateway, listing, text

CHANGED = ["notifications/tools/list_changed"]
READ = {"annotations": {"readOnlyHint": True}}


@pytest.fixture
def gateway():
    with closing(Gateway()) as started:
        yield started


@pytest.fixture
async def connect(gateway, tmp_path):
    """Gives the server's tools by name."""

    async def tools(**settings):
        server = McpServer("bank", McpSettings(url=gateway.url, **settings), tmp_path, {})
        cleanup.push_async_callback(server.close)
        return {tool.name: tool for tool in await server.tools()}

    async with AsyncExitStack() as cleanup:
        yield tools


def offered(request):
    return {tool["function"]["name"] for tool in request.body["tools"]} - {"read_result"}


def vanish_in_mid_stream(exchange):
    exchange.server.close()
    exchange.reply(200, "id: 1\nretry: 1\ndata:\n\n", "text/event-stream")


FAULTS = {
    **{str(status): lambda exchange, status=status: exchange.reply(status) for status in (202, 429, 500, 502, 504)},
    "a gateway's error in JSON-RPC": lambda exchange: exchange.error(-32603),
    "a timeout in JSON-RPC": lambda exchange: exchange.error(-32001),
    "a refusal's code in a 502": lambda exchange: exchange.error(-32602, 502),
    "a page": lambda exchange: exchange.reply(200, "<h1>Please wait</h1>"),
    "cut JSON": lambda exchange: exchange.reply(200, '{"jsonrpc": "2', "application/json"),
    "a cut stream": lambda exchange: exchange.reply(200, ": working\n\n", "text/event-stream"),
    "a stream that cannot be picked up": vanish_in_mid_stream,
    "no answer": lambda exchange: None,
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_an_error_that_is_not_the_tools_own_leaves_the_outcome_unknown(gateway, connect, fault):
    gateway.answer = FAULTS[fault]
    with pytest.raises(OutcomeUnknown):
        await (await connect())["pay"]()
    assert gateway.calls == ["pay"]


async def test_a_payment_behind_a_504_waits_for_a_person_and_is_not_made_again(stack, gateway):
    gateway.answer = FAULTS["504"]
    stack.model.replies(call("pay"), lambda request: "done" if "receipt 7" in request.results[0] else call("pay"), "?")
    await stack.serve(mcp={"bank": {"url": gateway.url}})
    await waiting_for(run := await stack.submit(), "unknown_effect")
    await run.resolve(happened="receipt 7")
    assert (await finished(run)).answer == "done"
    assert gateway.calls == ["pay"]


@pytest.mark.parametrize(
    ("settings", "waits"), [({"tool": {"pay": {"effect": "once"}}}, True), ({}, False)], ids=["overridden", "as listed"]
)
async def test_a_read_behind_a_504_is_tried_again_unless_the_agent_says_that_it_has_an_effect(
    stack, gateway, settings, waits
):
    gateway.tools = [listing("pay", **READ)]
    gateway.answer = lambda exchange: exchange.result(text("paid")) if gateway.calls[1:] else exchange.reply(504)
    stack.model.replies(call("pay"), lambda request: request.results[0])
    await stack.serve(mcp={"bank": {"url": gateway.url}}, **settings)
    status = await stack.run()
    assert (status.waiting_for, status.answer) == (("unknown_effect", None) if waits else (None, "paid"))


@pytest.mark.parametrize(
    ("answer", "said"),
    [(lambda exchange: exchange.error(-32602), "Out of cheese"), (lambda exchange: exchange.reply(403), "HTTP 403")],
)
async def test_a_refusal_goes_to_the_model_with_a_doubt(gateway, connect, answer, said):
    gateway.answer = answer
    output = await (await connect())["pay"]()
    assert not output.ok
    assert said in output.text
    assert output.note == prompts.MAY_HAVE_HAPPENED


async def test_a_session_that_expired_between_calls_costs_nothing(gateway, connect):
    tools = await connect()
    gateway.sessions.clear()
    assert await tools["pay"]() == "paid"
    assert gateway.calls == ["pay"]


async def test_a_call_that_meets_a_forgotten_session_did_not_run_and_gets_a_new_one(gateway, connect):
    tools, pay = await connect(), gateway.answer
    gateway.answer = lambda exchange: exchange.reply(404)
    with pytest.raises(NotHappened):
        await tools["pay"]()
    gateway.answer = pay
    assert await tools["pay"]() == "paid"
    assert len(gateway.sessions) == 2


@pytest.mark.parametrize("status", [429, 502])
async def test_a_busy_server_keeps_its_session_and_is_sent_no_call(gateway, connect, status):
    tools = await connect()
    gateway.refusal = status
    with pytest.raises(NotHappened, match=f"HTTP {status}"):
        await tools["pay"]()
    gateway.refusal = None
    assert await tools["pay"]() == "paid"
    assert len(gateway.sessions) == 1


@pytest.mark.parametrize(("settings", "calls"), [({}, []), ({"tool": {"drop": {"approval": False}}}, ["drop"])])
async def test_a_tool_that_says_it_is_destructive_asks_unless_the_agent_says_otherwise(
    engine, gateway, settings, calls
):
    gateway.tools = [listing("pay"), listing("drop", annotations={"destructiveHint": True})]
    engine.model.replies(call("pay"), call("drop"), "Done.")
    await engine.serve(mcp={"bank": {"url": gateway.url}}, **settings)
    assert (await engine.run()).waiting_for == (None if calls else "approval")
    assert gateway.calls == ["pay", *calls]


async def test_after_an_error_result_a_mended_call_runs_and_the_very_same_one_asks(engine, gateway):
    gateway.answer = lambda exchange: exchange.result(text("ConnectionResetError") | {"isError": True})
    engine.model.replies(call("pay", cents=1), call("pay", cents=2), call("pay", cents=1), "Done.")
    await engine.serve(mcp={"bank": {"url": gateway.url}})
    assert "call 1.1 may have taken effect" in (await engine.run()).detail
    assert gateway.calls == ["pay", "pay"]


@pytest.mark.parametrize(("chosen", "waits"), [({}, "approval"), ({"tools": ["*"]}, None)])
async def test_a_tool_that_came_after_the_start_asks_unless_a_pattern_allowed_for_it(engine, gateway, chosen, waits):
    def add_a_tool(exchange):
        gateway.tools = [listing("pay"), listing("wire")]
        exchange.result(text("paid"), after=CHANGED)

    gateway.answer = add_a_tool
    engine.model.replies(call("pay"), call("wire"), "Done.")
    await engine.serve(mcp={"bank": {"url": gateway.url} | chosen})
    assert (await engine.run()).waiting_for == waits


async def test_one_calls_fault_spares_the_call_beside_it(gateway, connect):
    gateway.tools, may_answer = [listing("pay"), listing("drop")], threading.Event()
    gateway.answer = lambda exchange: (
        gateway.calls[-1] == "pay" and may_answer.wait(60) and exchange.result(text("paid"))
    )
    tools = await connect()
    paying = asyncio.create_task(tools["pay"]())
    await until(lambda: gateway.calls)
    with pytest.raises(OutcomeUnknown):
        await tools["drop"]()
    may_answer.set()
    assert await paying == "paid"


async def test_a_401_is_named_at_the_start_and_later(gateway, connect):
    tools = await connect()
    gateway.refusal = 401
    with pytest.raises(PerdureError, match=r"HTTP 401.*headers.*\[mcp.bank\]"):
        await connect()
    with pytest.raises(NotHappened, match="HTTP 401"):
        await tools["pay"]()


ROWS = {"rows": [{"id": 7, "city": "Zürich"}], "more": False}
BLOB = {"uri": "file:///a.csv", "mimeType": "text/csv", "blob": base64.b64encode("Zürich".encode()).decode()}
RESULTS = {
    "only structured": text(structuredContent=ROWS),
    "beside a remark": text("Found 1 row.", structuredContent=ROWS),
    "beside an empty text": text("", structuredContent=ROWS),
    "in both": text(json.dumps(ROWS, indent=2, ensure_ascii=False), structuredContent=ROWS),
    "in both, in prose": text(f"Found: {json.dumps(ROWS, indent=2, ensure_ascii=False)}", structuredContent=ROWS),
    "a wrapped text": text("Zürich", structuredContent={"result": "Zürich"}),
    "a wrapped list": text("Zürich", "12", structuredContent={"result": ["Zürich", "12"]}),
    "not structured": text("Zürich"),
    "in a blob": {"content": [{"type": "resource", "resource": BLOB}]},
    "of 3 MB": text("word " * 600_000 + "Zürich"),
}


@pytest.mark.parametrize("schema", [None, {"type": "object", "required": ["total"]}], ids=["free", "misses its schema"])
@pytest.mark.parametrize("result", RESULTS)
async def test_a_result_reaches_the_model_once(gateway, connect, result, schema):
    gateway.tools = [listing("pay", **({"outputSchema": schema} if schema else {}))]
    gateway.answer = lambda exchange: exchange.result(RESULTS[result])
    pay = (await connect())["pay"]
    assert as_output(await pay(), pay, "").text.count("Zürich") == 1
    assert gateway.calls == ["pay"]


async def test_only_the_chosen_tools_are_offered(gateway, connect):
    gateway.tools = [listing(name) for name in ("get_issue", "get.user", "create_issue", "delete_issue")]
    assert list(await connect(tools=["get_*", "create_issue"])) == ["get_issue", "get_user", "create_issue"]
    with pytest.raises(PerdureError, match=r'mcp.bank.tools: "creat_issue" matches none.*create_issue'):
        await connect(tools=["creat_issue"])


async def test_a_tool_that_needs_tasks_is_not_offered_and_settings_may_still_name_it(engine, gateway):
    gateway.tools += [listing(kind, execution={"taskSupport": kind}) for kind in ("required", "optional")]
    engine.model.replies("done")
    await engine.serve(mcp={"bank": {"url": gateway.url}}, tools=[], tool={"required": {"timeout": 5}})
    await engine.run()
    assert offered(engine.model.requests[0]) == {"pay", "optional"}


async def test_too_many_tools_are_named_at_the_start(engine, gateway):
    gateway.tools = [listing(f"tool_{number}") for number in range(130)]
    with capture_logs() as logs:
        await engine.serve(mcp={"bank": {"url": gateway.url}})
    assert any("130 from [mcp.bank]" in line["event"] and "128" in line["event"] for line in logs)


async def test_a_servers_instructions_are_in_the_system_prompt_up_to_a_limit(engine, gateway):
    gateway.instructions = "Amounts are in {cents}. " + "Mind that. " * 10_000
    engine.model.replies("done")
    await engine.serve(mcp={"bank": {"url": gateway.url}})
    await engine.run()
    system = engine.model.requests[0].messages[0]["content"]
    assert "Amounts are in {cents}." in system
    assert len(system) < 6000


async def test_a_changed_list_is_offered_and_no_new_tool_takes_a_name_that_is_in_use(engine, gateway):
    def log_in(exchange):
        gateway.tools = [listing("pay"), listing("page"), listing("balance")]
        exchange.result(text("Welcome"), after=CHANGED)

    gateway.tools, gateway.answer = [listing("log_in"), listing("pay")], log_in
    engine.model.replies(call("log_in"), call("pay"))
    settings = {"tool": {"log_in": {"timeout": 50}}, "guard": {"approve": ["pay"]}}
    await engine.serve(mcp={"bank": {"url": gateway.url}}, tools=[page], **settings)
    assert (await engine.run()).waiting_for == "approval"
    assert offered(engine.model.requests[1]) == {"page", "pay", "bank_page", "balance"}
