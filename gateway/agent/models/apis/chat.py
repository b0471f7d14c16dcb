"""OpenAI's chat completions. litellm takes and gives the same shapes."""

import json
import re
from typing import Any

from gateway.agent.models.apis.shared import CACHE_MARKER, data_url, failure_in_stream, openai_usage
from gateway.agent.models.entries import REASONING_CONTENT, Text, Thinking, ToolCall
from gateway.agent.models.failures import CallFailed
from gateway.agent.models.profiles import Json, Profile
from gateway.agent.models.prompt import Prompt, Turn
from gateway.agent.models.reply import Draft, Reply

PATH = "/chat/completions"
_BAD_CALL = re.compile("malformed|unexpected_tool_call", re.IGNORECASE)
_NO_REASONING = " "  # some servers take an empty string for a missing field


def encode(prompt: Prompt, profile: Profile, params: Json) -> Json:
    messages = [_message(turn, profile, has_tools=bool(prompt.tools)) for turn in prompt.turns]
    system = [{"role": "system", "content": prompt.system}] if prompt.system else []
    if profile.cache_markers:
        for message in (*system, *(messages[at] for at in prompt.cached_ends())):
            _mark_for_cache(message, profile)
    body: Json = {"stream_options": {"include_usage": True}} if profile.stream_options else {}
    body |= {**params, "model": prompt.model, "messages": [*system, *messages], "stream": True}
    if prompt.max_output_tokens:
        body[profile.limit_field] = prompt.max_output_tokens
    if not prompt.tools:
        return body | {"tool_choice": None, "parallel_tool_calls": None}
    return body | {"tools": [{"type": "function", "function": tool.model_dump()} for tool in prompt.tools]}


def _message(turn: Turn, profile: Profile, *, has_tools: bool) -> Json:
    if turn.role == "tool":
        return {"role": "tool", "tool_call_id": turn.call_id, "content": turn.text}
    if turn.role == "user":
        images = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in turn.images]
        return {"role": "user", "content": [{"type": "text", "text": turn.text}, *images] if images else turn.text}
    texts, reasoning = list[str](), ""
    message: Json = {"role": "assistant"}
    for part in turn.parts:
        match part:
            case Text():
                texts.append(part.text)
            case ToolCall():
                call = {"id": part.id, "type": "function", "function": {"name": part.name, "arguments": part.arguments}}
                message.setdefault("tool_calls", []).append(part.provider_fields | call)
            case Thinking(provider_fields=fields) if fields == REASONING_CONTENT:
                reasoning += part.text
            case Thinking(provider_fields=fields) if fields.get("type", "").startswith("reasoning."):
                message.setdefault("reasoning_details", []).append(part.block)
            case Thinking(provider_fields=fields) if fields.get("signature") or fields.get("data"):
                message.setdefault("thinking_blocks", []).append(part.block)
    if profile.reasoning_content == "always" and has_tools:
        message["reasoning_content"] = reasoning or _NO_REASONING
    elif profile.reasoning_content != "never" and reasoning and "tool_calls" in message:
        message["reasoning_content"] = reasoning
    return message | {"content": "\n\n".join(texts) or None}


def _mark_for_cache(message: Json, profile: Profile) -> None:
    if isinstance(message["content"], str) and profile.api != "litellm":
        message["content"] = [{"type": "text", "text": message["content"]}]
    (message["content"][-1] if isinstance(message["content"], list) else message).update(CACHE_MARKER)


class Decoder:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._text: Draft | None = None
        self._reasoning: Draft | None = None
        self._block: Draft | None = None
        self._calls: dict[tuple[str, str], Draft] = {}
        """The latest call by its index and id, either of which may be left empty."""
        """Each with its index."""

    def add(self, event: Json) -> None:
        reply = self._reply
        if error := event.get("error"):
            raise failure_in_stream(error)
        choice = (event.get("choices") or [{}])[0]
        counts = event.get("usage") or choice.get("usage") or (event.get("x_groq") or {}).get("usage")
        if counts and counts.get("prompt_tokens"):
            reply.usage = openai_usage(counts, "prompt", "completion")
        self._add_delta(choice.get("delta") or {})
        reason = choice.get("finish_reason")
        if reason and _BAD_CALL.search(f"{reason} {choice.get('native_finish_reason')}"):
            raise CallFailed(None, "MALFORMED_FUNCTION_CALL")
        if reason == "error":
            raise failure_in_stream(choice.get("error") or "it ended with an error")
        reply.finish_reason = reason or reply.finish_reason

    def _add_delta(self, delta: Json) -> None:
        for block in delta.get("thinking_blocks") or delta.get("reasoning_details") or ():
            self._add_to_block(block)
        if self._block is None:  # a block has the same text
            if reasoning := delta.get("reasoning_content"):
                self._think(reasoning, REASONING_CONTENT)
            elif isinstance(reasoning := delta.get("reasoning"), str) and reasoning:
                self._think(reasoning, {})
        content = delta.get("content") or delta.get("refusal") or ()
        for piece in [{"text": content}] if isinstance(content, str) else content:
            if thought := piece.get("thinking"):
                self._think(thought if isinstance(thought, str) else "".join(p.get("text", "") for p in thought), {})
            elif text := piece.get("text"):
                self._text = self._text or self._reply.start(Draft("text"))
                self._reply.write(self._text, text)
        for fragment in delta.get("tool_calls") or ():
            self._add_to_call(fragment)

    def _think(self, text: str, fields: Json) -> None:
        self._reasoning = self._reasoning or self._reply.start(Draft("thinking", fields=fields))
        self._reply.write(self._reasoning, text)

    def _add_to_block(self, fragment: Json) -> None:
        last, piece = (
            self._block,
            Thinking.of_block({key: value for key, value in fragment.items() if value is not None}),
        )
        is_same = last and all(last.fields.get(key) == fragment.get(key) for key in ("type", "index"))
        if not last or not is_same or last.fields.get("signature") or last.fields.get("data"):
            last = self._block = self._reply.start(Draft("thinking"))
        last.fields |= piece.provider_fields
        self._reply.write(last, piece.text)

    def _add_to_call(self, fragment: Json) -> None:
        function: dict[str, Any] = fragment.get("function") or {}
        index, call_id, name = fragment.get("index"), str(fragment.get("id") or ""), str(function.get("name") or "")
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        place = "" if index is None else str(index)
        call = self._calls.get((place, call_id)) or self._calls.get((place, ""))
        if not (call and _continues(call, call_id, name, arguments)):
            call = self._calls[place, ""] = self._calls["", ""] = self._reply.start(Draft("call"))
        if call_id and not call.id:
            call.id = call_id
            self._calls[place, call_id] = self._calls["", call_id] = call
        call.name = call.name or name
        self._reply.write(call, arguments)
        call.fields |= {
            key: fragment[key] for key in ("provider_specific_fields", "extra_content") if fragment.get(key)
        }


def _continues(call: Draft, call_id: str, name: str, arguments: str) -> bool:
    """Whether a fragment continues a call. Servers omit, repeat and reuse ids, so its content decides."""
    if not name or not call.name:
        return True
    if name != call.name or (call_id and call_id != call.id):
        return False
    starts_over = arguments.lstrip().startswith("{") or not (arguments or call_id)
    return not (starts_over and call.is_whole_call())
