"""Estimating tokens, for what no provider has counted yet."""

import math

from gateway.agent.models.entries import AssistantMessage, Header, Message, UserMessage
from gateway.agent.models.protocol import Request

_PER_MESSAGE = 5
_PER_IMAGE = 1600


def _class_of(byte: int) -> str:
    """One character that stands for every byte of its kind in UTF-8."""
    if byte >= 0x80:  # the first byte of a character tells its length
        return "-" if byte < 0xC0 else "2" if byte < 0xE0 else "3" if byte < 0xF0 else "4"
    char = chr(byte)
    return "a" if char.islower() else "A" if char.isupper() else "0" if char.isdigit() else " " if char == " " else "."


_CLASSES = "".join(map(_class_of, range(256))).encode()
# Hundredths of a token, fitted to o200k_base and cl100k_base. benchmarks/tokens.py measures the fit.
_ASCII = {b"a": 22, b"A": 34, b"0": 32, b".": 92, b"..": -81, b"aA": 183, b"0a": 131, b"0.": 54, b" 0": 130}
"""For each character, and for the pairs where a token tends to end: data has many more of those than prose."""
_BEYOND_ASCII = {b"2": 63, b"3": 110, b"4": 200}
"""For a character of so many bytes, such as a Cyrillic letter, a Chinese character and an emoji."""
_AT_LEAST = 25
_REMEMBERED = 20_000
_MAX_MEASURED_CHARS = 1_000_000
"""A longer text is estimated from samples, so that it can't hold up the event loop."""

_sizes: dict[int, int] = {}
"""By the text's hash, so that no text is kept. Each step of a run measures its whole context again."""


def of_text(text: str) -> int:
    """Estimate a text's tokens. English has one for four characters; numbers, JSON and base64 have more."""
    if (size := _sizes.get(key := hash(text))) is None:
        if len(_sizes) >= _REMEMBERED:
            _sizes.clear()
        size = _sizes[key] = _estimate(text)
    return size


def _estimate(text: str) -> int:
    if len(text) > _MAX_MEASURED_CHARS:
        sample = "".join(text[at : at + 1000] for at in range(0, len(text), len(text) // 200))
        return _estimate(sample) * len(text) // len(sample)
    classes = text.encode(errors="replace").translate(_CLASSES)
    others = {} if text.isascii() else {kind: classes.count(kind) for kind in _BEYOND_ASCII}
    size = sum(classes.count(kind) * weight for kind, weight in _ASCII.items())
    size = max(size, _AT_LEAST * (len(text) - sum(others.values())))
    return math.ceil((size + sum(count * _BEYOND_ASCII[kind] for kind, count in others.items())) / 100)


def of_message(message: Message) -> int:
    size = _PER_MESSAGE + of_text(message.prompt_text if isinstance(message, UserMessage) else message.content)
    if not isinstance(message, AssistantMessage):
        return size + _PER_IMAGE * len(message.images)
    if message.calls:
        size += sum(_PER_MESSAGE + of_text(call.name + call.arguments) for call in message.calls)
        size += of_text(message.reasoning)
    return size


def of_header(header: Header | Request) -> int:
    return of_text(header.system) + sum(10 + of_text(tool.as_json) for tool in header.tools)


def of_request(request: Request) -> int:
    return of_header(request) + sum(map(of_message, request.messages))


def head(text: str, tokens: int) -> str:
    """The longest start of the text that fits in `tokens`."""
    text = text[: max(0, tokens) * 4]
    while text and (size := of_text(text)) > tokens:
        text = text[: min(len(text) - 1, len(text) * tokens // size)]
    return text


def clipped(text: str, tokens: int) -> str:
    return text if of_text(text) <= tokens else head(text, tokens - 2) + " […]"
