"""Every reply has a limit, and the limit that Perdure chose is never why a request fails."""

import pytest

from perdure.agent.model import ModelSettings
from perdure.testing import error


def limits(model):
    return [{k: v for k, v in request.body.items() if k.startswith("max_")} for request in model.requests]


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({}, {"max_tokens": 8192}),
        ({"context_window": 16_000}, {"max_tokens": 4000}),
        ({"context_window": 400_000, "api": "responses"}, {"max_output_tokens": 32_000}),
        ({"api": "text"}, {"max_tokens": 8192}),
        ({"max_reply_tokens": 50}, {"max_tokens": 50}),
        ({"max_reply_tokens": 50, "api": "anthropic"}, {"max_tokens": 50}),
        ({"params": {"max_completion_tokens": 9}}, {"max_completion_tokens": 9}),
    ],
)
async def test_a_reply_has_a_limit_that_follows_the_model(model, talk, settings, sent):
    await (await talk("ok", **settings)).ask()
    assert limits(model) == [sent]


@pytest.mark.parametrize(
    ("refusal", "then"),
    [
        ("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", {"max_completion_tokens": 32000}),
        ("max_tokens is too large: 32000. gpt-4o-2024-08-06 supports at most 16384 tokens", {"max_tokens": 16384}),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", {"max_tokens": 8192}),
        ("The maximum context length is 128000 tokens (100000 in the messages, 32000 in the completion)", {}),
        ("Request too large on tokens per min (TPM): Limit 30000, Requested 32050", {}),
    ],
)
async def test_a_server_that_refuses_our_limit_is_asked_again_at_once(model, talk, refusal, then):
    assert (await (await talk(error(400, refusal), "ok", context_window=128_000)).ask()).text == "ok"
    assert limits(model) == [{"max_tokens": 32_000}, then]


async def test_a_server_that_takes_no_limit_still_answers(model, talk):
    chat = await talk(error(400, "Unsupported parameter: max_output_tokens"), "ok", api="responses")
    assert (await chat.ask()).text == "ok"
    assert limits(model)[-1] == {}


def test_two_limits_are_refused():
    with pytest.raises(ValueError, match=r"both max_reply_tokens and params\.max_tokens"):
        ModelSettings(max_reply_tokens=5, params={"max_tokens": 9})
