"""Anthropic's Messages."""

import json

from gateway.agent.models.apis.shared import CACHE_MARKER, failure_in_stream, reported_cost
from gateway.agent.models.entries import Part, ProviderPart, Text, Thinking, ToolCall, Usage
from gateway.agent.models.profiles import Json, Profile
from gateway.agent.models.prompt import Prompt, Turn
from gateway.agent.models.reply import Draft, Reply

PATH = "/v1/messages"
_ONLY_IN_CHAT = (
    *("stop", "user", "parallel_tool_calls", "reasoning_effort", "stream_options"),
    *("seed", "frequency_penalty", "presence_penalty", "logit_bias", "n"),
)
_UNUSED_TOOL = {"name": "unused", "input_schema": {"type": "object", "properties": {}}}


def with_own_headers(headers: dict[str, str], key: str, *, is_token: bool) -> dict[str, str]:
    """Change a request's usual headers to this protocol's, where only a token is a bearer's."""
    headers = headers | {"anthropic-version": "2023-06-01"}
    if key.startswith("sk-ant-oat"):
        return headers | {"anthropic-beta": "oauth-2025-04-20"}
    if not is_token:
        del headers["Authorization"]
        headers["x-api-key"] = key
    return headers


def encode(prompt: Prompt, profile: Profile, params: Json) -> Json:
    messages: list[Json] = []
    marked = prompt.cached_ends()
    for at, turn in enumerate(prompt.turns):
        role, blocks = "assistant" if turn.role == "assistant" else "user", _blocks(turn)
        if at in marked and "thinking" not in blocks[-1]["type"]:
            blocks[-1] = blocks[-1] | CACHE_MARKER
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": blocks})
    body = _translated(params) | {"model": prompt.model, "max_tokens": prompt.max_output_tokens, "stream": True}
    body["system"] = [{"type": "text", "text": prompt.system, **CACHE_MARKER}] if prompt.system else None
    body["messages"] = messages
    if prompt.tools:
        tools = [{"name": t.name, "description": t.description, "input_schema": t.parameters} for t in prompt.tools]
        return body | {"tools": tools}
    if any(turn.role == "tool" for turn in prompt.turns):  # a history with calls is refused without any tool
        return body | {"tools": [_UNUSED_TOOL], "tool_choice": {"type": "none"}}
    return body | {"tool_choice": None}


def _translated(params: Json) -> Json:
    """An alias's params, of which some may have the names of chat completions."""
    body = {name: value for name, value in params.items() if name not in _ONLY_IN_CHAT}
    if stop := params.get("stop"):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if user := params.get("user"):
        body["metadata"] = {"user_id": user}
    if isinstance(choice := params.get("tool_choice"), str):
        body["tool_choice"] = {"type": "any" if choice == "required" else choice}
    if params.get("parallel_tool_calls") is False:
        body["tool_choice"] = (body.get("tool_choice") or {"type": "auto"}) | {"disable_parallel_tool_use": True}
    return body


def _blocks(turn: Turn) -> list[Json]:
    if turn.role == "assistant":
        return [block for part in turn.parts if (block := _block(part))]
    blocks: list[Json] = [{"type": "text", "text": turn.text}]
    blocks += [{"type": "image", "source": {"type": "base64", **image.model_dump()}} for image in turn.images]
    if turn.role == "user":
        return blocks
    result = {"type": "tool_result", "tool_use_id": turn.call_id, "content": blocks if turn.images else turn.text}
    return [result | {"is_error": True} if turn.is_error else result]


def _block(part: Part) -> Json:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case ToolCall():
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": json.loads(part.arguments)}
        case Thinking():
            return part.block if part.provider_fields.get("type") in ("thinking", "redacted_thinking") else {}
        case ProviderPart():
            return part.block


class Decoder:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._drafts: dict[object, Draft] = {}
        self._counts: Json = {}

    def add(self, event: Json) -> None:
        reply = self._reply
        if error := event.get("error"):
            raise failure_in_stream(error)
        match event.get("type"):
            case "message_start":
                self._counts = event["message"].get("usage") or {}
            case "content_block_start":
                self._drafts[event.get("index")] = self._start(dict(event["content_block"]))
            case "content_block_delta":
                draft, delta = self._drafts[event.get("index")], event["delta"]
                if signature := delta.get("signature"):
                    draft.fields["signature"] = draft.fields.get("signature", "") + signature
                reply.write(draft, delta.get("text") or delta.get("thinking") or delta.get("partial_json") or "")
            case "content_block_stop" if closed := self._drafts.get(event.get("index")):
                if closed.type == "provider" and closed.text:
                    closed.fields["input"] = json.loads(closed.text)
                elif closed.type == "call" and (given := closed.fields.pop("input", None)) and not closed.text:
                    closed.text = json.dumps(given)
            case "message_delta":
                self._counts |= {name: count for name, count in (event.get("usage") or {}).items() if count}
                reply.usage = _usage(self._counts)
                reply.finish_reason = event["delta"].get("stop_reason") or reply.finish_reason
            case "message_stop":
                reply.end_without_reason()

    def _start(self, block: Json) -> Draft:
        match block["type"]:
            case "text":
                draft = Draft("text", block.get("text") or "")
            case "thinking" | "redacted_thinking":
                draft = Draft("thinking", block.pop("thinking", None) or "", block)
            case "tool_use":
                given = {"input": block["input"]} if block.get("input") else {}
                draft = Draft("call", fields=given, id=block.get("id") or "", name=block["name"])
            case _:
                draft = Draft("provider", fields=block)
        return self._reply.start(draft)


def _usage(counts: Json) -> Usage | None:
    read, written = (counts.get(f"cache_{name}_input_tokens") or 0 for name in ("read", "creation"))
    if not (input_tokens := (counts.get("input_tokens") or 0) + read + written):
        return None
    return Usage(
        input_tokens=input_tokens,
        output_tokens=counts.get("output_tokens") or 0,
        cached_tokens=read,
        cache_write_tokens=written,
        cost=reported_cost(counts),
    )
