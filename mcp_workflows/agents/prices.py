"""What tokens cost: the user's `[prices]`, else the list bundled with genai-prices. Uses no network.

An unknown price is reported as unknown, never as zero. A model that is newer than the list is taken for the
newest of its family, and its cost is marked as an estimate.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from mcp_workflows.agents.models.api import Endpoint
from mcp_workflows.agents.models.names import MAKERS_NAME, OPEN_MODEL, makers_name
from mcp_workflows.agents.providers import locate
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.usage import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_MAKERS = {"claude": "anthropic", "gpt": "openai", "gemini": "google"}
_RELEASE = re.compile(r"-(\d{8}|\d{4}-\d\d-\d\d|latest|preview|exp|v\d+)\b.*")
_FLEX_SHARE = 0.5


@dataclass(frozen=True)
class Listing:
    """A model in the bundled list."""

    info: "ModelInfo"
    # The maker's name for the model that stands in for one that the list lacks.
    stand_in: str | None = None


class _Rates(NamedTuple):
    """USD for a million tokens, and for a thousand of the last two."""

    input: float
    output: float
    cache_read: float | None
    cache_write: float | None
    web_search: float = 0.0
    request: float = 0.0

    def tokens(self, usage: Usage) -> float:
        return (
            usage.input * self.input
            + usage.output * self.output
            + usage.cache_read * (self.input if self.cache_read is None else self.cache_read)
            + usage.cache_write * (self.input if self.cache_write is None else self.cache_write)
        ) / 1e6


class Tariff:
    """The prices of one model. They are looked up once, so that pricing a request costs microseconds."""

    def __init__(self, spec: str, config: Config) -> None:
        own = config.prices.get(spec)
        self._own = _Rates(own.input, own.output, own.cache_read, own.cache_write) if own else None
        self._listing = None
        if not own:
            with suppress(Refusal):
                self._listing = listing_of(locate(spec, config))

    @property
    def stand_in(self) -> str | None:
        return self._listing.stand_in if self._listing else None

    def priced(self, usage: Usage, *, web_searches: int = 0, flex: bool = False) -> Usage:
        """One request's `usage` with its cost or `unpriced` filled in. Some prices depend on its size."""
        if not usage.total:
            return usage
        sent = usage.total - usage.output
        rates = self._own or self._listed(sent)
        if rates is None:
            return replace(usage, usd=0.0, unpriced=max(usage.total - usage.cache_read, 1))
        standard = usd = rates.tokens(usage)
        if flex:
            cheaper = self._listed(sent, flex=True)
            usd = cheaper.tokens(usage) if cheaper and cheaper != rates else standard * _FLEX_SHARE
        return Usage(
            usage.input,
            usage.output,
            usage.cache_read,
            usage.cache_write,
            usd=usd + (web_searches * rates.web_search + rates.request) / 1e3,
            estimated=usage.estimated or self.stand_in is not None,
            cache_saved_usd=(sent * rates.input + usage.output * rates.output) / 1e6 - standard,
            flex_saved_usd=standard - usd,
        )

    def _listed(self, sent: int, *, flex: bool = False) -> _Rates | None:
        if self._listing is None:
            return None
        tier = {"service_tier": "flex"} if flex else None
        prices = vars(self._listing.info.get_prices(datetime.now(UTC), tier))
        rates = _Rates(
            _rate(prices.get("input_mtok"), sent) or 0.0,
            _rate(prices.get("output_mtok"), sent) or 0.0,
            _rate(prices.get("cache_read_mtok"), sent),
            _rate(prices.get("cache_write_mtok"), sent),
            _rate(prices.get("web_searches_kcount"), sent) or 0.0,
            _rate(prices.get("requests_kcount"), sent) or 0.0,
        )
        # The list leaves some entries blank.
        return rates if rates.input or rates.output else None


def priced(spec: str, usage: Usage, config: Config, *, web_searches: int = 0) -> Usage:
    return Tariff(spec, config).priced(usage, web_searches=web_searches) if usage.total else usage


def listing_of(endpoint: Endpoint) -> Listing | None:
    url, seller = endpoint.api.seller(endpoint)
    return _listing(endpoint.model, url, seller) if url or seller else None


def _rate(price: Any, sent: int) -> float | None:
    for tier in reversed(getattr(price, "tiers", ())):
        if sent > tier.start:
            return float(tier.price)
    return None if price is None else float(getattr(price, "base", price))


@lru_cache(maxsize=256)
def _listing(model: str, url: str | None, seller: str | None) -> Listing | None:
    from genai_prices.data_snapshot import get_snapshot

    sellers = []
    for provider_id, provider_url in ((None, url), (seller, None)):
        with suppress(LookupError):
            sellers.append(get_snapshot().find_provider(None, provider_id, provider_url))

    def find(name: str) -> "ModelInfo | None":
        found = (each.find_model(name, all_providers=get_snapshot().providers) for each in sellers)
        return next(filter(None, found), None)

    name = makers_name(model)
    # The list knows a maker's model by any name that holds its own.
    if (info := find(model)) and (
        name or OPEN_MODEL.search(info.id.lower()) or not MAKERS_NAME.search(model.lower())
    ):
        return Listing(info)
    if not (sellers and name and (older := _newest_of_family(name[0], _MAKERS[name[1]]))):
        return None
    # A cloud charges more in some regions, which the start of the name tells.
    return Listing(find(name.string[: name.start()] + older.id) or older, older.id)


def _newest_of_family(name: str, maker: str) -> "ModelInfo | None":
    """The latest model with the same words in its name. For new words, the dearest of the maker's latest."""
    from genai_prices.data_snapshot import get_snapshot

    words, version = _words_and_version(name)
    now, ranked = datetime.now(UTC), []
    for info in get_snapshot().find_provider(None, maker, None).models:
        its_words, its_version = _words_and_version(info.id)
        price = _rate(vars(info.get_prices(now)).get("output_mtok"), 0)
        # A deployment may add words of its own, as in gpt-5-prod.
        begins = its_words == words[: len(its_words)]
        same = its_words == words or (begins and len(its_words) > 1)
        earlier = its_version <= version if version else same
        if its_words[0] == words[0] and its_version and earlier and price and (begins or len(its_words) == 2):
            ranked.append(((its_words == words, same, its_version, begins and len(its_words), price), info))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _words_and_version(name: str) -> tuple[list[str], list[int]]:
    pieces = re.split("[-.]", _RELEASE.sub("", name))
    return [piece for piece in pieces if not piece.isdigit()], [int(p) for p in pieces if p.isdigit()]
