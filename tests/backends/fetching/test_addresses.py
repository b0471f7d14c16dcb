"""Pure functions: nothing is looked up or connected to."""

from ipaddress import IPv4Address, IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.agent.tool import ToolError
from gateway.backends.fetching.guard import web_url
from gateway.util.addresses import AddressRule, AllowedHost, kind_of, literal

KINDS = {
    "a loopback": "127.0.0.1 127.255.255.255 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::",
    "a private": "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 fd00:ec2::254 fec0::1 ::ffff:a00:1 64:ff9b:1::808:808",
    "a link-local": "169.254.169.254 fe80::1 fe80::1%eth0 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::1",
    "a carrier-grade NAT": "100.64.0.0 100.100.100.200 100.127.255.255",
    "a multicast": "224.0.0.1 239.255.255.250 ff02::1 ff0e::1",
    "an unspecified": "0.0.0.0 0.1.2.3 :: ::ffff:0.0.0.0",
    "a cloud platform's internal": "168.63.129.16",
    "a reserved": "255.255.255.255 192.0.0.192 198.18.0.1 ::127.0.0.1 ::ffff:0:7f00:1 2001::1 2001:db8::1 100::1",
    None: "8.8.8.8 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0 223.255.255.255 2606:4700::1 "
    "2001:4860:4860::8888 ::ffff:8.8.8.8 64:ff9b::808:808 2002:808:808::1",
}


@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_address(kind):
    for address in KINDS[kind].split():
        assert kind_of(ip_address(address)) == kind, address
        assert (AddressRule([]).refusal("example.org", address, 80) is None) == (kind is None), address


@given(st.ip_addresses(v=4))
def test_an_ipv4_address_is_judged_the_same_in_every_spelling_and_wrapping(address):
    number, (a, b, c, d) = int(address), address.packed
    for spelling in (str(number), hex(number), f"0{number:o}", f"0{a:o}.0X{b:x}.{c * 256 + d}", f"{address}."):
        assert literal(spelling) == address
        assert web_url(f"http://{spelling}/").host == str(address)
    for wrapped in (f"::ffff:{address}", f"64:ff9b::{address}", 0x2002 << 112 | number << 80):
        assert kind_of(IPv6Address(wrapped)) == kind_of(address)
    assert address.is_global or kind_of(address)


def test_names_are_not_addresses():
    assert [literal(host) for host in ("localhost", "1.2.3.4.example.org", "0xg", "1.2.3.4 x", "")] == [None] * 5
    assert literal("[::1]") == IPv6Address("::1")
    assert literal("127.1") == IPv4Address("127.0.0.1")


@pytest.mark.parametrize(
    ("entry", "host", "address", "port", "allowed"),
    [
        ("Wiki.lan", "wiki.LAN.", "10.0.0.5", 443, True),
        ("wiki.lan", "x.wiki.lan", "10.0.0.5", 443, False),
        ("wiki.lan", "10.0.0.5", "10.0.0.5", 443, False),
        ("bücher.lan", "xn--bcher-kva.lan", "10.0.0.5", 80, True),
        ("localhost:3000", "localhost", "::1", 3000, True),
        ("localhost:3000", "localhost", "::1", 3001, False),
        ("10.0.0.5", "any.name", "::ffff:10.0.0.5", 80, True),
        ("10.0.0.5", "any.name", "64:ff9b::10.0.0.5", 80, False),
        ("10.0.0.5", "10.0.0.5", "10.0.0.6", 80, False),
        ("10.0.0.0/24:8080", "a", "10.0.0.255", 8080, True),
        ("10.0.0.0/24:8080", "a", "10.0.1.0", 8080, False),
        ("::1", "::1", "::1", 1, True),
        ("[::1]:3000", "::1", "::1", 3001, False),
        ("[fd00::/8]:443", "a", "fd12::1", 443, True),
        ("::/0", "a", "::ffff:127.0.0.1", 80, False),
    ],
)
def test_allow_hosts(entry, host, address, port, allowed):
    assert (AddressRule([entry]).refusal(host, address, port) is None) == allowed


@pytest.mark.parametrize("entry", ["", "*", "*.lan", "http://a", "a:0", "a:70000", "a b", "10.0.0.0/33", "010.0.0.1"])
def test_an_entry_that_could_mislead_is_an_error(entry):
    with pytest.raises(ValueError, match=r"write a host name|a port is"):
        AllowedHost.parse(entry)


def test_only_web_urls_are_taken():
    assert str(web_url(" example.org/a b ")) == "https://example.org/a%20b"
    for text in ("file:///a", "chrome://version", "view-source:http://a/", "javascript:1", "data:,a", "ftp://a", ""):
        with pytest.raises(ToolError, match="not an http"):
            web_url(text)
    for text in ("http://", "http://[::1", "http://a:99999", "http://a:0", "http://a b/", "http://a..b"):
        with pytest.raises(ToolError, match="not a valid URL"):
            web_url(text)
