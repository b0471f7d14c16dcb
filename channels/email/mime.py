"""Takes a mail apart into its headers, its text, its files and the mails that are attached to it."""

import mimetypes
import re
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass, field
from email import message_from_bytes
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.policy import Compat32
from itertools import groupby

from channels.charsets import decode
from channels.email.html import text_of

MAX_TEXT_BYTES = 1_000_000
"""A longer body is passed on as a file."""
_ENCODED_WORDS = re.compile(r"(?:=\?[^?\s]+\?[bq]\?[^?]*\?=(?:\s+(?==\?))?)+", re.IGNORECASE)
_DATA_URL = re.compile(rb"""(?<=src=["'])data:image/(\w{1,10});base64,([\w+/=\s]*)""")
_SIGNATURES = ("application/pkcs7-signature", "application/x-pkcs7-signature", "application/pgp-signature")


class _AsWritten(Compat32):
    """Gives a header unfolded and otherwise untouched. The default policy raises on many that clients send."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        return re.sub(r"[\r\n]+", "", _text(value.encode("utf-8", "surrogateescape"), None)).strip()


@dataclass(frozen=True)
class MailFile:
    name: str
    media_type: str
    content: bytes
    part: str
    """Its place in the outermost mail, by which `file_at` finds it again."""
    content_id: str = ""


@dataclass
class Contents:
    headers: Message
    text: str = ""
    html_text: str = ""
    """The text of its HTML version, which shows where the inline images are."""
    files: list[MailFile] = field(default_factory=list)
    mails: list["Contents"] = field(default_factory=list)


def parse(raw: bytes) -> Message:
    mail = message_from_bytes(raw, policy=_AsWritten())
    for part in mail.walk():  # an attached .eml file may be in Base64, which the standard and the parser don't allow
        is_coded = part.get("Content-Transfer-Encoding", "").lower() == "base64"
        if is_coded and part.get_content_type() == "message/rfc822" and (inner := _inner(part)):
            with suppress(ValueError):
                part.set_payload([message_from_bytes(b64decode(_bytes(inner[0]) + b"=="), policy=_AsWritten())])
    return mail


def words(header: str | None) -> str:
    """A header as it is meant to be read, on one line."""

    def decoded(match: re.Match[str]) -> str:
        with suppress(HeaderParseError):
            pieces = decode_header(match[0])
            return "".join(each if isinstance(each, str) else _text(each, charset) for each, charset in pieces)
        return match[0]

    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", _ENCODED_WORDS.sub(decoded, (header or "")[:4000])).split())


def contents(mail: Message) -> Contents:
    found = Contents(mail)
    _add(mail, found, {id(part): number for number, part in enumerate(mail.walk())})
    return found


def file_at(raw: bytes, part: str) -> bytes:
    number = int(part.partition(".")[0])
    content = _bytes(list(parse(raw).walk())[number])
    return {file.part: file.content for file in _embedded(content, number)[1]}[part] if "." in part else content


def _add(part: Message, found: Contents, numbers: dict[int, int]) -> None:
    kind, inner = part.get_content_type(), _inner(part)
    if kind in ("message/rfc822", "message/global") and inner:
        found.mails.append(mail := Contents(inner[0]))
        _add(inner[0], mail, numbers)
    elif kind == "multipart/alternative" and inner:
        versions = [Contents(part) for _ in inner]
        for each, version in zip(inner, versions, strict=True):
            _add(each, version, numbers)
        found.text += next((version.text for version in versions if version.text.strip()), "")
        found.html_text += "".join(version.html_text for version in versions)
        found.files += [file for version in versions for file in version.files]
        found.mails += [mail for version in versions for mail in version.mails]
    elif inner:
        for each in inner:
            _add(each, found, numbers)
    elif kind not in _SIGNATURES:
        _add_leaf(part, found, numbers[id(part)])


def _add_leaf(part: Message, found: Contents, number: int) -> None:
    kind, content, name = part.get_content_type(), _bytes(part), words(part.get_filename())
    is_attached = name or part.get_content_disposition() == "attachment"
    body, pictures = _embedded(content, number) if kind == "text/html" and not is_attached else (content, [])
    is_text = kind in ("text/plain", "text/html") or kind.startswith("multipart/")  # which has lost its boundary
    if not is_text or is_attached or len(body) > MAX_TEXT_BYTES:
        name = name or f"{kind.partition('/')[0]}-{number}{mimetypes.guess_extension(kind) or ''}"
        found.files.append(MailFile(name, kind, content, str(number), part.get("Content-ID", "").strip("<>")))
        return
    found.files += pictures
    text = re.sub(r"\r\n?", "\n", _text(body, part.get_content_charset())).replace("\0", "")
    if kind == "text/html":
        text = text_of(text)
        found.html_text += f"{text}\n"
    elif str(part.get_param("format")).lower() == "flowed":
        text = _unwrapped(text, str(part.get_param("delsp")).lower() == "yes")
    found.text += f"{text}\n"


def _embedded(html: bytes, number: int) -> tuple[bytes, list[MailFile]]:
    """Take out the pictures that are written into the HTML itself, as if they were attached."""
    files: list[MailFile] = []

    def taken(match: re.Match[bytes]) -> bytes:
        part, kind = f"{number}.{len(files)}", match[1].decode()
        with suppress(ValueError):
            files.append(MailFile(f"image-{part}.{kind}", f"image/{kind}", b64decode(match[2] + b"=="), part, part))
        return b"cid:" + part.encode()

    return _DATA_URL.sub(taken, html), files


def _inner(part: Message) -> list[Message]:
    return [each for each in part.get_payload() if isinstance(each, Message)] if part.is_multipart() else []


def _bytes(part: Message) -> bytes:
    content = part.get_payload(decode=True)
    return content if isinstance(content, bytes) else b""


def _text(data: bytes, charset: str | None) -> str:
    """Decode text whose label may be wrong. What is valid UTF-8, and not ASCII, is hardly ever anything else."""
    with suppress(UnicodeDecodeError):
        if not data.isascii():
            return data.decode("utf-8-sig")
    if charset in (None, "us-ascii", "utf-8"):
        return data.decode() if data.isascii() and b"\x1b$" not in data else decode(data)
    return decode(data, charset)


def _unwrapped(text: str, deletes_spaces: bool) -> str:
    """Join the lines of format=flowed (RFC 3676): one that ends in a space goes on in the next."""
    written = []
    for depth, lines in groupby(text.split("\n"), lambda line: len(line) - len(line.lstrip(">"))):
        goes_on = False
        for line in (each[depth:].removeprefix(" ") for each in lines):
            if not goes_on or line == "-- ":
                written.append("\n" + ">" * depth + " " * bool(depth))
            goes_on = line.endswith(" ") and line != "-- "
            written.append(line[:-1] if goes_on and deletes_spaces else line)
    return "".join(written)[1:]
