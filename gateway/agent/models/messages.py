"""The one place where entries become provider messages.

A message's form depends only on itself and on what came before it, so each request is a prefix of the next.
"""

import hashlib
import json
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from gateway.agent.models.endpoint import Endpoint
from gateway.agent.models.entries import AssistantMessage, Image, Message, ToolCall, ToolResult, UserMessage
from gateway.agent.models.images import LEFT_OUT
from gateway.agent.models.protocol import Request

Json = dict[str, Any]

RESULT_IMAGES = "[The images of the tool results above, in order. Nobody wrote this message.]"
PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
# These want plain-text thinking back with a tool call. Some others refuse the field.
_REPLAYS_REASONING = {"openai", "deepseek", "moonshot", "zai", "hosted_vllm"}


def to_prompt(request: Request, endpoint: Endpoint, shown: Container[Image] = ()) -> Json:
    """The `messages` and `tools` of a chat completion. An image that is not `shown` becomes a placeholder."""
    messages = _conversation(request, endpoint, shown)
    if request.system.strip():
        messages.insert(0, {"role": "system", "content": request.system})
    if endpoint.uses_cache_markers:
        _mark_for_cache(messages)
    tools = [{"type": "function", "function": tool.model_dump()} for tool in request.tools]
    return {"messages": messages, "tools": tools} if tools else {"messages": messages}


def _conversation(request: Request, endpoint: Endpoint, shown: Container[Image]) -> list[Json]:
    mistral = endpoint.provider in ("mistral", "codestral")
    messages: list[Json] = []
    sent_ids: dict[str, str] = {}
    taken: set[str] = set()
    entries = request.messages if endpoint.provider == "anthropic" else _with_images_moved(request.messages, shown)
    for entry in entries:
        match entry:
            case UserMessage():
                if mistral and messages and messages[-1]["role"] == "tool":  # it refuses a user turn after a result
                    messages.append({"role": "assistant", "content": "(interrupted)"})
                text = _filled(entry.prompt_text, "(empty message)")
                messages.append({"role": "user", "content": _content(text, entry.images, shown)})
            case AssistantMessage() if entry.calls or entry.content.strip():
                if not messages:
                    messages.append({"role": "user", "content": "(start of the conversation)"})
                for call in entry.calls:
                    sent_ids[call.id] = _free_id(call.id, _MISTRAL_ID if mistral else PORTABLE_ID, taken)
                    taken.add(sent_ids[call.id])
                messages.append(_assistant(entry, sent_ids, endpoint))
            case ToolResult():
                call_id = sent_ids.get(entry.call_id, entry.call_id)
                text = _filled(entry.content, "(failed)" if entry.is_error else "(no output)")
                messages.append(
                    {"role": "tool", "tool_call_id": call_id, "content": _content(text, entry.images, shown)}
                )
    return messages


def _with_images_moved(entries: Iterable[Message], shown: Container[Image]) -> Iterator[Message]:
    """Move tool results' images into a user message after them, since OpenAI's results hold only text."""
    for _, run in groupby(entries, lambda entry: isinstance(entry, ToolResult)):
        moved: list[Image] = []
        for entry in run:
            if isinstance(entry, ToolResult) and entry.images:
                moved += [image for image in entry.images if image in shown]
                entry = entry.model_copy(update={"images": tuple(each for each in entry.images if each not in shown)})
            yield entry
        if moved:
            yield UserMessage(content=RESULT_IMAGES, images=tuple(moved))


def _content(text: str, images: Sequence[Image], shown: Container[Image]) -> str | list[Json]:
    text = "\n".join([text, *(LEFT_OUT for image in images if image not in shown)])
    urls = [f"data:{image.media_type};base64,{image.data}" for image in images if image in shown]
    blocks = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"type": "text", "text": text}, *blocks] if blocks else text


def _filled(text: str, placeholder: str) -> str:
    return text if text.strip() else placeholder


def _free_id(call_id: str, pattern: re.Pattern[str], taken: Container[str]) -> str:
    """A valid call id that is not taken. Some servers reuse ids in each reply, and others refuse a repeat."""
    candidate, attempt = call_id, 0
    while candidate in taken or not pattern.fullmatch(candidate):
        attempt += 1
        candidate = hashlib.sha256(f"{call_id!a}{attempt}".encode()).hexdigest()[:9]
    return candidate


def _assistant(entry: AssistantMessage, sent_ids: dict[str, str], endpoint: Endpoint) -> Json:
    own = entry.model == endpoint.name
    message: Json = {"role": "assistant", "content": _filled(entry.content, "") or None}
    if entry.calls:
        message["tool_calls"] = [
            {**(call.provider_fields if own else {}), **_call(call, sent_ids[call.id])} for call in entry.calls
        ]
    if own:
        message |= _thinking(entry, endpoint)
    return message


def _thinking(entry: AssistantMessage, endpoint: Endpoint) -> Json:
    fields: Json = {}
    for block in entry.thinking_blocks:
        if block.get("type", "").startswith("reasoning."):  # OpenRouter's kind
            fields.setdefault("reasoning_details", []).append(dict(block))
        elif not endpoint.speaks_openai:
            fields.setdefault("thinking_blocks", []).append(dict(block))
    if entry.reasoning and entry.calls and endpoint.provider in _REPLAYS_REASONING:
        fields["reasoning_content"] = entry.reasoning
    return fields


def _call(call: ToolCall, call_id: str) -> Json:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": _json_object(call.arguments)}}


def _json_object(arguments: str) -> str:
    try:
        parsed = json.loads(arguments)
        # Python reads NaN and half a surrogate pair, which servers refuse.
        json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        parsed = None
    return arguments if isinstance(parsed, dict) else json.dumps({"invalid_arguments": arguments})


def _mark_for_cache(messages: list[Json]) -> None:
    """Mark the system prompt, the end, and the previous request's end: a lookup goes back only 20 blocks."""
    before_replies = [at - 1 for at, message in enumerate(messages) if message["role"] == "assistant"]
    system = [message for message in messages[:1] if message["role"] == "system"]
    for message in (*system, *(messages[at] for at in before_replies[-1:]), *messages[-1:]):
        # litellm looks for the marker on a user turn's blocks, if it has any.
        has_blocks = message["role"] == "user" and isinstance(message["content"], list)
        (message["content"][-1] if has_blocks else message)["cache_control"] = {"type": "ephemeral"}
