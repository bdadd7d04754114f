"""What is known about a model by its name: its price and its window."""

from contextlib import suppress
from functools import cached_property
from typing import Any

from perdure.agent.keys import is_local
from perdure.agent.model import ModelSettings, Price
from perdure.protocol.budget import Usage

from . import vendors
from .messages import Tariff

_WRITE_FACTOR = 1.25
_HOUR_WRITE_FACTOR = 2


class ModelInfo:
    def __init__(self, settings: ModelSettings, name: str, base_url: str) -> None:
        self._settings, self._name, self._base_url = settings, name, base_url

    @cached_property
    def _known(self) -> Any:
        import genai_prices  # Slow to import, and not needed when the agent file says it all.

        for url in [self._base_url] if self.is_self_hosted else [self._base_url, None]:
            with suppress(LookupError):
                return genai_prices.calc_price(genai_prices.Usage(input_tokens=1), self._name, provider_api_url=url)
        return None

    @property
    def is_self_hosted(self) -> bool:
        """Such a model has neither the price nor the window of the hosted one whose name it shares."""
        is_open = is_local(self._base_url) and not vendors.HOSTED_ONLY.match(self._name)
        return is_open or bool(vendors.OWN_WEIGHTS.search(self._name))

    @property
    def window_tokens(self) -> int | None:
        return self._settings.context_window or (self._known.model.context_window if self._known else None)

    @property
    def assumed_window_tokens(self) -> int:
        return vendors.CLAUDE_WINDOW_TOKENS if self._name.startswith("claude-") else vendors.DEFAULT_WINDOW_TOKENS

    @property
    def reply_tokens(self) -> int:
        """The most that one reply may have, so that a model that repeats itself comes to an end."""
        window = self.window_tokens or (self.assumed_window_tokens if self._name.startswith("claude-") else None)
        usual = min(window // 4, vendors.MAX_REPLY_TOKENS) if window else vendors.DEFAULT_REPLY_TOKENS
        return self._settings.max_reply_tokens or usual

    def usd(self, usage: Usage, tariff: Tariff | None = None) -> float | None:
        """Where the server has not named the tariff, it is the one that `params` ask for."""
        tariff, params = tariff or Tariff(), self._settings.params
        if self._settings.price:
            return _usd_at(self._settings.price, usage, tariff)
        if not self._known:
            return None
        from genai_prices import Usage as Tokens

        tokens = Tokens(
            input_tokens=usage.input_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            cache_write_1h_tokens=tariff.hour_write_tokens,
            output_tokens=usage.output_tokens,
        )
        context = {name: getattr(tariff, name) or params.get(name) for name in ("service_tier", "speed")}
        return float(self._known.model.calc_price(tokens, self._known.provider, price_context=context).total_price)

    def priced(self, usage: Usage, tariff: Tariff | None = None) -> Usage:
        return usage.model_copy(update={"usd": self.usd(usage, tariff)})


def _usd_at(price: Price, usage: Usage, tariff: Tariff) -> float:
    read = price.input if price.cached_input is None else price.cached_input
    writes = usage.cache_write_tokens * (price.cache_write or 0)
    if price.cache_write is None:
        short_tokens = usage.cache_write_tokens - tariff.hour_write_tokens
        writes = price.input * (short_tokens * _WRITE_FACTOR + tariff.hour_write_tokens * _HOUR_WRITE_FACTOR)
    plain_tokens = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
    return (plain_tokens * price.input + usage.cached_tokens * read + writes + usage.output_tokens * price.output) / 1e6


def no_price(model: str) -> str:
    return (
        f"A dollar limit needs a price, and none is known for {model}. "
        "Add price = { input = …, output = … } to its table in the agent file, or limit tokens instead."
    )
