"""What tokens cost: the user's `[prices]`, else the list bundled with genai-prices. Uses no network.

An unknown price is reported as unknown, never as zero.
"""

from contextlib import suppress
from dataclasses import replace

from mcp_workflows.agents.providers import locate
from mcp_workflows.config.settings import Config, Price
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.usage import Usage


def priced(spec: str, usage: Usage, config: Config, *, web_searches: int = 0) -> Usage:
    """One request's `usage` with `usd` or `unpriced` filled in. Some prices depend on a request's size."""
    if not usage.total:
        return usage
    own = config.prices.get(spec)
    usd = _at(own, usage) if own else _listed(spec, usage, config, web_searches)
    if usd is None:
        return replace(usage, usd=0.0, unpriced=max(usage.total - usage.cache_read, 1))
    return replace(usage, usd=usd, unpriced=0)


def _at(price: Price, usage: Usage) -> float:
    return (
        usage.input * price.input
        + usage.output * price.output
        + usage.cache_read * (price.input if price.cache_read is None else price.cache_read)
        + usage.cache_write * (price.input if price.cache_write is None else price.cache_write)
    ) / 1e6


def _listed(spec: str, usage: Usage, config: Config, web_searches: int) -> float | None:
    try:
        endpoint = locate(spec, config)
    except Refusal:
        return None
    if endpoint.api == "ollama":
        return None
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.total - usage.output,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        web_searches=web_searches,
    )
    # The list leaves some entries blank, which comes out as 0.
    with suppress(LookupError):
        price = genai_prices.calc_price(counts, endpoint.model, provider_api_url=endpoint.base_url)
        return float(price.total_price) or None
    # An unknown address is taken for a proxy of the API's maker, unless it is just any compatible server.
    if endpoint.api != "openai-chat" or endpoint.name == "openai-chat":
        with suppress(LookupError):
            maker = endpoint.api.removesuffix("-chat")
            return (
                float(genai_prices.calc_price(counts, endpoint.model, provider_id=maker).total_price) or None
            )
    return None
