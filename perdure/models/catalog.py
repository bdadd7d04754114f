"""What is known about a model by its name: its price and its window."""

from contextlib import suppress
from functools import cached_property
from typing import Any

from perdure.agent.settings import ModelSettings
from perdure.protocol.budget import Usage


class ModelInfo:
    def __init__(self, settings: ModelSettings, name: str, base_url: str) -> None:
        self._settings, self._name, self._base_url = settings, name, base_url

    @cached_property
    def _known(self) -> Any:
        import genai_prices  # Slow to import, and not needed when the agent file says it all.

        for url in (self._base_url, None):
            with suppress(LookupError):
                return genai_prices.calc_price(genai_prices.Usage(input_tokens=1), self._name, provider_api_url=url)
        return None

    @property
    def window_tokens(self) -> int | None:
        return self._settings.context_window or (self._known.model.context_window if self._known else None)

    def usd(self, usage: Usage) -> float | None:
        if price := self._settings.price:
            cached = usage.cached_tokens if price.cached_input is not None else 0
            inputs = (usage.input_tokens - cached) * price.input + cached * (price.cached_input or 0)
            return (inputs + usage.output_tokens * price.output) / 1e6
        if not self._known:
            return None
        from genai_prices import Usage as Tokens

        tokens = Tokens(
            input_tokens=usage.input_tokens, cache_read_tokens=usage.cached_tokens, output_tokens=usage.output_tokens
        )
        return float(self._known.model.calc_price(tokens, self._known.provider).total_price)

    def priced(self, usage: Usage) -> Usage:
        return usage.model_copy(update={"usd": self.usd(usage)})


def no_price(model: str) -> str:
    return (
        f"A dollar limit needs a price, and none is known for {model}. "
        "Add price = { input = …, output = … } to its table in the agent file, or limit tokens instead."
    )
