"""The adapter against a real Dovecot and an SMTP server."""

import asyncio
import subprocess
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from channels.email import Email as EmailPlatform
from channels.email import channel as adapter
from channels.email import imap
from channels.email.checks import check
from channels.email.servers import Server, tls_context
from channels.errors import ChannelDown, Refused, TryAgain
from channels.types import Address, File, Outgoing, Question
from tests.loopback.email import SERVER, Email, passing
from tests.loopback.host import RecordingHost, running
from tests.loopback.platform import eventually
from tests.loopback.proxy import Proxy

pytestmark = list(Email.marks)
ADA, BOB = "ada@people.example", "bob@people.example"


@pytest.fixture
async def mail():
    async with Email() as platform:
        yield platform


@pytest.fixture
def host():
    return RecordingHost()


def write(mail, sender, text, at=None, **headers):
    head = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    mail.deliver(f"From: {sender}\r\nTo: {mail.address}\r\n{head}\r\n{text}".encode(), passing(sender), at)


def outgoing(channel, address, text="Hello", **fields):
    return Outgoing(address, "key-0", channel.split(text)[0], **fields)


async def test_a_reply_joins_its_thread_after_a_restart_and_goes_to_the_sender_alone(mail, host):
    first, second = f"<{'A' * 120}@people.example>", "<second@people.example>"
    async with running(mail.adapter("mail"), host):
        others = {"Reply_To": BOB, "Cc": BOB}
        write(mail, ADA, "one", Message_ID=first, Subject="=?utf-8?q?Pl=C3=A4ne?=", **others)
        write(mail, ADA, "two", Message_ID=second, In_Reply_To=first, Subject="Re: Pläne")
        write(mail, ADA, "three", Message_ID="<third@people.example>", In_Reply_To=second, Subject="Re: Pläne")
        write(mail, BOB, "his", Message_ID="<his@people.example>", References=first, Subject="Re: Mine")
        write(mail, ADA, "apart", Message_ID="<apart@people.example>", Subject="Pläne")
        await host.wait_for("apart")
    one, two, three, his, apart = host.messages
    assert one.address == two.address == three.address
    assert len({each.address.thread for each in (one, his, apart)}) == 3

    async with running(mail.adapter("mail"), host) as channel:
        text = "**Hi** <script> ![x](https://a.example/x.png)\n\n.\nFrom here"
        question = Question(two.id, ADA, "direct", second)
        await channel.send(message := outgoing(channel, two.address, text, question=question))
        await channel.send(replace(message, unsure_since=datetime.now(UTC)))
        reply, repeat = mail.sent
        assert (reply.recipients, reply["To"], reply["Cc"], reply["Subject"]) == ([ADA], ADA, None, "Re: Pläne")
        assert (reply["In-Reply-To"], reply["References"].split()) == (second, [first, second])
        assert (reply["Auto-Submitted"], reply["Message-ID"]) == ("auto-replied", repeat["Message-ID"])
        html = reply.get_body(["html"]).get_content()
        assert "<strong>Hi</strong> &lt;script&gt;" in html and "<img" not in html
        assert mail.texts()[0].endswith("\n.\nFrom here")

        write(mail, ADA, "four", In_Reply_To=reply["Message-ID"])
        assert (await host.wait_for("four")).address == one.address
        await channel.send(outgoing(channel, Address("mail", BOB), "Disk =?utf-8?q?=0ABcc:_x?= full\n\nMore"))
        assert (mail.sent[-1]["Subject"][:4], mail.sent[-1]["Bcc"], mail.sent[-1]["References"]) == ("Disk", None, None)


async def test_read_marks_do_not_count_and_new_uids_lose_and_repeat_nothing(mail, host):
    write(mail, ADA, "old", at=time.time() - 600)
    async with running(mail.adapter("mail"), host):
        write(mail, ADA, "one", Message_ID="<1@x>")
        write(mail, ADA, "one", Message_ID="<1@x>")
        write(mail, ADA, "another", Message_ID="<1@x>")
        await host.wait_for("another")
    files = [*(mail.dovecot.maildir / "new").iterdir(), *(mail.dovecot.maildir / "cur").iterdir()]
    assert len(files) == 4 and not any(file.name.endswith("S") for file in files)
    await eventually(lambda: not mail.connected)
    write(mail, ADA, "while off")
    for file in (mail.dovecot.maildir / "new").iterdir():
        file.rename(mail.dovecot.maildir / "cur" / f"{file.name}:2,S")
    before = host.state["mailbox"]
    for name in ("dovecot-uidlist", "dovecot.index*", "dovecot.list.index*"):
        for file in mail.dovecot.maildir.glob(name):
            file.unlink()
    async with running(mail.adapter("mail"), host):
        assert host.state["mailbox"] != before
    assert [message.text for message in host.messages] == ["one", "another", "while off"]

    write(mail, ADA, "answered before the restore", at=time.time() + 5)
    write(mail, ADA, "after it", at=time.time() + 60)
    await host.save_state(EmailPlatform("email").cursors_at(host.state, datetime.fromtimestamp(time.time() + 30, UTC)))
    async with running(mail.adapter("mail"), host):
        assert [message.text for message in host.messages[3:]] == ["after it"]


async def test_a_huge_or_broken_mail_is_a_file_and_holds_up_nothing(mail, host, monkeypatch):
    monkeypatch.setattr(adapter, "MAX_MAIL_BYTES", 200_000)
    async with running(mail.adapter("mail"), host) as channel:
        write(mail, ADA, "x" * 200_000)
        write(mail, ADA, "Content-Type: message/rfc822\r\n\r\n" * 2000, Content_Type="message/rfc822", Subject="deep")
        write(mail, ADA, "next")
        await host.wait_for("next")
        huge, broken = (message.attachments[0] for message in host.messages[:2])
        with pytest.raises(Refused, match="larger than"):
            await channel.download(huge, 100_000)
        assert b"Subject: deep" in await channel.download(broken, 100_000)
        for file in mail.dovecot.maildir.glob("*/*.loopback*"):
            file.unlink()
        with pytest.raises(Refused, match="no longer in the inbox"):
            await channel.download(broken, 100_000)


async def test_a_strangers_mail_is_not_read_and_leaves_nothing_behind(mail, host):
    host.unwelcome = {BOB}
    async with running(mail.adapter("mail"), host):
        write(mail, BOB, "buy this", Subject="offer")
        await eventually(lambda: host.messages)
    assert host.messages[0].text == "" and BOB not in str(host.state)


async def test_another_address_is_a_first_start(mail, host):
    host.state = {"address": "old@example.org", "mailbox": "old 1", "uid": "0", "read_until": "2020-01-01T00:00+00:00"}
    write(mail, ADA, "old", at=time.time() - 600)
    async with running(mail.adapter("mail"), host):
        write(mail, ADA, "new")
        await host.wait_for("new")
    assert len(host.messages) == 1


async def test_no_mail_of_a_burst_waits_for_the_next_wake(mail, host):
    async with running(mail.adapter("mail"), host):
        for number in range(40):
            write(mail, ADA, f"number {number}.")
            await (asyncio.sleep(0.001 * (number % 7)) if number % 8 < 7 else host.wait_for(f"number {number}."))
    assert ([each.text for each in host.offered], host.downs) == ([f"number {n}." for n in range(40)], [])


async def test_a_server_without_idle_is_polled(host, monkeypatch):
    monkeypatch.setattr(imap, "_POLL_SECONDS", 0.05)
    async with Email(dovecot="imap_capability = IMAP4rev1") as mail, running(mail.adapter("mail"), host):
        await eventually(lambda: mail.connected)
        write(mail, ADA, "hello")
        await host.wait_for("hello")


async def test_which_failures_to_send_are_final(mail, host):
    async with running(mail.adapter("mail"), host) as channel:
        message = outgoing(channel, Address("mail", ADA))
        for mail.refuse_recipients_with, kind in (("450 Busy", TryAgain), ("550 5.1.1 No such user", Refused)):
            with pytest.raises(kind, match=mail.refuse_recipients_with):
                await channel.send(message)
        with pytest.raises(Refused, match="over the 18 MB"):
            await channel.send(replace(message, part=None, file=File("big", bytes(18_000_001))))


@pytest.fixture
def certificate(tmp_path, monkeypatch):
    path, names = tmp_path / "mail.pem", "subjectAltName=DNS:mail.test"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=mail.test"
    subprocess.run([*make.split(), "-addext", names, "-keyout", path, "-out", path], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    tls_context.cache_clear()
    yield path
    tls_context.cache_clear()


async def errors(settings):
    return [finding.text async for finding in check(settings) if finding.level == "error"]


@pytest.mark.parametrize(("s", "scheme"), [("s", "http"), ("", "socks5")])
async def test_tls_and_starttls_through_a_proxy(certificate, host, monkeypatch, s, scheme):
    async with Email('pä "ss\\', certificate) as mail, Proxy() as proxy:
        ports = (mail.dovecot.tls_port, mail.smtps_port) if s else (mail.dovecot.port, mail.smtp_port)
        urls = {"imap_url": f"imap{s}://mail.test:{ports[0]}", "smtp_url": f"smtp{s}://mail.test:{ports[1]}"}
        own = {} if s else {"proxy": proxy.url(scheme)}
        monkeypatch.setenv("https_proxy", proxy.url(scheme) if s else "")
        monkeypatch.setenv("no_proxy", "other.example")
        async with running(mail.adapter("mail", **urls, **own), host) as channel:
            write(mail, ADA, "sealed")
            await channel.send(outgoing(channel, (await host.wait_for("sealed")).address))
        assert (mail.texts(), proxy.hosts, host.downs) == (["Hello"], ["mail.test"] * 2, [])
        for name, url in urls.items():
            [error] = await errors(mail.own_settings(**urls | own | {name: url.replace("mail.", "other.")}))
            assert "certificate verify failed" in error


async def test_no_password_is_sent_without_tls(mail, host):
    async with Proxy() as proxy:
        far = {"proxy": proxy.url("http")}
        with pytest.raises(ChannelDown, match="STARTTLS"):
            await mail.adapter("mail", imap_url=f"imap://mail.test:{mail.imap_port}", **far).run(host)
        [error] = await errors(mail.own_settings(smtp_url=f"smtp://mail.test:{mail.smtp_port}", **far))
        assert "STARTTLS" in error


async def test_a_greeting_that_comes_with_the_proxys_answer_is_kept():
    answers = [b"HTTP/1.1 403 Forbidden\r\n\r\n", b"HTTP/1.1 200 OK\r\nVia: x\r\n\r\n220 hello\r\n"]

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(answers.pop(0))
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as proxy:
        connect, url = Server.at("smtp://mail.test").connect, f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        with pytest.raises(OSError, match="the proxy failed: it answered 403"):
            await asyncio.to_thread(connect, url)
        with await asyncio.to_thread(connect, url) as tunnel:
            assert tunnel.recv(100) == b"220 hello\r\n"


async def test_the_check_finds_the_servers_id_and_a_wrong_password(mail):
    async def last(**changes):
        return [finding async for finding in check(mail.own_settings(**changes))][-1]

    assert (await last()).level == "note"
    write(mail, ADA, "hello")
    unset, wrong, right, refused = await asyncio.gather(
        last(authserv_id=""), last(authserv_id="mx.other.example"), last(), last(password="wrong-one")
    )
    assert [each.level for each in (unset, wrong, right, refused)] == ["error", "warning", "ok", "error"]
    assert f"`authservId: {SERVER}`" in unset.fix and refused.wrong_key
