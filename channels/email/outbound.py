"""Writes the bot's mails."""

import mimetypes
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate

from channels.email.inbound import reply_subject
from channels.email.threads import Thread
from channels.render.html import write
from channels.render.layout import plain
from channels.render.read import read
from channels.types import REPEAT_MARK, Outgoing, Part

_MAX_SUBJECT_CHARS = 70
_POLICY = SMTP.clone(cte_type="7bit")
# Folded as text, a long id would become an encoded word, which no client matches.
_ID_HEADERS = ("Message-ID", "In-Reply-To", "References")


def split(markdown: str) -> list[Part]:
    """One part, however long. Its `text` is HTML."""
    blocks = read(markdown)
    return [Part(write(blocks), plain(blocks))] if blocks else []


def compose(message: Outgoing, bot: str, message_id: str, thread: Thread | None) -> bytes:
    mail, mark = EmailMessage(_POLICY), REPEAT_MARK if message.unsure_since else ""
    text = message.part.plain if message.part else message.file.name if message.file else ""
    references = _references(message, thread)
    mail["From"], mail["To"], mail["Date"] = bot, message.address.chat, formatdate(usegmt=True)
    mail["Subject"] = _as_text(reply_subject(thread.subject) if thread else _subject(text))
    mail["Auto-Submitted"] = "auto-replied" if references else "auto-generated"
    mail["X-Auto-Response-Suppress"] = "All"  # Exchange's way to say the same
    mail.set_content(mark + text)
    if message.part:
        mail.add_alternative(mark + message.part.text, subtype="html")
    if file := message.file:
        guessed, packing = mimetypes.guess_type(file.name)
        is_plain = guessed and not packing and not guessed.startswith(("message/", "multipart/"))
        kind, _, subtype = (file.media_type or (is_plain and guessed) or "application/octet-stream").partition("/")
        mail.add_attachment(file.content, kind, subtype, filename=_as_text(file.name))
    ids = zip(_ID_HEADERS, ([message_id], references[-1:], references), strict=True)
    return "".join(f"{name}: " + "\r\n ".join(each) + "\r\n" for name, each in ids if each).encode() + mail.as_bytes()


def _references(message: Outgoing, thread: Thread | None) -> list[str]:
    """The thread's ids up to the mail that is answered, which is the latest unless the message names one."""
    known, asked = thread.references if thread else [], message.question and message.question.message_id
    if not asked or not thread:
        return known
    return known[: known.index(asked) + 1] if asked in known else [*known[:1], asked]


def _subject(text: str) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= _MAX_SUBJECT_CHARS else line[: _MAX_SUBJECT_CHARS - 1] + "…"


def _as_text(header: str) -> str:
    """Python would decode what looks like an encoded word, even to a line break."""
    return " ".join(header.split()).replace("=?", "= ?")
