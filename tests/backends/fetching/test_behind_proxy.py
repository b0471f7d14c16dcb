"""The web tools follow the proxy policy and keep the address rule. Only the stand-in proxy is told a far address."""

import os
import socket

import pytest

from channels.proxy import use_variables
from gateway.tools.browser import browser, is_installed
from gateway.tools.web import web_fetch, web_search
from tests.loopback.proxy import Proxy

ALLOWED, PRIVATE = "192.0.2.7", "192.0.2.8"
NAMES = {"near.test": "127.0.0.1", "far.test": ALLOWED, "inside.test": PRIVATE, ALLOWED: ALLOWED, PRIVATE: PRIVATE}


@pytest.fixture(params=["http", "socks5"])
async def proxy(request, stack, monkeypatch):
    look_up, connect = socket.getaddrinfo, socket.socket.connect

    def known_names(host, port, *arguments, **options):
        if host in NAMES:
            return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (NAMES[host], port))]
        if host.endswith(".test"):
            raise socket.gaierror
        return look_up(host, port, *arguments, **options)

    def loopback_only(self, address):
        assert self.family == socket.AF_UNIX or address[0] == "127.0.0.1"
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", known_names)
    monkeypatch.setattr(socket.socket, "connect", loopback_only)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    use_variables({})
    server = await stack.enter_async_context(Proxy())
    server.addresses = {ALLOWED}
    monkeypatch.setenv("HTTP_PROXY", server.url(request.param))
    return server


async def test_the_proxy_is_given_the_address_that_was_checked(new_agent, site, proxy):
    site.serve("/", "hello", "text/plain")
    agent = new_agent(ALLOWED, site.host)
    for host in ("far.test", ALLOWED, "near.test"):
        assert "hello" in await agent.call(web_fetch, url=f"http://{host}:{site.port}/")
        assert site.requests[-1].host == f"{host}:{site.port}"
    assert proxy.hosts == [ALLOWED, ALLOWED]


async def test_what_is_private_or_cannot_be_checked_is_refused(new_agent, site, unlisted, proxy):
    agent = new_agent(site.host)
    for host in ("inside.test", PRIVATE, "near.test", "127.0.0.1"):
        url = f"http://{host}:{unlisted.port}/"
        assert "allowHosts does not list it" in await agent.error(web_fetch, url=url)
        assert "allowHosts does not list it" in await agent.error(web_fetch, url=site.redirect("/", url))
    assert "trustProxy" in await agent.error(web_fetch, url=f"http://unknown.test:{unlisted.port}/")
    assert (proxy.hosts, unlisted.connections) == ([], 0)


async def test_a_listed_name_or_a_trusted_proxy_needs_no_look_up(new_agent, site, unlisted, proxy):
    site.serve("/", "hello", "text/plain")
    trusting = new_agent(trust_proxy=True)
    for agent in (new_agent("unknown.test"), trusting):
        assert "hello" in await agent.call(web_fetch, url=f"http://unknown.test:{site.port}/")
    for host in (PRIVATE, "127.0.0.1", "localhost"):
        assert "Refused" in await trusting.error(web_fetch, url=f"http://{host}:{unlisted.port}/")
    assert (proxy.hosts, unlisted.connections) == (["unknown.test"] * 2, 0)


async def test_a_search_goes_through_it(new_agent, site, proxy):
    site.serve("/search", '{"results": [{"url": "https://a.test/"}]}')
    agent = new_agent(provider="searxng", url=f"http://searx.test:{site.port}")
    assert "https://a.test/" in await agent.call(web_search, query="tides")
    assert proxy.hosts == ["searx.test"]


async def test_a_proxy_that_fails_is_named_and_not_gone_round(new_agent, site, proxy, monkeypatch):
    agent, url = new_agent(ALLOWED), f"http://far.test:{site.port}/"
    proxy.password = "another"
    assert "proxy answered" in await agent.error(web_fetch, url=url)
    monkeypatch.setenv("HTTP_PROXY", "ftp://127.0.0.1")
    assert "HTTP_PROXY must be a URL" in await agent.error(web_fetch, url=url)
    assert site.connections == 0


@pytest.mark.long
@pytest.mark.skipif(not is_installed() and not os.environ.get("CI"), reason="Playwright is not installed")
@pytest.mark.parametrize("proxy", ["http"], indirect=True)
async def test_the_browser_follows_it_too(new_agent, site, unlisted, proxy):
    site.serve("/", f'<p>hello</p><img src="http://inside.test:{unlisted.port}/">')
    seen = await new_agent(ALLOWED).call(browser, action="open", url=f"http://far.test:{site.port}/")
    assert "hello" in seen and f"inside.test:{unlisted.port} is a reserved address" in seen
    assert (set(proxy.hosts), unlisted.connections) == ({ALLOWED}, 0)
