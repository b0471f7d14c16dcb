"""Tokens for programs, made and revoked beside a running gateway."""

import asyncio

import httpx
import pytest

from tests.loopback.platform import eventually
from tests.loopback.process import free_port
from tests.process.scripts import by_words, echo, never

pytestmark = pytest.mark.long

OWNERS = "the-web-token-of-the-owner"


@pytest.fixture
async def http(baton):
    bindings = [{"agentId": "private", "match": {"channel": "terminal"}}]
    bindings += [{"agentId": "for-programs", "match": {"channel": "api"}}]
    agents = [{"id": "main"}, {"id": "unbound"}, {"id": "private"}, {"id": "for-programs"}]
    baton.configure(agents=agents, bindings=bindings, web={"port": free_port(), "token": OWNERS})
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{baton.settings['web']['port']}", timeout=60) as http:
        yield http


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def post(http, token, text, **more):
    body = {"model": "main", "messages": [{"role": "user", "content": text}]} | more
    return http.post("/v1/chat/completions", json=body, headers=bearer(token))


async def create(baton, *flags, scope="api"):
    return (await baton.cli("token", "create", "--scope", scope, *flags)).strip()


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_a_token_opens_its_scope_until_it_is_revoked(baton, model, http, store, request):
    if store == "postgres":
        baton.database = baton.settings["database"] = request.getfixturevalue("postgres").new_database()
        baton.save()
    model.script = by_words({"slow": never, "": echo})
    await baton.start()
    await baton.url("/")
    api, metrics = await create(baton), await create(baton, scope="metrics")

    async def opens(token):
        return [(await http.get(path, headers=bearer(token))).status_code for path in ("/v1/models", "/metrics", "/")]

    assert await opens(api) == [200, 403, 403]
    assert await opens(metrics) == [403, 200, 403]
    assert await opens(OWNERS) == [200, 200, 200]
    assert await opens(api + "x") == [401, 401, 401]
    assert (await http.post("/do/say", data={"text": "hi"}, headers=bearer(api))).status_code == 403
    listed = await baton.json("token", "list")
    assert [row["scope"] for row in listed] == ["api", "metrics"]
    assert api not in str([listed, baton.query("select * from token")])

    under_way = asyncio.create_task(post(http, api, "slow", user="ada"))
    await eventually(lambda: model.requests, 60)
    await baton.cli("token", "revoke", listed[0]["id"])
    assert (await under_way).json()["error"]["code"] == "cancelled"
    assert await opens(api) == [401, 401, 401]
    assert await opens(metrics) == [403, 200, 403]
    assert baton.query("select kind, subject from removal") == [("token", listed[0]["id"])]
    assert "No valid token" in await baton.cli("token", "revoke", listed[0]["id"], status=1)


async def test_a_token_reaches_only_its_own_callers_and_agents(baton, model, http):
    await baton.start()
    await baton.url("/")
    first = await baton.json("token", "create", "--scope", "api")
    second = await create(baton, "--agent", "main", "--agent", "private")

    async def seen(token, text, user="ada"):
        assert (await post(http, token, text, user=user)).status_code == 200
        return [word for word in ("plum", "quince", "medlar") if word in model.requests[-1].text]

    assert await seen(OWNERS, "my fruit is plum") == ["plum"]
    assert await seen(first["token"], "my fruit is quince") == ["quince"]
    assert await seen(second, "my fruit is medlar") == ["medlar"]
    assert await seen(second, "which fruit?", user=f"ada:token:{first['id']}") == []
    assert await seen(await create(baton, "--callers-of", first["id"]), "which fruit?") == ["quince"]
    assert await seen(await create(baton, "--callers-of", "web"), "which fruit?") == ["plum"]

    async def agents(token):
        return [each["id"] for each in (await http.get("/v1/models", headers=bearer(token))).json()["data"]]

    assert await agents(first["token"]) == ["main", "unbound", "for-programs"]
    assert await agents(second) == ["main", "private"]
    assert await agents(OWNERS) == ["main", "unbound", "private", "for-programs"]
    refused = await post(http, first["token"], "hello", model="private")
    assert (refused.status_code, "private" in refused.text) == (404, False)

    await baton.cli("erase", "api:ada", "--yes")
    for token in (OWNERS, first["token"], second):
        assert await seen(token, "which fruit?") == []
