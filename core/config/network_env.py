"""The gateway's proxy and certificate variables, which every outbound connection follows."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
lazy from ssl import SSLContext
lazy from urllib.request import getproxies, proxy_bypass

lazy import httpx2

from ..errors import MuntinError

_DEFAULT_PORT_BY_PROXY_SCHEME = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_PROXY_ENV_NAMES = ("http_proxy", "https_proxy", "all_proxy")


def is_loopback_host(hostname: str) -> bool:
    try:
        return ip_address(hostname).is_loopback
    except ValueError:
        return hostname == "localhost" or hostname.endswith(".localhost")


def find_proxy_url(url: str) -> str | None:
    """Return the proxy for `url`, with a scheme and a port, or None for a direct connection.

    Every client in the gateway takes its proxy from here. An unusable proxy raises `MuntinError`, and never
    results in a direct connection.
    """
    target, proxies = urlsplit(url), getproxies()
    variable_prefix = target.scheme if proxies.get(target.scheme) else "all"
    hostname = target.hostname or ""
    if (
        not proxies.get(variable_prefix)
        or is_loopback_host(hostname)
        or proxy_bypass(target.netloc.rpartition("@")[2])
        or _is_in_listed_network(hostname, proxies.get("no", ""))
    ):
        return None
    with suppress(ValueError):
        proxy = urlsplit(_normalize_proxy_scheme(proxies[variable_prefix]))
        if proxy.hostname and (default_port := _DEFAULT_PORT_BY_PROXY_SCHEME.get(proxy.scheme)):
            return f"{proxy.scheme}://{proxy.netloc}" + ("" if proxy.port else f":{default_port}")
    raise MuntinError(
        f"{variable_prefix.upper()}_PROXY is not an http, https or socks5 URL. "
        "Correct it, then run: muntin gateway restart"
    )


def create_tls_context() -> SSLContext:
    """Create a client context that trusts `SSL_CERT_FILE` or `SSL_CERT_DIR`, or else the system's roots."""
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise MuntinError(
            f"Cannot load certificates from SSL_CERT_FILE ({os.environ.get('SSL_CERT_FILE')}): "
            f"{error.strerror}. Correct or unset it, then run: muntin gateway restart"
        ) from None


def repair_network_env() -> list[str]:
    """Rewrite the variables that make HTTP libraries raise, and return a warning for each one removed."""
    for name, value in os.environ.items():
        if name.lower() in _PROXY_ENV_NAMES and value:
            os.environ[name] = _normalize_proxy_scheme(value)
    return [
        f"{name} is ignored, because {os.environ.pop(name)} cannot be read."
        for name in ("SSL_CERT_FILE", "SSL_CERT_DIR")
        if os.environ.get(name)
        and not any(os.access(path, os.R_OK) for path in os.environ[name].split(os.pathsep))
    ]


def _normalize_proxy_scheme(raw_url: str) -> str:
    """Add the default scheme to `raw_url`, and replace socks://, which GNOME exports, with socks5://."""
    url = raw_url.strip()
    return url.replace("socks://", "socks5://", 1) if "://" in url else f"http://{url}"


def _is_in_listed_network(hostname: str, no_proxy: str) -> bool:
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ip_address(hostname) in ip_network(entry.strip(), strict=False):
                return True
    return False
