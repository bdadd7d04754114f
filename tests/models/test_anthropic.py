"""Anthropic's Messages API, one request at a time."""

import json
from dataclasses import replace
from functools import partial

import pytest

from perdure import PerdureError
from perdure.models import anthropic as wire_format
from perdure.models.messages import ModelMessage, Picture, ToolSpec
from perdure.protocol.budget import Usage
from perdure.protocol.transcript import Attachment, ToolCall
from perdure.protocol.transcript import Reply as Said
from perdure.testing import Raw, Reply, ScriptedModel, call, say, think
from tests.models.anthropic_types import blocks, fits, thoughts

START = {"type": "message_start", "message": {"usage": {"input_tokens": 10, "output_tokens": 1}}}


@pytest.fixture
def claude(talk):
    return partial(talk, api="anthropic")


def failure(kind, message="no", status=200):
    body = {"type": "error", "error": {"type": kind, "message": message}}
    return Raw(events=[START, f"event: error\ndata: {json.dumps(body)}\n\n"]) if status == 200 else Raw(body, status)


def whole(*content, stop_reason="end_turn", **fields):
    return Raw({"type": "message", "content": list(content), "stop_reason": stop_reason, **fields})


def use(name):
    return {"type": "tool_use", "id": f"toolu_{name}", "name": "look", "input": {"at": name}}


async def test_the_scripted_model_streams_what_anthropics_own_client_reads(model):
    model.replies(think("Hm.") + say("Let me look.") + call("look", at="x"))
    from anthropic import AsyncAnthropic  # It takes seconds.

    async with AsyncAnthropic(base_url=model.url.removesuffix("/v1"), api_key="unused") as client:
        request = {"model": "scripted", "max_tokens": 9, "messages": [{"role": "user", "content": "hello"}]}
        async with client.messages.stream(**request) as stream:
            message = await stream.get_final_message()
    thought, text, used = message.content
    assert (thought.thinking, text.text, used.input) == ("Hm.", "Let me look.", {"at": "x"})
    assert message.stop_reason == "tool_use"
    assert model.requests[0].headers["anthropic-version"] == wire_format.VERSION


@pytest.mark.parametrize(
    "wrong", [{"temperature": 1}, {"max_tokens": "9"}, {"messages": [{"role": "tool", "content": "x"}]}], ids=str
)
def test_the_check_of_types_can_fail(wrong):
    right = {"model": "m", "max_tokens": 9, "stream": True, "messages": [{"role": "user", "content": "x"}]}
    assert (fits(right), fits(right | wrong)) == (True, False)


async def test_the_key_goes_in_anthropics_header_and_openais_stays_behind(model, claude, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "theirs")
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "private")
    await (await claude("ok")).ask()
    [request] = model.requests
    assert (request.path, request.headers["x-api-key"]) == ("/v1/messages", "theirs")
    assert "private" not in str(request.headers)
    assert "authorization" not in request.headers


async def test_a_redirect_does_not_take_the_key_elsewhere(claude):
    with ScriptedModel() as elsewhere:
        await (await claude(Raw("", 307, {"Location": f"{elsewhere.url}/messages"}))).fault()
    assert not elsewhere.requests


async def test_thinking_goes_back_signed_while_the_conversation_only_grows(model, claude):
    chat = await claude(think("one") + call("look") + call("look", n=2), think("two") + say("So."), "ok")
    for _ in range(3):
        await chat.step()
    assert [thoughts(request) for request in model.requests] == [[], ["one"], ["one", "two"]]
    assert all(fits(request.body) for request in model.requests)


def new_prompt(chat):
    chat.messages[0] = ModelMessage("system", "Be thorough.")


def no_tools(chat):
    chat.tools = []


def shorter_result(chat):
    chat.messages[3] = replace(chat.messages[3], text="cut")


def shorter_arguments(chat):
    chat.messages[4].calls[0].arguments = {"at": "…"}


def masked_thought(chat):
    chat.messages[4].reply.extra["content"][0]["thinking"] = "[masked]"


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (new_prompt, []),
        (no_tools, []),
        (shorter_result, ["one"]),
        (shorter_arguments, ["one"]),
        (masked_thought, ["one"]),
    ],
)
async def test_after_a_change_only_thinking_that_still_holds_goes_back(model, claude, change, kept):
    chat = await claude(*(think(word) + call("look", at=word) for word in ("one", "two", "three")), "ok")
    await chat.step()
    await chat.step()
    change(chat)
    await chat.step()
    await chat.step()
    assert [thoughts(request) for request in model.requests[2:]] == [kept, [*kept, "three"]]


async def test_the_scripted_model_refuses_thinking_after_a_change(model, claude):
    chat = await claude(think("one") + call("look"), "ok")
    await chat.step()
    await chat.step()
    sent = model.requests[-1]
    refusal = model.respond(replace(sent, body=sent.body | {"system": "Another prompt."}))
    assert refusal.status == 400
    assert "bound to a different conversation" in model.violations.pop()


async def test_hidden_redacted_and_interleaved_thinking_goes_back_in_its_order(claude):
    hidden, redacted = (
        {"type": "thinking", "thinking": "", "signature": "s"},
        {"type": "redacted_thinking", "data": "d"},
    )
    content = [hidden, use("a"), redacted, use("b")]
    chat = await claude(whole(*content, {"type": "text", "text": " "}, stop_reason="tool_use"))
    done = await chat.ask()
    assert done.extra["content"] == content


async def test_unsigned_thinking_is_shown_and_not_sent_back(claude):
    done = await (await claude(whole({"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "4"}))).ask()
    assert (done.reasoning, done.text, done.extra) == ("hm", "4", {})


async def test_thinking_that_is_refused_all_the_same_is_left_out_from_then_on(model, claude):
    refusal = failure("invalid_request_error", "messages.1.content.0: Invalid `signature` in `thinking` block", 400)
    chat = await claude(think("old") + call("look"), refusal, think("new") + call("look"), "ok")
    for _ in range(3):
        await chat.step()
    assert [thoughts(request) for request in model.requests] == [[], ["old"], [], ["new"]]


async def test_a_fixed_budget_for_thinking_gives_way_in_a_loop_that_began_without(model, claude):
    chat = await claude(call("look"), "ok", params={"thinking": {"type": "enabled", "budget_tokens": 5000}})
    for _ in range(3):
        await chat.step()
    assert ["thinking" in request.body for request in model.requests] == [True, True, False, True]


async def test_each_request_reads_the_last_one_from_the_cache_however_many_calls_came_between(model, claude):
    chat = await claude(Reply(calls=[("look", {"n": n}) for n in range(30)]), "ok")
    first, second = (await chat.step()).usage, (await chat.step()).usage
    assert (first.cached_tokens, first.cache_write_tokens) == (0, model.requests[0].tokens)
    assert (second.cached_tokens, second.input_tokens) == (first.input_tokens, model.requests[1].tokens)


async def test_a_request_without_tools_pays_for_no_cache_write(claude):
    (chat := await claude("ok")).tools = []
    assert (await chat.ask()).usage.cache_write_tokens == 0


@pytest.mark.parametrize(
    ("mark", "usd_a_million"), [({"type": "ephemeral"}, 3.75), ({"type": "ephemeral", "ttl": "1h"}, 6), (False, 3)]
)
@pytest.mark.parametrize("price", [None, {"input": 3, "output": 15}], ids=["catalogue", "own price"])
async def test_a_cache_write_is_priced_by_how_long_it_is_kept(claude, mark, usd_a_million, price):
    chat = await claude("ok", name="claude-sonnet-4-5", price=price, params={"cache_control": mark})
    done = await chat.ask()
    expected = (done.usage.input_tokens * usd_a_million + done.usage.output_tokens * 15) / 1e6
    assert chat.endpoint.info.usd(done.usage, done.tariff) == pytest.approx(expected)


async def test_the_input_is_the_sum_of_its_three_parts(claude):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 9}
    done = await (await claude(whole(usage=usage | {"output_tokens_details": {"thinking_tokens": 7}}))).ask()
    assert done.usage == Usage(
        input_tokens=125, cached_tokens=100, cache_write_tokens=20, output_tokens=9, reasoning_tokens=7
    )


async def test_a_server_that_knows_no_cache_marks_gets_none(model, claude):
    await (
        await claude(failure("invalid_request_error", "cache_control: Extra inputs are not permitted", 400), "ok")
    ).ask()
    assert "cache_control" not in json.dumps(model.requests[1].body)


async def test_cut_arguments_arrive_cut(claude):
    cut = '{"path": "a", "only": "*.tm'
    done = await (await claude(Reply(calls=[("look", cut)], finish="length", thinking="hm"))).ask()
    assert (done.calls[0].arguments, done.finish, done.extra) == (cut, "length", {})


@pytest.mark.parametrize(("finish", "arguments"), [(None, {}), ("length", "")])
async def test_a_call_without_arguments_is_whole_unless_the_reply_was_cut(claude, finish, arguments):
    assert (await (await claude(Reply(calls=[("look", "")], finish=finish))).ask()).calls[0].arguments == arguments


@pytest.mark.parametrize(
    ("reason", "finish", "is_usable"),
    [
        ("stop_sequence", "stop", True),
        ("pause_turn", "length", True),
        ("model_context_window_exceeded", "length", True),
        ("refusal", "refused", True),
        ("schema_enforcement_failed", "stop", False),
    ],
)
async def test_each_stop_reason_has_its_meaning(claude, reason, finish, is_usable):
    done = await (await claude(Reply("So", finish=reason))).ask()
    assert (done.finish, not done.problem) == (finish, is_usable)


@pytest.mark.parametrize(
    ("sent", "kind"),
    [
        (Raw(events=[START, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}]), "transient"),
        (Raw(events=[START, {"type": "content_block_delta", "index": 7, "delta": {"text": "x"}}]), "transient"),
        (Reply("Half", finish="a_new_reason"), "transient"),
        *((failure(kind), "transient") for kind in ("overloaded_error", "api_error", "rate_limit_error")),
        *((failure(kind), "denied") for kind in ("authentication_error", "permission_error", "billing_error")),
        *((failure(kind), "rejected") for kind in ("invalid_request_error", "not_found_error")),
        (failure("overloaded_error", status=529), "transient"),
        (failure("request_too_large", status=413), "overflow"),
        (failure("invalid_request_error", "Your credit balance is too low", 400), "denied"),
        (failure("invalid_request_error", "prompt is too long: 210000 tokens > 200000 maximum", 400), "overflow"),
        (failure("invalid_request_error", "input and `max_tokens` exceed context limit: 9 + 8 > 10", 400), "overflow"),
        (failure("invalid_request_error", "Output blocked by content filtering policy", 400), "filtered"),
    ],
)
async def test_each_failure_is_sorted_into_its_kind(model, claude, sent, kind):
    assert (await (await claude(sent)).fault()).kind == kind
    assert len(model.requests) == 1


async def test_the_limit_on_a_reply_comes_down_to_the_models_own(model, claude):
    refusal = failure("invalid_request_error", "max_tokens: 32000 > 8192, which is the maximum allowed", 400)
    await (await claude(refusal, "ok", name="claude-sonnet-4-5")).ask()
    assert [request.body["max_tokens"] for request in model.requests] == [32000, 8192]


async def test_parameters_written_for_openai_keep_working(model, claude):
    await (await claude("ok", params={"max_completion_tokens": 99, "reasoning_effort": "low"})).ask()
    body = model.requests[0].body
    assert (body["max_tokens"], body["output_config"], fits(body)) == (99, {"effort": "low"}, True)


async def test_an_argument_whose_name_the_service_refuses_is_described_instead(model, claude):
    chat = await claude("ok")
    properties = {"$filter": {"type": "string"}, "top": {"type": "integer"}}
    chat.tools = [ToolSpec(name="query", description="", parameters={"type": "object", "properties": properties})]
    await chat.ask()
    [tool] = model.requests[0].body["tools"]
    assert list(tool["input_schema"]["properties"]) == ["top"]
    assert "$filter" in tool["description"]


async def test_blank_texts_are_never_sent(model, claude):
    chat = await claude(say("\n") + call("look"), "ok")
    await chat.step()
    chat.messages[-1].text = " "
    await chat.ask()
    assert len(blocks(model.requests[-1], "tool_result")) == 1


@pytest.mark.parametrize("name", ["temperature", "top_p", "top_k"])
async def test_a_parameter_that_anthropic_refuses_is_named_at_the_start(claude, name):
    with pytest.raises(PerdureError, match=f"refuses {name}"):
        await claude(name="claude-sonnet-5-5", params={name: 1})


async def test_a_gateway_that_refuses_a_temperature_is_asked_again_without_it(model, claude):
    assert (await (await claude("ok", "ok", params={"temperature": 0})).ask()).text == "ok"
    assert "temperature" not in model.requests[-1].body
    model.violations.clear()


async def test_the_image_of_a_failed_call_stands_after_the_results(model, claude):
    chat = await claude("ok")
    chat.messages.append(
        ModelMessage("assistant", "", reply := Said(calls=[ToolCall(id=n, tool="look") for n in "ab"]))
    )
    picture = Picture(Attachment(name="screen", ref="r", media_type="image/png"), "AAAA")
    chat.messages += [ModelMessage("tool", "no", call=each, images=[picture], failed=True) for each in reply.calls]
    await chat.ask()
    sent = [block["type"] for block in model.requests[-1].body["messages"][-1]["content"]]
    assert sent == ["tool_result", "tool_result", "text", "image", "text", "image"]
