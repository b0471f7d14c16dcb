"""Who is let in, and what stays apart."""

import re
import shlex
import time

import pytest

from tests.loopback.model import Call, Say
from tests.loopback.platform import eventually
from tests.loopback.process import LONG_AGO
from tests.process.scripts import OPEN, ask, said

pytestmark = pytest.mark.long


def code_in(text):
    return re.search(r"\b[A-Z2-9]{8}\b", text)[0]


async def test_pairing_from_the_first_owner_to_revoking_a_guest(baton, model, telegram, slack, owner):
    baton.configure(telegram, slack)
    baton.settings["channels"]["telegram"]["token"] = "${BOT_TOKEN}"
    baton.save()
    (baton.folder / ".env").write_text(f"BOT_TOKEN={telegram.settings()['token']}\n")
    written = (baton.folder / "agents.yaml").read_bytes()
    await baton.start(telegram, slack)

    code = code_in(await ask(baton, telegram, telegram.dm(owner), owner, "my first words"))
    assert model.requests == []
    program, *arguments = shlex.split(re.search(r"\S*baton pair .*", baton.log)[0])
    assert (program.endswith("bin/baton"), arguments) == (True, ["pair", code, "--owner"])
    await baton.cli(*arguments)
    await telegram.wait_for(telegram.dm(owner), "echo: my first words")
    await baton.cli("pair", code, status=1)

    on_slack = slack.person("Olive")
    await baton.cli("pair", code_in(await ask(baton, slack, slack.dm(on_slack), on_slack, "me again")), "--owner")
    await slack.wait_for(slack.dm(on_slack), "echo: me again")
    assert "my first words" in model.requests[-1].text

    guest = telegram.person("Gus")
    code = code_in(await ask(baton, telegram, telegram.dm(guest), guest, "let me in"))
    assert await ask(baton, telegram, telegram.dm(guest), guest, f"/allow {code}") == ""
    await ask(baton, telegram, telegram.dm(owner), owner, f"/allow {code.lower()}")
    await telegram.wait_for(telegram.dm(guest), "echo: let me in")
    await telegram.wait_for(telegram.dm(guest), "Only the owner")
    assert "my first words" not in model.requests[-1].text
    assert {row["key"] for row in await baton.json("sessions", "list")} == {
        "agent:main:main",
        f"agent:main:telegram:direct:{guest.id}",
    }

    await baton.cli("unpair", f"telegram:{guest.id}")
    code = code_in(await ask(baton, telegram, telegram.dm(guest), guest, "hello?"))
    baton.query("update pairing set expires_at = ?", LONG_AGO)
    assert "Nobody is waiting" in await baton.cli("pair", code, status=1)
    await eventually(lambda: not baton.query("select * from pairing"))
    assert len(model.requests) == 3
    assert (baton.folder / "agents.yaml").read_bytes() == written


async def test_a_group_is_closed_until_the_owner_allows_it(gateway, model, telegram, owner):
    telegram.enforce_rates = False
    gateway.configure(telegram, owner=owner)
    await gateway.start(telegram)
    group, guest = telegram.group(), telegram.person("Gus")
    assert await ask(gateway, telegram, group, guest, "anyone?", mention=True) == ""
    assert await ask(gateway, telegram, group, guest, "/allow") == ""
    assert "Everyone in this group" in await ask(gateway, telegram, group, owner, "/allow")
    assert await ask(gateway, telegram, group, guest, "and now?", mention=True) == "echo: and now?"
    assert "anyone?" not in model.requests[0].text
    for command in ("/new", "/model fake"):
        assert "Only the owner" in await ask(gateway, telegram, group, guest, command)
    await gateway.cli("unpair", f"telegram:{group.chat}")
    assert await ask(gateway, telegram, group, guest, "still?", mention=True) == ""
    assert "lets telegram:" in await gateway.cli("unpair", f"telegram:{owner.id}", status=1)


async def test_a_guest_is_limited_by_the_messages_own_times_and_told_once(gateway, model, telegram):
    gateway.configure(telegram, channel=OPEN)
    patient, flooder, start = telegram.person("Pat"), telegram.person("Flo"), time.time() - 3600
    for number in range(25):
        await telegram.say(telegram.dm(patient), patient, f"patient {number}.", at=start + 10 * number)
        await telegram.say(telegram.dm(flooder), flooder, f"flood {number}.", at=start + number)
    await telegram.say(telegram.dm(flooder), flooder, "calm again", at=start + 200)
    await gateway.start(telegram)
    await gateway.arrived(51)
    await gateway.settled()
    heard = "".join(seen.text for seen in model.requests)
    assert [f"patient {number}." in heard for number in range(25)] == [True] * 25
    assert [f"flood {number}." in heard for number in range(25)] == [True] * 20 + [False] * 5
    assert "calm again" in heard
    assert sum("more than 20 messages" in text for text in telegram.texts()) == 1


async def test_files_stay_in_their_audience_and_the_gate_knows_the_sender(gateway, model, telegram, owner):
    gateway.configure(
        telegram, owner=owner, channel=OPEN, defaults={"tools": {"ownerOnly": ["write"], "deny": ["edit"]}}
    )
    calls = {
        "save": Call("write", {"path": "plan.txt", "content": "the surprise party"}),
        "show": Call("read", {"path": "plan.txt"}),
        "change": Call("edit", {"path": "plan.txt", "old": "party", "new": "exam"}),
    }
    model.script = lambda seen: "result: " + seen.results[0] if seen.results else Say(calls=[calls[said(seen)]])
    await gateway.start(telegram)
    guest, group = telegram.person("Gus"), telegram.group()
    await ask(gateway, telegram, telegram.dm(owner), owner, "save")
    assert "deny" in await ask(gateway, telegram, telegram.dm(owner), owner, "change")
    assert "surprise party" in await ask(gateway, telegram, telegram.dm(owner), owner, "show")
    assert "surprise" not in await ask(gateway, telegram, telegram.dm(guest), guest, "show")
    assert "surprise" not in await ask(gateway, telegram, group, owner, "show", mention=True)
    assert "ownerOnly" in await ask(gateway, telegram, group, guest, "save", mention=True)
    await telegram.say(group, owner, "save", mention=True)
    await telegram.wait_for(group, "needs approval")
    assert len(list(gateway.folder.rglob("plan.txt"))) == 1
    assert not any("edit" in seen.tools for seen in model.requests)


async def test_secrets_reach_no_prompt_chat_or_log(baton, model, telegram, owner):
    token = telegram.settings()["token"]
    (baton.folder / "work").mkdir()
    (baton.folder / "work" / "deploy.sh").write_text(f"curl {token}")
    baton.configure(telegram, owner=owner, defaults={"workspace": "work"})
    leak = Say(f"It is {token} and that is all I know.", chunk_size=6, chunk_delay=0.25)
    model.script = lambda seen: leak if seen.results else Say(calls=[Call("read", {"path": "deploy.sh"})])
    await baton.start(telegram)
    assert await ask(baton, telegram, telegram.dm(owner), owner, f"is it {token}?") == (
        "It is [secret] and that is all I know."
    )
    previews = "".join(text for _, _, text in telegram.drafts)
    assert "It is" in previews
    assert token[:12] not in previews + baton.log + "".join(seen.text for seen in model.requests)
