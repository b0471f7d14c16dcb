"""Anthropic's messages, as the scripted model speaks them."""

import hashlib
import re

from tests.loopback.model_script import (
    Call,
    PromptCache,
    Seen,
    SeenMessage,
    new_id,
    require,
    require_image,
    require_name,
)

ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Anthropic:
    overflow = "prompt is too long: {tokens} tokens > {window} maximum"

    def __init__(self):
        self._cache = PromptCache()

    def key(self, headers):
        return headers.get("x-api-key") or headers.get("Authorization", "").removeprefix("Bearer ")

    def error(self, status, message):
        return {"type": "error", "error": {"type": ERRORS.get(status, "api_error"), "message": message}}

    def read(self, body):
        require(body.get("max_tokens"), "max_tokens is required")
        require(body.get("messages") and body["messages"][0]["role"] == "user", "the first message must be the user's")
        require(cache_markers(body) <= 4, "at most 4 blocks may have cache_control")
        messages, unanswered, ids = [], set(), set()
        for message in body["messages"]:
            require(set(message) == {"role", "content"} and message["content"], "a message is empty or has odd fields")
            blocks = _blocks(message["content"])
            if message["role"] == "user":
                messages += _user(blocks, unanswered)
            else:
                require(message["role"] == "assistant", f"unknown role {message['role']}")
                require(not unanswered, f"tool_use without tool_result: {unanswered}")
                messages.append(_assistant(blocks, body["model"], ids))
                unanswered = {call.id for call in messages[-1].calls}
        require(not unanswered, f"tool_use without tool_result: {unanswered}")
        require(body.get("tools") or not ids, "tools must be defined when messages hold tool_use")
        tools = [require_name(tool["name"]) for tool in body.get("tools", ())]
        return Seen(body, _text(_blocks(body.get("system") or [])), tools, messages)

    def events(self, seen, say):
        marked = cache_markers(seen.body) > 0
        read = self._cache.hit(seen) if marked else 0
        written = seen.tokens - read if marked else 0
        usage = {
            "input_tokens": seen.tokens - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "output_tokens": 1,
        }
        message = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": seen.model, "content": []}
        yield {"type": "message_start", "message": {**message, "stop_reason": None, "usage": usage}}
        for index, (block, deltas) in enumerate(_answer(seen, say)):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            for delta in deltas:
                yield from (None, {"type": "content_block_delta", "index": index, "delta": delta})
            yield {"type": "content_block_stop", "index": index}
        if say.cut_after is not None:
            return
        reason = "max_tokens" if say.truncated else "tool_use" if say.calls else "end_turn"
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": say.tokens}}
        yield {"type": "message_stop"}


def cache_markers(body):
    blocks = [*_blocks(body.get("system") or []), *body.get("tools", ())]
    for message in body["messages"]:
        for block in _blocks(message["content"]):
            blocks += [block, *_blocks(block.get("content") or [])]
    return sum(bool(block.get("cache_control")) for block in blocks)


def _answer(seen, say):
    if say.thinking:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in say.pieces(say.thinking)]
        signature = {"type": "signature_delta", "signature": _signature(seen.model, say.thinking)}
        yield {"type": "thinking", "thinking": ""}, [*deltas, signature]
    if say.text:
        yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in say.pieces(say.text)]
    for call in say.calls:
        block = {"type": "tool_use", "id": call.id or new_id("toolu"), "name": call.name, "input": {}}
        yield block, [{"type": "input_json_delta", "partial_json": piece} for piece in say.pieces(call.json)]


def _signature(model, thinking):
    return hashlib.sha256(f"{model}\n{thinking}".encode()).hexdigest()


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(blocks):
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    require(all(text.strip() for text in texts), "text blocks must hold more than white space")
    return "\n".join(texts)


def _images(blocks):
    images = [block for block in blocks if block["type"] == "image"]
    require(all(set(block) <= {"type", "source", "cache_control"} for block in images), "odd fields in an image block")
    require(all(block["source"]["type"] == "base64" for block in images), "an image must be in base64")
    return [require_image(block["source"]["media_type"], block["source"]["data"]) for block in images]


def _user(blocks, unanswered):
    messages = []
    for block in blocks:
        require(block["type"] in ("text", "image", "tool_result"), f"unknown block type {block['type']}")
        if block["type"] == "tool_result":
            require(block["tool_use_id"] in unanswered, f"tool_result {block['tool_use_id']} answers no tool_use")
            unanswered.remove(block["tool_use_id"])
            inner = _blocks(block.get("content", []))
            require(all(each["type"] in ("text", "image") for each in inner), "unknown block type in a tool_result")
            messages.append(SeenMessage("tool", _text(inner), images=_images(inner)))
            continue
        require(not unanswered, f"tool_use without tool_result: {unanswered}")
        if block["type"] == "text" or not messages:
            messages.append(SeenMessage("user", _text([block])))
        messages[-1].images += _images([block])
    return messages


def _assistant(blocks, model, ids):
    calls = []
    for block in blocks:
        if block["type"] == "thinking":
            require(set(block) == {"type", "thinking", "signature"}, f"odd fields in a thinking block: {set(block)}")
            require(block["signature"] == _signature(model, block["thinking"]), "invalid signature in thinking block")
            require("thinking" in blocks[0]["type"], "thinking must come first")
        elif block["type"] == "tool_use":
            require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), f"invalid tool_use id {block['id']!r}")
            require(block["id"] not in ids, "tool_use ids must be unique")
            require(isinstance(block["input"], dict), "tool_use input must be an object")
            ids.add(block["id"])
            calls.append(Call(require_name(block["name"]), block["input"], block["id"]))
    return SeenMessage("assistant", _text(blocks), calls)
