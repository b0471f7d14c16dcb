"""Turns a mail from a proven sender into an `Incoming`."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from email.message import Message

from channels.commands import parse_command
from channels.email import mime, quoting, threads
from channels.email.imap import Listing
from channels.email.mime import Contents, MailFile
from channels.types import Address, Attachment, Author, Command, Incoming, Quote, kind_of

WHOLE = "whole"
"""In a file id, stands for the mail itself."""

_FORWARD = re.compile(r"(?i)(?:\[[^]]{1,30}\] ?)?\[?(?:fwd?|wg|tr|rv|enc|doorst|vb|pd|i|转发|轉寄|転送|전달) ?[:：]")
_REPLY = re.compile(
    r"(?i)(?:\[[^]]{1,30}\] ?)?(?:re|aw|sv|vs|antw|odp|res?|r|回复|回覆|答复|返信|회신)(?:\[\d+\])? ?[:：]"
)
_WRAPPED_FROM = 60
"""A line this long may have been broken by the client."""


@dataclass(frozen=True)
class Reader:
    """Reads one mail. Its methods block."""

    address: Address
    author: Author
    listing: Listing
    headers: Message
    mailbox: str
    bot: str
    commands: Collection[str]
    """The names of the built-in ones."""
    is_first_in_thread: bool

    def read(self, raw: bytes) -> Incoming:
        found, subject = mime.contents(mime.parse(raw)), mime.words(self.headers["Subject"])
        parent = next(reversed(threads.ancestors(self.headers)), "")
        is_reply, is_forward = bool(parent or _REPLY.match(subject)), bool(_FORWARD.match(subject))

        def split(text: str) -> quoting.Split:
            ours = threads.is_ours(parent)
            return quoting.split(text, self.bot, is_reply=is_reply, is_forward=is_forward, answers_bot=ours)

        body, html = split(found.text), split(found.html_text)
        # Clients attach the pictures of the history and the signature again with every reply.
        left_out = set(_content_ids(found.html_text)) - set(_content_ids(html.own + html.forwarded))
        files = [file for file in found.files if file.content_id not in left_out or "image/" not in file.media_type]
        forwarded = [Quote(body.forwarded_from or "somebody", body.forwarded)] if body.forwarded else []
        is_inherited = is_forward or _REPLY.match(subject) or (parent and re.match(r"\S{1,12} ?[:：]", subject))
        is_said_elsewhere = parent or forwarded or found.mails or body.history
        own_subject = "" if is_inherited and is_said_elsewhere else subject
        command = self._command(body.own) or (None if is_reply else self._in_subject(own_subject))
        # The bot's mail that opened this thread was written in another session, which this one knows nothing of.
        is_news = self.is_first_in_thread and threads.is_ours(parent) and body.history
        return replace(
            self._message(found.text, *(threads.digest(file.name, str(len(file.content))) for file in files)),
            text=_typed(command) if command else "\n\n".join(filter(None, [_heading(own_subject, body.own), body.own])),
            command=command,
            quote=Quote("you", body.history) if is_news else None,
            attachments=self._attachments(files),
            forwarded=(*forwarded, *self._attached_mails(found)),
        )

    def unread(self) -> Incoming:
        """The mail as one file, for one that is too large or too broken to take apart, or is a stranger's."""
        whole = Attachment("mail.eml", "file", "message/rfc822", self.listing.size, file_id=self._file_id(WHOLE))
        return replace(self._message(), attachments=(whole,))

    def _message(self, *content: str) -> Incoming:
        """The id is the same for a second copy, but not for another mail under the same Message-ID."""
        message_id = next(iter(threads.ids_in(self.headers["Message-ID"])), None)
        sent = [
            message_id or str(self.listing.arrived_at),
            *(self.headers.get(name, "") for name in ("Date", "Subject")),
        ]
        id = threads.digest(self.author.id, *sent, *content)[:32]
        return Incoming(
            id, self.address, "direct", self.author, "", self.listing.arrived_at, message_id, mentions_bot=True
        )

    def _command(self, text: str) -> Command | None:
        """A built-in command ends with its line, or a greeting below it would be an argument. A skill gets it all."""
        lines = re.sub(r"\A(?:>.*\n|\s*\n)+", "", text).split("\n")
        command = parse_command("\n".join(lines))
        if command is None or command.name not in self.commands:
            return command
        last = next((at for at, line in enumerate(lines) if len(line) < _WRAPPED_FROM), len(lines))
        return parse_command(" ".join(lines[: last + 1]))

    def _in_subject(self, subject: str) -> Command | None:
        command = parse_command(subject)
        return command if command and command.name in self.commands else None

    def _attached_mails(self, found: Contents) -> Iterator[Quote]:
        for mail in found.mails:
            said = {name: mime.words(mail.headers[name]) for name in ("From", "Date", "Subject")}
            head = "".join(f"{name}: {value}\n" for name, value in said.items() if value)
            text = f"{head}\n{mail.text.strip()}"
            yield Quote(said["From"] or "somebody", text, attachments=self._attachments(mail.files))
            yield from self._attached_mails(mail)

    def _attachments(self, files: Iterable[MailFile]) -> tuple[Attachment, ...]:
        return tuple(
            Attachment(
                file.name,
                kind_of(file.media_type),
                file.media_type,
                len(file.content),
                file_id=self._file_id(file.part),
            )
            for file in files
        )

    def _file_id(self, part: str) -> str:
        return f"{self.mailbox}/{self.listing.uid}/{part}"


def reply_subject(subject: str) -> str:
    return subject if _REPLY.match(subject) or not subject else f"Re: {subject}"


def _heading(subject: str, body: str) -> str:
    return "" if not subject or body.startswith(subject) else f"Subject: {subject}" if body else subject


def _typed(command: Command) -> str:
    return f"/{command.name} {command.arguments}".strip()


def _content_ids(text: str) -> list[str]:
    return re.findall(r"\[cid:([^\]\n]{1,500})\]", text)
