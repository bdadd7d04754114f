"""Replies and refusals of particular providers, played from their documentation and their users' reports."""

import asyncio
import json
import threading

import pytest

from perdure.models.messages import wire_id
from perdure.protocol.budget import Usage
from perdure.testing import Raw, call, error, say, think
from perdure.tools.repairs import BrokenArguments, parse_arguments
from tests.helpers import delta, part, stream
from tests.models.conversation import Conversation

CALL = {"type": "function_call", "name": "look", "arguments": "{}", "call_id": "x"}


def message(text, phase=None):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], "phase": phase}


def completed(*output, **fields):
    return {"type": "response.completed", "response": {"output": list(output), **fields}}


def response(*output, **fields):
    return Raw(events=[completed(*output, **fields)])


# A wrong answer must not count


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ([message("The total is 5.", "commentary"), message("The total is 5.", "final_answer")], "The total is 5."),
        ([message("It is 5.", "final_answer"), message("Checking.", "commentary")], "It is 5."),
        ([message("Checking.", "commentary"), message("It is 5.")], "It is 5."),
        ([message("It is 5.", "final_answer")] * 2, "It is 5."),
        ([message("One."), message("Two.")], "One.\n\nTwo."),
        ([message("Checking.", "commentary"), CALL], "Checking."),
    ],
)
async def test_commentary_is_no_part_of_the_answer(talk, output, text):
    done = await (await talk(response(*output), api="responses")).ask()
    assert (done.text, done.problem) == (text, "")


async def test_commentary_alone_is_no_answer(talk):
    assert (await (await talk(response(message("I will check.", "commentary")), api="responses")).ask()).problem


@pytest.mark.parametrize("reason", ["insufficient_system_resource", "network_error", "abort", "OTHER"])
async def test_a_reason_that_is_no_known_ending_is_a_transient_fault(talk, reason):
    fault = await (await talk(stream(delta(content="The total"), finish=reason))).fault()
    assert fault.kind == "transient"
    assert reason in str(fault)


@pytest.mark.parametrize(
    ("reason", "finish"),
    [("eos", "stop"), ("STOP", "stop"), ("MAX_TOKENS", "length"), ("content_filter: RECITATION", "refused")],
)
async def test_other_words_for_an_ending_are_known(talk, reason, finish):
    assert (await (await talk(stream(delta(content="x"), finish=reason))).ask()).finish == finish


async def test_a_response_that_was_cancelled_is_no_answer(talk):
    cancelled = Raw({"output": [message("The total")], "status": "cancelled"})
    assert (await (await talk(cancelled, api="responses")).fault()).kind == "transient"


@pytest.mark.parametrize(
    "answer",
    [
        "The template ends its reasoning with </think> and then answers.",
        'Split the text at "</think>".',
        "The closing tag is: </think>\nNothing else.",
        "</think> closes the block.",
        "Like this:\n```\nsome thought\n</think>\n```\nThat is all.",
        "Use `text.split('</think>')[1]` here.",
    ],
)
async def test_an_answer_that_mentions_the_closing_tag_stays_whole(talk, answer):
    assert (await (await talk(answer)).ask()).text == answer


async def test_a_model_that_reasons_apart_has_no_reasoning_in_its_text(talk):
    assert (await (await talk(think("hm") + say("a\n</think>\nb"))).ask()).text == "a\n</think>\nb"


@pytest.mark.parametrize(
    "sent", ["So it is 4.\n</think>\n\nIt is 4.", "Right. </think> It is 4.", "</think>\nIt is 4."]
)
async def test_reasoning_that_the_prompt_opened_is_split_off(talk, sent):
    assert (await (await talk(sent)).ask()).text == "It is 4."


# A provider's stop


@pytest.mark.parametrize("code", ["misalignment_policy_violation", "invalid_prompt", "bio_policy", "cyber_policy"])
@pytest.mark.parametrize("form", [400, 403, 429, 500, "event", "failed"])
async def test_a_stop_by_policy_is_known_in_any_form(model, talk, code, form):
    forms = {
        "event": Raw(events=[{"type": "error", "code": code, "message": "Stopped."}]),
        "failed": Raw(events=[{"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}}]),
    }
    fault = await (await talk(forms.get(form) or error(form, code=code), api="responses")).fault()
    assert (fault.kind, len(model.requests)) == ("filtered", 1)
    assert code in str(fault)


# History that is refused


async def test_pieces_of_reasoning_go_back_merged_and_name_our_calls(model, talk):
    pieces = [
        {"type": "reasoning.text", "index": 0, "text": "Let"},
        {"type": "reasoning.text", "index": 0, "text": " me.", "signature": ""},
        {"type": "reasoning.encrypted", "index": 0, "id": "a", "data": "A"},
        {"type": "reasoning.text", "index": 0, "signature": "sig"},
        {"type": "reasoning.encrypted", "index": 0, "id": "b", "data": "B"},
        {"type": "reasoning.text", "index": 1, "text": "Next."},
    ]
    calls = [part("look", "{}", id=name, index=n) for n, name in enumerate("ab")]
    chat = await talk(stream(*(delta(reasoning_details=[each]) for each in pieces), delta(tool_calls=calls)), "ok")
    await chat.step()
    await chat.step()
    back = model.requests[1].messages[2]
    assert back["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "Let me.", "signature": "sig"},
        pieces[2] | {"id": wire_id("2.0")},
        pieces[4] | {"id": wire_id("2.1")},
        pieces[5],
    ]
    assert [each["id"] for each in back["tool_calls"]] == [wire_id("2.0"), wire_id("2.1")]
    assert set(back) == {"role", "content", "tool_calls", "reasoning_details"}


def deepseek(request):
    has_all = all("reasoning_content" in each for each in request.messages if each["role"] == "assistant")
    return (
        "ok" if has_all else error(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
    )


def gemini(request):
    is_signed = "skip_thought_signature_validator" in json.dumps(request.messages[2]["tool_calls"][0])
    return "ok" if is_signed else error(400, "Function call is missing a thought_signature in functionCall parts.")


def refuses_the_field(request):
    is_plain = "reasoning_content" not in json.dumps(request.body)
    return "ok" if is_plain else error(400, "property 'reasoning_content' is unsupported")


@pytest.mark.parametrize(
    ("name", "server", "refusals"),
    [
        ("deepseek-flash", deepseek, 0),
        ("gemini-3.8-flash", gemini, 0),
        ("my-alias", deepseek, 1),
        ("my-alias", gemini, 1),
        ("deepseek-flash", refuses_the_field, 1),
        ("other", refuses_the_field, 0),
    ],
)
async def test_a_model_can_take_over_in_mid_loop(model, talk, endpoint, name, server, refusals):
    chat = await talk(call("look"), server)
    await chat.step()
    chat.endpoint = await endpoint(name=name)
    await chat.ask()
    await chat.ask()
    assert len(model.requests) == 3 + refusals


async def test_reasoning_that_another_account_sealed_is_left_out_from_then_on(model, talk):
    def server(request):
        if "old" in json.dumps(request.body["input"]):
            return error(400, "It could not be verified.", code="invalid_encrypted_content")
        return response({"type": "reasoning", "encrypted_content": "new"}, CALL)

    chat = await talk(response({"type": "reasoning", "encrypted_content": "old"}, CALL), server, api="responses")
    for _ in range(3):
        await chat.step()
    sealed = [
        [i["encrypted_content"] for i in each.body["input"] if "encrypted_content" in i] for each in model.requests
    ]
    assert sealed == [[], ["old"], [], ["new"]]


async def test_a_refusal_that_forgetting_does_not_mend_is_reported(model, talk):
    chat = await talk(call("look"), error(400, "invalid signature"))
    await chat.step()
    assert (await chat.fault()).kind == "rejected"
    assert len(model.requests) == 3


@pytest.mark.parametrize(
    ("said", "kind", "window"),
    [
        ("Request too large for gpt-5 on tokens per min (TPM): Limit 10000, Requested 12000.", "overflow", 10000),
        ("Rate limit reached on tokens per min (TPM): Limit 10000, Used 9000, Requested 2000.", "transient", None),
    ],
)
async def test_a_request_above_a_whole_minutes_tokens_is_an_overflow(talk, said, kind, window):
    fault = await (await talk(error(429, said, code="rate_limit_exceeded"))).fault()
    assert (fault.kind, fault.window_tokens) == (kind, window)


# A sound reply must not be thrown away


@pytest.mark.parametrize("sent", ['{}{"page": 1}', '{"page": 1} {}', '{}{}{"page": 1}', '{"page": 1}{"page":1}'])
def test_an_empty_object_or_a_copy_beside_the_arguments_is_removed(sent):
    assert parse_arguments(sent, repairs := []) == {"page": 1}
    assert repairs


@pytest.mark.parametrize("sent", ['{}{"page": 1', '{}{"page": 1}{"page": 2}', '{"page": 1}{"page": true}', "{}[1]"])
def test_arguments_whose_meaning_is_in_doubt_stay_broken(sent):
    with pytest.raises(BrokenArguments):
        parse_arguments(sent, [])


def block(index, **fields):
    return {"type": "content_block_start", "index": index, "content_block": fields}


ENDING = [{"type": "message_delta", "delta": {"stop_reason": "end_turn"}}, {"type": "message_stop"}]
SUMMARY = {"type": "response.reasoning_summary_text.delta", "delta": "hm"}
REASONS_AGAIN = {"type": "response.output_item.added", "item": {"type": "reasoning"}}


@pytest.mark.parametrize(
    ("api", "before", "after"),
    [
        ("chat", [delta(reasoning_content="hm")], [delta(content="hi", finish="stop")]),
        ("responses", [SUMMARY], [completed(message("hi"))]),
        (
            "responses",
            [{"type": "response.output_text.delta", "delta": "So"}, REASONS_AGAIN],
            [completed(message("hi"))],
        ),
        ("anthropic", [block(0, type="thinking")], [block(1, type="text", text="hi"), *ENDING]),
        ("anthropic", [block(0, type="text", text="hi"), block(1, type="tool_use", name="look")], ENDING),
    ],
)
async def test_silent_reasoning_is_waited_for_as_a_first_token_is(model, endpoint, api, before, after):
    model.in_order(
        Raw(events=["".join(f"data: {json.dumps(e)}\n\n" for e in before), go_on := threading.Event(), *after])
    )
    chat, loop = Conversation(await endpoint(api=api, idle_timeout=0.3)), asyncio.get_running_loop()
    _, done = await chat.endpoint.complete([], chat.messages, lambda _: loop.call_later(0.6, go_on.set))
    assert done.text == "hi"


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
async def test_silence_in_mid_sentence_is_not(talk, api):
    assert "too long" in str(await (await talk(say("So").held(), api=api, idle_timeout=0.2)).fault())


# The bill

WRITTEN = {"input_tokens": 10_000, "output_tokens": 1000, "input_tokens_details": {"cache_write_tokens": 8000}}


@pytest.mark.parametrize(
    ("settings", "tier", "usd"),
    [
        ({}, None, 0.002 + 0.010 + 0.005),
        ({}, "priority", 0.034),
        ({"params": {"service_tier": "priority"}}, None, 0.034),
        ({"params": {"service_tier": "priority"}}, "default", 0.017),
        ({"params": {"service_tier": "flex"}}, "flex", 0.0085),
        ({"price": {"input": 1, "output": 5, "cache_write": 2}}, None, 0.023),
    ],
)
async def test_cache_writes_and_the_tier_that_served_are_priced(talk, settings, tier, usd):
    sent = response(message("hi"), usage=WRITTEN, service_tier=tier)
    chat = await talk(sent, api="responses", name="gpt-6.1-terra", **settings)
    done = await chat.ask()
    assert chat.endpoint.info.usd(done.usage, done.tariff) == pytest.approx(usd)


@pytest.mark.parametrize(
    ("name", "url", "is_known"),
    [
        ("deepseek-r1:8b", "http://127.0.0.1:11434/v1", False),
        ("deepseek-r1:8b", "https://models.example.com/v1", False),
        ("deepseek-r1", "http://ollama:11434/v1", False),
        ("codestral", "http://192.168.1.5:8000/v1", False),
        ("gpt-5", "http://127.0.0.1:4000/v1", True),
        ("deepseek-v4-pro", "https://gateway.example.com/v1", True),
    ],
)
async def test_a_model_on_ones_own_server_has_neither_the_hosted_price_nor_its_window(endpoint, name, url, is_known):
    info = (await endpoint(name=name, base_url=url)).info
    assert (info.usd(Usage()) is not None, info.window_tokens is not None) == (is_known, is_known)


def thinks_and_calls():
    return stream(delta(reasoning="Look "), delta(reasoning="first."), delta(tool_calls=[part("look", "{}")]))


async def test_ollama_gets_its_reasoning_back_with_the_results(model, talk):
    chat = await talk(thinks_and_calls(), "ok")
    await chat.step()
    await chat.step()
    assert model.requests[1].body["messages"][2]["reasoning"] == "Look first."


async def test_a_server_that_refuses_its_own_reasoning_is_not_sent_it_again(model, talk):
    refusal = error(400, "'messages.2' : for 'role:assistant' property 'reasoning' is unsupported")
    chat = await talk(thinks_and_calls(), refusal, thinks_and_calls(), "ok")
    for _ in range(3):
        await chat.step()
    assert ["Look first." in json.dumps(request.body) for request in model.requests] == [False, True, False, False]
