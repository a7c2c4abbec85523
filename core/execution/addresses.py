"""Address checks for outbound connections.

Callers connect to the returned addresses and never resolve the name again, which prevents DNS rebinding.
The exception is a route through the gateway's own proxy, which must receive the name.
"""

import asyncio
import re
import socket
from collections.abc import Collection, Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple

from ..config.hosts import matches_host_list, split_host
from ..config.network_env import find_proxy_url
from ..config.web import WebConfig
from ..errors import MuntinError
from ..policy.errors import DeniedError

_GLOBAL_UNICAST_V6_NETWORK = ip_network("2000::/3")
_NAT64_NETWORK = ip_network("64:ff9b::/96")
_IETF_PROTOCOL_NETWORK = ip_network("192.0.0.0/24")
# Some VPN clients resolve every name into this range, and map the address back to the name when it is used.
_FAKE_IP_NETWORK = ip_network("198.18.0.0/15")
_FAKE_IP_PROBE_HOSTNAME = "example.com"
_LOCAL_SUFFIXES = (".localhost", ".local", ".localdomain", ".internal", ".lan", ".home", ".corp", ".arpa")
# The ranges of a company's or a home's network, and the cloud metadata services that lie inside them.
_INTRANET_NETWORKS = tuple(
    map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"))
)
_METADATA_NETWORKS = tuple(map(ip_network, ("100.100.100.200/32", "fd00:ec2::/32", "fd20:ce::/32")))


class PrivateAddressError(DeniedError):
    """A host has no public address. The owner can be asked about its `intranet_addresses`."""

    def __init__(self, host: str, addresses: Iterable[str]) -> None:
        super().__init__(
            f"Not allowed. {host} is at a loopback, private or link-local address, "
            "and neither sandbox.network nor web.private_hosts names it."
        )
        self.intranet_addresses = tuple(sorted(filter(_is_intranet_address, addresses)))


class HostRoute(NamedTuple):
    """The way to an allowed host: through `proxy_url`, or else directly to one of `addresses`."""

    addresses: tuple[str, ...] = ()
    proxy_url: str | None = None


def list_configured_hosts(web_config: WebConfig, network: str | tuple[str, ...]) -> tuple[str, ...]:
    """Return the hosts that `web_config` and `network` name, which may have private addresses."""
    return web_config.private_hosts + (() if isinstance(network, str) else network)


def is_public_address(address_text: str) -> bool:
    """Return False for a loopback, private, link-local or reserved address, even one embedded in IPv6."""
    address = ip_address(address_text)
    if isinstance(address, IPv6Address):
        embedded_ipv4 = (
            IPv4Address(address.packed[-4:])
            if address in _NAT64_NETWORK
            else address.ipv4_mapped or address.sixtofour
        )
        if embedded_ipv4:
            return is_public_address(str(embedded_ipv4))
        return address in _GLOBAL_UNICAST_V6_NETWORK and address.is_global and not address.teredo
    return address.is_global and not address.is_multicast and address not in _IETF_PROTOCOL_NETWORK


def filter_allowed_addresses(
    host: str, addresses: Collection[str], configured_hosts: Iterable[str]
) -> list[str]:
    """Return the public `addresses`, or all of them if `configured_hosts` names `host` without a wildcard.

    Raise `DeniedError` if none remains.
    """
    allow_private = matches_host_list(host, configured_hosts, allow_wildcards=False)
    if allowed_addresses := [
        address for address in dict.fromkeys(addresses) if allow_private or is_public_address(address)
    ]:
        return allowed_addresses
    raise PrivateAddressError(host, addresses)


def reject_private_literal(host: str, configured_hosts: Iterable[str]) -> None:
    """Raise `DeniedError` if `host` is localhost or a private IP literal outside `configured_hosts`.

    This avoids a confirm whose approval would have no effect. It resolves no name, because a DNS query can
    itself exfiltrate data.
    """
    hostname, _ = split_host(host)
    try:
        address = ip_address(
            "127.0.0.1" if hostname == "localhost" or hostname.endswith(".localhost") else hostname
        )
    except ValueError:
        return
    filter_allowed_addresses(host, [str(address)], configured_hosts)


async def resolve_route(scheme: str, host: str, configured_hosts: Iterable[str]) -> HostRoute:
    """Return the route to `host`, or raise if it could lead to a private address that is not configured.

    A proxy resolves the name itself, so it receives only a name that has no private address here, and that,
    if it does not resolve here, has the form of a public one.
    """
    hostname, _ = split_host(host)
    proxy_url, addresses = find_proxy_url(f"{scheme}://{host}"), await _resolve_addresses(hostname)
    is_configured = matches_host_list(host, configured_hosts, allow_wildcards=False)
    may_resolve_remotely = is_configured or _is_public_name(hostname)
    if not addresses:
        if proxy_url and may_resolve_remotely:
            return HostRoute(proxy_url=proxy_url)
        raise MuntinError(f"Cannot resolve the host name {hostname}.")
    if (
        may_resolve_remotely
        and (fake_addresses := _filter_fake_addresses(addresses))
        and _filter_fake_addresses(await _resolve_addresses(_FAKE_IP_PROBE_HOSTNAME))
    ):
        return HostRoute(fake_addresses, proxy_url)
    allowed_addresses = tuple(filter_allowed_addresses(host, addresses, configured_hosts))
    return HostRoute(allowed_addresses, proxy_url if all(map(is_public_address, addresses)) else None)


def _is_intranet_address(address_text: str) -> bool:
    address = ip_address(address_text)
    is_metadata = any(address in network for network in _METADATA_NETWORKS)
    return not is_metadata and any(address in network for network in _INTRANET_NETWORKS)


def _is_public_name(hostname: str) -> bool:
    """Return False for an address in any notation, a single label, or a name in a local-use domain."""
    return bool(re.search(r"\.[a-z][a-z0-9-]+$", hostname)) and not hostname.endswith(_LOCAL_SUFFIXES)


def _filter_fake_addresses(addresses: Iterable[str]) -> tuple[str, ...]:
    return tuple(address for address in addresses if ip_address(address) in _FAKE_IP_NETWORK)


async def _resolve_addresses(hostname: str) -> list[str]:
    """Return the addresses of `hostname`, or an empty list if it does not resolve."""
    try:
        address_infos = await asyncio.get_running_loop().getaddrinfo(hostname, None, type=socket.SOCK_STREAM)
    except OSError:
        return []
    return list(dict.fromkeys(str(entry[4][0]) for entry in address_infos))
