"""Normalize host names, and match them against host lists."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from ..errors import MuntinError

_DEFAULT_PORTS = (None, 80, 443)


def normalize_host(address: str) -> str:
    """Return the host of `address`, a URL or "name:port", in lowercase ASCII, with any port except 80 and
    443.
    """
    hostname, port = split_host(address)
    hostname = f"[{hostname}]" if ":" in hostname else hostname
    return hostname if port in _DEFAULT_PORTS else f"{hostname}:{port}"


def split_host(address: str) -> tuple[str, int | None]:
    """Return the host name and port of `address`, or raise `MuntinError` if it has no valid host name."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        hostname, port = (parts.hostname or "").removesuffix(".").encode("idna").decode(), parts.port
    except ValueError:
        hostname, port = "", None
    if len(hostname) > 253 or not re.fullmatch(r"(\*\.)?[a-z0-9_.-]+|[0-9a-f:.]+", hostname):
        raise MuntinError(f"{address[:100]!r} does not name a host.")
    return hostname, port


def matches_host_list(host: str, entries: Iterable[str], *, allow_wildcards: bool = True) -> bool:
    """Return whether one of `entries` matches `host`.

    An entry without a port matches every port. With `allow_wildcards`, `*.x.org` matches every subdomain of
    x.org.
    """
    hostname, port = split_host(host)
    for entry in entries:
        entry_hostname, entry_port = split_host(entry)
        matches_wildcard = (
            allow_wildcards and entry_hostname.startswith("*.") and hostname.endswith(entry_hostname[1:])
        )
        if (matches_wildcard or hostname == entry_hostname) and (
            entry_port in (None, port) or {entry_port, port} <= {*_DEFAULT_PORTS}
        ):
            return True
    return False
