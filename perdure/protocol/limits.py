"""Every fixed limit. Sizes that cross Temporal keep a payload well under its 2 MB."""

MAX_TASK_BYTES = 256_000
"""Bytes in a task. More is refused."""
MAX_MESSAGE_BYTES = 64_000
"""Bytes in a person's message, answer or arguments. More is refused."""
MAX_PIN_BYTES = 2_000
"""Bytes in a person's pin. More is refused."""
MAX_PINS_AT_START = 32
"""Pins given with a task. More are refused."""
MAX_AUTOMATIC_PINS = 8
"""Pins from the model and from extraction. The oldest give way."""
MAX_ANSWER_BYTES = 256_000
"""Bytes in the `answer` of a status. `export` has the rest."""
MAX_REPLY_BYTES = 8_000_000
"""Characters in a reply. A stream that goes on is a fault of the server."""
MAX_RESULT_BYTES = 32_000_000
"""Bytes in a result, and in a file to read or deliver. A result is cut there, and a command is ended."""
MAX_SNAPSHOT_FILES = 50_000
"""Files and folders in a snapshot. With more, it has only the files that the call names."""
MAX_SNAPSHOT_BYTES = 500_000_000
"""Bytes in a snapshot. With more, it has only the files that the call names."""
MAX_SNAPSHOT_FILE_BYTES = 10_000_000
"""Bytes in one file of a snapshot. A larger one is left out."""
MAX_COPY_FILES = 200_000
"""Files and folders in a folder that a rehearsal or `workspace_from` copies. With more, the run does not start."""
MAX_COPY_BYTES = 4_000_000_000
"""Bytes in such a folder. With more, the run does not start."""
MAX_PREPARE_SECONDS = 1_800
"""Seconds for cloning `workspace_from`, and again for `prepare`. With more, the run does not start."""
MAX_IMAGE_PIXELS = 64_000_000
"""Pixels in an image. More are refused."""
MAX_ATTACHMENTS = 20
"""Files attached to a task, and images in one result. More are refused."""
MAX_DELIVERED_FILES = 50
"""Files that a run delivers. More are refused."""
MAX_FILE_NAME_BYTES = 200
"""Bytes in a delivered file's name. More are refused."""
MAX_DOCUMENT_BYTES = 250_000_000
"""Bytes in a PDF, or in an unpacked xlsx or docx file. More is refused."""
MAX_DOCUMENT_MEMORY_BYTES = 1_000_000_000
"""Bytes of memory for reading one document, on Linux. One that needs more is refused."""
MAX_DOCUMENT_SECONDS = 60
"""Seconds for reading one document. One that needs more is refused."""
MAX_FETCH_BYTES = 32_000_000
"""Bytes that `fetch_url` takes from a server, once unpacked. More is refused."""
MAX_FETCH_SECONDS = 60
"""Seconds for one download by `fetch_url`, with its redirects. A slower one fails."""
MAX_FETCH_REDIRECTS = 10
"""Redirects that `fetch_url` follows. With more, it fails."""
MAX_BACKGROUND_BYTES = 4_000_000
"""Bytes of a background command's output on disk. The oldest half gives way."""
MAX_BACKGROUND_COMMANDS = 16
"""Background commands that one run has going at once. More are refused."""
MAX_REMEMBERED_SIGNALS = 2_000
"""Ids of signals from Temporal's own tools that a run knows again. Perdure's commands have no such limit."""
MAX_BATCH_ROWS = 100_000
"""Rows in a batch. More are refused."""
MAX_BATCH_CELLS = 2_000_000
"""Rows times columns in a batch. More are refused."""
MAX_BATCH_BYTES = 32_000_000
"""Bytes in a batch's file. More is refused."""
MAX_BATCH_PARALLEL = 200
"""Rows of a batch that `--parallel` may let work at once."""
MAX_BATCH_NAME_CHARS = 100
"""Characters in a batch's name. More are refused."""
MAX_EVENT_KEY_CHARS = 200
"""Characters in an outside event's key. More are refused."""
MAX_EVENT_BYTES = 64_000
"""Bytes in an outside event's JSON. More is refused."""
MAX_EVENT_DAYS = 7
"""Days for which an event is kept while no call waits for it."""
MAX_LABELS = 16
"""Labels on a run. More are refused."""
MAX_LABEL_CHARS = 200
"""Characters in a label's value. More are refused."""
MAX_ID_CHARS = 128
"""Characters in a run's id. More are refused."""
MAX_CALLS_PER_REPLY = 64
"""Calls in a reply. With more, none runs and the model is asked again."""
MAX_NOT_DONE = 100
"""Calls that a status lists as `not_done`. `effects` has the rest."""
MAX_ARGUMENT_DEPTH = 32
"""Levels of nesting in arguments and structured answers. More count as broken."""
MAX_DELEGATION_DEPTH = 5
"""Levels of child runs that `max_depth` may allow."""
MAX_ATTEMPTS = 5
"""Attempts of one request or call."""
MAX_NOTICE_ATTEMPTS = 160
"""Attempts to bring a notice to one `[[notify]]` target, which take about a day."""
MAX_FIRINGS_KEPT = 1_000
"""Past firings that a schedule keeps. The oldest give way, and their runs stay."""
MAX_DELIVERY_BYTES = 5_000_000
"""Bytes in a webhook that a trigger takes. More is refused."""
MAX_DELIVERIES_A_MINUTE = 1_000
"""New deliveries to one trigger in a minute of the clock. More are refused."""
MAX_DELIVERIES_WAITING = 10_000
"""Deliveries of one trigger that have yet to reach a run, checked at each hundredth. More are refused."""
MAX_DELIVERIES_KEPT = 1_000
"""Past deliveries that a trigger keeps, and as many failed ones. The oldest give way, and their runs stay."""
MAX_SIGNATURE_AGE_SECONDS = 300
"""Seconds between the time that a webhook's signature gives and the web server's. With more, it is refused."""
MAX_SLOTS = 1_000
"""Requests and calls that a worker has under way for one agent. More queue."""
MAX_REASKS = 3
"""Times in a row that an unusable reply is asked for again."""
MAX_PAID_FAULTS = 3
"""Times in a row that a run comes back to a model whose replies break off, and are paid for."""
MAX_OVERFLOWS = 3
"""Compactions in a row after overflow errors."""
MAX_UNKNOWN_NAME_STEPS = 3
"""Steps in a row with only unknown tool names."""
MAX_BODY_BYTES = 1_000_000
"""Bytes in the body of any other request to `perdure web`. More is refused."""
MAX_PAGE_RUNS = 200
"""Runs on one page of the HTTP API. More are refused."""
MAX_STREAMS = 500
"""Event streams that one `perdure web` has open. More are refused."""


def check_size(what: str, text: str, max_bytes: int) -> str:
    if (size := len(text.encode(errors="replace"))) > max_bytes:
        raise ValueError(
            f"{what} is {size:,} bytes, over the limit of {max_bytes:,}. Put the bulk in a file that the agent can read"
        )
    return text


def check_event_key(key: str) -> str:
    if not (isinstance(key, str) and 0 < len(key) <= MAX_EVENT_KEY_CHARS and key.isprintable() and key == key.strip()):
        raise ValueError(
            f"An event's key is a text of 1 to {MAX_EVENT_KEY_CHARS} printable characters, with no space at either end"
        )
    return key
