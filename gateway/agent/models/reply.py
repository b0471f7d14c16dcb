"""Assembles a reply from a stream's chunks. Both clients pass them in OpenAI's shape."""

import json
import re
import secrets
from dataclasses import dataclass, field

from gateway.agent.models.entries import AssistantMessage, ToolCall, Usage
from gateway.agent.models.messages import PORTABLE_ID, Json
from gateway.util.text import well_formed

_IMAGE_DATA = re.compile(r'"url": "data:image/[^"]*"')
_TOKENS_PER_IMAGE = 1600
_CHARACTERS_PER_TOKEN = 4


@dataclass
class _Call:
    index: object
    id: str
    name: str = ""
    arguments: str = ""
    provider_fields: Json = field(default_factory=dict)

    def is_whole(self) -> bool:
        try:
            return isinstance(json.loads(self.arguments), dict)
        except (ValueError, RecursionError):
            return False

    def continues_with(self, call_id: str, name: str, arguments: str) -> bool:
        """Whether a fragment continues this call. Servers omit, repeat and reuse ids, so its content decides."""
        if not name or not self.name:
            return True
        if name != self.name or (call_id and call_id != self.id):
            return False
        starts_over = arguments.lstrip().startswith("{") or not (arguments or call_id)
        return not (starts_over and self.is_whole())


class Reply:
    def __init__(self, prompt: Json) -> None:
        self.text = ""
        self.finish_reason: str | None = None
        self.started = False
        self._prompt = prompt
        self._calls: list[_Call] = []
        self._reasoning = ""
        self._blocks: list[Json] = []
        self._usage: Usage | None = None

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    @property
    def output_tokens(self) -> int:
        """An estimate of what has been written so far."""
        written = len(self.text) + len(self._reasoning) + sum(len(c.name) + len(c.arguments) for c in self._calls)
        return -(-written // _CHARACTERS_PER_TOKEN)

    def add(self, chunk: Json) -> bool:
        """Add a chunk, and return whether the reply's text grew."""
        if (counts := chunk.get("usage")) and counts.get("prompt_tokens"):
            self._usage = _reported(counts)
        if not (choices := chunk.get("choices")):
            return False
        self.finish_reason = choices[0].get("finish_reason") or self.finish_reason
        delta = choices[0].get("delta") or {}
        for fragment in delta.get("tool_calls") or ():
            self._add_to_call(fragment)
        for block in delta.get("thinking_blocks") or delta.get("reasoning_details") or ():
            self._add_to_block(block)
        self._reasoning += delta.get("reasoning_content") or ""
        text = delta.get("content") or delta.get("refusal") or ""
        self.text += text
        self.started = self.started or bool(text or self._calls or self._reasoning or self._blocks)
        return bool(text)

    def _add_to_call(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        index, call_id, name = fragment.get("index"), str(fragment.get("id") or ""), str(function.get("name") or "")
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        candidates = [call for call in self._calls if index is None or call.index == index]
        candidates = [call for call in candidates if call_id and call.id == call_id] or candidates
        if candidates and candidates[-1].continues_with(call_id, name, arguments):
            call = candidates[-1]
        else:
            self._calls.append(call := _Call(index, call_id))
        call.id, call.name = call.id or call_id, call.name or name
        call.arguments += arguments
        for key in ("provider_specific_fields", "extra_content"):
            if fragment.get(key):
                call.provider_fields[key] = fragment[key]

    def _add_to_block(self, fragment: Json) -> None:
        last = self._blocks[-1] if self._blocks else {}
        same_block = all(last.get(key) == fragment.get(key) for key in ("type", "index"))
        if not last or not same_block or last.get("signature") or last.get("data"):
            self._blocks.append(last := {})
        for key, value in fragment.items():
            if key in ("thinking", "text", "summary"):
                last[key] = last.get(key, "") + (value or "")
            elif value is not None:
                last[key] = value

    def usage(self) -> Usage:
        return self._usage or self._estimate()

    def _estimate(self) -> Usage:
        words, images = _IMAGE_DATA.subn("", json.dumps(self._prompt, ensure_ascii=False))
        read = len(words) + images * _TOKENS_PER_IMAGE * _CHARACTERS_PER_TOKEN
        return Usage(
            input_tokens=-(-read // _CHARACTERS_PER_TOKEN),
            output_tokens=self.output_tokens,
            estimated=True,
        )

    def message(self, model: str, usage: Usage) -> AssistantMessage:
        truncated = self.finish_reason == "length"
        calls: dict[str, ToolCall] = {}
        for call in self._calls:
            usable = PORTABLE_ID.fullmatch(call.id) and call.id not in calls
            call_id = call.id if usable else f"call_{secrets.token_hex(8)}"
            arguments = call.arguments if call.arguments.strip() or truncated else "{}"
            calls[call_id] = ToolCall(
                id=call_id,
                name=well_formed(call.name),
                arguments=well_formed(arguments),
                provider_fields=well_formed(call.provider_fields),
            )
        # A provider takes a thinking block back only with its signature.
        blocks = tuple(block for block in self._blocks if block.get("type") != "thinking" or block.get("signature"))
        return AssistantMessage(
            content=well_formed(self.text),
            calls=tuple(calls.values()),
            thinking_blocks=well_formed(blocks),
            reasoning="" if blocks else well_formed(self._reasoning),
            model=model,
            usage=usage,
            truncated=truncated,
        )


def _reported(counts: Json) -> Usage:
    details = counts.get("prompt_tokens_details") or {}
    return Usage(
        input_tokens=counts["prompt_tokens"],
        output_tokens=counts.get("completion_tokens") or 0,
        cached_tokens=details.get("cached_tokens") or counts.get("prompt_cache_hit_tokens") or 0,
        cache_write_tokens=counts.get("cache_creation_input_tokens") or details.get("cache_write_tokens") or 0,
    )
