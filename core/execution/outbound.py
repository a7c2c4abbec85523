"""Outbound TCP connections for a container, made directly or through the gateway's own proxy."""

import asyncio
import socket
from base64 import b64encode
from typing import Any
from urllib.parse import unquote, urlsplit

lazy import aiohappyeyeballs
lazy import python_socks
lazy from python_socks.async_.asyncio.v2 import Proxy

from ..config.network_env import create_tls_context
from ..errors import MuntinError
from .addresses import HostRoute

type StreamPair = tuple[asyncio.StreamReader, asyncio.StreamWriter]

CONNECT_TIMEOUT_SECONDS = 30
NEXT_ADDRESS_DELAY_SECONDS = 0.25  # RFC 8305


async def open_connection(hostname: str, port: int, route: HostRoute) -> StreamPair:
    """Open a byte stream to `hostname` along `route`, or raise `MuntinError`."""
    if route.proxy_url:
        return await _open_tunnel(hostname, port, route.proxy_url)
    address_infos: list[Any] = [
        (socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, port))
        for address in route.addresses
    ]
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
            connected_socket = await aiohappyeyeballs.start_connection(
                address_infos, happy_eyeballs_delay=NEXT_ADDRESS_DELAY_SECONDS
            )
            return await asyncio.open_connection(sock=connected_socket)
    except OSError:
        raise MuntinError(f"{hostname} cannot be reached on port {port}.") from None


async def open_proxy_connection(proxy_url: str) -> StreamPair:
    """Connect to the HTTP proxy at `proxy_url` itself, to send it a request with an absolute URL."""
    proxy = urlsplit(proxy_url)
    tls_context = create_tls_context() if proxy.scheme == "https" else None
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
            return await asyncio.open_connection(proxy.hostname, proxy.port, ssl=tls_context)
    except OSError:
        raise MuntinError(f"The proxy at {proxy.hostname}:{proxy.port} cannot be reached.") from None


def list_proxy_headers(proxy_url: str) -> list[str]:
    """Return the header lines that authenticate a request to the HTTP proxy at `proxy_url`."""
    proxy = urlsplit(proxy_url)
    user_and_password = f"{unquote(proxy.username or '')}:{unquote(proxy.password or '')}".encode()
    return [f"Proxy-Authorization: Basic {b64encode(user_and_password).decode()}"] if proxy.username else []


async def _open_tunnel(hostname: str, port: int, proxy_url: str) -> StreamPair:
    url = urlsplit(proxy_url)
    proxy = Proxy(
        python_socks.ProxyType.SOCKS5 if url.scheme.startswith("socks") else python_socks.ProxyType.HTTP,
        url.hostname or "",
        url.port or 0,
        unquote(url.username or ""),
        unquote(url.password or ""),
        rdns=True,
        proxy_ssl=create_tls_context() if url.scheme == "https" else None,
    )
    try:
        stream = await proxy.connect(hostname, port, timeout=CONNECT_TIMEOUT_SECONDS)
    except (OSError, python_socks.ProxyError) as error:
        raise MuntinError(
            f"{hostname} cannot be reached through the proxy at {url.hostname}:{url.port}: {str(error)[:200]}"
        ) from None
    return stream.reader, stream.writer
