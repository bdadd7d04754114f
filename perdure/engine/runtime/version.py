"""An agent's version: a hash of what decides how it behaves, the same in each process and on each host."""

import json
from collections.abc import Iterable

from perdure.agent import Agent
from perdure.masking import Secrets
from perdure.protocol.values import Json, digest
from perdure.tools.signatures import name_of
from perdure.tools.tool import Tool

_OF_A_HOST = {"folder", "workspace", "workspace_from", "skills", "notify", "slack", "timing", "worker"}
_GIVEN_APART = {"tools", "mcp", "checks", "output_schema"}
_OF_A_MODEL = {"api", "context_window", "max_reply_tokens", "images", "rails", "params"}


def agent_version(agent: Agent, models: list[str], tools: Iterable[Tool], schema: Json | None, secrets: Secrets) -> str:
    """Paths, addresses and credentials are left out. So are defaults, so that a new setting changes no version."""
    left_out = dict.fromkeys(_OF_A_HOST | _GIVEN_APART, True) | {"delegate": {"agents"}}
    left_out |= dict.fromkeys(("model", "utility_model", "embedding_model", "fallback_model"), True)
    settings = _given(agent.model_dump(exclude=left_out, exclude_defaults=True))
    asked = [model.model_dump(include=_OF_A_MODEL, exclude_defaults=True) for model in agent.all_models()]
    checks = [check if isinstance(check, str) else name_of(check) for check in agent.checks]
    offered = {
        tool.name: [tool.description, tool.schema, tool.effect, bool(tool.approval), *tool.approvers, *tool.quotas]
        for tool in tools
    }
    text = json.dumps([settings, models, asked, checks, schema, offered], sort_keys=True, default=str)
    return digest(secrets.scrub(text), chars=12)


def _given(settings: Json) -> Json:
    return {name: value for name, value in settings.items() if value != {}}
