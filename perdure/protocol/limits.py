"""Every fixed limit. Sizes that cross Temporal keep a payload well under its 2 MB."""

MAX_TASK_BYTES = 256_000
MAX_MESSAGE_BYTES = 64_000
MAX_PIN_BYTES = 2_000
MAX_PINS_AT_START = 32
MAX_AUTOMATIC_PINS = 8
MAX_ANSWER_BYTES = 256_000
MAX_REPLY_BYTES = 8_000_000
MAX_RESULT_BYTES = 32_000_000
MAX_ID_CHARS = 128
MAX_CALLS_PER_REPLY = 64
MAX_ARGUMENT_DEPTH = 32
MAX_DELEGATION_DEPTH = 5
MAX_ATTEMPTS = 5
MAX_REASKS = 3
MAX_OVERFLOWS = 3
MAX_UNKNOWN_NAME_STEPS = 3


def check_size(what: str, text: str, max_bytes: int) -> str:
    if (size := len(text.encode(errors="replace"))) > max_bytes:
        raise ValueError(
            f"{what} is {size:,} bytes, over the limit of {max_bytes:,}. Put the bulk in a file that the agent can read"
        )
    return text
