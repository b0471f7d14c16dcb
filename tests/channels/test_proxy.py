"""One proxy policy, for every platform, model and download."""

import asyncio
import os

import aiohttp
import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from channels import http, proxy_httpx
from channels.proxy import curl_variables, proxy_for, use_variables
from gateway.config import ConfigError, load_config
from tests.loopback.discord import Discord
from tests.loopback.github import GitHub
from tests.loopback.model import Say
from tests.loopback.proxy import Proxy, far_away
from tests.process.scripts import OPEN, ask

A, B = "http://a.test:3128", "socks5://b.test:1080"


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    use_variables({})
    yield
    use_variables({})


@pytest.fixture
async def proxy():
    async with Proxy() as server:
        yield server


@pytest.fixture
async def discord():
    async with Discord() as server:
        yield server


@pytest.mark.parametrize(
    ("variables", "url", "chosen"),
    [
        ({}, "https://chat.test/", None),
        ({"HTTPS_PROXY": A, "HTTP_PROXY": B}, "wss://chat.test/", A),
        ({"HTTPS_PROXY": A, "http_proxy": B}, "http://chat.test/", B),
        ({"HTTP_PROXY": A}, "https://chat.test/", None),
        ({"https_proxy": A, "HTTPS_PROXY": B}, "https://chat.test/", A),
        ({"HTTPS_PROXY": " ", "all_proxy": "socks5h://b.test"}, "https://chat.test/", B),
        ({"ALL_PROXY": "a.test:3128"}, "https://chat.test/", A),
        ({"ALL_PROXY": "socks://[fd00::1]:9050/"}, "https://chat.test/", "socks5://[fd00::1]:9050"),
    ],
)
def test_the_variables_count_in_the_environment_and_in_the_env_file(monkeypatch, variables, url, chosen):
    use_variables(variables)
    assert proxy_for(url) == chosen
    use_variables({})
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert proxy_for(url) == chosen


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", "localhost app.localhost 127.0.0.2 [::1] [::ffff:127.0.0.1] 0.0.0.0", "notlocalhost 10.0.0.1"),
        ("127.0.0.1,localhost,::1,[::1],", "[::1]", "chat.test [fd00::1]"),
        ("Chat.test, .b.test *.c.test", "chat.test api.CHAT.test. b.test x.c.test", "notchat.test"),
        ("chat.test:8443,[fd00::2]:443", "chat.test:8443 [fd00::2]", "chat.test [fd00::2]:8443"),
        ("10.0.0.0/8,fd00::/64,fe00:0::1", "10.1.2.3 [fd00::5] [fe00::1]", "11.0.0.1 [fd01::5] 10.test"),
        ("*", "chat.test 10.0.0.1", ""),
    ],
)
def test_loopback_and_no_proxy_go_direct(no_proxy, direct, proxied):
    use_variables({"ALL_PROXY": A, "no_proxy": no_proxy})
    hosts = f"{direct} {proxied}".split()
    assert [host for host in hosts if proxy_for(f"https://{host}/")] == proxied.split()


def test_a_channels_own_proxy_wins_except_on_loopback():
    use_variables({"ALL_PROXY": A, "NO_PROXY": "*"})
    assert [proxy_for(url, B) for url in ("https://chat.test", "http://localhost:1")] == [B, None]


def test_a_bad_proxy_setting_is_named_without_its_password(tmp_path):
    (tmp_path / "agents.yaml").write_text("channels: {telegram: {token: '1:a', proxy: 'ftp://u:hunter2@h'}}")
    with pytest.raises(ConfigError, match=r"proxy.*must be a URL such as") as caught:
        load_config(tmp_path / "agents.yaml")
    assert "hunter2" not in str(caught.value)


async def test_a_proxy_that_fails_is_an_error_in_connecting(proxy, monkeypatch):
    monkeypatch.setattr(proxy_httpx, "_HANDSHAKE_SECONDS", 0.05)
    mute = await asyncio.start_server(lambda reader, writer: held.append(writer), "127.0.0.1", 0)
    held, wrong = [], f"://ada:wrong@127.0.0.1:{proxy.port}"
    for url in (
        f"socks5{wrong}",
        f"http{wrong}",
        "socks4://b.test",
        f"socks5://127.0.0.1:{mute.sockets[0].getsockname()[1]}",
    ):
        use_variables({"ALL_PROXY": url})
        async with http.download_client({}, None) as client:
            with pytest.raises(httpx.ProxyError):
                await client.get("https://chat.test/")
        async with http.session(timeout=aiohttp.ClientTimeout(sock_connect=0.5)) as session:
            with pytest.raises((aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)) as caught:
                await session.get("https://chat.test/")
        assert "wrong" not in str(caught.value)
    for each in (mute, *held):
        each.close()


@pytest.mark.long
@pytest.mark.parametrize("way", ["socks5 in .env", "http in the environment", "socks5 as the channels' own"])
async def test_the_real_process_reaches_everything_through_it(baton, model, telegram, slack, discord, proxy, way):
    platforms, url = (telegram, slack, discord), proxy.url(way.split()[0])
    model.script = lambda seen: Say("seen: " + ("tulips" if "tulips" in seen.text else "nothing"))
    for platform in platforms:
        far_away(platform, platform.name)
    if ".env" in way:
        far_away(model, "model")
        (baton.folder / ".env").write_text(f"all_proxy={url}\nNO_PROXY=127.0.0.1,localhost,::1,[::1]\n")
    else:  # the model stays on loopback
        baton.env["HTTP_PROXY"] = "http://127.0.0.1:1" if "own" in way else url
    baton.configure(*platforms, channel=OPEN | ({"proxy": url} if "own" in way else {}))
    await baton.start(*platforms)
    for platform in platforms:
        ada, file = platform.person("Ada"), ("note.txt", b"tulips")
        assert await ask(baton, platform, platform.dm(ada), ada, "read it", attach=file) == "seen: tulips"
    assert set(proxy.hosts) == {f"{each.name}.test" for each in platforms} | (
        {"model.test"} if ".env" in way else set()
    )
    assert "Pa55" not in baton.log


@pytest.mark.long
async def test_litellm_follows_it_too(baton, proxy):
    async def chat(_request):
        return web.json_response(
            {"model": "qwen3", "message": {"role": "assistant", "content": "Hello."}, "done": True}
        )

    app = web.Application()
    app.router.add_post("/api/chat", chat)
    async with TestServer(app, host="127.0.0.1") as server:
        hosts = {"far": "ollama.test", "near": "127.0.0.1"}
        models = {
            name: {"model": "ollama_chat/qwen3", "apiBase": f"http://{host}:{server.port}", "contextWindow": 32768}
            for name, host in hosts.items()
        }
        (baton.folder / ".env").write_text(f"ALL_PROXY={proxy.url('socks5')}\n")
        baton.env["NO_PROXY"] = "::1,[::1]"
        baton.configure(models=models, defaults={"model": "far"})
        assert (await baton.piped("hi", "/model near", "hi")).count("Hello.") == 2
    assert set(proxy.hosts) == {"ollama.test"}


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_git_follows_it_too(proxy, tmp_path, scheme):
    use_variables({"HTTP_PROXY": proxy.url(scheme)})
    async with GitHub(tmp_path) as github:
        for host, asked in (("127.0.0.1", set()), ("git.test", {"git.test"})):
            url = f"http://x-access-token:{github.token}@{host}:{github.url.rpartition(':')[2]}/acme/shop.git"
            env = {"PATH": os.environ["PATH"], "http_proxy": proxy.url(scheme), **curl_variables(url)}
            git = await asyncio.create_subprocess_exec("git", "ls-remote", url, env=env, cwd=tmp_path)
            assert (await git.wait(), set(proxy.hosts)) == (0, asked)


@pytest.mark.long
async def test_the_local_models_download_follows_it_too(baton, proxy, tmp_path):
    async def no_file(_request):
        return web.Response(status=404, headers={"X-Error-Code": "EntryNotFound"})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", no_file)
    async with TestServer(app, host="127.0.0.1") as server:
        (baton.folder / ".env").write_text(f"ALL_PROXY={proxy.url('socks5')}\n")
        baton.env |= {"HF_ENDPOINT": f"http://hub.test:{server.port}", "HF_HOME": str(tmp_path / "hub")}
        baton.env["NO_PROXY"] = "::1,[::1]"
        baton.configure(memory={"embeddings": "local"})
        await baton.cli("sessions", "import", "agent:main:main", "-", stdin=b'{"role": "user", "content": "A car."}')
        assert "the hub has no" in await baton.cli("sessions", "search", "agent:main:main", "vehicle")
    assert set(proxy.hosts) == {"hub.test"}
