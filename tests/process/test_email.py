"""Email through the real process, with a real Dovecot."""

import asyncio
import re

import pytest

from tests.loopback.email import SERVER, Email, passing
from tests.loopback.platform import eventually
from tests.process.scripts import ask, by_words, call, echo, hold_until, is_child, steps

pytestmark = list(Email.marks)


@pytest.fixture
async def mail(baton):
    async with Email() as platform:
        yield platform
        await baton.kill()
        assert platform.refusals == [] and platform.password not in baton.log


async def test_forget_reaches_a_subject_and_a_reply_does_not_bring_it_back(baton, model, mail):
    olive, sam, subject = mail.person("Olive"), mail.person("Sam"), "Locker code QX4417"
    baton.configure(mail, owner=olive, channel={"allowFrom": [sam.id]})
    await baton.start(mail)

    def holders():
        rows = baton.query("select key from channel_state where value like '%QX4417%' order by key")
        return [key.split(":")[1] for (key,) in rows]

    for person in (olive, sam):
        await ask(baton, mail, mail.dm(person, "locker"), person, "keep it", subject=subject)
    for person, left in ((olive, [sam.id]), (sam, [])):
        for text in ("/forget locker CODE", "/forget confirm"):
            await ask(baton, mail, mail.dm(person, "other"), person, text)
        assert holders() == left
        await ask(baton, mail, mail.dm(person, "locker"), person, "which was it?", subject=f"Re: {subject}")
        assert holders() == left and "QX4417" not in model.requests[-1].text
        assert mail.sent[-1]["Subject"] == f"Re: {subject}"


async def test_the_owner_chats_approves_delegates_and_loses_nothing(baton, model, mail):
    olive, released = mail.person("Olive"), asyncio.Event()
    plans, other = mail.dm(olive, "plans"), mail.dm(olive, "other")
    baton.configure(mail, owner=["email:Olive@People.example"], defaults={"tools": {"ask": ["list"]}})
    parent = by_words(
        {
            "look": steps(call("list"), "looked"),
            "delegate": steps(call("sessions_spawn", task="count"), "started"),
            "remind me": steps(call("cron", action="add", at="2s", text="water the plants"), "I will"),
            "copy": steps(call("write", path="a.txt", content="é"), call("send_file", path="a.txt"), "sent"),
            "slowly": hold_until(released, "at last"),
            "": echo,
        }
    )
    model.script = lambda seen: "there are 42" if is_child(seen) else parent(seen)
    await baton.start(mail)

    assert await ask(baton, mail, plans, olive, "first", subject="Plans") == "echo: first"
    assert "Subject: Plans" in model.requests[-1].last_user and mail.sent[-1]["Subject"] == "Re: Plans"
    await ask(baton, mail, other, olive, "copy this", attach=("notes.txt", b"the word is quince"))
    assert "quince" in model.requests[-1].text and "first" not in model.requests[-1].last_user
    assert [shown.file for shown in mail.messages(other) if shown.file] == [("a.txt", "é".encode())]

    await mail.say(plans, olive, "look")
    request = await mail.wait_for(plans, "Allow once")
    history = f"On Mon, Jan 5, 2026 at 10:00 AM <{mail.address}> wrote:\n" + re.sub("(?m)^", "> ", request.text)
    await mail.say(plans, olive, f"/approve\n\nThanks, Olive\n\n{history}", reply_to=request.id)
    await mail.wait_for(plans, "looked")
    assert "Allowed list once." in mail.texts(plans)
    assert "echo: first" in model.requests[-1].text and "quince" not in model.requests[-1].text

    await mail.say(plans, olive, "delegate")
    await mail.wait_for(plans, "there are 42")
    await mail.say(other, olive, "remind me")
    await mail.wait_for(other, "water the plants")
    await baton.settled()

    before = len(mail.texts(plans))
    await mail.say(plans, olive, "slowly", subject="Re: Plans")
    await eventually(lambda: "slowly" in model.requests[-1].last_user)
    await baton.kill()
    last = await mail.say(plans, olive, "while off", subject="Re: Plans")
    released.set()
    await baton.start()
    await mail.wait_for(plans, "echo: while off", 60)
    assert mail.texts(plans)[before:] in (["at last", "echo: while off"], ["echo: while off"])
    assert "slowly" in model.requests[-1].text
    assert (mail.sent[-1]["Subject"], mail.sent[-1]["In-Reply-To"]) == ("Re: Plans", last)
    assert {tuple(each.recipients) for each in mail.sent} == {(olive.id,)}
    assert await baton.stop() == 0


async def test_only_proven_and_listed_people_get_an_answer(baton, model, mail):
    olive, bob, eve = map(mail.person, ("Olive", "Bob", "Eve"))
    job = {"id": "news", "every": "1d", "text": "The disk is full"}
    baton.configure(mail, owner=olive, channel={"allowFrom": [bob.id.upper()]}, cron=[job])
    model.script = echo
    await baton.start(mail)
    await ask(baton, mail, mail.dm(olive), olive, "the safe is 7391")
    [root] = mail.sent[0]["References"].split()

    def write(person, text, results=None, more=""):
        head = f"From: {person.id}\r\nTo: {mail.address}\r\n{more}"
        mail.deliver(f"{head}\r\n{text}".encode(), results or passing(person.id))

    write(eve, "a stranger")
    write(olive, "forged", f"{SERVER}; dmarc=fail", f"Authentication-Results: {passing(olive.id)}\r\n")
    write(olive, "away", more="Auto-Submitted: auto-replied\r\n")
    write(bob, "her thread", more=f"References: {root} {mail.sent[0]['Message-ID']}\r\nSubject: Re: quince\r\n")
    await eventually(lambda: len(mail.sent) == 2)
    await baton.settled()
    assert [(shown.chat, shown.text) for shown in mail.shown[1:]] == [(bob.id, "echo: her thread")]
    assert len(model.requests) == 2 and "7391" not in model.requests[-1].text
    assert "neither DMARC nor DKIM passed for people.example" in baton.log

    await baton.cli("cron", "run", "news")
    await eventually(lambda: len(mail.sent) == 3)
    assert (mail.sent[2]["Subject"], mail.sent[2].recipients) == ("The disk is full", [olive.id])
    quoted = f"On 5 Jan 2026, {mail.address} wrote:\r\n> The disk is full"
    write(olive, f"Which?\r\n\r\n{quoted}", more=f"In-Reply-To: {mail.sent[2]['Message-ID']}\r\n")
    await eventually(lambda: len(mail.sent) == 4)
    assert "The disk is full" in model.requests[-1].last_user

    await baton.cli("erase", f"email:{bob.id.title()}", "--yes")
    assert baton.query("select key from channel_state where key like '%bob%' or value like '%quince%'") == []


async def test_init_and_doctor(baton, model, mail):
    settings, olive = mail.settings(), mail.person("Olive")
    await mail.say(mail.dm(olive), olive, "hello")
    model.script = lambda _: "OK"
    flags = ["--model=openai/fake", f"--api-base={model.url}/v1", f"--api-key={model.key}"]
    flags += [f"--email-password={mail.password}", f"--email-address={mail.address}"]
    assert "needs --email-imap-url and --email-smtp-url" in await baton.cli("init", *flags, status=1)

    answers = ["local", f"{model.url}/v1", "fake", model.key, "email", "baton", mail.address, ""]
    answers += ["imap.example.org", settings["imapUrl"], settings["smtpUrl"], "", "wrong-one", mail.password]
    answers += ["change", "", "", "", "", SERVER, mail.password, olive.id]
    said = await baton.cli("init", stdin="\n".join([*answers, ""]).encode())
    for words in ("the address alone", "imaps://HOST", "refused the password", f"`authservId: {SERVER}`"):
        assert words in said
    assert "pair" not in said and mail.password not in said
    config = (baton.folder / "agents.yaml").read_text()
    assert f'owner: ["email:{olive.id}"]' in config and "password: ${EMAIL_PASSWORD}" in config
    assert "1 of the last 1 mails" in await baton.cli("doctor")
