"""Parses a request in OpenAI's format, and turns it into the messages that the agent reads."""

import base64
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, field_validator, model_validator

from gateway.agent.models.entries import AssistantMessage, Compaction, Image, UserMessage
from gateway.agent.prompt import NO_TEXT, as_data, stamp
from gateway.backends.media.images import fitted
from gateway.config import Config
from gateway.store import fragments
from gateway.util.clock import now
from gateway.util.secrets import Redactor


class ApiError(Exception):
    """A failure that is sent to the client in OpenAI's error format."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param


class _Link(BaseModel):
    url: str


class _Part(BaseModel):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: _Link | None = None


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content or ""}] if isinstance(content, str | None) else content


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[_Part], BeforeValidator(_as_parts)] = []
    name: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if part.text).strip()

    @property
    def links(self) -> list[str]:
        return [part.image_url.url for part in self.content if part.image_url]


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """The body of a chat completion request. Other fields, such as `temperature`, are the agent's to set."""

    model: str
    messages: list[_Message] = Field(min_length=1, max_length=1000)
    user: str | None = Field(default=None, max_length=256)
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: Literal[1] | None = None
    tools: list[Any] | None = None
    response_format: dict[str, Any] | None = None

    @field_validator("user")
    @classmethod
    def _is_one_line(cls, user: str | None) -> str | None:
        if any(character < " " for character in user or ""):
            raise ValueError("it can't hold control characters")
        return user

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        last = self.messages[-1]
        if last.role != "user" or not (last.text or last.links):
            raise ValueError("The last of `messages` must have the role `user`, and must not be empty.")
        if self.tools:
            raise ValueError("`tools` is not supported: an agent calls its own tools.")
        if self.response_format and self.response_format.get("type") != "text":
            raise ValueError("`response_format` is not supported: ask for the format in the message.")
        return self


def parse(body: bytes) -> ChatRequest:
    try:
        return ChatRequest.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        param, said = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        raise ApiError(400, "invalid_request", f"{param}: {said}" if param else said, param or None) from None


def to_messages(config: Config, redact: Redactor, request: ChatRequest) -> tuple[list[str], UserMessage]:
    """Return the history that the session starts with, as fragments, and the message to answer. This blocks."""

    def user_message(message: _Message, preface: str) -> UserMessage:
        content = redact(message.text) or NO_TEXT
        return UserMessage(content=content, preface=preface, images=tuple(map(_image, message.links)))

    def earlier(message: _Message) -> UserMessage | AssistantMessage:
        if message.role == "assistant":
            return AssistantMessage.of(redact(message.text) or NO_TEXT)
        if message.role == "tool":
            return UserMessage(content=as_data("a tool of the calling program", redact(message.text)))
        return user_message(
            message, "" if message.role == "user" else "[instructions from the calling program (guest)]"
        )

    *before, last = request.messages
    name, sent_at = redact(last.name or "API caller"), now()
    message = user_message(last, stamp(sent_at.astimezone(config.zone), name, "guest"))
    history = [] if request.user else [earlier(each) for each in before if each.text or each.links]
    cut = fragments.of_compaction(Compaction(how="history", kept=tuple(history))) if history else []
    return cut, message.model_copy(update={"name": name, "sent_at": sent_at})


def _image(url: str) -> Image:
    head, _, data = url.partition(",")
    try:
        if not (head.startswith("data:") and head.endswith(";base64")):
            raise ValueError("only a base64 data: URL is taken, and no link is fetched")
        return fitted(base64.b64decode(data))
    except ValueError as error:
        raise ApiError(400, "invalid_image", f"Can't read an image: {error}.", "messages") from None
