"""How one server wants its requests worded: guessed at first, and then learnt from its refusals."""

import math
import re

from perdure.agent.model import ModelSettings
from perdure.log import logger
from perdure.protocol.values import Json

from . import anthropic, rails, vendors, wire
from .address import Address
from .faults import Fault
from .messages import RequestSettings, ToolSpec


class Dialect:
    def __init__(self, settings: ModelSettings, address: Address, model: str, reply_tokens: int) -> None:
        self.api, self._model = address.api, model
        self._may_switch = settings.api == "auto"
        self._is_limit_ours = not (settings.max_reply_tokens or settings.reply_limit_param())
        self._limit_name = settings.reply_limit_param() or "max_completion_tokens" * address.is_openai or "max_tokens"
        self._params = {self._limit_name: reply_tokens} | settings.params
        if self.api == "anthropic":
            self._limit_name, self._params = "max_tokens", anthropic.params(settings.params, reply_tokens)
        self._dropped: list[str] = []
        self._placeholders = [name for name, models in vendors.WANTS_PLACEHOLDER.items() if models.match(model)]
        self._has_swapped = False
        self._wants_rails = bool(vendors.NEEDS_RAILS.search(model)) if settings.rails is None else settings.rails

    def request_settings(self, origin: str, tools: list[ToolSpec]) -> RequestSettings:
        return RequestSettings(
            api=self.api,
            model=self._model,
            origin=origin,
            tools=tools,
            params=self._params,
            dropped=self._dropped,
            placeholders=[name for name in self._placeholders if name not in self._dropped],
            has_rails=self._wants_rails and rails.fit(self.api, tools, self._params),
        )

    def learn(self, error: str) -> bool:
        """Whether the refusal taught something. Each lesson is learnt once, so this ends."""
        lessons = (self._switch_api, self._mend_reply_limit, self._add_placeholder, self._drop_fields)
        return any(lesson(error) for lesson in (*lessons, self._drop_sampling))

    def leave_rails(self, error: str) -> bool:
        """Whether the error is a refusal of them, which some servers send with status 500."""
        if is_refusal := bool(vendors.REFUSES_RAILS.search(error)):
            logger.warning(f"The server of {self._model} refuses rails, so they are left out. Set rails = false.")
            self._wants_rails = False
        return is_refusal

    def without_reply_limit(self, overflow: Fault) -> Json | None:
        """The parameters to try again with, if our own limit may be what the server has no room for.

        What room it has is then less than that limit, so the reply is still bounded.
        """
        if not self._is_limit_ours or self.api == "anthropic" or not (limit := self._params.get(self._limit_name)):
            return None
        fills_window = (overflow.window_tokens or math.inf) <= limit <= max(_counts_in(overflow.body), default=0)
        if fills_window or vendors.COUNTS_REPLY.search(overflow.body):
            return {name: value for name, value in self._params.items() if name != self._limit_name}
        return None

    def _switch_api(self, error: str) -> bool:
        if switches := bool(self._may_switch and self.api == "chat" and vendors.NEEDS_RESPONSES.search(error)):
            self.api = "responses"
        return switches

    def _mend_reply_limit(self, error: str) -> bool:
        """Lower it to what the server states, else call it by its other name, else do without it if it is ours."""
        name, said = self._limit_name, vendors.REPLY_LIMIT.search(error)
        if not said or not isinstance(limit := self._params.get(name), int):
            return False
        if lower := [count for count in _counts_in(error) if count < limit]:
            self._params[name] = max(lower)
        elif self.api == "anthropic":
            return False
        elif self.api == "chat" and name in vendors.SWAPPED_PARAMS and not self._has_swapped:
            self._limit_name, self._has_swapped = vendors.SWAPPED_PARAMS[name], True
            self._params[self._limit_name] = self._params.pop(name)
        elif self._is_limit_ours:
            del self._params[name]
        else:
            return False
        return True

    def _add_placeholder(self, error: str) -> bool:
        if not vendors.IS_MISSING.search(error):
            return False
        wanted = [name for name in vendors.WANTS_PLACEHOLDER if name in error and name not in self._placeholders]
        self._placeholders += wanted
        return bool(wanted)

    def _drop_fields(self, error: str) -> bool:
        body = wire.request_body(self.request_settings("", []), [])
        ours = [name for name in vendors.OPTIONAL_FIELDS if name in body]
        if vendors.IS_UNKNOWN.search(error):
            ours += self._placeholders + ["cache_control"] * (self.api == "anthropic")
        refused = [name for name in ours if name not in self._dropped and re.search(rf"\b{name}\b", error)]
        if vendors.REFUSES_REASONING.search(error) and vendors.PLAIN_REASONING not in self._dropped:
            refused.append(vendors.PLAIN_REASONING)
        self._dropped += refused
        return bool(refused)

    def _drop_sampling(self, error: str) -> bool:
        """For a gateway to Anthropic under a name of its own, which cannot be told from another server at the start."""
        refused = [name for name in vendors.SAMPLING_PARAMS if name in self._params and name in error]
        for name in refused if self.api == "anthropic" else ():
            logger.warning(f"The server of {self._model} refuses {name}, so it is left out. Remove it from params.")
            del self._params[name]
        return self.api == "anthropic" and bool(refused)


def _counts_in(error: str) -> list[int]:
    """The numbers that may be counts of tokens, and are no status or part of a name."""
    return [int(number) for number in re.findall(r"(?<![\w.-])[1-9]\d{3,6}(?![\w-])", error)]
