"""Turns a platform's message into the transcript entry that the model reads."""

from collections.abc import Sequence
from dataclasses import replace

from channels.types import Attachment, Incoming, Quote
from gateway.agent.models.entries import UserMessage
from gateway.agent.prompt import NO_TEXT, as_data, plain_name, spoken_lines, stamp
from gateway.config import Config
from gateway.routing import Role
from gateway.util.secrets import Redactor

MAX_QUOTE_CHARS = 4000
MAX_HISTORY_LINE_CHARS = 1000
MAX_TITLE_CHARS = 200


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + " […]"


def _named(attachment: Attachment) -> str:
    label = attachment.name if attachment.kind == "other" else f"{attachment.kind}: {attachment.name}"
    return f"[{label}: {attachment.text}]" if attachment.text else f"[{label}]"


def _words(quote: Quote) -> str:
    return "\n".join(filter(None, [quote.text, *map(_named, quote.attachments)]))


def title(redact: Redactor, text: str | None) -> str | None:
    return _shortened(" ".join(redact(text or "").split()), MAX_TITLE_CHARS) or None


def redacted(redact: Redactor, message: Incoming) -> Incoming:
    forwarded = tuple(replace(quote, text=redact(quote.text)) for quote in message.forwarded)
    quote = message.quote and replace(message.quote, text=redact(message.quote.text))
    return replace(message, text=redact(message.text), forwarded=forwarded, quote=quote)


def history_line(redact: Redactor, message: Incoming) -> str:
    forwarded = (f"[forwarded from {plain_name(quote.name)}] {_words(quote)}" for quote in message.forwarded)
    text = _shortened(redact(" ".join([message.text, *forwarded]).strip()), MAX_HISTORY_LINE_CHARS)
    things = (redact(_named(each)) if each.text else f"[{each.kind}]" for each in message.attachments)
    text = " ".join([text, *(_shortened(thing, MAX_HISTORY_LINE_CHARS) for thing in things)]).strip()
    return f"{text} [edited]" if text and message.edit else text


def content(redact: Redactor, message: Incoming) -> str:
    """The sender's words, after any that they forward."""
    said = spoken_lines((quote.name, redact(_words(quote))) for quote in message.forwarded)
    text = "\n".join(filter(None, [said and as_data("forwarded", said), redact(message.text)])) or NO_TEXT
    return as_data("a bot", text) if message.author.is_bot else text


def user_message(
    config: Config, redact: Redactor, message: Incoming, role: Role, earlier: Sequence[Quote]
) -> UserMessage:
    def data(source: str, quotes: Sequence[Quote], limit: int) -> str:
        # Redacted before it is cut, or half a secret could stay. The first may be a thread's root, its subject.
        sized = zip(quotes, [MAX_QUOTE_CHARS, *[limit] * len(quotes)], strict=False)
        return as_data(
            source, spoken_lines((each.name, _shortened(redact(_words(each)), size)) for each, size in sized)
        )

    author = message.author
    preface = [stamp(message.sent_at.astimezone(config.zone), author.name, "bot" if author.is_bot else role)]
    if message.edit:
        written = message.edit.original_sent_at.astimezone(config.zone)
        preface[0] += f" They edited their message of {written:%Y-%m-%d %H:%M}. This version replaces it."
    if earlier:
        preface.append(data("earlier in this chat", earlier, MAX_HISTORY_LINE_CHARS))
    if message.quote:
        preface.append(data("the message this replies to", [message.quote], MAX_QUOTE_CHARS))
    return UserMessage(
        content=content(redact, message), name=author.name, sent_at=message.sent_at, preface="\n".join(preface)
    )


def note(config: Config, redact: Redactor, message: Incoming, role: Role) -> UserMessage:
    """Word a message that asks for no answer. Its files are named, and not read."""
    entry = user_message(config, redact, replace(message, quote=None), role, ())
    files = redact("\n".join(map(_named, message.attachments)))
    return entry.model_copy(update={"note": True, "attached": files and as_data("attachments", files)})
