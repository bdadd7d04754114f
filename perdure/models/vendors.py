"""What differs between providers, as data."""

import re

OPENAI_URL = "https://api.openai.com/v1"
DEFAULT_MODEL = "gpt-6.1-terra"
DEFAULT_WINDOW_TOKENS = 8192
ANTHROPIC_URL = "https://api.anthropic.com"
DEFAULT_CLAUDE = "claude-sonnet-5-5"
CLAUDE_WINDOW_TOKENS = 200_000
"""The least that any Claude has, for one that is newer than the catalogue."""
MAX_REPLY_TOKENS = 32_000
DEFAULT_REPLY_TOKENS = 8192

REASONING_FIELDS = ("reasoning_content", "reasoning")
ECHOED_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
"""Sent back unchanged to the model that they came from, which refuses to go on without them. Others refuse them."""

UNCHECKED_SIGNATURE = "skip_thought_signature_validator"
"""What Gemini documents as the signature for a call that it did not make."""

FINISHES = {
    "stop": "stop stop_sequence stop_token tool_calls tool_call tool_use function_call eos eos_token eot end end_turn "
    "complete completed done finished normal",
    "length": "length model_length max_tokens max_output_tokens model_context_window_exceeded",
    "refused": "content_filter content_filtered refusal safety recitation blocklist prohibited_content spii sensitive "
    "guardrail_intervened",
}
"""The values of `finish_reason` that end a reply. Any other means that the server broke it off."""
ERROR_STATUSES = {"billing_error": 402, "permission_error": 403, "not_found_error": 404, "request_too_large": 413}
"""Inside a stream, Anthropic's errors have only a type."""

SWAPPED_PARAMS = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
SAMPLING_PARAMS = ("temperature", "top_p", "top_k")
"""Anthropic refuses them, whatever their value. Other servers of its API take them."""
PLAIN_REASONING = "messages.reasoning"
"""Its name among the dropped fields. Ollama wants it back, and Groq has refused it."""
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
    "exceed context limit",
)
OVER_RATE = _any_of("request too large")
"""One request is more than the account may send in a minute, so waiting does not help."""
STATED_WINDOW = _any_of(
    r"maximum (?:context|model) length (?:is|of) ([\d,]+)",
    r"([\d,]+) maximum",
    r"n_ctx\W+(\d+)",
    r"context size \((\d+)",
    r"tokens allowed \((\d+)",
    r"input length should be \[\d+, ?(\d+)",
    r"token limit: (\d+)",
    r"context limit: \d+ \+ \d+ > (\d+)",
    r"limit:? ([\d,]+), requested",
)
REPLY_LIMIT = re.compile(r"max_(?:completion_|output_)?tokens|max_?[oO]utput_?[tT]okens")
COUNTS_REPLY = _any_of(REPLY_LIMIT.pattern, "max_new_tokens", r"\d in the (completion|output)", r"\d output tokens")
"""In an overflow: the room that was asked for the reply is part of the sum."""
NO_CREDIT = _any_of(
    "insufficient_quota", "insufficient.balance", "arrearage", "exceeded_current_quota_error", "credit balance"
)
SPENT = _any_of("enforced_spend_limit_reached", "prepayment credits are depleted", "specified .{0,10}API usage limits")
"""These come with the status of a rate limit, or of a bad request."""
PER_MINUTE = _any_of("retryDelay", "per.?minute", "throttling", "allocated quota", r"model-studio", r"\b[TR]PM\b")
"""DashScope and Gemini use the words of billing for limits that pass by themselves."""
BAD_KEY = _any_of("invalid_api_key", "api.key.(not.valid|invalid)", "authentication_error")
MODEL_MISTAKE = _any_of("tool_use_failed", "error parsing tool call")
FILTERED = _any_of("content_filter", "content_policy", "data_inspection_failed")
POLICY_CODE = _any_of("policy_violation$", "^(bio|cyber|safety|usage)_policy$", "^invalid_prompt$", "^content_filter$")
POLICY_MESSAGE = _any_of(
    r"\w_policy_violation",
    "(input|prompt|request) was flagged",
    "content filtering policy",
    "content exists risk",
    "prohibited_content",
)
"""With `POLICY_CODE`: the provider has stopped this conversation, whatever status it gives."""
BAD_REASONING = _any_of(
    "encrypted.content",
    "signature",
    "`(redacted_)?thinking`",
    r"\brs_\w+",
    "reasoning_(content|details)",
    "reasoning.{1,6}item",
)
REFUSES_REASONING = _any_of(r"'reasoning' is unsupported", r"(messages|assistant)\S{0,20}\breasoning\b")
NEEDS_THINKING = _any_of("must start with a thinking block", "expected `thinking`")
WANTS_PLACEHOLDER = {
    "reasoning_content": _any_of("deepseek-(v[4-9]|flash|reasoner)", "kimi-k"),
    "thought_signature": _any_of("(models/)?gemini-[3-9]"),
}
"""Models that refuse another model's calls without this field. Under other names, their refusal shows it."""
IS_MISSING = _any_of("missing", "passed back", "required")
IS_UNKNOWN = _any_of("unsupported", "not (permitted|supported|allowed)", "unknown", "unrecognized", "unexpected")
HOSTED_ONLY = _any_of(
    r"(gpt-|o)\d", "chatgpt", "claude", "gemini", "grok", "sonar", "deepseek-(chat|reasoner|flash)", "[^:]*-latest$"
)
"""Nobody has these models' weights, so a local server that offers one is a gateway to its provider."""
NEVER_THINKS_IN_TEXT = _any_of(r"(\w+/)?((gpt-|o)\d|claude|gemini)")
OWN_WEIGHTS = _any_of(r":(latest|[\dx.]+[bm]\b|q\d)", "gguf")
"""How Ollama and llama.cpp name models."""
TEXT_ONLY = _any_of(r"deepseek-(chat|reasoner|r1)", r"gpt-(3\.5|oss)", r"\bo[13]-mini", "smollm")
"""Models that take no images. The catalogue of prices and windows does not say."""
NEEDS_RAILS = _any_of("smollm3")
"""Models that were measured to finish more tasks on them."""
REFUSES_RAILS = _any_of("response_format", "json.schema", "grammar")
IMAGE_TROUBLE = _any_of("image", "multimodal", "vision")
"""Ollama and llama.cpp refuse an image with status 500."""
NEEDS_RESPONSES = _any_of("/v1/responses")
BAD_REQUEST = _any_of("invalid_request", "bad_?request", "invalid_argument", "model_not_found")
RETRY_DELAY = re.compile(r"retryDelay\W+([\d.]+)s")
LEAKED_CALL = _any_of(r"<tool_call>", r"\[TOOL_CALLS\]", r"<function=\w", r"<[|｜]tool.calls?.(section.)?begin")
NAME_DEBRIS = _any_of(r"<\|.*", r"^(?:functions?|tools?|default_api)[.:/]", r":\d+$", r"\(.*\)$", r"</?\w+>")
