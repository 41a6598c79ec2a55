"""What a turn costs."""

import functools
from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct

from agent_runtime.messages import Usage

_Dollars = Annotated[float, Meta(ge=0)]
CostOf = Callable[[Usage], float]


class Prices(Struct, frozen=True, kw_only=True):
    """US dollars for a million tokens. Cached and written tokens cost as much as input unless you say otherwise."""

    input: _Dollars
    output: _Dollars
    cached: _Dollars | None = None
    cache_write: _Dollars | None = None

    def cost(self, usage: Usage) -> float:
        fresh, cached, written = _input_parts(usage)
        return (
            fresh * self.input
            + cached * (self.input if self.cached is None else self.cached)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + (usage.output_tokens or 0) * self.output
        ) / 1e6


def _input_parts(usage: Usage) -> tuple[int, int, int]:
    cached, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    return max(0, (usage.input_tokens or 0) - cached - written), cached, written


@functools.cache
def listed_prices(provider: str, model: str) -> CostOf | None:
    """The prices that ship in genai-prices, with their tiers and off-peak hours. Nothing is fetched."""
    import genai_prices

    try:
        listing = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model, provider_id=provider)
    except LookupError:
        return None

    def cost(usage: Usage) -> float:
        parts = _input_parts(usage)
        counts = genai_prices.Usage(
            input_tokens=sum(parts),
            cache_read_tokens=parts[1],
            cache_write_tokens=parts[2],
            output_tokens=usage.output_tokens or 0,
        )
        return float(listing.model.calc_price(counts, listing.provider).total_price)

    return cost
