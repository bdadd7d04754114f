"""The checks of `perdure doctor`. Each part is tried for real, and one failure does not hide the others."""

import asyncio
import tempfile
import time
from collections.abc import Awaitable
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from perdure.agent import Agent, load_agent
from perdure.agent.model import ModelSettings
from perdure.agent.notify import NotifySettings
from perdure.agent.settings import GuardSettings
from perdure.agent.slack import SlackSettings
from perdure.agent.team import team_of
from perdure.engine.notifications.targets import Undelivered, open_target
from perdure.engine.runtime.toolbox import Toolbox
from perdure.errors import PerdureError
from perdure.extras import require
from perdure.hosting.connection import connect
from perdure.links import web_link
from perdure.masking import Secrets
from perdure.models.catalog import no_price
from perdure.models.endpoint import Endpoint
from perdure.models.faults import Fault
from perdure.models.messages import ModelMessage
from perdure.protocol.captions import plain_chat
from perdure.protocol.notices import notice_id
from perdure.protocol.text import command_line, count
from perdure.store import Store
from perdure.store.database import StoreUnavailable
from perdure.threads import in_thread
from perdure.toolsets.terminal.sandbox.bubblewrap import why_unusable
from perdure.toolsets.terminal.tool import TERMINAL

from .call_trial import try_a_call

_MODEL_SECONDS = 120
_REMEDIES = {
    "unreachable": "Start it, or mend base_url, or OPENAI_BASE_URL or ANTHROPIC_BASE_URL.",
    "denied": "Check the key and the account.",
    "filtered": "Ask the provider why.",
    "rejected": "Check the model's name, `api` and `params`.",
}


@dataclass
class Check:
    name: str
    ok: bool
    detail: str


async def examine(agent_file: Path | None, notify: bool = False) -> list[Check]:
    """Only with `notify` does a target get a test notice, since that may ring a phone."""
    checks = [await _check("Temporal", _temporal()), await _check("Store", in_thread(_store))]
    try:
        agent = load_agent(agent_file)
    except PerdureError as error:
        return [*checks, Check("Agent", False, str(error))]
    checks.append(Check("Agent", True, agent.name))
    checks.append(_origin_guard(agent.guard))
    for settings in agent.all_models():
        checks += await _examine_model(agent, settings)
    checks += [await _check(f"MCP server {name}", _mcp_server(agent, name)) for name in agent.mcp]
    checks.append(await _check("Tools", _tools(agent, with_mcp=all(c.ok for c in checks if c.name.startswith("MCP")))))
    if TERMINAL in agent.tools or agent.prepare:
        checks.append(await in_thread(_sandbox, agent.guard))
    for number, target in enumerate(agent.notify, 1):
        checks.append(await _check(f"Notices to target {number}", _target(agent, number, target, notify)))
    if agent.slack:
        checks.append(await _check("Slack", asyncio.to_thread(_slack, agent.name, agent.slack, notify)))
    if notify and not (agent.notify or agent.slack):
        checks.append(Check("Notices", False, "The agent has no [[notify]] table. See docs/guides/notifications.md."))
    scrub = Secrets(agent.key_names()).scrub
    return [Check(check.name, check.ok, scrub(check.detail)) for check in checks]


async def _check(name: str, trial: Awaitable[str]) -> Check:
    try:
        return Check(name, True, await trial)
    except PerdureError as error:
        return Check(name, False, str(error))
    except Fault as fault:
        return Check(name, False, f"{fault} {_REMEDIES.get(fault.kind, 'Try again later.')}")
    except TimeoutError:
        return Check(name, False, f"No answer in {_MODEL_SECONDS} s. A local model may still be loading.")


async def _temporal() -> str:
    connection = await connect()
    with suppress(StoreUnavailable), closing(Store()) as store:  # The store has its own line.
        await connection.check_codec(store.database)
    found = f"{connection.address}{f', UI at {connection.ui}' if connection.ui else ''}"
    if await connection.is_searchable():
        return found
    return f"{found}. Runs work, but only search attributes find them by state. See docs/operating/deployment.md."


def _store() -> str:
    with closing(Store()) as store:
        return store.database.name


def _sandbox(guard: GuardSettings) -> Check:
    allowed = f"Allowed hosts: {', '.join(guard.allow_hosts) or 'none'}."
    if why := why_unusable() if guard.sandbox else 'the agent has sandbox = false. Set it to "auto".':
        detail = f"off, so only the shell guard and approvals keep commands from your keys and the network: {why}"
        return Check("Sandbox", guard.sandbox is not True, f"{detail.rstrip('.')}.")
    return Check("Sandbox", True, f"on. Commands write only in the workspace, and cannot see your keys. {allowed}")


def _origin_guard(guard: GuardSettings) -> Check:
    if "*" in guard.known:
        return Check("Origin guard", True, 'off, since `known` has "*". What the agent reads can choose whom it pays.')
    asks = "on. A call asks if only outside text says whom it is for."
    return Check("Origin guard", True, f"{asks} Known targets: {', '.join(guard.known) or 'none'}.")


async def _examine_model(agent: Agent, settings: ModelSettings) -> list[Check]:
    """Without rails, which would force a valid call out of any template."""
    try:
        endpoint = Endpoint(agent.located(settings).model_copy(update={"rails": False}))
    except PerdureError as error:
        return [Check("Model", False, str(error))]
    try:
        checks = [await _check("Model", _model(agent, endpoint, embeds=settings is agent.embedding_model))]
        if checks[0].ok and (agent.tools or agent.mcp) and settings in (agent.model, *agent.fallback_model):
            checks.append(await _check("Tool calls", try_a_call(endpoint, _MODEL_SECONDS)))
        return checks
    finally:
        await endpoint.close()


async def _model(agent: Agent, endpoint: Endpoint, *, embeds: bool) -> str:
    await endpoint.open()
    async with asyncio.timeout(_MODEL_SECONDS):
        if embeds:
            return f"{endpoint.name} gives vectors of {len((await endpoint.embed(['hello']))[0][0])} numbers"
        shape, _ = await endpoint.complete([], [ModelMessage("user", "Reply with the word OK.")], lambda _: None)
    if (agent.budget.usd or agent.budget.usd_per_day) and not endpoint.has_price:
        raise PerdureError(no_price(endpoint.name))  # No worker would start.
    window = f"{endpoint.window_tokens:,} tokens" + " (assumed: set context_window)" * (not endpoint.info.window_tokens)
    price = "a known price" if endpoint.has_price else "no known price"
    return f"{endpoint.name} at {endpoint.server} answers by the {shape.api} API, with {window} and {price}"


async def _target(agent: Agent, number: int, settings: NotifySettings, sends: bool) -> str:
    target, hears = open_target(number, settings), f"hears of {', '.join(settings.on) or 'nothing'}"
    if not sends:
        return f"{hears}. To send it a test: perdure doctor --notify"
    text = plain_chat(f"A test from Perdure\nNotices about the agent {agent.name} will come here.")
    try:
        await target.send(
            notice_id(time.time()), {"event": "test", "agent": agent.name, "link": web_link(), "text": text}, {}
        )
    except Undelivered as error:
        raise PerdureError(f"It {error}. Check its url, and the service.") from None
    return f"took a test, and {hears}"


def _slack(agent: str, settings: SlackSettings, sends: bool) -> str:
    require("slack", "[slack]")
    from perdure.slack.api import Api, asking
    from perdure.slack.messages import saying

    api = Api(settings)
    try:
        with asking():
            app = api.web.auth_test()
            api.web.apps_connections_open(app_token=api.app_token)
        if sends:
            api.post(settings.channel, "", saying(f"A test from Perdure. The runs of {agent} will have threads here."))
    except Undelivered as error:
        raise PerdureError(f"Slack {error}.") from None
    with closing(Store()) as store:
        if lacking := sorted(set(settings.people.values()) - {each.name for each in store.tokens.people()}):
            raise PerdureError(
                f"{lacking[0]} is in `people`, and has no token: {command_line('token add', lacking[0])}"
            )
    test = "It took a test." if sends else "To post a test: perdure doctor --notify"
    return f"@{app['user']} in {app['team']}, for {', '.join(settings.people.values()) or 'nobody'}. {test}"


async def _mcp_server(agent: Agent, name: str) -> str:
    require("mcp", "An [mcp] server")
    from perdure.toolsets.mcp.server import McpServer

    server = McpServer(name, agent.mcp[name], agent.folder, Secrets(agent.key_names()).environment())
    try:
        return count(len(await server.tools()), "tool")
    finally:
        await server.close()


async def _tools(agent: Agent, with_mcp: bool) -> str:
    if not with_mcp:  # The overrides may name tools of the server that is down.
        agent = agent.model_copy(
            update={"mcp": {}, "tool": {}, "guard": agent.guard.model_copy(update={"approve": []})}
        )
    with tempfile.TemporaryDirectory() as folder, closing(Store(f"sqlite:///{folder}/store.db")) as store:
        async with AsyncExitStack() as stack:
            toolbox = Toolbox(agent, store, Secrets(agent.key_names(), agent.guard.pass_env))
            await toolbox.load(stack, team_of(agent, agent.name)[0].specialists)
            return ", ".join(toolbox.gate_for(agent.workspace_of(""), depth=0).tools)
