"""Turns a platform's message into the transcript entry that the model reads."""

from collections.abc import Sequence

from channels.types import Incoming, Quote
from gateway.agent.models.entries import UserMessage
from gateway.agent.prompt import NO_TEXT, as_data, spoken_lines, stamp
from gateway.config import Config
from gateway.routing import Role
from gateway.util.secrets import Redactor

MAX_QUOTE_CHARS = 4000
MAX_HISTORY_LINE_CHARS = 1000


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + " […]"


def user_message(
    config: Config, redact: Redactor, message: Incoming, role: Role, earlier: Sequence[Quote]
) -> UserMessage:
    def data(source: str, quotes: Sequence[Quote], limit: int) -> str:
        # Redacted before it is cut, or half a secret could stay. The first may be a thread's root, its subject.
        limits = [MAX_QUOTE_CHARS, *[limit] * len(quotes)]
        said = ((quote.name, shortened(redact(quote.text), size)) for quote, size in zip(quotes, limits, strict=False))
        return as_data(source, spoken_lines(said))

    author = message.author
    preface = [stamp(message.sent_at.astimezone(config.zone), author.name, "bot" if author.is_bot else role)]
    if earlier:
        preface.append(data("earlier in this chat", earlier, MAX_HISTORY_LINE_CHARS))
    if message.quote:
        preface.append(data("the message this replies to", [message.quote], MAX_QUOTE_CHARS))
    content = redact(message.text) or NO_TEXT
    return UserMessage(
        content=as_data("a bot", content) if author.is_bot else content,
        name=author.name,
        sent_at=message.sent_at,
        preface="\n".join(preface),
    )
