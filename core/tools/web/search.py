"""The web search providers. The owner configures the one in use, so its host needs no confirm."""

import asyncio
import json
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from html import unescape
from itertools import islice
from re import sub
from typing import NamedTuple

from yarl import URL
lazy from bs4 import BeautifulSoup

from ...boxes.box import Box
from ...config.hosts import normalize_host
from ...config.web import WebConfig
from ...errors import MuntinError
from ...execution.addresses import HostRoute, resolve_route
from .download import download_page

MAX_RESULTS = 8
MAX_SNIPPET_CHARS = 400
RATE_LIMIT_DELAYS_SECONDS = (1, 2)  # Brave's free plan allows one request a second.


class WebSearchResult(NamedTuple):
    title: str
    url: str
    snippet: str


def _parse_searxng_results(body: bytes) -> Iterable[WebSearchResult]:
    response = json.loads(body)
    if not response["results"] and response.get("unresponsive_engines"):
        raise MuntinError("searxng found nothing, but some of its engines did not answer. Try later.")
    return (
        WebSearchResult(entry["title"], entry["url"], entry.get("content") or "")
        for entry in response["results"]
    )


def _parse_brave_results(body: bytes) -> Iterator[WebSearchResult]:
    for entry in json.loads(body).get("web", {}).get("results", ()):
        yield WebSearchResult(
            unescape(entry["title"]),
            entry["url"],
            unescape(sub("</?strong>", "", entry.get("description") or "")),
        )


def _parse_duckduckgo_results(body: bytes) -> Iterator[WebSearchResult]:
    document = BeautifulSoup(body.decode(errors="replace"), "html.parser")
    if document.select_one('[class*="anomaly-modal"]'):
        raise MuntinError("duckduckgo is limiting requests, and answered with a captcha. Try later.")
    for result in document.select(".result:not(.result--ad)"):
        if link := result.select_one("a.result__a[href]"):
            target, snippet = str(link["href"]), result.select_one(".result__snippet")
            yield WebSearchResult(
                link.text, URL(target).query.get("uddg", target), snippet.text if snippet else ""
            )


class SearchProvider(NamedTuple):
    """The endpoint and parser of a search service. If `url` is None, `web.search_url` is required."""

    url: str | None
    path: str
    query_parameters: dict[str, str]
    parse_results: Callable[[bytes], Iterable[WebSearchResult]]
    key_header: str | None = None
    hint_by_status: Mapping[int, str] = frozendict.fromkeys(
        (202, 403, 429), "It is limiting requests; try later."
    )


SEARCH_PROVIDERS = {
    "searxng": SearchProvider(
        None,
        "search",
        {"format": "json"},
        _parse_searxng_results,
        hint_by_status={
            403: "Its search.formats must include json.",
            429: "Its limiter blocks programs. Add this host to pass_ip in limiter.toml, or disable it.",
        },
    ),
    "brave": SearchProvider(
        "https://api.search.brave.com",
        "res/v1/web/search",
        {},
        _parse_brave_results,
        key_header="X-Subscription-Token",
        hint_by_status=dict.fromkeys((401, 402, 403, 422), "Check the key and its quota.")
        | {429: "The plan's limit for a second or for the month is reached; try later."},
    ),
    "duckduckgo": SearchProvider("https://html.duckduckgo.com", "html/", {}, _parse_duckduckgo_results),
}


async def search_web(box: Box, config: WebConfig, query: str) -> list[WebSearchResult]:
    """Return up to `MAX_RESULTS` results for `query` from the provider in `config`."""
    provider_name = config.search
    if provider_name is None:
        raise MuntinError(
            'No search service is chosen. In muntin.toml, set web.search under [defaults] to "duckduckgo" '
            '(no key), "brave" or "searxng".'
        )
    provider = SEARCH_PROVIDERS[provider_name]
    base_url = config.search_url or provider.url
    if base_url is None:
        raise MuntinError(f"Set web.search_url in muntin.toml to the address of your {provider_name}.")
    headers = {}
    if provider.key_header:
        api_key = await box.credentials.read_secret(provider_name)
        if api_key is None:
            raise MuntinError(
                f"{box.id} has no key for {provider_name}. "
                f"Run: muntin auth add {provider_name} --secret --agent {box.id}"
            )
        headers = {provider.key_header: api_key, "Accept": "application/json"}
    url = URL(base_url.rstrip("/").removesuffix(f"/{provider.path.rstrip('/')}")) / provider.path
    url, route = url.with_query(q=query, **provider.query_parameters), await _resolve_service_route(url)
    page = await download_page(url, route, headers)
    for delay_seconds in RATE_LIMIT_DELAYS_SECONDS:
        if page.status == 429:
            await asyncio.sleep(delay_seconds * random.uniform(1, 2))
            page = await download_page(url, route, headers)
    if page.status != 200:
        hint = provider.hint_by_status.get(page.status, "Try later.")
        raise MuntinError(f"{provider_name} answered {page.status_line}. {hint}")
    try:
        return [
            WebSearchResult(
                _truncate_snippet(result.title), result.url.strip(), _truncate_snippet(result.snippet)
            )
            for result in islice(provider.parse_results(page.body), MAX_RESULTS)
        ]
    except ValueError, KeyError, TypeError, AttributeError, RecursionError:
        raise MuntinError(
            f"The answer from {url.raw_host} is not a list of {provider_name} results."
        ) from None


async def _resolve_service_route(url: URL) -> HostRoute:
    """Return the route to the search service, which the owner configured and so may be private."""
    host = normalize_host(str(url.origin()))
    return await resolve_route(url.scheme, host, [host])


def _truncate_snippet(text: str) -> str:
    return " ".join(text.split())[:MAX_SNIPPET_CHARS]
