"""A `[model]` table of the agent file."""

import os
import re
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from perdure.protocol.text import Seconds
from perdure.protocol.values import Json

from .keys import providers_of
from .table import Rate, Table, Url


class Price(Table):
    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)


class ModelSettings(Table):
    name: str | None = None
    """Else `PERDURE_MODEL`, else the server's only model, or the default at OpenAI or Anthropic."""
    base_url: Url | None = None
    """Else `OPENAI_BASE_URL`, else OpenAI. For Anthropic's API, `ANTHROPIC_BASE_URL`, else Anthropic."""
    api_key_env: str = "OPENAI_API_KEY"
    """The key's variable, by default `ANTHROPIC_API_KEY` for that API. Another `base_url` gets no key unless named."""
    api: Literal["auto", "chat", "responses", "anthropic", "text"] = "auto"
    """`auto` is Responses at OpenAI and Chat Completions elsewhere, or Anthropic if only its key is set."""
    context_window: int | None = Field(None, ge=2000)
    """In tokens. Else the known size, else 8192 with a warning."""
    max_reply_tokens: int | None = Field(None, ge=1)
    """Where a reply is cut. Else a quarter of the window and at most 32,000, or 8192 if the window is not known."""
    images: bool | None = None
    """Whether it takes images. Else Perdure goes by its name, and by the server's answer."""
    rails: bool | None = None
    """Whether its server is to let it write nothing but valid calls, which helps a small model. Else on for SmolLM3."""
    price: Price | None = None
    """USD per million tokens: `input`, `output` and, optionally, `cached_input` and `cache_write`."""
    params: Json = {}
    """Added to each request as they are."""
    rate: Rate | None = None
    """Requests, such as `"60/m"`, across all runs and workers."""
    first_token_timeout: Seconds = 600
    """How long a request may bring nothing at first, or while the model reasons."""
    idle_timeout: Seconds = 120
    """How long a stream may bring nothing after that."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _one_reply_limit(self) -> Self:
        if self.max_reply_tokens and (name := self.reply_limit_param()):
            raise ValueError(f"has both max_reply_tokens and params.{name}. Keep the first")
        return self

    def reply_limit_param(self) -> str | None:
        """The name under which `params` limit a reply, if they do."""
        return next((name for name in self.params if re.fullmatch(r"max_(completion_|output_)?tokens", name)), None)

    def is_anthropic(self) -> bool:
        """Whether the model is asked by Anthropic's API, in this environment."""
        if self.api != "auto" or self.base_url or os.environ.get("OPENAI_BASE_URL"):
            return self.api == "anthropic"
        has_openai, has_anthropic = (os.environ.get(f"{name}_API_KEY", "").strip() for name in ("OPENAI", "ANTHROPIC"))
        named = self.api_key_env if "api_key_env" in self.model_fields_set else None
        return not has_openai and ("ANTHROPIC" in providers_of(named) if named else bool(has_anthropic))

    def url_name(self) -> str:
        """The variable that gives the server where `base_url` does not."""
        return "ANTHROPIC_BASE_URL" if self.is_anthropic() else "OPENAI_BASE_URL"

    def key_name(self) -> str:
        """The variable that holds the model's key."""
        is_default = "api_key_env" not in self.model_fields_set
        return "ANTHROPIC_API_KEY" if is_default and self.is_anthropic() else self.api_key_env
