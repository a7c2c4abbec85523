"""Address checks. These are pure functions, so no test opens a socket."""

from ipaddress import IPv6Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muntin.core.config.hosts import matches_host_list, normalize_host
from muntin.core.errors import MuntinError
from muntin.core.execution.addresses import filter_allowed_addresses, is_public_address
from muntin.core.execution.proxy import parse_request

PRIVATE_NETWORKS = [
    "127.0.0.0/8",
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "169.254.0.0/16",
    "100.64.0.0/10",
]
non_public_addresses = st.sampled_from([*PRIVATE_NETWORKS, "0.0.0.0/8", "224.0.0.0/3"]).flatmap(
    lambda net: st.ip_addresses(network=net)
)


@given(non_public_addresses)
def test_private_ipv4_address_embedded_in_ipv6_is_not_public(address):
    as_6to4 = IPv6Address(b"\x20\x02" + address.packed + bytes(10))
    for form in (address, f"::ffff:{address}", f"64:ff9b::{address}", f"::{address}", as_6to4):
        assert not is_public_address(str(form))


@pytest.mark.parametrize("address", ["::1", "::", "fe80::1%eth0", "fd12::1", "fec0::1", "ff02::1", "2001::1"])
def test_private_ipv6_address_is_not_public(address):
    assert not is_public_address(address)


@pytest.mark.parametrize("address", ["93.184.215.14", "2606:2800::1", "64:ff9b::93.184.215.14"])
def test_global_address_is_public(address):
    assert is_public_address(address)


def test_private_address_is_allowed_only_for_exactly_listed_host():
    assert filter_allowed_addresses("wiki.lan", ["10.0.0.2", "93.184.215.14"], []) == ["93.184.215.14"]
    assert filter_allowed_addresses("wiki.lan:8080", ["10.0.0.2"], ["wiki.lan"]) == ["10.0.0.2"]
    for private_hosts in ([], ["*.lan"], ["wiki.lan:9090"], ["other.lan"]):
        with pytest.raises(MuntinError, match="private"):
            filter_allowed_addresses("wiki.lan:8080", ["10.0.0.2"], private_hosts)


@pytest.mark.parametrize(
    ("address", "expected_host"),
    [
        ("HTTPS://Example.ORG.:443/a?b", "example.org"),
        ("http://example.org@other.org:8080/", "other.org:8080"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("[::1]:81", "[::1]:81"),
    ],
)
def test_host_is_normalized_to_canonical_form(address, expected_host):
    assert normalize_host(address) == expected_host


def test_host_pattern_does_not_match_lookalike():
    assert matches_host_list("a.b.example.org", ["*.example.org"])
    for host in ("example.org", "badexample.org", "example.org.other.org"):
        assert not matches_host_list(host, ["*.example.org", "www.example.org"])


@given(
    st.lists(
        st.sampled_from(
            [
                "GET ",
                "CONNECT ",
                "http://",
                "a.org",
                ":80",
                ":99999",
                "[",
                "/",
                " HTTP/1.1",
                "\r\n",
                "\n",
                "é",
            ]
        )
    )
)
def test_proxy_parser_returns_valid_request_or_raises_muntin_error(fragments):
    try:
        request = parse_request("".join(fragments).encode() + b"\r\n\r\n")
    except MuntinError:
        return
    assert request.host == normalize_host(request.host) and 0 < request.port < 65536
