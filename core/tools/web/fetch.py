"""Fetching a page as text. Each redirect target passes the same checks as the first URL."""

from collections.abc import Awaitable, Callable, Sequence

from yarl import URL

from ...config.hosts import normalize_host
from ...errors import MuntinError
from ...execution.addresses import reject_private_literal, resolve_route
from .download import MAX_BODY_BYTES, download_page
from .text_extraction import extract_text

MAX_REDIRECTS = 5
MAX_URL_CHARS = 8000


def parse_url(text: str, base_url: URL | None = None) -> URL:
    """Parse `text` as an HTTP URL: a redirect relative to `base_url`, or else https by default."""
    try:
        url = base_url.join(URL(text)) if base_url else URL(text if "://" in text else f"https://{text}")
        if (
            url.scheme in ("http", "https")
            and "*" not in (url.raw_host or "*")
            and url.port
            and len(text) <= MAX_URL_CHARS
        ):
            return url
    except ValueError:
        pass
    subject = "The redirect target" if base_url else "The argument url"
    raise MuntinError(f"{subject} is not an http or https URL of at most {MAX_URL_CHARS:,} characters.")


def get_url_host(url: URL) -> str:
    return normalize_host(str(url.origin()))


async def fetch_page_text(
    url: URL, configured_hosts: Sequence[str], authorize_host: Callable[[str, str], Awaitable[None]]
) -> str:
    """Fetch `url`, whose host the gate must already have allowed, and return its text.

    `authorize_host(host, details)` is awaited for each new host in the redirect chain. Only
    `configured_hosts` may resolve to private addresses.
    """
    allowed_hosts = {get_url_host(url).removeprefix("www.")}
    for _ in range(MAX_REDIRECTS + 1):
        host = get_url_host(url)
        if host.removeprefix("www.") not in allowed_hosts:
            reject_private_literal(host, configured_hosts)
            await authorize_host(host, f"A redirect leads to {url}")
            allowed_hosts.add(host.removeprefix("www."))
        page = await download_page(url, await resolve_route(url.scheme, host, configured_hosts))
        if page.status // 100 != 3 or not page.location:
            break
        url = parse_url(page.location, url)
    else:
        raise MuntinError(f"The page redirects more than {MAX_REDIRECTS} times.")
    if page.status // 100 != 2:
        raise MuntinError(f"{host} answered {page.status_line}.")
    text = await extract_text(page, str(url.with_fragment(None)))
    return text + (f"\n[Only the first {MAX_BODY_BYTES >> 20} MB were fetched.]" if page.is_truncated else "")
