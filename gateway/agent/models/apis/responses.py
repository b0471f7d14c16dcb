"""OpenAI's Responses. Nothing is stored at the provider, so reasoning goes back in encrypted form."""

from collections.abc import Iterator
from itertools import dropwhile, pairwise

from gateway.agent.models.apis.shared import data_url, failure_in_stream, openai_usage
from gateway.agent.models.entries import Part, ProviderPart, Text, Thinking, ToolCall
from gateway.agent.models.profiles import Json, Profile
from gateway.agent.models.prompt import Prompt, Turn
from gateway.agent.models.reply import Draft, Reply

PATH = "/responses"
_MIN_OUTPUT_TOKENS = 16
_NESTED = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}
"""Where the fields of chat completions that an alias may have are put."""


def encode(prompt: Prompt, profile: Profile, params: Json) -> Json:
    body: Json = {"store": False, "include": ["reasoning.encrypted_content"] if profile.encrypts_reasoning else None}
    body |= {name: value for name, value in params.items() if name not in _NESTED}
    for name, (outer, inner) in _NESTED.items():
        if value := params.get(name):
            body[outer] = (body.get(outer) or {}) | (value if isinstance(value, dict) else {inner: value})
    body |= {"model": prompt.model, "instructions": prompt.system or None, "stream": True, "stream_options": None}
    body["input"] = [item for turn in prompt.turns for item in _items(turn)]
    if prompt.max_output_tokens:
        body["max_output_tokens"] = max(prompt.max_output_tokens, _MIN_OUTPUT_TOKENS)
    if not prompt.tools:
        return body | {"tool_choice": None, "parallel_tool_calls": None}
    # A strict schema would make every argument required.
    return body | {"tools": [{"type": "function", **tool.model_dump(), "strict": False} for tool in prompt.tools]}


def _items(turn: Turn) -> Iterator[Json]:
    if turn.role == "tool":
        yield {"type": "function_call_output", "call_id": turn.call_id, "output": turn.text}
    elif turn.role == "user":
        images = [{"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in turn.images]
        yield {"type": "message", "role": "user", "content": [{"type": "input_text", "text": turn.text}, *images]}
    else:
        # Reasoning is refused without the item that followed it, and that item's id without its reasoning.
        parts = [part for part in turn.parts if not isinstance(part, Thinking) or _can_go_back(part)]
        parts = list(dropwhile(lambda part: isinstance(part, Thinking), reversed(parts)))[::-1]
        has_reasoning = any(isinstance(part, Thinking) for part in parts)
        for item in map(_item, parts):
            yield item if has_reasoning else {name: value for name, value in item.items() if name != "id"}


def _can_go_back(reasoning: Thinking) -> bool:
    return bool(reasoning.provider_fields.get("encrypted_content") or reasoning.provider_fields.get("content"))


def _item(part: Part) -> Json:
    match part:
        case Text():
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            return {
                "type": "message",
                "role": "assistant",
                "status": "completed",
                "content": content,
            } | part.provider_fields
        case ToolCall():
            call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
            return {"type": "function_call", **part.provider_fields, **call}
        case Thinking() | ProviderPart():
            return part.block


class Decoder:
    """Items are found by their place in the output, since some servers change their ids from event to event."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._drafts: dict[object, Draft] = {}
        self._done: set[object] = set()

    def add(self, event: Json) -> None:
        reply, kind = self._reply, event.get("type", "").removeprefix("response.")
        place = event.get("output_index", max(len(self._drafts) - (kind != "output_item.added"), 0))
        match kind:
            case "output_item.added":
                self._draft(place, event["item"])
                reply.is_held_back = event["item"]["type"] != "message"
            case "output_item.done":
                self._finish(place, event["item"])
                reply.is_held_back = False
            case "output_text.delta" | "refusal.delta":
                reply.write(self._draft(place, {"type": "message"}), event["delta"])
            case "function_call_arguments.delta" | "reasoning_summary_text.delta" | "reasoning_text.delta":
                if place in self._drafts:
                    reply.write(self._drafts[place], event["delta"])
            case "completed" | "incomplete" | "failed" | "cancelled" | "done":
                self._end(kind, event["response"])
            case "error" | "":
                if kind or event.get("error"):
                    raise failure_in_stream(event.get("error") or event)

    def _draft(self, place: object, item: Json) -> Draft:
        if place not in self._drafts:
            self._drafts[place] = self._reply.start(Draft("provider"))
        draft = self._drafts[place]
        match item["type"]:
            case "message" if draft.type != "commentary":
                draft.type = "commentary" if item.get("phase") == "commentary" else "text"
            case "reasoning":
                draft.type = "thinking"
            case "function_call":
                draft.type, draft.id, draft.name = (
                    "call",
                    item.get("call_id") or draft.id,
                    item.get("name") or draft.name,
                )
        return draft

    def _finish(self, place: object, item: Json) -> None:
        """Take a whole item, which overrules its fragments."""
        draft = self._draft(place, item)
        self._done.add(place)
        if draft.type == "provider":
            draft.fields = item
            return
        if draft.type == "thinking":
            draft.fields = {"type": "reasoning", "summary": []}
        kept = ("id", "encrypted_content", "content", "summary") if draft.type == "thinking" else ("id", "phase")
        draft.fields |= {name: item[name] for name in kept if item.get(name)}
        pieces = item.get("content") or item.get("summary") or ()
        whole = item.get("arguments") or "".join(piece.get("text") or piece.get("refusal") or "" for piece in pieces)
        draft.text = whole or draft.text

    def _end(self, kind: str, response: Json) -> None:
        reply = self._reply
        if (counts := response.get("usage")) and counts.get("input_tokens"):
            reply.usage = openai_usage(counts, "input", "output")
        if response.get("error") or kind == "failed":
            raise failure_in_stream(response.get("error") or "the response failed")
        if not self._done:  # some servers give whole items only here
            for place, item in enumerate(response.get("output") or ()):
                self._finish(place, item)
        reply.drafts = [draft for draft in reply.drafts if draft.type != "provider" or draft.fields]
        for first, second in pairwise(reply.drafts):
            if first.type == second.type == "text":
                second.text = f"\n\n{second.text}"
        status = response.get("status") or ("completed" if kind == "done" else kind)
        reply.finish_reason = (response.get("incomplete_details") or {}).get("reason") or status
