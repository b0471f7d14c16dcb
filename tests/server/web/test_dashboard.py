import html
import io
import json
import os
import re
import stat
from contextlib import asynccontextmanager

import aiohttp
import pytest
from typer.testing import CliRunner

from gateway.cli.app import app
from gateway.config import load_config
from gateway.server.web import auth
from tests.loopback.platform import eventually
from tests.loopback.process import free_port
from tests.process.scripts import by_kind, by_words, call, kind_of, never, steps, words

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'
PAGES = ("", "sessions", "timeline", "costs", "jobs", "approvals", "people", "memory", "outbox", "route", "chat")


def command(gateway, *arguments):
    return CliRunner().invoke(app, ["dashboard", "--config", str(gateway.folder / "agents.yaml"), *arguments])


@asynccontextmanager
async def started(gateway, *platforms, **settings):
    """Gives a client that has the token."""
    gateway.configure(*platforms, web={"port": free_port()}, **settings)
    await gateway.start(*platforms)
    bearer = {"Authorization": f"Bearer {auth.token_of(gateway.config)}"}
    async with aiohttp.ClientSession(await gateway.url(""), headers=bearer) as http:
        yield http


async def get(http, path, status=200):
    async with http.get(path) as response:
        assert response.status == status, await response.text()
        return await response.text()


async def do(http, name, /, **fields):
    async with http.post(f"/do/{name}", data=fields) as response:
        return response.status, await response.text()


def link(page, label):
    return html.unescape(re.search(rf'href="([^"]+)">{label}<', page)[1])


async def test_only_the_token_or_its_cookie_gets_in_and_only_from_its_own_host_and_origin(gateway):
    async with started(gateway), aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as http:
        base, token = await gateway.url(""), command(gateway, "--token").stdout.strip()

        async def ask(path, method="GET", **headers):
            async with http.request(method, base + path, headers=headers, allow_redirects=False) as response:
                await response.read()
                assert "default-src 'none'" in response.headers["Content-Security-Policy"]
                return response

        async def sign_in(*arguments, **headers):
            printed = command(gateway, *arguments).stdout.strip()
            welcome = await ask(printed[printed.index("/login") :], **headers)
            assert (welcome.status, welcome.headers["Location"]) == (303, "/")
            cookie = welcome.headers["Set-Cookie"]
            assert re.search("HttpOnly.*SameSite=lax", cookie)
            assert token not in printed + cookie
            return cookie.partition(";")[0]

        assert stat.S_IMODE((gateway.config.state_dir / "web-token").stat().st_mode) == 0o600
        assert gateway.app.redact(token) == "[secret]"
        for path in (
            *PAGES,
            "static/live.js",
            "attachment",
            "request.json",
            "metrics",
            "v1/models",
            "login?pass=x",
            "nothing",
        ):
            assert (await ask(f"/{path}")).status == (await ask(f"/{path}", Authorization="Bearer é")).status == 401
        async with http.get(f"{base}/v1/models") as refused:
            assert (await refused.json())["error"]["code"] == "invalid_api_key"
        cookie, lan = await sign_in(), f"nas.local:{gateway.config.web.port}"
        lan_cookie, bearer = await sign_in("--url", f"http://{lan}", Host=lan), f"Bearer {token}"
        expired = auth._signed(token, "link", "127.0.0.1", 1)
        for status, path, method, headers in (
            (200, "/", "GET", {"Cookie": cookie}),
            (403, "/", "GET", {"Cookie": cookie, "Host": lan}),
            (200, "/", "GET", {"Cookie": lan_cookie, "Host": lan}),
            (200, "/", "GET", {"Authorization": bearer, "Host": lan}),
            (200, "/healthz", "GET", {"Host": lan}),
            (404, "/hooks/a/b", "GET", {}),
            (400, "/", "GET", {"Host": "[:x"}),
            (401, f"/login?pass={expired}", "GET", {}),
            (401, f"/login?pass={cookie.partition('=')[2]}", "GET", {}),
            (403, "/do/cancel", "POST", {"Cookie": cookie}),
            (403, "/do/cancel", "POST", {"Cookie": cookie, "Origin": "http://127.0.0.1:1"}),
            (403, "/do/cancel", "POST", {"Authorization": bearer, "Origin": "null"}),
            (409, "/do/cancel", "POST", {"Cookie": cookie, "Origin": base}),
            (400, "/costs?days=0", "GET", {"Cookie": cookie}),
            (400, "/sessions?page=" + "9" * 30, "GET", {"Cookie": cookie}),
            (404, "/session?key=none", "GET", {"Cookie": cookie}),
            (404, "/chat?agent=none", "GET", {"Cookie": cookie}),
        ):
            assert (await ask(path, method, **headers)).status == status, (path, headers)
        version = (await ask("/", Cookie=cookie)).headers["ETag"]
        assert (await ask("/", Cookie=cookie, **{"If-None-Match": version})).status == 304
        assert "is not an address" in command(gateway, "--url", "nas").stderr

        gateway.settings["web"]["token"] = "a-token-from-the-file"
        gateway.save()
        await gateway.app._apply(load_config(gateway.config.path))
        assert (await ask("/", Cookie=cookie)).status == (await ask("/", Authorization=bearer)).status == 401
        assert (await ask("/", Authorization="Bearer a-token-from-the-file")).status == 200


async def test_the_exact_request_is_what_the_model_received_and_transcripts_page(gateway, model, monkeypatch):
    monkeypatch.setattr("gateway.server.web.dashboard.sessions.PAGE", 5)
    model.script = by_kind(turn=steps(call("read", path="missing.txt"), "Nothing there."))
    async with started(gateway, defaults={"compaction": {"keepRecentTokens": 200}}) as http:
        for text in (f"the zeppelin {words(2000)}", f"é {words(2000)}", "/compact", "after", "/new", "afresh"):
            await gateway.ask(text)
        pages = [await get(http, "/session?key=agent:main:main")]
        while re.search('href="[^"]*">Earlier<', pages[0]):
            pages.insert(0, await get(http, "/session" + link(pages[0], "Earlier")))
        whole = "".join(pages)
        assert [(int(each),) for each in re.findall(r'id="e(\d+)"', whole)] == gateway.query(
            "select id from entry order by id"
        )
        assert re.findall(r'id="e\d+"', await get(http, "/session" + link(pages[0], "Later"))) == re.findall(
            r'id="e\d+"', pages[1]
        )
        assert all(text in whole for text in ("THE SUMMARY", "missing.txt", "of 200,000 tokens"))

        replies = re.findall(r"/request\?entry=(\d+)", whole)
        sent = [seen.body for seen in model.requests if kind_of(seen) == "turn"]
        assert len(replies) == 8
        for entry, body in zip(replies, sent, strict=True):
            async with http.get(f"/request.json?entry={entry}") as response:
                assert await response.json() == {"messages": body["messages"], "tools": body["tools"]}
        assert "THE SUMMARY" in await get(http, f"/request?entry={replies[4]}")
        await get(http, "/request?entry=1", 404)
        hit = link(await get(http, "/sessions?q=zeppelins"), "the <mark>zeppelin</mark>[^<]*")
        assert "the <mark>zeppelin</mark>" in await get(http, hit)


async def test_a_child_that_was_steered_before_it_started_is_cancelled_once(gateway, model):
    def steer(seen):
        return call("session_manage", action="steer", ids=[json.loads(seen.results[0])["runId"]], message="hurry")

    model.script = steps(call("sessions_spawn", task="leaf"), steer, never)
    async with started(gateway, maxConcurrentRuns=1) as http:
        await gateway.say("begin")
        waiting = "select run_id from inbox where state = 'pending'"
        await eventually(lambda: len(gateway.query(waiting)) == 2)
        assert await do(http, "cancel", run=gateway.query(waiting)[0][0]) == (200, "Cancelled.")
        assert (gateway.query("select outcome from task"), gateway.query(waiting)) == ([("cancelled",)], [])


async def test_a_child_is_cancelled_alone_and_a_trigger_with_all_its_tree(gateway, model):
    batch = call("agent_spawn", tasks=[{"task": task, "label": task} for task in ("middle", "slow", "late", "last")])
    middle = steps(call("sessions_spawn", task="leaf", label="leaf"), "Started.")
    model.script = by_words({"begin": steps(batch, "On it."), "middle": middle, "": never})
    async with started(gateway, defaults={"subagents": {"maxChildren": 2, "maxDepth": 2}}) as http:
        await gateway.say("begin")
        await eventually(lambda: gateway.query("select 1 from run where state = 'parked'") and model.open_requests == 2)
        await gateway.sees("On it.")
        tree = await get(http, link(await get(http, "/timeline"), "begin"))
        levels = {label: int(level) for level, label in re.findall(r'aria-level="(\d)">.*?<a [^>]*>(.*?)<', tree, re.S)}
        assert levels == {"Owner · main": 1, "middle": 2, "leaf": 3, "slow": 2, "late": 2, "last": 2}
        assert "for children" in await get(http, "/")

        def states():
            return dict(gateway.query("select label, coalesce(outcome, state) from task"))

        ids = dict(gateway.query("select label, id from task"))
        assert (
            await do(http, "cancel", run=ids["late"])
            == await do(http, "cancel", run=ids["slow"])
            == (200, "Cancelled.")
        )
        assert {label for label, state in states().items() if state == "running"} == {"middle", "leaf", "last"}
        [(trigger,)] = gateway.query("select distinct trigger_id from task")
        assert [(await do(http, "cancel", trigger=trigger))[0] for _ in range(2)] == [200, 409]
        await gateway.settled()
        assert set(states().values()) == {"cancelled"}
        await eventually(lambda: model.open_requests == 0)


async def test_jobs_pairing_routes_and_costs(gateway, telegram):
    job = {"id": "digest", "every": "1d", "message": "Sum up."}
    settings = {"cron": [job], "budget": {"usdPerDay": 5}, "agents": [{"id": "main"}, {"id": "ops"}]}
    bindings = [{"agentId": "ops", "match": {"channel": "telegram"}}]
    async with started(
        gateway, telegram, owner=(owner := telegram.person("Olive")), bindings=bindings, **settings
    ) as http:
        stranger, owners_dm = telegram.person(MARKUP), telegram.dm(owner)
        await telegram.say(telegram.dm(stranger), stranger, "knock")
        await gateway.arrived(1)
        [(code,)] = gateway.query("select code from pairing")
        waiting = await get(http, "/approvals")
        assert code in waiting and MARKUP in html.unescape(waiting) and MARKUP not in waiting
        route = f"/route?channel=telegram&user={stranger.id}"
        assert "they get a pairing code" in await get(http, route)
        assert [(await do(http, "pairing", code=code))[0] for _ in range(2)] == [200, 404]
        await telegram.wait_for(telegram.dm(stranger), "echo: knock")
        assert (
            f"agent:ops:telegram:direct:{stranger.id}" in (explained := await get(http, route)) and "Yes" in explained
        )
        assert "Only a Discord group has roles" in await get(http, f"{route}&roles=1")

        await eventually(lambda: gateway.query("select 1 from job"))
        assert await do(http, "job", id="digest", action="run") == (200, "Started digest.")
        await telegram.wait_for(owners_dm, "echo")
        assert await do(http, "job", id="digest", action="pause") == (200, "Paused digest.")
        assert [(await do(http, "job", id="digest", action=each))[0] for each in ("remove", "eat")] == [409, 400]
        await gateway.settled()
        assert "· delivered" in (jobs := await get(http, "/jobs")) and "Resume" in jobs
        assert "Sum up." in await get(http, link(jobs, "timeline"))

        gateway.query("update model_call set cost = 2, input_tokens = 1000, cached_tokens = 250")
        assert "$4.00 of $5.00" in await get(http, "/")
        costs = await get(http, "/costs")
        assert "<strong>$4.00<" in costs and "<strong>25%<" in costs and "$4.00, 25% cached" in costs


@pytest.mark.long
async def test_every_action_is_safe_to_send_twice_and_bad_input_changes_nothing(gateway, model):
    async with started(gateway) as http:

        async def twice(name, /, **fields):
            statuses = [(await do(http, name, **fields))[0] for _ in range(2)]
            await gateway.settled()
            return statuses

        assert (
            await twice("say", id="a1", text="hello") == await twice("say", id="a2", text="/pin Be brief") == [200, 200]
        )
        assert len(model.requests) == 1 and (await get(http, "/chat")).count("/pin Be brief") == 1

        job = {"id": "tea", "timing": "every", "when": "1d", "wording": "text", "words": "Tea!"}
        assert await twice("job", action="add", **job) == [200, 409]
        assert await twice("job", action="run", id="tea", after="0") == [200, 409]
        due = gateway.query("select next_due from job")
        assert await twice("job", action="update", **job | {"words": "Coffee!"}) == [200, 200]
        assert gateway.query("select next_due from job") == due and gateway.terminal.shown == ["Tea!"]
        assert await twice("job", action="remove", id="tea") == [200, 409]
        assert await twice("job", action="add", **job) == [200, 409]  # under a new id, as the old one has a history
        for wrong, cause in (
            ({"when": "soon"}, "soon"),
            ({"agent": "mian"}, "main"),
            ({"agent": "main", "session": "chat"}, "that chat’s agent"),
            ({"to": "fax", "chat": "1"}, "fax"),
        ):
            status, text = await do(http, "job", action="add", **job | {"id": "other"} | wrong)
            assert status in (400, 409) and cause in text
        assert gateway.query("select count(*) from job") == [(1,)]
        newest = re.search(r'name="after" value="(\d{4}-[^"]+)"', await get(http, "/jobs"))[1]
        once = job | {"id": "once", "timing": "at", "when": "1s", "words": "Once!", "after": newest}
        assert (await do(http, "job", action="add", **once))[0] == 200
        await gateway.sees("Once!")
        assert (await do(http, "job", action="add", **once))[0] == 409

        [(pin,)] = gateway.query("select id from pin")
        assert await twice("pin", action="update", id=pin, was="Be brief", text="Be kind") == [200, 200]
        assert await twice("pin", action="update", id=pin, was="Be kind", text=words(2000)) == [409, 409]
        assert await twice("pin", action="remove", id=pin, was="Be brief") == [409, 409]
        assert await twice("pin", action="remove", id=pin, was="Be kind") == [200, 404]

        path = gateway.config.state_dir / "audiences/owner/main/memory/MEMORY.md"
        file, editor = {"kind": "memory", "name": "MEMORY.md"}, "/file?kind=memory&name=MEMORY.md"
        version = re.search(r'name="version" value="(\w+)"', await get(http, editor))[1]
        assert await twice("save", **file, version=version, text="one\r\n") == [200, 200]
        assert await twice("save", **file, version=version, text="stale") == [409, 409]
        assert await twice("save", **file | {"name": "../../../../agents.yaml"}, text="x") == [404, 404]
        assert path.read_text() == "one\n"
        path.write_bytes("Zoë\r\n".encode("utf-16"))
        assert "\nZoë\n</textarea>" in await get(http, editor)
        path.write_text(secret := auth.token_of(gateway.config))
        assert secret not in await get(http, editor)
        assert "secrets" in (await do(http, "save", **file, text="[secret]"))[1] and path.read_text() == secret

        for id, number, size, status in (("../x", 0, 1, 400), ("b", 10, 1, 400), ("b", 0, 20_000_001, 413)):
            async with http.post(f"/upload?id={id}&number={number}&name=a", data=io.BytesIO(b"x" * size)) as response:
                assert response.status == status
        for id in ("old", "new"):
            async with http.post(f"/upload?id={id}&number=0&name=a.txt", data=b"kept") as response:
                assert response.ok
        for each in (old := path.parents[1] / "chat/old", *old.iterdir()):
            os.utime(each, (0, 0))
        await gateway.cli("prune", "--older-than", "30d", "--yes")
        await get(http, "/attachment?id=old&number=0", 404)
        assert await get(http, "/attachment?id=new&number=0") == "kept"
