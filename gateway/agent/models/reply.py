"""Collects a reply's parts while they stream, whatever the protocol."""

import json
import re
import secrets
from dataclasses import dataclass, field
from typing import Literal

from gateway.agent.models import tokens
from gateway.agent.models.entries import Cut, Part, ProviderPart, Text, Thinking, ToolCall, Usage
from gateway.agent.models.profiles import PORTABLE_ID, Json
from gateway.util.text import well_formed

_FINISHED = (
    *("stop", "end_turn", "completed", "complete", "stop_sequence", "eos", "eos_token", "end"),
    *("tool_calls", "tool_call", "tool_use", "function_call"),
)
_CUTS: dict[str, Cut | None] = {
    **dict.fromkeys(_FINISHED),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_length"), "limit"),
    "model_context_window_exceeded": "limit",
    **dict.fromkeys(("content_filter", "refusal", "safety", "sensitive"), "filter"),
}
"""What each finish reason says of the reply. Any other one is an abort."""
_COUNTED_EVERY_CHARS = 400


@dataclass
class Draft:
    """A part that is still being written. A call's text is its arguments."""

    type: Literal["text", "commentary", "thinking", "call", "provider"]
    text: str = ""
    fields: Json = field(default_factory=dict)
    id: str = ""
    name: str = ""

    def is_whole_call(self) -> bool:
        try:
            return isinstance(json.loads(self.text), dict)
        except (ValueError, RecursionError):
            return False


class Reply:
    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self.finish_reason: str | None = None
        self.usage: Usage | None = None
        self.is_held_back = False
        """The provider is at work on something that it sends only when that is whole."""
        self.text_writes = 0
        """Rises whenever `text` may have grown, which takes long to join among thousands of calls."""
        self._counted, self._uncounted = 0, ""

    def start(self, draft: Draft) -> Draft:
        self.drafts.append(draft)
        return draft

    def write(self, draft: Draft, text: str) -> None:
        draft.text += text
        self.text_writes += draft.type != "call"
        self._uncounted += text
        if len(self._uncounted) > _COUNTED_EVERY_CHARS:
            self._counted, self._uncounted = self.output_tokens, ""

    def end_without_reason(self) -> None:
        """The stream has ended properly. If it gave no reason, the reply is whole unless a call is not."""
        if not self.finish_reason:
            is_whole = all(draft.is_whole_call() for draft in self.drafts if draft.type == "call" and draft.text)
            self.finish_reason = "stop" if is_whole else "unfinished call"

    @property
    def started(self) -> bool:
        return bool(self.drafts)

    @property
    def has_calls(self) -> bool:
        return any(draft.type == "call" for draft in self.drafts)

    @property
    def text(self) -> str:
        return "".join([draft.text for draft in self.drafts if draft.type == "text"])

    @property
    def output_tokens(self) -> int:
        """An estimate of what has been written so far."""
        return self._counted + tokens.of_text(well_formed(self._uncounted))

    @property
    def cut(self) -> Cut | None:
        return _CUTS.get((self.finish_reason or "").lower(), "abort")

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        ids: set[str] = set()
        for draft in self.drafts:
            text, fields = well_formed(draft.text), well_formed(draft.fields)
            match draft.type:
                case "text" | "commentary" if text:
                    parts.append(Text(text=text, commentary=draft.type == "commentary", provider_fields=fields))
                case "thinking":
                    is_broken_off = self.cut and fields.get("type") == "thinking" and not fields.get("signature")
                    parts.append(Thinking(text=text, provider_fields={} if is_broken_off else fields))
                case "provider":
                    parts.append(ProviderPart(block=fields))
                case "call":
                    is_usable = re.fullmatch(PORTABLE_ID, draft.id) and draft.id not in ids
                    ids.add(call_id := draft.id if is_usable else f"call_{secrets.token_hex(8)}")
                    arguments = text if text.strip() or self.cut else "{}"
                    name = well_formed(draft.name)
                    parts.append(ToolCall(id=call_id, name=name, arguments=arguments, provider_fields=fields))
        return parts
