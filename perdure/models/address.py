"""Which server a model is on, by which API it is asked, and with which key."""

import os
import re
from dataclasses import dataclass, field
from typing import Self

from perdure.agent.keys import host_of, is_foreign, is_same_server
from perdure.agent.model import ModelSettings
from perdure.agent.table import checked_url
from perdure.errors import PerdureError

from . import vendors
from .messages import Api

_NO_MODEL = (
    "No model is set. Set OPENAI_API_KEY to use OpenAI, ANTHROPIC_API_KEY to use Anthropic, or OPENAI_BASE_URL for "
    "another server, such as http://127.0.0.1:11434/v1 for Ollama. PERDURE_MODEL or [model] in the agent file names "
    "the model."
)


@dataclass
class Address:
    url: str
    api: Api
    key_name: str | None
    """`None` if no key was named for this server."""
    url_name: str
    """The variable that gives the URL where the agent file does not."""
    key: str = field(repr=False)

    @classmethod
    def of(cls, settings: ModelSettings) -> Self:
        """Raises `PerdureError` if the key is missing, or would go to the wrong provider."""
        is_anthropic = settings.is_anthropic()
        url_name = settings.url_name()
        named = settings.base_url or os.environ.get(url_name)
        try:
            url = checked_url(named or (vendors.ANTHROPIC_URL if is_anthropic else vendors.OPENAI_URL)).rstrip("/")
        except ValueError as error:
            raise PerdureError(f"{url_name} {error}, such as http://127.0.0.1:11434/v1.") from None
        api: Api = settings.api if settings.api != "auto" else "responses" if _is_at(url, "api.openai.com") else "chat"
        if is_anthropic:  # Its base URLs are written both with and without the version.
            api, url = "anthropic", re.sub(r"(/v1)?/?(?=\?|$)", "/v1", url, count=1)
        if not _is_named_for(settings, url):
            return cls(url, api, None, url_name, "")
        address = cls(url, api, settings.key_name(), url_name, os.environ.get(settings.key_name(), "").strip())
        address._check_key(is_default=not named)
        return address

    @property
    def shown(self) -> str:
        return without_credentials(self.url)

    @property
    def is_openai(self) -> bool:
        return _is_at(self.url, "api.openai.com")

    @property
    def default_model(self) -> str | None:
        if self.api == "anthropic":
            return vendors.DEFAULT_CLAUDE if _is_at(self.url, "api.anthropic.com") else None
        return vendors.DEFAULT_MODEL if self.is_openai else None

    def _check_key(self, is_default: bool) -> None:
        name, usual = str(self.key_name), "ANTHROPIC_API_KEY" if self.api == "anthropic" else "OPENAI_API_KEY"
        if not self.key and name != usual:
            raise PerdureError(f"api_key_env names a variable that is not set here. Export it, for {self.shown}.")
        if not self.key and self.default_model:
            raise PerdureError(f"Set {name} to use Anthropic." if self.api == "anthropic" else _NO_MODEL)
        if not self.key.isascii() or not self.key.isprintable():
            raise PerdureError(f"{name} holds characters that no key has. Set it again.")
        if self.key and is_default and is_foreign(name, self.url):
            raise PerdureError(
                f"The key in {name} would go to {self.shown}. Give that model its base_url, "
                'or api = "anthropic" if it is at Anthropic.'
            )


def _is_named_for(settings: ModelSettings, url: str) -> bool:
    """The usual variable holds the key of its provider, or of the server that the variable beside it names."""
    if "api_key_env" in settings.model_fields_set or is_same_server(url, os.environ.get(settings.url_name())):
        return True
    return not is_foreign(settings.key_name(), url)


def without_credentials(url: str) -> str:
    return re.sub(r"//[^/]*@|\?.*", lambda part: "//" if part[0].startswith("//") else "", url)


def _is_at(url: str, domain: str) -> bool:
    return f".{host_of(url)}".endswith(f".{domain}")
