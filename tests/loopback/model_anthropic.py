"""Anthropic's messages, as the scripted model speaks them."""

import hashlib
import json
import re

from tests.loopback.model_script import (
    Call,
    PromptCache,
    Seen,
    SeenMessage,
    Think,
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
BINDS = re.compile(r"claude-(fable-5-1|(opus|sonnet)-5-5)")
ONLY_ADAPTIVE = re.compile(r"claude-(opus-4-[78]|\w+-5)")
FIELDS = {
    *("model", "messages", "system", "tools", "tool_choice", "max_tokens", "stream", "thinking", "output_config"),
    *("temperature", "top_p", "top_k", "stop_sequences", "metadata"),
}


class Anthropic:
    overflow = "prompt is too long: {tokens} tokens > {window} maximum"

    ping = 'event: ping\ndata: {"type": "ping"}\n\n'

    def __init__(self):
        self._cache, self.secret = PromptCache(), new_id("secret")

    def _signer(self, body):
        """Check a request's thinking blocks, and return what signs those of its answer."""
        signer = _Signer(self.secret, body)
        for message in body["messages"]:
            for block in _blocks(message["content"]):
                signer.add(block)
            signer.place = 0
        return signer

    def key(self, headers):
        require(headers.get("anthropic-version"), "anthropic-version: header is required")
        return headers.get("x-api-key") or headers.get("Authorization", "").removeprefix("Bearer ")

    def error(self, status, message):
        return {"type": "error", "error": {"type": ERRORS.get(status, "api_error"), "message": message}}

    def read(self, body):
        require(set(body) <= FIELDS, f"{set(body) - FIELDS}: Extra inputs are not permitted")
        require(body.get("max_tokens"), "max_tokens is required")
        _require_a_valid_level(body)
        self._signer(body)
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
                messages.append(_assistant(blocks, ids))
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
        for index, (block, deltas) in enumerate(_answer(self._signer(seen.body), say)):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            for delta in deltas:
                yield from (None, {"type": "content_block_delta", "index": index, "delta": delta})
            yield {"type": "content_block_stop", "index": index}
        if say.cut_after is not None:
            return
        reason = (
            "max_tokens"
            if say.truncated
            else "tool_use"
            if any(isinstance(part, Call) for part in say.in_order)
            else "end_turn"
        )
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": say.tokens}}
        yield {"type": "message_stop"}


def cache_markers(body):
    blocks = [*_blocks(body.get("system") or []), *body.get("tools", ())]
    for message in body["messages"]:
        for block in _blocks(message["content"]):
            blocks += [block, *_blocks(block.get("content") or [])]
    return sum(bool(block.get("cache_control")) for block in blocks)


def _require_a_valid_level(body):
    model, thinking = body["model"], body.get("thinking", {})
    if thinking.get("type") == "enabled":
        require(not ONLY_ADAPTIVE.match(model), '"thinking.type.enabled" is not supported for this model')
        require(1024 <= thinking["budget_tokens"] < body["max_tokens"], "`max_tokens` must be greater than the budget")
        require(body.get("temperature", 1) == 1, "`temperature` may only be set to 1 when thinking is enabled")
        turn = []
        for message in body["messages"]:
            kinds = [block["type"] for block in _blocks(message["content"])]
            if message["role"] == "assistant":
                turn += kinds
            elif "tool_result" not in kinds:
                turn = []
        require(not turn or "thinking" in turn[0], "Expected `thinking` or `redacted_thinking`, but found another")
    if thinking.get("type") == "adaptive":
        require("-4-5" not in model, "adaptive thinking is not supported on this model")
    if thinking.get("type") == "disabled":
        require(not BINDS.match(model), '"thinking.type.disabled" is not supported for this model')


class _Signer:
    """Signs a thinking block with its place in its turn and, for the newest models, with all that came before it."""

    def __init__(self, secret, body):
        self._key, self._binds = f"{secret}{body['model']}", BINDS.match(body["model"])
        self._before = [_bare(body.get("system")), _bare(body.get("tools"))]
        self._last, self.place = "", 0

    def add(self, block):
        if block["type"] == "thinking":
            own, bound, follows = self.sign(block["thinking"]).split(".")
            given = [*block["signature"].split("."), "", ""]
            require(given[0] == own, "Invalid `signature` in `thinking` block")
            is_bound = given[1] == bound and follows in ("", given[2])  # blocks may be left out from the start
            require(is_bound or not self._binds, "The block is bound to a different conversation")
            self._last = own + bound
        elif self._binds:
            self._before.append(_bare(block))
        self.place += block["type"] != "thinking"

    def sign(self, thinking):
        return f"{_digest([self._key, thinking, self.place])}.{_digest(self._before)}.{self._last}"


def _bare(value):
    if isinstance(value, dict):
        return {name: _bare(each) for name, each in value.items() if name != "cache_control"}
    return [_bare(each) for each in value] if isinstance(value, list) else value


def _digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _answer(signer, say):
    for part in say.in_order:
        if isinstance(part, Think):
            block = {"type": "thinking", "thinking": part.text, "signature": signer.sign(part.text)}
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in say.pieces(part.text)]
            signature = {"type": "signature_delta", "signature": block["signature"]}
            yield {"type": "thinking", "thinking": "", "signature": ""}, [*deltas, signature]
        elif isinstance(part, Call):
            block = {"type": "tool_use", "id": part.id or new_id("toolu"), "name": part.name, "input": {}}
            yield block, [{"type": "input_json_delta", "partial_json": piece} for piece in say.pieces(part.json)]
            block = block | {"input": part.arguments}
        else:
            block = {"type": "text", "text": part}
            yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in say.pieces(part)]
        signer.add(block)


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


def _assistant(blocks, ids):
    calls = []
    for block in blocks:
        if block["type"] == "thinking":
            require(set(block) == {"type", "thinking", "signature"}, f"odd fields in a thinking block: {set(block)}")
        elif block["type"] == "tool_use":
            require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), f"invalid tool_use id {block['id']!r}")
            require(block["id"] not in ids, "tool_use ids must be unique")
            require(isinstance(block["input"], dict), "tool_use input must be an object")
            ids.add(block["id"])
            calls.append(Call(require_name(block["name"]), block["input"], block["id"]))
    return SeenMessage("assistant", _text(blocks), calls)
