"""Tells whether what came before a thinking block has changed since the model made it."""

import hashlib
from collections.abc import Container

from gateway.agent.models.entries import AssistantMessage, Image, Message, Part, Text, Thinking, ToolCall, UserMessage
from gateway.agent.models.protocol import Request


class Binding:
    """A running digest of the system prompt, the tools and the conversation, without any thinking."""

    def __init__(self, request: Request, shown: Container[Image]) -> None:
        self._hash, self._shown = hashlib.sha256(), shown
        self._update(request.system, *(tool.as_json for tool in request.tools))

    def add(self, entry: Message) -> bool:
        """Add the next entry, and return whether its thinking, if it has any, was made after the same."""
        if isinstance(entry, AssistantMessage):
            thinking = [(part, digest) for part, digest in self._walk(entry) if isinstance(part, Thinking)]
            return all(part.bound_to == digest for part, digest in thinking if part.provider_fields)
        text = entry.prompt_text if isinstance(entry, UserMessage) else f"{entry.is_error} {entry.content}"
        self._update(text, *(image.data if image in self._shown else "" for image in entry.images))
        return True

    def bind(self, reply: AssistantMessage) -> AssistantMessage:
        return reply.with_parts(
            part.model_copy(update={"bound_to": digest}) if isinstance(part, Thinking) else part
            for part, digest in self._walk(reply)
        )

    def _walk(self, reply: AssistantMessage) -> list[tuple[Part, str]]:
        """Add a reply's parts, and return each with the digest so far."""
        walked = []
        for part in reply.parts:
            if isinstance(part, ToolCall):
                self._update(part.id, part.name, part.arguments)
            elif isinstance(part, Text):
                self._update(part.text)
            walked.append((part, self._hash.hexdigest()[:16]))
        return walked

    def _update(self, *texts: str) -> None:
        self._hash.update("\0".join([*texts, "\1"]).encode())
