"""The runners that are compared. All get the same task, instructions, parameters and number of steps."""

import json
import os
import sys
import uuid
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import partial, wraps
from io import StringIO
from typing import Any

from openai import AsyncOpenAI
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion
from pydantic_core import to_json

from perdure import Agent, Client, ToolError, serve, tool
from perdure.agent import load_agent
from perdure.cli.commands.admin import init
from perdure.models.schemas import simplify
from perdure.tools.tool import Tool

from .aids import AIDS
from .task import World
from .worlds import Folder, Toy

INSTRUCTIONS = "Use the tools to do the task. Work carefully, and answer briefly."
MAX_STEPS = 8
KEY_VARIABLE = "BENCH_TASKS_KEY"
CONFINED = {"sandbox": True} if sys.platform == "linux" else {"shell": "ask_always"}
"""The model's commands run in the sandbox, and where there is none they do not run."""
_SENT_BACK = {"role": True, "content": True, "tool_calls": {"__all__": {"id", "type", "function"}}}


@dataclass
class Outcome:
    """What a runner says of its run."""

    ending: str
    """`completed` if it offers the answer as good. Else such as `unverified`, `waiting` or `failed`."""
    answer: str = ""
    tokens: int = 0
    log: list[str] = field(default_factory=list)


@dataclass
class Model:
    name: str
    base_url: str
    params: dict[str, Any]

    def client(self) -> AsyncOpenAI:
        return AsyncOpenAI(base_url=self.base_url, api_key=os.environ.get(KEY_VARIABLE) or "none")


async def bare(model: Model, world: World, task: str) -> Outcome:
    """The loop of every tutorial. A tool's error goes back to the model."""
    tools = {each.name: each for each in map(tool, world.functions())}
    specs = [
        {"type": "function", "function": {"name": name, "description": t.description, "parameters": simplify(t.schema)}}
        for name, t in tools.items()
    ]
    messages: list[Any] = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": task}]
    outcome = Outcome("out of steps")
    async with model.client() as client:
        for step in range(MAX_STEPS):
            request = {"model": model.name, "messages": messages, "tools": specs, "extra_body": model.params}
            done = await _complete(client, request)
            outcome.tokens += done.usage.prompt_tokens + done.usage.completion_tokens if done.usage else 0
            reply = done.choices[0].message
            for number, call in enumerate(reply.tool_calls or []):
                call.id = f"c{step:04}{number:04}"  # Some servers take only nine letters and digits.
            messages.append(reply.model_dump(include=_SENT_BACK, exclude_none=True))
            if not reply.tool_calls:
                outcome.ending, outcome.answer = "completed", reply.content or ""
                break
            for call in reply.tool_calls:
                try:
                    chosen = tools[call.function.name]
                    result = chosen(**chosen.keywords(json.loads(call.function.arguments)))
                    result = result if isinstance(result, str) else to_json(result).decode()
                except (ToolError, KeyError, ValueError) as error:
                    result = f"Error: {error}"
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
                outcome.log.append(f"{call.function.name} {call.function.arguments} -> {result}")
    return outcome


async def _complete(client: AsyncOpenAI, request: dict[str, Any]) -> ChatCompletion:
    state = ChatCompletionStreamState[None]()
    chunks = await client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
    async for chunk in chunks:
        state.handle_chunk(chunk.model_copy(update={"object": "chat.completion.chunk"}))  # Not every server says so.
    return state.current_completion_snapshot


async def pydantic_ai(model: Model, world: World, task: str) -> Outcome:
    """A tool's error is a `ModelRetry`, and it may retry for as long as it has steps."""
    import pydantic_ai as ai
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def retrying(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
        @wraps(function)
        async def call(**arguments: Any) -> Any:
            try:
                return function(**arguments)
            except ToolError as error:
                raise ai.ModelRetry(str(error)) from None

        return call

    async def drain(_: object, events: AsyncIterable[object]) -> None:
        """With a handler it streams, as the other runners do."""
        async for _event in events:
            pass

    outcome, usage = Outcome("completed"), ai.RunUsage()
    async with model.client() as client:
        agent = ai.Agent(
            OpenAIChatModel(model.name, provider=OpenAIProvider(openai_client=client)),
            instructions=INSTRUCTIONS,
            tools=list(map(retrying, world.functions())),
            retries=MAX_STEPS,
            model_settings={"extra_body": model.params},
        )
        with ai.capture_run_messages() as messages:
            try:
                limits = ai.UsageLimits(request_limit=MAX_STEPS)
                done = await agent.run(task, usage=usage, usage_limits=limits, event_stream_handler=drain)
                outcome.answer = done.output
            except (ai.UsageLimitExceeded, ai.UnexpectedModelBehavior):
                outcome.ending = "failed"
    parts = [part for message in messages for part in message.parts]
    outcome.log = [f"{p.tool_name} {p.args}" if p.part_kind == "tool-call" else str(p.content) for p in parts]
    outcome.tokens = usage.total_tokens
    return outcome


async def defaults(model: Model, world: World, task: str) -> Outcome:
    """An agent that names the task's tools, and sets nothing else. On files it keeps the built-in ones."""
    return await _perdure(Agent(tools=own) if (own := _tools(world)) else Agent(), model, world, task)


async def without(aid: str, model: Model, world: World, task: str) -> Outcome:
    with AIDS[aid]():
        return await defaults(model, world, task)


async def starter(model: Model, world: World, task: str) -> Outcome:
    """The agent that `perdure init` writes, with the task's tools in place of tools.py."""
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        init(folder := world.folder.with_name("agent"))
    agent = load_agent(folder)
    tools = [*(entry for entry in agent.tools if entry != "tools.py"), *_tools(world)]
    return await _perdure(agent.model_copy(update={"tools": tools}), model, world, task)


def _tools(world: World) -> list[Tool]:
    functions = [] if isinstance(world, Folder) else world.functions()
    untrusted = False if isinstance(world, Toy) else None  # Its records are sentences, and no stranger wrote them.
    return [
        tool(effect="read" if each.__name__ in world.reads else "once", untrusted=untrusted)(each) for each in functions
    ]


async def _perdure(base: Agent, model: Model, world: World, task: str) -> Outcome:
    """Nobody answers a run that waits."""
    settings = {
        "name": f"bench-{uuid.uuid4().hex[:8]}",
        "instructions": INSTRUCTIONS,
        "workspace": world.folder,
        "model": vars(model)
        | {"api": "chat"}
        | ({"api_key_env": KEY_VARIABLE} if os.environ.get(KEY_VARIABLE) else {}),
        "budget": {"steps": MAX_STEPS},
        "guard": base.guard.model_dump() | CONFINED,
        "timing": {"heartbeat": 60},  # A local model may take every core.
    }
    agent = Agent(**{key: getattr(base, key) for key in base.model_fields_set} | settings)
    async with serve(agent), await Client.connect() as client:
        run = await client.submit(task, agent=agent.name)
        status, story = await run.wait(), await run.story()
        if status.waiting_for == "provider":
            raise ConnectionError(status.detail)
    ending = "unverified" if status.verified is False else status.status
    log = []
    for step in story.steps:
        log += [f"says: {step.reply.text}"] if step.reply and step.reply.text else []
        log += [f"{call.request.tool} {json.dumps(call.request.arguments)} -> {call.text}" for call in step.calls]
        log += map(str, step.notes)
    log += [status.detail] * (status.status != "completed")
    return Outcome(ending, status.answer or "", status.usage.tokens, log)


RUNNERS = {"bare": bare, "pydantic-ai": pydantic_ai, "defaults": defaults, "init": starter}
RUNNERS |= {f"no-{aid}": partial(without, aid) for aid in AIDS}
