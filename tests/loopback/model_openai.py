"""OpenAI's chat completions, as the scripted model speaks them."""

import json
import re

from gateway.agent.models.prompt import RESULT_IMAGES
from tests.loopback.model_script import (
    Call,
    PromptCache,
    Refused,
    Seen,
    SeenMessage,
    new_id,
    require,
    require_image,
    require_name,
)

FIELDS = {"role", "content", "name", "tool_calls", "tool_call_id", "reasoning_content", "reasoning_details"}


class OpenAI:
    overflow = "This model's maximum context length is {window} tokens. However, your messages came to {tokens} tokens."

    ping = ": keep-alive\n\n"

    def __init__(self):
        self._cache, self.secret = PromptCache(), new_id("secret")

    def key(self, headers):
        return headers.get("Authorization", "").removeprefix("Bearer ")

    def error(self, status, message):
        return {"error": {"message": message, "type": "server_error" if status >= 500 else "invalid_request_error"}}

    def read(self, body):
        require(body.get("messages"), "messages must not be empty")
        require(body.get("tools") != [], "tools must not be an empty array")
        require("tools" in body or not {"tool_choice", "parallel_tool_calls"} & set(body), "no tools to choose from")
        _require_what_its_model_does(body)
        system, messages, unanswered = [], [], set()
        for message in body["messages"]:
            role, text = message["role"], _text(message.get("content"), body["model"])
            require(set(message) <= FIELDS, f"unknown fields in a message: {set(message) - FIELDS}")
            require(message.get("tool_calls") != [], "tool_calls must not be an empty array")
            require(text.strip() or message.get("tool_calls"), f"a message of the {role} is empty")
            if role == "tool":
                require(message["tool_call_id"] in unanswered, f"result {message['tool_call_id']} answers no call")
                unanswered.remove(message["tool_call_id"])
            else:
                require(not unanswered, f"tool calls without results: {unanswered}")
            images = _images(message.get("content"))
            require(role == "user" or not images, "image URLs are only allowed in messages with the role user")
            if text == RESULT_IMAGES:  # so that a script sees the same in both protocols
                require(images and messages[-1].role == "tool", "images of results must follow a result")
                messages[-1].images += images
                continue
            if role in ("system", "developer"):
                system.append(text)
                continue
            calls = [call_of(call) for call in message.get("tool_calls", ())]
            require(len({call.id for call in calls}) == len(calls), "duplicate tool call ids")
            unanswered |= {call.id for call in calls}
            messages.append(SeenMessage(role, text, calls, images))
        require(not unanswered, f"tool calls without results: {unanswered}")
        tools = [require_name(tool["function"]["name"]) for tool in body.get("tools", ())]
        return Seen(body, "\n".join(system), tools, messages)

    def events(self, seen, say):
        head = {"id": new_id("chatcmpl"), "object": "chat.completion.chunk", "created": 1, "model": seen.model}

        def chunk(finish=None, **delta):
            return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        yield chunk(role="assistant", content="")
        for field, text in (("reasoning_content", say.thinking or ""), ("content", say.text)):
            for piece in say.pieces(text):
                yield from (None, chunk(**{field: piece}))
        for index, call in enumerate(say.calls):
            start = {"id": new_id("call") if call.id is None else call.id, "type": "function"}
            yield chunk(tool_calls=[{"index": index, **start, "function": {"name": call.name, "arguments": ""}}])
            for piece in say.pieces(call.json):
                yield from (None, chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}]))
        if say.cut_after is not None:
            return
        yield chunk("length" if say.truncated else "tool_calls" if say.calls else "stop")
        if seen.body.get("stream_options", {}).get("include_usage"):
            usage = {
                "prompt_tokens": seen.tokens,
                "completion_tokens": say.tokens,
                "total_tokens": seen.tokens + say.tokens,
                "prompt_tokens_details": {"cached_tokens": self._cache.hit(seen)},
            }
            yield {**head, "choices": [], "usage": usage}
        yield "[DONE]"


def _require_what_its_model_does(body):
    """The reported rules of some models, and of the servers that usually host them."""
    model, effort, said = body["model"], body.get("reasoning_effort"), body["messages"]
    require_effort(model, effort)
    by_default = re.match(r"gpt-(5\.[6-9]|[6-9])|daybreak", model)
    if "tools" in body and effort != "none" and (by_default or (effort and re.match(r"gpt-5\.[45]", model))):
        raise Refused(f"Function tools with reasoning_effort are not supported for {model}. Please use /v1/responses.")
    replies = [message for message in said if message["role"] == "assistant"]
    if re.search("deepseek|relayed", model) and "tools" in body:
        has_all = all(reply.get("reasoning_content") for reply in replies)
        require(has_all, "The `reasoning_content` in the thinking mode must be passed back to the API.")
    if re.search("llama-3|mistral", model):
        has_none = not any("reasoning_content" in reply for reply in replies)
        require(has_none, "for 'role:assistant' property 'reasoning_content' is unsupported")
    if re.search("gemma|mistral", model):
        roles = [each["role"] for each in said if each["role"] in ("user", "assistant") and not each.get("tool_calls")]
        alternate = all(role == ("user", "assistant")[at % 2] for at, role in enumerate(roles))
        require(alternate, "Conversation roles must alternate user/assistant/user/assistant/...")


def require_effort(model, effort):
    require(not (effort and model.startswith("gpt-4")), "Unsupported parameter: 'reasoning_effort'")
    can_stop = not re.match(r"gpt-5(-|$)|gpt-6-astra|o\d|always-thinks", model)
    require(
        effort != "none" or can_stop, "Unsupported value: 'reasoning_effort' does not support 'none' with this model."
    )


def _text(content, model):
    if isinstance(content, list):
        require(
            model.startswith("anthropic/") or not any("cache_control" in part for part in content),
            "unknown field cache_control",
        )
        return "\n".join(part["text"] for part in content if part["type"] == "text")
    return content or ""


def _images(content):
    images = []
    for part in content if isinstance(content, list) else ():
        require(
            part["type"] in ("text", "image_url") and set(part) - {"cache_control"} == {"type", part["type"]},
            "an odd content part",
        )
        if part["type"] == "image_url":
            images.append(image_of(part["image_url"]["url"]))
    return images


def image_of(url):
    require(found := re.fullmatch(r"data:([^;]+);base64,(.+)", url), "an image must be a data URL in base64")
    return require_image(*found.groups())


def call_of(call):
    require(0 < len(call["id"]) <= 40, f"invalid tool call id {call['id']!r}")
    try:
        arguments = json.loads(call["function"]["arguments"])
    except ValueError:
        raise Refused("a tool call's arguments are not JSON") from None
    require(isinstance(arguments, dict), "a tool call's arguments are not an object")
    return Call(require_name(call["function"]["name"]), arguments, call["id"])
