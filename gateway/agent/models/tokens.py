"""Estimating tokens, for what no provider has counted yet."""

from gateway.agent.models.entries import AssistantMessage, Header, Message, UserMessage
from gateway.agent.models.protocol import Request

_PER_MESSAGE = 5
_PER_IMAGE = 1600


def of_text(text: str) -> int:
    """Estimate a text's tokens: one for four ASCII characters, and about one for a Chinese character."""
    further_bytes = 0 if text.isascii() else len(text.encode()) - len(text)
    return (2 * len(text) + 3 * further_bytes + 7) // 8


def of_message(message: Message) -> int:
    size = _PER_MESSAGE + of_text(message.prompt_text if isinstance(message, UserMessage) else message.content)
    if not isinstance(message, AssistantMessage):
        return size + _PER_IMAGE * len(message.images)
    if message.calls:
        size += sum(_PER_MESSAGE + of_text(call.name + call.arguments) for call in message.calls)
        size += of_text(message.reasoning) + sum(
            of_text(block.get("thinking", "")) for block in message.thinking_blocks
        )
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
