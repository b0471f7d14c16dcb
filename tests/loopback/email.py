"""A mail provider on loopback: a real Dovecot, and aiosmtpd for what the bot sends."""

import asyncio
import logging
import os
import ssl
from contextlib import AsyncExitStack, suppress
from email import message_from_bytes, policy
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

import pytest
from aiosmtpd.smtp import SMTP, AuthResult

from channels.email import Email as EmailPlatform
from channels.email import EmailSettings
from channels.email.threads import thread_id
from tests.loopback.dovecot import PROGRAM, Dovecot
from tests.loopback.platform import Person, Place, Platform, Shown, files_of

SERVER = "mx.example.org"
logging.getLogger("mail.log").setLevel(logging.CRITICAL)  # aiosmtpd's


def passing(address):
    """Authentication-Results in Gmail's form."""
    domain = address.partition("@")[2]
    return (
        f"{SERVER};\r\n dkim=pass header.i=@{domain} header.s=s1 header.b=Ab/c+1;\r\n"
        f" spf=pass ({SERVER}: domain of {address} designates 192.0.2.1 as permitted sender) smtp.mailfrom={address};"
        f"\r\n dmarc=pass (p=REJECT sp=REJECT dis=NONE) header.from={domain}"
    )


class Email(Platform):
    name = "email"
    capabilities = EmailPlatform.capabilities
    lacks = frozenset(
        {"groups", "quotes", "menu", "signs", "durations", "file servers", "refused formatting", "length limit"}
        | {"thread history", "idempotency"}
    )
    marks = (pytest.mark.long, pytest.mark.skipif(not (PROGRAM or os.environ.get("CI")), reason="needs Dovecot"))
    address = "baton@example.org"

    def __init__(self, password="mail-Pa55word-x9", certificate=None, dovecot=""):
        super().__init__()
        self.password, self._certificate = password, certificate
        self.dovecot = Dovecot(self.address, password, certificate, dovecot)
        self.sent = []  # each mail of the bot's, parsed, with its envelope's `recipients`
        self.refuse_recipients_with = None  # an SMTP reply
        self._roots, self._used = {}, set()  # the first id of each thread, and the threads that were written in
        self._links = {}  # each IMAP client's writer -> whether it has begun to read mail

    async def __aenter__(self):
        self._stack, loop, tls = AsyncExitStack(), asyncio.get_running_loop(), None
        await self._stack.enter_async_context(self.dovecot)
        if self._certificate:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(self._certificate)

        def smtp(starttls):
            login = {"authenticator": self._authenticate, "auth_require_tls": bool(starttls)}
            return lambda: SMTP(self, hostname=SERVER, tls_context=starttls, **login)

        servers = [
            await asyncio.start_server(self._relay, "127.0.0.1", 0),
            await loop.create_server(smtp(tls), "127.0.0.1", 0),
            await loop.create_server(smtp(None), "127.0.0.1", 0, ssl=tls),
        ]
        for server in servers:
            self._stack.callback(server.close)
        self.imap_port, self.smtp_port, self.smtps_port = (server.sockets[0].getsockname()[1] for server in servers)
        return self

    async def __aexit__(self, *_):
        await self.drop_connections()
        await self._stack.aclose()

    def settings(self):
        urls = {"imapUrl": f"imap://127.0.0.1:{self.imap_port}", "smtpUrl": f"smtp://127.0.0.1:{self.smtp_port}"}
        return {"type": "email", "address": self.address, "password": self.password, "authservId": SERVER, **urls}

    def own_settings(self, **changes):
        given = self.settings()
        urls = {"imap_url": given["imapUrl"], "smtp_url": given["smtpUrl"]}
        return EmailSettings(**{**given, **urls, "authserv_id": SERVER, **changes})

    def adapter(self, name, **changes):
        return EmailPlatform("email").connect(name, self.own_settings(**changes))

    @property
    def connected(self):
        return any(self._links.values())

    async def drop_connections(self):
        for writer in list(self._links):
            writer.transport.abort()

    # What people do

    def person(self, name, *, is_bot=False, roles=()):
        return Person(f"{name.lower()}@people.example", name)

    def dm(self, person, topic="chat"):
        """A thread of theirs. The first mail in it has the id that the others refer to."""
        root = f"<{topic}.{person.id}>"
        self._roots[thread := thread_id(person.id, root)] = root
        return Place(person.id, thread, direct=True)

    async def say(self, place, person, text, *, reply_to=None, attach=None, at=None, subject=None, **_):
        mail, root = EmailMessage(policy.SMTP.clone(max_line_length=900)), self._roots[place.thread]
        mail["From"], mail["To"], mail["Date"] = f"{person.name} <{person.id}>", self.address, formatdate(at)
        mail["Message-ID"] = make_msgid(domain="people.example") if place.thread in self._used else root
        if place.thread in self._used:
            mail["In-Reply-To"], mail["References"] = reply_to or root, " ".join(filter(None, [root, reply_to]))
        if subject:
            mail["Subject"] = subject
        self._used.add(place.thread)
        mail.set_content(text, cte="quoted-printable")
        for name, content, media_type in files_of(attach):
            mail.add_attachment(content, *media_type.split("/"), filename=name)
        self.deliver(mail.as_bytes(), passing(person.id), at)
        return mail["Message-ID"]

    def deliver(self, mail, results, at=None):
        self.dovecot.deliver((f"Authentication-Results: {results}\r\n".encode() if results else b"") + mail, at)

    async def command(self, place, person, name, arguments="", attach=None):
        await self.say(place, person, f"/{name} {arguments}\n\n-- \n{person.name}", attach=attach)

    async def service_events(self, place, person):
        head = f"From: {person.id}\r\nTo: {self.address}\r\nAuto-Submitted: auto-replied\r\n"
        self.deliver(f"{head}\r\nI am away.".encode(), passing(person.id))

    # The servers

    async def _relay(self, reader, writer):
        """Stands before Dovecot, to see and to cut its connections."""
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.dovecot.port)
        self._links[writer] = False

        async def copy(source, sink):
            with suppress(OSError):
                while data := await source.read(65536):
                    self._links[writer] |= source is reader and b"UID SEARCH" in data
                    sink.write(data if self.token_valid else data.replace(self.password.encode(), b"revoked"))
                    await sink.drain()
            sink.close()

        with suppress(asyncio.CancelledError):
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
        del self._links[writer]

    def _authenticate(self, server, session, envelope, mechanism, login):
        is_right = (login.login.decode(), login.password.decode()) == (self.address, self.password)
        return AuthResult(success=is_right and self.token_valid, handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if not session.authenticated:
            return "530 5.7.0 Authentication required"
        envelope.rcpt_tos.append(address)
        return self.refuse_recipients_with or "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.fail_sends_with:
            return "451 4.3.0 Try again later"
        mail = message_from_bytes(envelope.content.replace(b"\r\n", b"\n"), policy=policy.default)
        if not envelope.content.isascii() or mail.defects or not (mail["Date"] and mail["Message-ID"]):
            self.refusals.append("a malformed mail")
            return "550 5.6.0 Malformed"
        mail.recipients = envelope.rcpt_tos
        self.sent.append(mail)
        self.shown.append(self._as_shown(mail))
        if self.lose_receipts:
            self.lose_receipts -= 1
            server.transport.abort()
        return "250 OK"

    def _as_shown(self, mail):
        [to], id = mail.recipients, mail["Message-ID"].strip()
        root = next(iter(mail.get("References", "").split()), None)
        # Tests also write into threads that have had no mail, and so have nothing to refer to.
        thread = thread_id(to, root) if root else next((t for t in self._roots.keys() - self._used if t in id), None)
        text = mail.get_body(["plain"]).get_content().removesuffix("\n")
        files = [(each.get_filename(), each.get_payload(decode=True)) for each in mail.iter_attachments()]
        is_formatted = mail.get_body(["html"]) is not None
        return Shown(id, to, thread, text, is_formatted, file=files[0] if files else None, versions=[text])
