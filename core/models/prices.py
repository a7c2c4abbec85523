"""Model prices and context windows: from `models.toml`, or else from genai-prices' bundled table."""

from decimal import Decimal

from msgspec.structs import replace
lazy import genai_prices
lazy from genai_prices.data_snapshot import get_snapshot
lazy from genai_prices.types import ModelInfo, Provider

from ..protocol.events import TokenUsage
from .registry import SUGGESTED_MODELS, ModelTarget


def get_context_window(target: ModelTarget) -> int | None:
    if target.settings.context_window:
        return target.settings.context_window
    catalog_entry = _find_published_model(target)
    return catalog_entry[1].context_window if catalog_entry else None


def add_usage_cost(target: ModelTarget, usage: TokenUsage, billed_usd: Decimal | None = None) -> TokenUsage:
    """Return `usage` with its cost in USD on `target`, or with its tokens counted as unpriced.

    `billed_usd`, the charge that the provider reports, takes precedence over any price.
    """
    if billed_usd is not None and billed_usd.is_finite() and billed_usd >= 0:
        return replace(usage, priced_usd=float(billed_usd))
    input_usd, output_usd = target.settings.input_usd, target.settings.output_usd
    if input_usd is not None and output_usd is not None:
        return replace(usage, priced_usd=(usage.input * input_usd + usage.output * output_usd) / 1e6)
    if catalog_entry := _find_published_model(target):
        provider, model = catalog_entry
        cache_read_tokens = min(usage.cache_read, usage.input)
        token_counts = genai_prices.Usage(
            input_tokens=usage.input,
            output_tokens=usage.output,
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=min(usage.cache_write, usage.input - cache_read_tokens),
        )
        return replace(usage, priced_usd=float(model.calc_price(token_counts, provider).total_price))
    return replace(usage, unpriced_tokens=usage.total_tokens)


def _find_published_model(target: ModelTarget) -> tuple[Provider, ModelInfo] | None:
    """Look up `target` in genai-prices.

    A provider outside `SUGGESTED_MODELS` is matched by its URL, because a model's name on an arbitrary server
    does not determine its price.
    """
    provider_selector = (
        (target.provider, None) if target.provider in SUGGESTED_MODELS else (None, target.settings.base_url)
    )
    try:
        return get_snapshot().find_provider_model(target.model, None, *provider_selector)
    except LookupError:
        return None
