"""What servers really send, through the real `openai` client over HTTP."""

import asyncio
import json
import threading
import time
from email.utils import formatdate

import pytest

from perdure import PerdureError
from perdure.agent.model import ModelSettings
from perdure.models import vendors
from perdure.models.endpoint import Endpoint
from perdure.models.faults import Fault
from perdure.models.messages import ModelMessage, ToolSpec
from perdure.protocol.budget import Usage
from perdure.protocol.transcript import Reply, ToolCall
from perdure.testing import Raw, call, error, say
from tests.helpers import delta, part, stream

TOOLS = [ToolSpec(name="look", description="", parameters={"type": "object", "properties": {}})]
HELLO = [ModelMessage("user", "hello")]


@pytest.fixture
async def reach(model):
    endpoints = []

    async def opened(**settings):
        endpoints.append(endpoint := Endpoint(ModelSettings(**settings)))
        await endpoint.open()
        return endpoint

    yield opened
    for endpoint in endpoints:
        await endpoint.close()


@pytest.fixture
def ask(model, reach):
    async def asked(*responses, messages=HELLO, **settings):
        model.in_order(*responses)
        return (await (await reach(**settings)).complete(TOOLS, messages, lambda _: None))[1]

    return asked


A, B = ("look", '{"n": 1}'), ("look", '{"n": 2}')


@pytest.mark.parametrize(
    "parts",
    [
        pytest.param([part(*A, id="a"), part(*B, id="b")], id="no index"),
        pytest.param([part(*A, id="a", index=0), part(*B, id="b", index=0)], id="all index 0"),
        pytest.param([part(*A, id="", index=0), part(*B, id="", index=0)], id="empty ids"),
        pytest.param([part(*A, id="a"), part(*B, id="a")], id="one id twice"),
        pytest.param([part(*A, index=3), part(*B, index=7)], id="odd indexes"),
        pytest.param(
            [part("look", '{"n"', id="a"), part("", ": 1}", id=""), part(*B, id="b")], id="empty values later"
        ),
        pytest.param(
            [part("look", '{"n"', id="a"), part("look", ": 1}", id="a"), part(*B, id="b")], id="name repeated"
        ),
        pytest.param(
            [
                part("look", "", index=0),
                part("look", "", index=1),
                part(None, B[1], index=1),
                part(None, A[1], index=0),
            ],
            id="interleaved",
        ),
    ],
)
async def test_calls_are_gathered_however_they_are_numbered(ask, parts):
    done = await ask(stream(*(delta(tool_calls=[each]) for each in parts)))
    assert [(each.name, each.arguments) for each in done.calls] == [A, B]


async def test_chunks_without_choices_or_delta_are_skipped(ask):
    odd = [
        {"prompt_filter_results": []},
        {"choices": []},
        {"choices": None},
        {"choices": [{"index": 0}]},
        "data: 5\n\n",
    ]
    assert (await ask(stream(*odd, delta(content="hi"), {"choices": [{"delta": None}]}))).text == "hi"


async def test_a_server_may_answer_in_one_piece(ask):
    message = {"content": None, "tool_calls": [part("look", {"n": 1})]}
    done = await ask(Raw({"choices": [{"message": message, "finish_reason": "stop"}]}))
    assert done.calls[0].arguments == {"n": 1}


@pytest.mark.parametrize(
    ("sent", "reasoning", "text"),
    [
        ("<think>hm</think>\n\nIt is 4.", "hm", "It is 4."),
        ("hm</think>It is 4.", "hm", "It is 4."),
        ("<think>never ends", "never ends", ""),
        ("Wrap it in <think> and </think>.", "", "Wrap it in <think> and </think>."),
        ("Close with `</think>`.", "", "Close with `</think>`."),
    ],
)
async def test_leading_reasoning_is_split_from_the_answer(ask, sent, reasoning, text):
    done = await ask(sent)
    assert (done.reasoning, done.text) == (reasoning, text)


async def test_content_may_come_in_parts(ask):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    done = await ask(stream(delta(content=[thinking, {"type": "text", "text": "hi"}])))
    assert (done.reasoning, done.text) == ("hm", "hi")


async def test_a_call_leaked_as_text_is_neither_an_answer_nor_an_action(ask):
    leaked = '<tool_call>{"name": "look", "arguments": {}}</tool_call>'
    done = await ask(leaked)
    assert done.problem and not done.calls
    assert not (await ask(f"The file says:\n```\n{leaked}\n```")).problem


async def test_opaque_fields_go_back_to_their_own_model_only(model, reach):
    signed = part(*A, id="a") | {"extra_content": {"google": {"thought_signature": "sig"}}}
    details = [{"type": "reasoning.encrypted", "data": "x"}]
    chunks = (
        delta(reasoning_content="h"),
        delta(reasoning_content="m", reasoning_details=details),
        delta(tool_calls=[signed]),
    )
    model.in_order(stream(*chunks), "ok")
    own, other = await reach(), await reach(name="other")
    shape, done = await own.complete(TOOLS, HELLO, lambda _: None)
    request = ToolCall(id="1.1", tool="look", extra=done.calls[0].extra)
    reply = Reply(origin=shape.origin, extra=done.extra, calls=[request])
    for endpoint in (own, other):
        await endpoint.complete(
            TOOLS, [*HELLO, ModelMessage("assistant", "", reply), ModelMessage("tool", "r", call=request)], print
        )
    back, elsewhere = (each.messages[1] for each in model.requests[1:])
    assert (back["reasoning_content"], back["reasoning_details"]) == ("hm", details)
    assert back["tool_calls"][0]["extra_content"] == signed["extra_content"]
    assert "reasoning" not in json.dumps(elsewhere) and "sig" not in json.dumps(
        elsewhere["tool_calls"][0].get("extra_content")
    )


async def test_responses_are_stateless_and_send_reasoning_back(model, reach):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [{"text": "hm"}], "encrypted_content": "sealed"}
    output = [thought, {"type": "function_call", "name": "look", "arguments": "{}", "call_id": "x"}]
    usage = {"input_tokens": 100, "output_tokens": 30}
    usage |= {"input_tokens_details": {"cached_tokens": 60}, "output_tokens_details": {"reasoning_tokens": 20}}
    model.in_order(Raw(events=[{"type": "response.completed", "response": {"output": output, "usage": usage}}]), "ok")
    endpoint = await reach(api="responses", params={"reasoning_effort": "low", "max_tokens": 99})
    shape, done = await endpoint.complete(TOOLS, HELLO, lambda _: None)
    assert done.usage == Usage(input_tokens=100, output_tokens=30, cached_tokens=60, reasoning_tokens=20)
    request = ToolCall(id="1.1", tool="look")
    reply = Reply(origin=shape.origin, extra=done.extra, calls=[request])
    await endpoint.complete(
        TOOLS, [*HELLO, ModelMessage("assistant", "", reply), ModelMessage("tool", "r", call=request)], print
    )
    body = model.requests[-1].body
    assert body["store"] is False and body["include"] == ["reasoning.encrypted_content"] and body["input"][1] == thought
    assert (body["reasoning"], body["max_output_tokens"]) == ({"effort": "low"}, 99)


async def test_auto_switches_to_responses_when_told_to_and_remembers(model, reach):
    refusal = error(400, "Function tools are not supported here. Use /v1/responses instead.", param="reasoning_effort")
    model.script = lambda request: "ok" if request.path.endswith("/responses") else refusal
    endpoint = await reach()
    for _ in range(2):
        await endpoint.complete(TOOLS, HELLO, lambda _: None)
    assert [request.path for request in model.requests] == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]


async def test_a_refused_token_parameter_is_swapped_once(model, ask):
    refusal = error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    await ask(refusal, "ok", params={"max_tokens": 9})
    assert set(model.requests[1].body) == {
        "model",
        "messages",
        "tools",
        "stream",
        "stream_options",
        "max_completion_tokens",
    }
    with pytest.raises(Fault):
        await ask(refusal, params={"max_tokens": 9})
    assert len(model.requests) == 4


async def test_stream_options_are_dropped_for_a_server_that_refuses_them(model, ask):
    await ask(error(422, "Extra inputs are not permitted: stream_options"), "ok")
    assert "stream_options" not in model.requests[1].body


async def test_the_last_usage_wins_and_zero_is_none(ask):
    totals = [delta(content="a") | {"usage": {"prompt_tokens": 9, "completion_tokens": n}} for n in (1, 2, 3)]
    assert (await ask(stream(*totals))).usage.output_tokens == 3
    assert (await ask(stream(delta(content="a") | {"usage": {"prompt_tokens": 0}}))).usage is None


@pytest.mark.parametrize("sent", [stream(delta(refusal="No.")), stream(delta(content="x"), finish="content_filter")])
async def test_a_refusal_is_its_own_outcome(ask, sent):
    assert (await ask(sent)).finish == "refused"


GEMINI_LIMIT = [{"error": {"code": 429, "message": "check your plan and billing", "details": [{"retryDelay": "7s"}]}}]


@pytest.mark.parametrize(
    ("sent", "kind"),
    [
        (Raw({"error": {"code": 502, "message": "upstream"}}), "transient"),
        (Raw({"error": {"code": 401, "message": "no"}}), "denied"),
        (Raw({"error": {"type": "invalid_request_error", "message": "no"}}), "rejected"),
        (Raw({"error": "prompt is too long"}), "overflow"),
        (Raw({"choices": []}), "transient"),
        (Raw("<html>Bad gateway</html>", headers={"Content-Type": "text/html"}), "transient"),
        (Raw(events=[delta(content="half"), {"error": {"message": "overloaded"}}]), "transient"),
        (Raw(events=[delta(tool_calls=[part(*A)])]), "transient"),
        (Raw(events=[delta(content="half"), "data: [DONE]\n\n"]), "transient"),
        (Raw(events=['data: {"choices": [\n\n']), "transient"),
        (stream(delta(content="half"), finish="error"), "transient"),
        *((error(status), "transient") for status in (408, 429, 500, 503, 529)),
        *((error(status), "denied") for status in (401, 402, 403)),
        (error(429, "You exceeded your current quota", code="insufficient_quota"), "denied"),
        (
            error(429, "Allocated quota exceeded, please increase your quota limit", code="insufficient_quota"),
            "transient",
        ),
        (Raw(GEMINI_LIMIT, 429), "transient"),
        (error(429, "Your prepayment credits are depleted. Please go to AI Studio."), "denied"),
        (Raw({"error": {"message": "No.", "details": {"error_code": "enforced_spend_limit_reached"}}}, 429), "denied"),
        (error(404, "no such model"), "rejected"),
        (error(413), "overflow"),
        (error(400, "Failed to call a function", code="tool_use_failed"), "mistake"),
        (error(400, "The response was filtered", code="content_filter"), "filtered"),
    ],
)
async def test_each_failure_is_sorted_into_its_kind(model, ask, sent, kind):
    with pytest.raises(Fault) as raised:
        await ask(sent)
    assert raised.value.kind == kind and model.url in str(raised.value) and len(model.requests) == 1


@pytest.mark.parametrize(
    "event",
    [{"type": "error", "message": "oops"}, {"type": "response.failed", "response": {"error": {"message": "oops"}}}],
)
async def test_responses_fail_in_mid_stream_too(ask, event):
    with pytest.raises(Fault, match="oops"):
        await ask(Raw(events=[event]), api="responses")


@pytest.mark.parametrize(
    ("message", "window"),
    [
        ("context_length_exceeded", None),
        ("This model's maximum context length is 16385 tokens. However, you sent 20000", 16385),
        ("exceed_context_size_error, 'n_ctx': 4096", 4096),
        ("request (9000 tokens) exceeds the available context size (8192 tokens)", 8192),
        ("prompt is too long: 210000 tokens > 200000 maximum", 200000),
        ("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)", 1048576),
        ("Please reduce the length of the messages", None),
        ("Range of input length should be [1, 30720]", 30720),
    ],
)
async def test_an_overflow_is_known_by_its_words_with_the_limit_it_states(ask, message, window):
    with pytest.raises(Fault) as raised:
        await ask(error(400, message))
    assert (raised.value.kind, raised.value.window_tokens) == ("overflow", window)


async def test_the_servers_delay_is_read_in_each_form(ask):
    forms = [
        {"retry-after-ms": "7000"},
        {"retry-after": "7"},
        {"retry-after": formatdate(time.time() + 3600, usegmt=True)},
    ]
    delays = []
    for sent in [
        *(error(429, headers=headers) for headers in forms),
        Raw(GEMINI_LIMIT, 429),
        error(429, headers={"retry-after": "soon"}),
    ]:
        with pytest.raises(Fault) as raised:
            await ask(sent)
        delays.append(raised.value.delay_seconds)
    assert delays == [7, 7, pytest.approx(3600, abs=60), 7, 0]


@pytest.mark.parametrize("opening", [[], [delta(content="so")]])
async def test_keep_alives_do_not_keep_a_dead_stream_open(ask, opening):
    def chatter():
        yield from opening
        for _ in range(1500):
            time.sleep(0.02)
            yield from (": keep-alive\n\n", delta())

    with pytest.raises(Fault, match="nothing for too long"):
        await ask(Raw(events=chatter()), first_token_timeout=30 if opening else 0.2, idle_timeout=0.2)


async def test_a_first_token_may_take_longer_than_later_ones(ask):
    asyncio.get_running_loop().call_later(1.5, (begin := threading.Event()).set)
    assert (await ask(Raw(events=[begin, delta(content="hi", finish="stop")]), idle_timeout=1)).text == "hi"


async def test_a_refused_connection_is_named(model, ask):
    model.stop()
    with pytest.raises(Fault, match="cannot be reached"):
        await ask("never")


async def test_openais_headers_stay_away_from_other_servers(model, ask, monkeypatch):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private")
    monkeypatch.setenv("OPENAI_API_KEY", "")
    await ask("ok")
    assert "private" not in str(model.requests[0].headers) and "authorization" not in model.requests[0].headers


async def test_the_model_is_chosen_from_what_is_set(model, reach, monkeypatch):
    monkeypatch.delenv("PERDURE_MODEL")
    assert (await reach()).name == "scripted"
    model.names = ["one", "two"]
    with pytest.raises(PerdureError, match="It has: one, two"):
        await reach()
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(PerdureError, match="No model is set"):
        await reach()
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    default = await reach()  # Opening it sends nothing.
    assert (default.name, default.request_settings([]).api, default.has_price) == (
        vendors.DEFAULT_MODEL,
        "responses",
        True,
    )


async def test_prices_come_from_the_catalog_or_the_agent_file_and_unknown_is_not_zero(reach):
    usage = Usage(input_tokens=10_000, cached_tokens=8000, output_tokens=1000)
    assert (await reach(name="gpt-5")).info.usd(usage) == pytest.approx(0.0025 + 0.001 + 0.01)
    assert (await reach(price={"input": 2, "output": 4})).info.usd(usage) == pytest.approx(0.024)
    assert (await reach(price={"input": 2, "output": 4, "cached_input": 1})).info.usd(usage) == pytest.approx(0.016)
    assert (await reach()).info.usd(usage) is None


@pytest.mark.parametrize(
    ("sent", "calls", "text"),
    [
        ('{"tool": "look", "arguments": {"n": 1}}', [{"n": 1}], ""),
        ('I will look.\n```json\n{"tool": "look", "arguments": {"n": 1}}\n```\nThanks', [{"n": 1}], "I will look."),
        ('<tool_call>[{"name": "look", "arguments": {"n": 1}}]</tool_call>', [{"n": 1}], ""),
        ('Sure: {"answer": "It is {4}."}', [], "It is {4}."),
        ('{"answer": {"total": 4}}', [], '{"total": 4}'),
    ],
)
async def test_the_text_api_finds_json_among_prose(model, ask, sent, calls, text):
    done = await ask(sent, api="text", messages=[ModelMessage("system", "s"), *HELLO])
    assert ([each.arguments for each in done.calls], done.text, done.problem) == (calls, text, "")
    assert not model.requests[0].tools and '"name": "look"' in model.requests[0].text


@pytest.mark.parametrize(
    "sent", ["It is 4.", '{"tool": "write", "arguments": {"x": {"tool": "look", "arguments": {}}, "y']
)
async def test_the_text_api_takes_nothing_from_a_reply_that_does_not_parse(ask, sent):
    done = await ask(sent, api="text")
    assert done.problem and not done.calls


async def test_the_scripted_model_is_strict(model, ask):
    unanswered = ModelMessage("assistant", "", Reply(calls=[ToolCall(id="1.1", tool="look")]))
    with pytest.raises(Fault, match="answered straight after"):
        await ask(say("x") + call("look"), messages=[*HELLO, unanswered, *HELLO])
    model.violations.clear()
