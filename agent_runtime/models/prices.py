"""What a turn costs."""

import functools
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from time import time
from typing import TYPE_CHECKING, Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from agent_runtime.messages import Usage
from agent_runtime.protocols.billing import BATCH, Bill, Terms

if TYPE_CHECKING:
    from decimal import Decimal

    from genai_prices.types import ModelInfo, ModelPrice

USUAL_SEARCH_FEE = 0.01  # US dollars

# For terms that a model's listing lacks. Those in the second table vary from model to model.
_FACTORS = {BATCH: 0.5, ("service_tier", "flex"): 0.5, ("inference_geo", "us"): 1.1}
_GUESSED_FACTORS = {
    ("service_tier", "priority"): 2.0,
    ("service_tier", "fast"): 2.0,
    ("service_tier", "ultrafast"): 6.0,
    ("speed", "fast"): 2.0,
}

_Dollars = Annotated[float, Meta(ge=0, le=1e9)]


class Prices(Struct, frozen=True, kw_only=True):
    """US dollars for a million tokens. By default, cached and written ones cost as input does."""

    input: _Dollars
    output: _Dollars
    cached: _Dollars | None = None
    cache_write: _Dollars | None = None


class Charge(NamedTuple):
    """In US dollars."""

    cost: float
    cache_savings: float
    is_estimate: bool


class _Rates(Struct, frozen=True):
    """What applies to one request. None stands for a price that is not known."""

    tokens: Prices
    request_fee: float = 0.0
    search_fee: float | None = None
    hour_cache_write: float | None = None


class PriceList(ABC):
    """One model's prices."""

    @abstractmethod
    def _rates(self, input_tokens: int, terms: Terms) -> _Rates: ...

    @abstractmethod
    def _factor(self, term: tuple[str, str]) -> tuple[float, bool]:
        """What a term multiplies the rates of tokens by, and whether that is a guess."""

    def charge(self, usage: Usage) -> Charge:
        if not isinstance(usage, Bill):
            return self._charge_for_one(usage, (), 0)
        bills = (usage, *usage.further)
        parts = [self._charge_for_one(bill, usage.terms, bill.hour_cache_tokens) for bill in bills]
        return Charge(
            sum(part.cost for part in parts),
            sum(part.cache_savings for part in parts),
            usage.has_unknown_fees or any(part.is_estimate for part in parts),
        )

    def _charge_for_one(self, usage: Usage, terms: Terms, hour_cache_tokens: int) -> Charge:
        cached = usage.cached_tokens or 0
        written = usage.cache_write_tokens or 0
        input_tokens = max(usage.input_tokens or 0, cached + written)
        rates = self._rates(input_tokens, terms)
        prices = rates.tokens
        for_input = (
            (input_tokens - cached - written) * prices.input
            + cached * _known_or(prices.cached, prices.input)
            + (written - hour_cache_tokens) * _known_or(prices.cache_write, prices.input)
            + hour_cache_tokens * _known_or(rates.hour_cache_write, 2 * prices.input)
        )
        for_output = (usage.output_tokens or 0) * prices.output
        searches = usage.web_searches or 0
        fees = rates.request_fee + searches * _known_or(rates.search_fee, USUAL_SEARCH_FEE)

        is_estimate = bool(
            (searches and rates.search_fee is None)
            or (hour_cache_tokens and rates.hour_cache_write is None)
        )
        factor = 1.0
        for term in terms:
            term_factor, is_guess = self._factor(term)
            factor *= term_factor
            is_estimate |= is_guess
        savings = input_tokens * prices.input - for_input
        cost = (for_input + for_output) * factor / 1e6 + fees
        return Charge(cost, savings * factor / 1e6, is_estimate)


def _known_or(price: float | None, otherwise: float) -> float:
    return otherwise if price is None else price


class GivenPrices(PriceList):
    """The user's prices. They are taken to be those of the tier that the user asks for."""

    def __init__(self, prices: Prices) -> None:
        self._given = _Rates(prices)

    def _rates(self, input_tokens: int, terms: Terms) -> _Rates:
        return self._given

    def _factor(self, term: tuple[str, str]) -> tuple[float, bool]:
        if term == BATCH:  # one run can have both batch jobs and live requests
            return _FACTORS[BATCH], False
        return 1.0, True


class _ListedPrices(PriceList):
    """The prices that ship in genai-prices, by length, hour and service tier."""

    def __init__(self, listing: "ModelInfo") -> None:
        self._listing = listing
        variants = listing.price_variants or ()
        self._listed_terms = {term for variant in variants for term in variant.when.items()}
        self._steps_by_price: dict[str, list[tuple[int, _Rates]]] = {}
        self._steps_at = functools.lru_cache(maxsize=8)(self._find_steps)

    def _rates(self, input_tokens: int, terms: Terms) -> _Rates:
        steps = self._steps_at(int(time()), terms)
        return next(rates for start, rates in steps if input_tokens >= start)

    def _factor(self, term: tuple[str, str]) -> tuple[float, bool]:
        if term in self._listed_terms:
            return 1.0, False
        if term in _FACTORS:
            return _FACTORS[term], False
        return _GUESSED_FACTORS.get(term, 1.0), True

    def _find_steps(self, second: int, terms: Terms) -> list[tuple[int, _Rates]]:
        listed = self._listing.get_prices(datetime.fromtimestamp(second, UTC), dict(terms))
        key = repr(vars(listed))
        if key not in self._steps_by_price:
            self._steps_by_price[key] = _steps(listed)
        return self._steps_by_price[key]


def priced(usage: Usage, prices: PriceList | None) -> tuple[Usage, bool]:
    """The whole usage with its cost, and whether that is an estimate.

    The cost is by the user's prices, else by the provider's bill, else by a list.
    """
    total = sum((usage, *usage.further), Usage()) if isinstance(usage, Bill) else usage
    if prices is None:
        return total, False
    charge = prices.charge(usage)
    if total.cached_tokens or total.cache_write_tokens:
        total = replace(total, cache_savings=charge.cache_savings)
    if usage.cost is not None and not isinstance(prices, GivenPrices):
        return total, False
    return replace(total, cost=charge.cost), charge.is_estimate


@functools.cache
def listed_prices(provider: str, model: str) -> PriceList | None:
    """Nothing is fetched."""
    import genai_prices

    try:
        found = genai_prices.calc_price(
            genai_prices.Usage(input_tokens=1), model, provider_id=provider
        )
    except LookupError:
        return None
    return _ListedPrices(found.model)


def _steps(listed: "ModelPrice") -> list[tuple[int, _Rates]]:
    """A listing's rates, each after the fewest input tokens to which it applies, highest first."""
    prices = vars(listed).values()
    starts = {tier.start + 1 for price in prices for tier in getattr(price, "tiers", ())}
    return [(start, _rates_from(listed, start)) for start in sorted({0, *starts}, reverse=True)]


def _rates_from(listed: "ModelPrice", start: int) -> _Rates:
    """The library is slow at a sum, so it is asked only what one more of each unit costs."""
    from genai_prices import Usage as Counts

    def total(**counts: int) -> "Decimal":
        return listed.calc_price(Counts(**counts))["total_price"]

    base = total(input_tokens=start)

    def for_a_million(**counts: int) -> float:
        return float((total(**counts) - base) * 10**6)

    more = start + 1
    tokens = Prices(
        input=for_a_million(input_tokens=more),
        output=for_a_million(input_tokens=start, output_tokens=1),
        cached=for_a_million(input_tokens=more, cache_read_tokens=1),
        cache_write=for_a_million(input_tokens=more, cache_write_tokens=1),
    )
    request_fee = float(base - (total(input_tokens=more) - base) * start)
    search_fee = float(total(input_tokens=start, web_searches=1) - base)
    for_an_hour = for_a_million(input_tokens=more, cache_write_tokens=1, cache_write_1h_tokens=1)
    has_hourly_price = for_an_hour != tokens.cache_write
    return _Rates(
        tokens, request_fee, search_fee or None, for_an_hour if has_hourly_price else None
    )
