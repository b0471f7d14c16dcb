"""The one place where entries become provider messages.

A message's form depends only on itself and on what came before it, so each request is a prefix of the next.
"""

import hashlib
import json
import re
from collections.abc import Container
from typing import Any

from gateway.agent.entries import AssistantMessage, ToolCall, ToolResult, UserMessage
from gateway.agent.models.endpoint import Endpoint
from gateway.agent.models.protocol import Request

Json = dict[str, Any]

PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
# These want plain-text thinking back with a tool call. Some others refuse the field.
_REPLAYS_REASONING = {"openai", "deepseek", "moonshot", "zai", "hosted_vllm"}


def to_prompt(request: Request, endpoint: Endpoint) -> Json:
    """The `messages` and `tools` of a chat completion."""
    messages = _conversation(request, endpoint)
    if request.system.strip():
        messages.insert(0, {"role": "system", "content": well_formed(request.system)})
    if endpoint.uses_cache_markers:
        _mark_for_cache(messages)
    tools = [{"type": "function", "function": tool.model_dump()} for tool in request.tools]
    return {"messages": messages, "tools": tools} if tools else {"messages": messages}


def well_formed(text: str) -> str:
    """Half of a surrogate pair cannot be encoded, and would fail every later request of its session."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _conversation(request: Request, endpoint: Endpoint) -> list[Json]:
    mistral = endpoint.provider in ("mistral", "codestral")
    messages: list[Json] = []
    sent_ids: dict[str, str] = {}
    taken: set[str] = set()
    for entry in request.messages:
        match entry:
            case UserMessage():
                if mistral and messages and messages[-1]["role"] == "tool":  # it refuses a user turn after a result
                    messages.append({"role": "assistant", "content": "(interrupted)"})
                messages.append({"role": "user", "content": _filled(entry.prompt_text, "(empty message)")})
            case AssistantMessage() if entry.calls or entry.content.strip():
                if not messages:
                    messages.append({"role": "user", "content": "(start of the conversation)"})
                for call in entry.calls:
                    sent_ids[call.id] = _free_id(call.id, _MISTRAL_ID if mistral else PORTABLE_ID, taken)
                    taken.add(sent_ids[call.id])
                messages.append(_assistant(entry, sent_ids, endpoint))
            case ToolResult():
                call_id = sent_ids.get(entry.call_id, entry.call_id)
                content = _filled(entry.content, "(failed)" if entry.is_error else "(no output)")
                messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
    return messages


def _filled(text: str, placeholder: str) -> str:
    return well_formed(text) if text.strip() else placeholder


def _free_id(call_id: str, pattern: re.Pattern[str], taken: Container[str]) -> str:
    """Some servers number each reply's calls from zero, and others refuse an id that appears twice."""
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
    return arguments if isinstance(parsed, dict) else json.dumps({"invalid_arguments": well_formed(arguments)})


def _mark_for_cache(messages: list[Json]) -> None:
    """Mark the system prompt, the end, and the previous request's end: a lookup goes back only 20 blocks."""
    before_replies = [at - 1 for at, message in enumerate(messages) if message["role"] == "assistant"]
    system = [message for message in messages[:1] if message["role"] == "system"]
    for message in (*system, *(messages[at] for at in before_replies[-1:]), *messages[-1:]):
        message["cache_control"] = {"type": "ephemeral"}
