"""What differs between providers, as data."""

import re

OPENAI_URL = "https://api.openai.com/v1"
DEFAULT_MODEL = "gpt-6.1-terra"
DEFAULT_WINDOW_TOKENS = 8192

REASONING_FIELDS = ("reasoning_content", "reasoning")
ECHOED_FIELDS = ("reasoning_content", "reasoning_details", "extra_content")
"""Sent back unchanged to the model that they came from, which refuses to go on without them. Others refuse them."""

SWAPPED_PARAMS = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
OPTIONAL_FIELDS = ("stream_options", "include")
"""Ours to drop when a server refuses them."""


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


OVERFLOW = _any_of(
    "context_length_exceeded",
    "maximum context length",
    "exceed_context_size_error",
    "exceeds the (available )?context (size|window)",
    "prompt is too long",
    "input token count",
    "reduce the length",
    "range of input length",
    "exceeded model token limit",
    "maximum model length",
)
STATED_WINDOW = _any_of(
    r"maximum (?:context|model) length (?:is|of) ([\d,]+)",
    r"([\d,]+) maximum",
    r"n_ctx\W+(\d+)",
    r"context size \((\d+)",
    r"tokens allowed \((\d+)",
    r"input length should be \[\d+, ?(\d+)",
    r"token limit: (\d+)",
)
NO_CREDIT = _any_of("insufficient_quota", "insufficient.balance", "arrearage", "exceeded_current_quota_error")
PER_MINUTE = _any_of("retryDelay", "per.?minute", "throttling", "allocated quota", r"model-studio", r"\b[TR]PM\b")
"""DashScope and Gemini use the words of billing for limits that pass by themselves."""
BAD_KEY = _any_of("invalid_api_key", "api.key.(not.valid|invalid)", "authentication_error")
MODEL_MISTAKE = _any_of("tool_use_failed", "error parsing tool call")
FILTERED = _any_of("content_filter", "content_policy", "data_inspection_failed")
TEXT_ONLY = _any_of(r"deepseek-(chat|reasoner|r1)", r"gpt-(3\.5|oss)", r"\bo[13]-mini", "smollm")
"""Models that take no images. The catalogue of prices and windows does not say."""
IMAGE_TROUBLE = _any_of("image", "multimodal", "vision")
"""Ollama and llama.cpp refuse an image with status 500."""
NEEDS_RESPONSES = _any_of("/v1/responses")
BAD_REQUEST = _any_of("invalid_request", "bad_?request", "invalid_argument", "model_not_found")
RETRY_DELAY = re.compile(r"retryDelay\W+([\d.]+)s")
LEAKED_CALL = _any_of(r"<tool_call>", r"\[TOOL_CALLS\]", r"<function=\w", r"<[|｜]tool.calls?.(section.)?begin")
NAME_DEBRIS = _any_of(r"<\|.*", r"^(?:functions?|tools?|default_api)[.:/]", r":\d+$", r"\(.*\)$", r"</?\w+>")
