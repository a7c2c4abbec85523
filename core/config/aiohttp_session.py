"""An aiohttp session that follows the gateway's proxy variables."""

from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError

SOCKS_ERRORS = (ProxyConnectionError, ProxyError, ProxyTimeoutError)  # None is an `aiohttp.ClientError`.


def create_aiohttp_session(
    proxy_url: str | None, resolver: AbstractResolver | None = None, **session_options: Any
) -> aiohttp.ClientSession:
    """Create a session that connects through `proxy_url`, or else directly by `resolver`."""
    if proxy_url and proxy_url.startswith("socks"):
        connector = ProxyConnector.from_url(proxy_url.replace("socks5h://", "socks5://", 1), rdns=True)
        return aiohttp.ClientSession(connector=connector, **session_options)
    tcp_connector = aiohttp.TCPConnector(resolver=None if proxy_url else resolver)
    return aiohttp.ClientSession(connector=tcp_connector, proxy=proxy_url, **session_options)
