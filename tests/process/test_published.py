"""MCP servers and skills as their makers publish them, through the real process and the real SDK."""

import asyncio
import re
import stat

import aiohttp
import pytest
from mcp.shared.auth import OAuthClientInformationFull

from tests.loopback.mcp import INSTRUCTIONS, Accounts, serving
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_words, call, said, steps

pytestmark = pytest.mark.long


def calling(tool, /, **arguments):
    return steps(call(tool, **arguments), lambda seen: seen.results[0])


async def log_in(baton, server, status=0):
    """Do what a person's browser does with the printed address. Returns the rest of the output."""
    process = await baton.spawn(
        "mcp", "login", server, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    try:
        async with asyncio.timeout(60), aiohttp.ClientSession() as browser:
            said = ""
            while not (address := re.search(r"(?m)^http://127\.0\.0\.1:\d+/authorize\?\S+\n", said)):
                line = await process.stdout.readline()
                assert line, said
                said += line.decode()
            async with browser.get(address[0].strip()) as page:
                await page.read()
            output = (await process.communicate())[0].decode()
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == status, output
    return output


async def test_instructions_resources_and_prompts_reach_those_who_have_the_server(baton, model, telegram, owner):
    guest, other = telegram.person("Gus"), telegram.person("Olga")
    model.script = by_words(
        {
            "list them": calling("mcp_resource", server="maker.wiki"),
            "read it": calling("mcp_resource", server="maker.wiki", uri="wiki://pages/boats"),
            "misread": calling("mcp_resource", server="maker.wiki", uri="wiki://nothing"),
            "add up": calling("maker_wiki__add", a=2, b=3),
            "": "ok",
        }
    )

    async def tell(text, person=owner):
        return await ask(baton, telegram, telegram.dm(person), person, text)

    async with serving("sse", path="/events") as url:
        baton.configure(
            telegram,
            owner=owner,
            channel=OPEN,
            mcpServers={"maker.wiki": {"type": "sse", "url": url}},
            agents=[{"id": "main", "mcp": ["maker.wiki"]}, {"id": "plain"}],
            bindings=[{"agentId": "plain", "match": {"peer": {"kind": "direct", "id": other.id}}}],
        )
        await baton.start(telegram)
        assert await tell("add up") == "5" and INSTRUCTIONS in model.requests[0].system
        listing = await tell("list them")
        assert "wiki://home (home) The first page" in listing and "wiki://pages/{name}" in listing
        await tell("read it")
        assert re.fullmatch(r"(?s)<data .*All about boats\.\n</data>", model.requests[-1].results[0])
        assert "wiki://nothing" in await tell("misread")

        assert await tell("/maker_wiki__review_page Home the tone") == "ok"
        assert model.requests[-1].last_user.endswith("\n\nReview <Home> for <the tone>.")
        calls = len(model.requests)
        assert "needs page" in await tell("/maker_wiki__review_page")
        assert "/maker_wiki__" in await tell("/skills")
        assert "/maker_wiki__review_page page [focus]" in await tell("/maker_wiki__")
        assert "no such prompt" in await tell("/maker_wiki__nothing at all")
        assert "can't start that prompt" in await tell("/maker_wiki__review_page Home", guest)
        assert len(model.requests) == calls
        assert len({seen.system for seen in model.requests}) == 1

        for person in (guest, other):
            assert "All about" not in await tell("read it", person)
            assert INSTRUCTIONS not in model.requests[-1].text and "mcp_resource" not in model.requests[-1].tools
    assert "maker.wiki" in await tell("/maker_wiki__review_page Home")
    assert await tell("still there?") == "ok"


async def test_rules_for_one_server_cover_its_resources_and_prompts(gateway, model, telegram):
    guest, tools = telegram.person("Gus"), {"ownerOnly": ["shut__add", "shut__whoami"], "deny": ["less__review-*"]}
    model.script = lambda seen: calling("mcp_resource", server=said(seen))(seen) if "<" not in said(seen) else "ok"

    async def tell(text):
        return await ask(gateway, telegram, telegram.dm(guest), guest, text)

    async with serving() as url:
        servers = {name: {"url": url} for name in ("open", "shut", "less")}
        gateway.configure(telegram, channel=OPEN, mcpServers=servers, defaults={"mcp": list(servers), "tools": tools})
        await gateway.start(telegram)
        assert "wiki://home" in await tell("open") and "Refused" in await tell("shut")
        assert "open__" in model.requests[-1].system and "shut" not in model.requests[-1].system
        assert await tell("/open__review_page Home") == "ok"
        assert "ownerOnly" in await tell("/shut__review_page Home") and "deny" in await tell("/less__review_page Home")


async def test_a_login_reaches_a_running_gateway_and_outlasts_it(baton, model, telegram, owner):
    accounts = Accounts()
    model.script = calling("wiki__whoami")

    async def whoami():
        return await ask(baton, telegram, telegram.dm(owner), owner, "who am I?")

    async with serving(accounts=accounts) as url:
        baton.configure(telegram, owner=owner, mcpServers={"wiki": {"url": url}}, defaults={"mcp": ["wiki"]})
        await baton.start(telegram)
        assert "You are" not in await whoami()
        await eventually(lambda: "`baton mcp login wiki`" in baton.log)

        assert "Logged in to wiki." in await log_in(baton, "wiki")
        assert await whoami() == "You are [secret], and have had [secret] [secret]"
        accounts.access.clear()
        assert await whoami() == "You are [secret], and have had " + " ".join(["[secret]"] * 4)
        await baton.restart()
        assert (await whoami()).startswith("You are [secret]")

        files = [path for path in (baton.folder / ".baton").rglob("*") if path.is_file()]
        [holder] = [path for path in files if accounts.issued[-1].encode() in path.read_bytes()]
        assert stat.S_IMODE(holder.stat().st_mode) == 0o600
        assert not any(token in baton.log + model.requests[-1].text for token in accounts.issued[-2:])

        await accounts.revoke_token(None)
        assert "baton mcp login wiki" in await whoami()
        await log_in(baton, "wiki")
        assert (await whoami()).startswith("You are [secret]")
        assert "tokens are revoked" in await baton.cli("mcp", "logout", "wiki") and not accounts.access
        assert "baton mcp login wiki" in await whoami()


async def test_a_login_that_cannot_work_says_why_and_a_client_may_be_registered_by_hand(baton, model, unused_tcp_port):
    accounts = Accounts(may_register=False)
    redirect = f"http://localhost:{unused_tcp_port}/callback"
    accounts.clients["mine"] = OAuthClientInformationFull(
        client_id="mine", redirect_uris=[redirect], token_endpoint_auth_method="none"
    )
    async with serving("sse", accounts) as url:
        own = {"type": "sse", "url": url, "oauth": {"clientId": "mine", "callbackPort": unused_tcp_port}}
        baton.configure(mcpServers={"wiki": {"type": "sse", "url": url}, "own": own}, defaults={"mcp": ["own"]})
        assert "did you mean 'wiki'" in await baton.cli("mcp", "login", "wikki", status=1)
        assert "set clientId and callbackPort" in " ".join((await baton.cli("mcp", "login", "wiki", status=1)).split())
        accounts.declines = True
        assert "access_denied" in await log_in(baton, "own", status=1)
        accounts.declines = False
        await log_in(baton, "own")
        model.script = calling("own__add", a=2, b=3)
        assert (await baton.piped("add")).strip().endswith("5")


async def test_a_cloned_collection_of_skills_works_as_it_is(baton, model):
    folder = baton.folder / "clone" / "skills" / "video" / "cut"
    (folder / "scripts").mkdir(parents=True)
    (folder / "scripts" / "cut.sh").write_text("echo cut in two\n")
    body = "".join(f"Step {number}: look at the frame before you cut it.\n" for number in range(900))
    body += "Then run `sh {baseDir}/scripts/cut.sh`, or `sh ${CLAUDE_SKILL_DIR}/scripts/cut.sh`."
    (folder / "SKILL.md").write_text(f"---\nname: cut\ndescription: Cut a video.\n---\n{body}")
    baton.configure(defaults={"skills": ["clone"]})
    model.script = steps(
        call("skill", name="cut"),
        lambda seen: call("exec", command="; ".join(re.findall(r"`(sh .*?)`", seen.results[0]))),
        lambda seen: seen.results[1],
    )
    assert (await baton.piped("cut it")).count("cut in two") == 2
    assert len(body) > 40_000 and body.partition("{")[0] in model.requests[-1].results[0]
