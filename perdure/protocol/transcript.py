"""The transcript: a chain of nodes, each with the entries that it adds.

Entries stand in the order in which things happened, and are neutral to any model API. They are also the run's
record, so some are never sent to a model. `context/view.py` turns them into messages.
"""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Tag, computed_field, model_validator

from . import older
from .budget import Usage
from .people import Sender
from .values import Json, Ref, Value

Effect = Literal["read", "idempotent", "once", "control"]
"""`control` is for built-in tools that only direct the loop. They run in order and need no claim."""
Outcome = Literal[
    "done",
    "empty",  # It found nothing.
    "duplicate",  # An earlier call with its key has done it.
    "rehearsed",  # A rehearsal has noted it, and its result is a stand-in.
    "failed",
    "unknown",  # It may have taken effect, although it did not succeed.
    "partly_done",  # A script or a child failed after some of its calls.
    "interrupted",
    "denied",
    "not_run",
    "put_off",  # An application makes it anew, once it has looked at the reads again.
]
SUCCESSES = ("done", "empty", "duplicate", "rehearsed")


class _Entry(Value):
    step: int = 0
    at: float = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kind(self) -> str:
        return "event" if isinstance(self, Happening) else type(self).__name__.lower()


class Attachment(Value):
    """An image or a document beside a text."""

    name: str = ""
    ref: Ref
    """Holds an image as base64, or a document's text."""
    media_type: Literal["image/png", "image/jpeg", "text/plain"] = "text/plain"
    width: int = 0
    height: int = 0

    @property
    def is_image(self) -> bool:
        return self.media_type != "text/plain"


class DeliveredFile(Value):
    """A file that a run has delivered. `Run.read_file` gives its content."""

    name: str
    size_bytes: int
    ref: Ref
    """Changes with its content."""


def with_files(files: list[DeliveredFile], later: list[DeliveredFile]) -> list[DeliveredFile]:
    """A later file replaces one of its name."""
    return list({each.name: each for each in [*files, *later]}.values())


class Prompt(_Entry):
    text: str
    cite: bool = False
    """Whether results are labelled with their call, so that the model can cite them."""
    basis: str = ""
    """A hash of the parts that come from the agent. A later turn gets a new prompt if those have changed."""
    day: str = ""
    """The date that it gives."""
    is_own: bool = False
    """Whether all of it is Perdure's or the owner's: it has no memory, and nothing from the workspace."""


class Said(_Entry, Sender):
    text: str
    source: Literal["task", "person", "perdure"] = "person"
    question: str = ""
    """Set on an answer. The model has it as its call's result, until compaction takes that away."""
    attachments: list[Attachment] = []
    follow_up: bool = False
    """Whether it came after the run had completed. It starts a turn, and is the task from there on."""
    lasting: Literal["", "fork", "firing", "note"] = ""
    """Set on a message of Perdure's that compaction keeps as it does a person's."""
    day: str = ""
    """The date that it gives, if it is Perdure's note of that."""
    holes: Ref = ""
    """Holds the `Holes` of a text that was made from a template. Only its fixed words are a person's."""


class Pin(_Entry, Sender):
    text: str
    source: Literal["person", "model", "extracted"] = "person"


class ToolCall(Value):
    """A call as it was asked for."""

    id: str
    tool: str
    arguments: Json = {}
    effect: Effect = "read"
    extra: Json = {}
    """What the model's server wants back with this call."""
    refusal: Literal["", "name", "arguments", "ungrounded", "blocked", "role"] = ""
    """Why the gate refused it."""
    applies: str = ""
    """The key of the rehearsed call that it makes for real."""


class Reply(_Entry):
    use: Literal["step", "partial", "discarded", "closing", "recap"] = "step"
    """A `recap` is what compaction keeps of the answer that ended a turn."""
    text: str = ""
    reasoning: str = ""
    calls: list[ToolCall] = []
    repairs: list[str] = []
    model: str = ""
    origin: str = ""
    """Names the server, model and API. Only that one gets `extra` back."""
    extra: Json = {}
    shape: Ref = ""
    """The request's tools and parameters. With the chain, they give the whole request."""
    prompt: str = ""
    """For a closing reply: the message that asked for it, which is no part of the context."""
    usage: Usage = Usage()
    withheld: list[Ref] = []
    """The images that this model was not sent."""
    is_repeat: bool = False
    """Whether it was discarded for making the call that had just worked. The next reply can only answer."""
    forgets_reasoning: bool = False
    """Whether the server refused the reasoning of earlier replies, which is then never sent again."""
    agent_version: str = ""
    """That of the agent which made its calls."""
    counted_tokens: int = 0
    reported_tokens: int = 0


class Action(_Entry, Sender):
    """A call that the model did not make itself: a person's, or, with no `who`, a script's."""

    call: ToolCall
    signal: str = ""


class Held(Value):
    """What a rehearsal knew of a call that it did not make."""

    key: str
    tool_version: str
    effect: Effect
    approvers: list[str] = []


class Result(_Entry):
    call: str = ""
    outcome: Outcome = "done"
    repeat: Literal["", "twin", "reused"] = ""
    """Set if it is another call's result: that of the same call in its reply, or of a read a moment ago."""
    text: str = ""
    ref: Ref = ""
    """Holds the text, unless that is short."""
    whole: Ref = ""
    """Holds all of a result that was too large to show."""
    chars: int = 0
    is_json: bool = False
    data: Ref = ""
    """Holds the structured form of a result that is shown as text, as an MCP server may give both."""
    untrusted: list[str] | bool | None = None
    """What strangers write of it, as its tool was declared."""
    note: str = ""
    seen: dict[str, str] = {}
    """What the call let the model know of each file, so that a later write cannot replace what it has not seen."""
    attachments: list[Attachment] = []
    files: list[DeliveredFile] = []
    """Those that the call delivered, or its child run."""
    masked: bool = False
    """Whether a secret in it was masked."""
    held: Held | None = None
    defaults: Json = {}
    """What a call with an effect got, or would get, for the arguments that it left out."""
    keep_chars: int | None = None
    """Set by compaction. Zero leaves a stub."""

    _from_older = model_validator(mode="before")(older.result_fields)

    @property
    def ok(self) -> bool:
        return self.outcome in SUCCESSES

    @property
    def ran(self) -> bool:
        """False if the call certainly never started."""
        return self.outcome not in ("duplicate", "denied", "not_run", "put_off")


class Stage(Value):
    """One stage of a run's plan."""

    title: str
    status: Literal["pending", "active", "done", "skipped"] = "pending"


class Plan(_Entry):
    stages: list[Stage]
    reason: str = ""


WOULD_ASK = "would ask"
"""The happening by which a rehearsal notes that a call needs approval. Its `reasons` say why."""
EDIT = "edit"
"""The happening by which one of a tool's `approvers` changes a call, which another must then approve."""
LIMIT_TRIED = "limit tried again"


class Happening(_Entry, Sender):
    """For the record only. Its `kind` is `event`."""

    what: str
    text: str = ""
    usage: Usage = Usage()
    call: str = ""
    """The call that it is about. Then the fields below hold the facts that `text` tells."""
    tool: str = ""
    remark: str = ""
    reasons: list[str] = []
    """Why the call needed approval."""
    why: str = ""
    """The reason that its approver gave."""
    arguments: Json | None = None
    """Those that an approval put in the place of the model's."""

    _from_older = model_validator(mode="before")(older.happening_fields)


class Order(_Entry, Sender):
    """What a person has told an application to do. Calls go by their keys."""

    rehearsal: str
    """Its uid."""
    chosen: list[str]
    skipped: list[str] = []
    also: list[str] = []
    """Those that are no longer skipped. Any other stays so, since its sender may not have known."""
    why: str = ""
    """The reason that its sender gave."""


class Compaction(_Entry):
    """The model's context starts afresh here, with `kept`."""

    kept: "list[Entry]"
    summary: str = ""
    set_aside_step: int | None = None
    """The last step that was left out for want of a summary."""
    pins: list[Pin] = []
    plan: list[Stage] = []
    skills: dict[str, Result] = {}
    """The skills that were loaded in steps that are no longer whole, by name."""
    mined: int = 0
    """How many of people's messages have been searched for pins."""
    before_tokens: int = 0
    after_tokens: int = 0
    usage: Usage = Usage()
    problem: str = ""


def _kind(entry: Any) -> str:
    return str(entry["kind"] if isinstance(entry, dict) else entry.kind)


Entry = Annotated[
    Annotated[Prompt, Tag("prompt")]
    | Annotated[Said, Tag("said")]
    | Annotated[Pin, Tag("pin")]
    | Annotated[Reply, Tag("reply")]
    | Annotated[Action, Tag("action")]
    | Annotated[Result, Tag("result")]
    | Annotated[Plan, Tag("plan")]
    | Annotated[Happening, Tag("event")]
    | Annotated[Order, Tag("order")]
    | Annotated[Compaction, Tag("compaction")],
    Discriminator(_kind),
]
Compaction.model_rebuild()


class Node(Value):
    parent: Ref = ""
    start: int = 0
    """How many entries come before this node's."""
    entries: list[Entry]


def calls_of(entry: Entry) -> list[ToolCall]:
    if isinstance(entry, Action):
        # A person's call is recorded before the gate has named its effect, so it counts as one that has one.
        return [entry.call.model_copy(update={"effect": "once"}) if entry.who else entry.call]
    return entry.calls if isinstance(entry, Reply) else []


def with_times(entries: list[Entry], start: float = 0) -> list[Entry]:
    """Formats 1 and 2 gave a result no time. Such an entry gets that of the one before it."""
    timed: list[Entry] = []
    for entry in entries:
        timed.append(entry if entry.at else entry.model_copy(update={"at": timed[-1].at if timed else start}))
    return timed


def edited_arguments(entries: list[Entry]) -> dict[str, Json]:
    """By call, the arguments that a person put in the place of the model's, and that passed the gate."""
    edits: dict[str, list[Json]] = {}
    for event in (entry for entry in entries if isinstance(entry, Happening)):
        if event.arguments is not None:
            edits.setdefault(event.call, []).append(event.arguments)
        elif event.what == "not approved" and edits.get(event.call):
            edits[event.call].pop()
    for result in (entry for entry in entries if isinstance(entry, Result) and entry.call not in edits):
        if (edit := older.edit_in(result.note)) is not None:
            edits[result.call] = [edit]
    return {call: each[-1] for call, each in edits.items() if each}


def calls_as_run(entries: list[Entry]) -> dict[str, ToolCall]:
    """By id, each with the arguments that a person gave it, if one did."""
    edited, calls = edited_arguments(entries), (call for entry in entries for call in calls_of(entry))
    return {call.id: call.model_copy(update={"arguments": edited.get(call.id, call.arguments)}) for call in calls}
