"""The agent file as typed objects. Each key's description is also its entry in the reference."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from string import Template
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from perdure.errors import PerdureError
from perdure.hosts import checked_pattern
from perdure.masking import SECRET_NAME
from perdure.protocol.budget import Budget, Count, Dollars
from perdure.protocol.limits import MAX_DELEGATION_DEPTH, MAX_SLOTS
from perdure.protocol.notices import Topic
from perdure.protocol.people import check_role
from perdure.protocol.quotas import read_quotas
from perdure.protocol.run_labels import OWN_LABELS, check_label_name
from perdure.protocol.state import Timing
from perdure.protocol.text import Seconds, SecondsOrZero
from perdure.protocol.values import Json, digest

from .keys import is_foreign, is_loopback, is_same_server, providers_of
from .model import ModelSettings
from .notify import NotifySettings
from .slack import SlackSettings
from .table import Rate, Table, Url


def _checked_limit(limit: Any) -> Any:
    return limit if limit is None or read_quotas(limit) else None


def _checked_name(name: str) -> str:
    if not 0 < len(name) <= 100 or not name.isprintable() or name != name.strip():
        raise ValueError("must be 1 to 100 printable characters, with no space at either end")
    return name


def _checked_source(source: Any) -> Any:
    if re.match(r"https?://[^/]*@|\w+://[^/@]*:[^/]*@", str(source)):
        raise ValueError("must have no login, which each run could read. Give that to git's credential helper")
    return str(source) if isinstance(source, Path) else source


def _folder_name(run_id: str) -> str:
    """A colon parts the entries of PATH, so many tools refuse it. Two ids must still not share a folder."""
    stamped = re.sub(r"(?<=\dT\d\d):(\d\d):(?=\d\d)", r"-\1-", run_id)
    plain = re.sub(r"[/\\:]|^\.", "_", stamped)
    return plain if plain == stamped else f"{plain}-{digest(run_id, chars=6)}"


Check = Callable[[str], Any]


class BudgetSettings(Budget):
    model_config = ConfigDict(use_attribute_docstrings=True)

    steps: Count = 90
    """Model replies, not counting refunded steps and the closing summary."""
    tokens: Count | None = None
    """Input and output together."""
    usd: Dollars | None = None
    """Needs a known price."""
    time: Seconds | None = None
    """Active time. Waiting for a person does not count."""
    per: Literal["run", "turn"] = "run"
    """With `turn`, each follow-up starts with the full limits."""
    usd_per_day: Dollars | None = None
    """For all runs of this agent together, by the UTC day. A run that meets it waits for the next day."""
    on_exhausted: Literal["finish", "wait"] = "finish"
    """End with a summary, or wait for a person to add more."""


class ContextSettings(Table):
    compact_at: float = Field(0.5, gt=0, le=1)
    """The share of the window at which compaction starts."""
    keep_steps: int | None = Field(None, ge=1)
    """Turns on the sliding window: this many steps stay whole."""


class GuardSettings(Table):
    approve: list[str] = []
    """Tools that always need approval."""
    shell: Literal["ask_risky", "ask_irreversible", "ask_always", "allow"] = "ask_risky"
    """Which commands need approval. `ask_irreversible` asks only about what `undo` could not bring back."""
    allow: list[str] = []
    """Commands that never need approval, such as `"make clean"` or `"git restore *"`."""
    sandbox: bool | Literal["auto"] = "auto"
    """Whether commands run in the sandbox. `auto` is wherever bubblewrap works, and `true` needs it."""
    allow_hosts: list[Annotated[str, AfterValidator(checked_pattern)]] = []
    """Hosts that commands and `fetch_url` may reach unasked, such as `"*.example.com"` or `"10.0.0.5:8080"`."""
    known: list[str] = []
    """Targets that never need approval, whoever supplied them, such as `"*@example.com"`."""
    pass_env: list[str] = []
    """Variables that commands and MCP servers get, besides the known harmless ones. Never a model's key."""
    stall_steps: int = Field(5, ge=1)
    """Steps without progress that make a stall."""
    on_stall: Literal["wait", "finish"] = "wait"
    """Wait for a person, or end as `blocked`."""
    on_unknown_effect: Literal["wait", "tell_model"] = "wait"
    """Who deals with a call whose outcome is unknown."""
    max_failed_steps: int = Field(5, ge=1)
    """Steps in a row with only failed calls that end the run."""
    nudges: int = Field(3, ge=0)
    """How often an answer is sent back that follows a failed call, or only writes a call out. 0 for never."""
    wait_timeout: SecondsOrZero | None = None
    """How long a run waits for a person. Time never approves. 0 suits CI: nobody is asked."""
    remind_every: Seconds | None = None
    """How often the notice of a wait is sent again."""


class ToolSettings(Table):
    effect: Literal["read", "idempotent", "once"] | None = None
    """Replaces the tool's own."""
    approval: bool | None = None
    """Replaces the tool's own, as for an MCP tool that says it is destructive."""
    approvers: list[Annotated[str, AfterValidator(check_role)]] | None = Field(None, min_length=1)
    """Roles. Each call then needs the approval of someone who has one, and who did not ask for it."""
    limit: Annotated[Any, AfterValidator(_checked_limit)] = None
    """Such as `{ cents = 500_000, per = "day" }` or `{ calls = 20, per = "run" }`, also `"month"`. Or a list."""
    timeout: Seconds | None = None
    """Replaces the tool's own."""
    rate: Rate | None = None
    """Calls, such as `"10/s"`, across all runs and workers."""
    reuse: bool | None = None
    """`true` lets a repeated read reuse its result. `false` is for clocks and polls."""
    grounded: list[str] | dict[str, list[str]] | None = None
    """Parameters whose values must come from a person or a record, or `{ iban = ["find_vendor"] }` from those tools."""
    untrusted: list[str] | bool | None = None
    """Fields of its result that strangers write. `true` means all of it, and `false` none, not even its prose."""
    setup: str | None = None
    """For `terminal`: runs before each command, as in `"source .venv/bin/activate"`."""


class McpSettings(Table):
    command: list[str] | None = Field(None, min_length=1)
    """Starts a server that speaks over stdio, in the agent file's folder."""
    url: Url | None = None
    """A server that speaks streamable HTTP."""
    env: dict[str, str] = {}
    """Variables for the command. `$NAME` in a value is taken from the worker's environment."""
    headers: dict[str, str] = {}
    """Headers for the URL, with `$NAME` likewise."""
    tools: list[str] | None = Field(None, min_length=1)
    """The tools to offer, by name or by a pattern such as `get_*`. Default: all."""
    start_timeout: Seconds = 60
    """How long the server may take to answer at first."""

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("needs either command or url")
        return self


class MemorySettings(Table):
    scope: Annotated[str, AfterValidator(check_label_name)] | None = None
    """A label, such as `"customer"`, within whose value memories stay. Or `"agent"`, to share them among all runs."""

    @property
    def label(self) -> str | None:
        return None if self.scope == "agent" else self.scope

    def parting(self, labels: Mapping[str, str], inherited: Iterable[str] = ()) -> list[str]:
        """The labels that keep a run apart from others. If nobody has said which do, all of the user's do."""
        named = {*inherited, *filter(None, [self.label])}
        return sorted(named if named or self.scope else labels.keys() - OWN_LABELS)


class DelegateSettings(Table):
    agents: list[Any] = []
    """Specialists to delegate to by name: agent files or, in Python, `Agent` objects."""
    max_children: int = Field(3, ge=1)
    """Child runs at once. The rest queue."""
    max_depth: int = Field(1, ge=1, le=MAX_DELEGATION_DEPTH)
    """Levels of child runs."""


class CodeSettings(Table):
    timeout: Seconds = 10
    """Computing time for a script, not counting its calls."""
    max_memory_mb: int = Field(128, ge=1)
    """Memory for a script."""
    max_calls: int = Field(100, ge=1)
    """Tool calls for a script."""
    max_refunds: int = Field(20, ge=0)
    """Steps of one run that are refunded."""


class WorkerSettings(Table):
    slots: int | None = Field(None, ge=1, le=MAX_SLOTS)
    """Requests and calls that one worker has under way for this agent. By default, as many as it keeps up with."""


class Agent(Table):
    """An agent. Each table of the agent file is a keyword that takes a dict."""

    name: Annotated[str, AfterValidator(_checked_name)] = "default"
    """Also the task queue. An agent with no name has a queue that belongs to its folder."""
    description: str = ""
    """What another agent is told of this one, if it may delegate to it."""
    instructions: str = ""
    """Added to the system prompt."""
    tools: list[Any] = ["files", "terminal", "plan", "ask"]
    """Sets (also `web`, `deliver`, `sleep`, `memory`, `delegate`, `code`), `.py` files, or single tools."""
    workspace: Path = Path()
    """The folder that tools work in. May contain `{run_id}`."""
    workspace_from: Annotated[str, BeforeValidator(_checked_source)] | None = None
    """A git repository, by its folder or URL, or any folder. Each run's workspace starts as a clone or copy of it."""
    prepare: str | None = None
    """A command that runs once in each run's new workspace, such as `"make install"`."""
    snapshots: bool = True
    """Whether an agent with file or shell tools records its workspace, for `diff` and `undo`."""
    skills: list[Path] = []
    """Folders of skills, besides the workspace's `.agents/skills`."""
    plan_first: bool = False
    """Whether the first step must make a plan."""
    max_stages: int = Field(4, ge=1, le=32)
    """Stages in a plan."""
    review: Literal["off", "reflect", "cited", "strict"] = "off"
    """How an answer is checked before it counts."""
    checks: list[str | Check] = []
    """Your own checks of the answer, as `"file.py:function"` or, in Python, functions."""
    max_objections: int = Field(2, ge=0)
    """How often an answer is sent back."""
    output_schema: Path | Json | type[BaseModel] | None = None
    """A JSON Schema file or, in Python, a pydantic model, for the answer."""
    notify: list[NotifySettings] = []
    slack: SlackSettings | None = None
    model: ModelSettings = Field(default_factory=ModelSettings)
    utility_model: ModelSettings | None = None
    embedding_model: ModelSettings | None = None
    fallback_model: list[ModelSettings] = []
    budget: BudgetSettings = Field(default_factory=BudgetSettings)
    context: ContextSettings = Field(default_factory=ContextSettings)
    guard: GuardSettings = Field(default_factory=GuardSettings)
    tool: dict[str, ToolSettings] = {}
    mcp: dict[str, McpSettings] = {}
    memory: MemorySettings = Field(default_factory=MemorySettings)
    delegate: DelegateSettings = Field(default_factory=DelegateSettings)
    code: CodeSettings = Field(default_factory=CodeSettings)
    timing: Timing = Field(default_factory=Timing)
    worker: WorkerSettings = Field(default_factory=WorkerSettings)
    folder: Path = Field(default_factory=Path.cwd)
    """What relative paths start from. For a file, its folder."""
    _file: Path | None = None

    @model_validator(mode="after")
    def _needs_own_workspaces(self) -> Self:
        if (self.workspace_from or self.prepare) and not self.has_own_workspaces:
            raise ValueError('workspace_from and prepare need a folder for each run: workspace = "runs/{run_id}"')
        return self

    @property
    def has_own_workspaces(self) -> bool:
        """Whether each run has a folder of its own."""
        return "{run_id}" in str(self.workspace)

    @property
    def file(self) -> Path | None:
        """The file that it was loaded from."""
        return self._file

    @property
    def project(self) -> str:
        """Tells an agent that has no name from those of other folders and files. Empty for one that has."""
        file = [self.file.name] if self.file and self.file.stem != "agent" else []
        return "" if "name" in self.model_fields_set else digest(str(self.folder.resolve()), *file, chars=8)

    @property
    def queue(self) -> str:
        """The task queue that its runs are started on."""
        return f"{self.name}@{self.project}" if self.project else self.name

    def path(self, relative: Path | str) -> Path:
        """A path of the agent file's, made absolute."""
        return (self.folder / Path(relative).expanduser()).resolve()

    def workspace_of(self, run_id: str) -> Path:
        """The folder that this run works in. One that has the very id as its name is taken if it is there."""
        # Temporal allows any id, so one from there could try to climb out.
        exact, plain = (
            self.path(str(self.workspace).replace("{run_id}", name))
            for name in (re.sub(r"[/\\]|^\.", "_", run_id), _folder_name(run_id))
        )
        return exact if exact == plain or exact.is_dir() else plain

    def check_labels(self, labels: Mapping[str, str], inherited: Collection[str] = ()) -> None:
        """Raises `PerdureError` if a run with these labels must not start. `inherited` are its ancestors' scopes."""
        if (name := self.memory.label) and name not in labels:
            raise PerdureError(f"The memory of {self.name} is scoped by {name}, so a run needs --label {name}=VALUE.")
        remembers = any(entry in ("memory", "remember", "recall") for entry in self.tools)
        if remembers and not (self.memory.scope or inherited) and (names := self.memory.parting(labels)):
            raise PerdureError(
                f"{self.name} has memory, and this run has the label {names[0]}. Say whose memories it may see: under "
                f'[memory], scope = "{names[0]}" keeps each value apart, and scope = "agent" shares them all.'
            )

    def notify_on(self, is_child: bool) -> list[Topic]:
        """The events that some target hears of. The end of a child is its parent's business."""
        heard = get_args(Topic) if self.slack else [event for target in self.notify for event in target.on]
        events = {event for event in heard if event == "waiting" or not is_child}
        # Reminders go on with no target too, since one may be added during the wait.
        return sorted(events | {"waiting"} if self.guard.remind_every else events)

    def key_names(self) -> list[str]:
        """The variables that hold this agent's credentials, whatever they are called."""
        sent = [value for server in self.mcp.values() for value in server.headers.values()]
        sent += [v for server in self.mcp.values() for name, v in server.env.items() if SECRET_NAME.search(name)]
        named = [name for value in sent for name in Template(value).get_identifiers()]
        named += [name for target in self.notify for name in target.variables()]
        named += [self.slack.bot_token_env, self.slack.app_token_env] if self.slack else []
        return [self._beside_main(model).key_name() for model in self.all_models()] + named

    def located(self, model: ModelSettings) -> ModelSettings:
        """A model with no server of its own is on the main model's. Another provider's key may not follow it there."""
        located = self._beside_main(model)
        key = located.key_name()
        url = None if model.base_url else located.base_url or os.environ.get(located.url_name())
        if url and not providers_of(key) & providers_of(self.model.key_name()) and is_foreign(key, url):
            raise PerdureError(
                f"{model.name or 'A model'} has no base_url, so the key in {key} would go to the main model's server. "
                "Give it the base_url that the key is for."
            )
        return located

    def _beside_main(self, model: ModelSettings) -> ModelSettings:
        main = self.model
        shared = {key: getattr(main, key) for key in {"base_url", "api_key_env"} & main.model_fields_set}
        if main.base_url and is_loopback(main.base_url) and not os.environ.get(main.url_name()):
            shared["api_key_env"] = main.key_name()  # A gateway on this machine, which stands in for the provider.
        shared |= {key: getattr(model, key) for key in shared.keys() & model.model_fields_set}
        if model.base_url:
            return model.model_copy(update=shared) if is_same_server(model.base_url, main.base_url) else model
        if model.api != "auto" and (model.api == "anthropic") != main.is_anthropic():
            return model
        return model.model_copy(update=shared | ({"api": "anthropic"} if main.is_anthropic() else {}))

    def all_models(self) -> list[ModelSettings]:
        """Every model that the agent names, the main one first."""
        return [m for m in (self.model, *self.fallback_model, self.utility_model, self.embedding_model) if m]
