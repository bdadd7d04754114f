"""How one server wants its requests worded: guessed at first, and then learnt from its refusals."""

import re

from perdure.agent.settings import ModelSettings

from . import anthropic, vendors, wire
from .messages import Api, RequestSettings, ToolSpec


class Dialect:
    def __init__(self, settings: ModelSettings, api: Api, model: str, window_tokens: int) -> None:
        self.api, self._model = api, model
        self._may_switch = settings.api == "auto"
        self._params = anthropic.params(settings.params, window_tokens) if api == "anthropic" else dict(settings.params)
        self._dropped: list[str] = []
        self._placeholders = [name for name, models in vendors.WANTS_PLACEHOLDER.items() if models.match(model)]
        self._has_swapped = False

    def request_settings(self, origin: str, tools: list[ToolSpec]) -> RequestSettings:
        return RequestSettings(
            api=self.api,
            model=self._model,
            origin=origin,
            tools=tools,
            params=self._params,
            dropped=self._dropped,
            placeholders=[name for name in self._placeholders if name not in self._dropped],
        )

    def learn(self, error: str) -> bool:
        """Whether the refusal taught something. Each lesson is learnt once, so this ends."""
        lessons = (self._switch_api, self._mend_reply_limit, self._add_placeholder, self._drop_fields)
        return any(lesson(error) for lesson in lessons)

    def _switch_api(self, error: str) -> bool:
        if switches := bool(self._may_switch and self.api == "chat" and vendors.NEEDS_RESPONSES.search(error)):
            self.api = "responses"
        return switches

    def _mend_reply_limit(self, error: str) -> bool:
        if self.api == "anthropic":
            stated = vendors.STATED_REPLY_LIMIT.search(error)
            if not stated or not 0 < int(stated[1]) < int(self._params["max_tokens"]):
                return False
            self._params["max_tokens"] = int(stated[1])
            return True
        for name, other in vendors.SWAPPED_PARAMS.items():
            if name in self._params and name in error and not self._has_swapped:
                self._params[other], self._has_swapped = self._params.pop(name), True
                return True
        return False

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
        self._dropped += refused
        return bool(refused)
