"""OpenAI's Responses, as the scripted model speaks them."""

import hashlib

from gateway.agent.models.prompt import RESULT_IMAGES
from tests.loopback.model_openai import OpenAI, call_of, image_of, require_effort
from tests.loopback.model_script import Call, Refused, Seen, SeenMessage, Think, new_id, require, require_name

FIELDS = {
    *("model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "stream", "store", "include"),
    *("reasoning", "text", "max_output_tokens", "temperature", "top_p"),
}


class Responses(OpenAI):
    overflow = "Your input exceeds the context window of this model. Please adjust your input and try again."

    def read(self, body):
        require(set(body) <= FIELDS, f"Unknown parameter: {set(body) - FIELDS}")
        require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below the minimum of 16")
        require_effort(body["model"], body.get("reasoning", {}).get("effort"))
        if body["model"].startswith("gpt-4"):
            require(not body.get("include"), "Encrypted content is not supported with this model.")
        messages, unanswered, items = [], set(), body["input"]
        for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
            kind = item.get("type", "message")
            if kind == "function_call_output":
                require(item["call_id"] in unanswered, f"No tool call found for output {item['call_id']}")
                unanswered.remove(item["call_id"])
                messages.append(SeenMessage("tool", item["output"]))
            elif item.get("role") == "user":
                require(not unanswered, f"No tool output found for function call {unanswered}")
                _add_user(messages, item["content"])
            else:
                if not messages or messages[-1].role != "assistant":
                    messages.append(SeenMessage("assistant", ""))
                self._add_own(messages[-1], body["model"], before, item, after)
                unanswered |= {item["call_id"]} if kind == "function_call" else set()
        require(not unanswered, f"No tool output found for function call {unanswered}")
        tools = [require_name(tool["name"]) for tool in body.get("tools", ())]
        return Seen(body, body.get("instructions", ""), tools, messages)

    def _add_own(self, message, model, before, item, after):
        item_id = item.get("id", "")
        if item["type"] == "reasoning":
            require("summary" in item and "status" not in item, "a reasoning item has a summary, and no status")
            if "encrypted_content" not in item:
                raise Refused(
                    f"Item with id '{item_id}' not found. Items are not persisted when `store` is false.", 404
                )
            require(
                item["encrypted_content"] == self._sealed(model, item_id),
                "The encrypted content could not be verified.",
            )
            follows = after.get("id", "").endswith(item_id.removeprefix("rs"))
            require(follows, f"Item '{item_id}' of type 'reasoning' was provided without its required following item.")
            return
        if "_after_" in item_id:
            require(
                before.get("type") == "reasoning",
                f"Item '{item_id}' was provided without its required 'reasoning' item.",
            )
        if item["type"] == "function_call":
            message.calls.append(call_of({"id": item["call_id"], "function": item}))
        else:
            require(
                all(part["type"] == "output_text" for part in item["content"]), "the assistant's text is output_text"
            )
            message.text += "".join(part["text"] for part in item["content"])

    def _sealed(self, model, item_id):
        return hashlib.sha256(f"{self.secret}{model}{item_id}".encode()).hexdigest()

    def events(self, seen, say):
        response = {"id": new_id("resp"), "object": "response", "model": seen.model, "output": []}
        yield {"type": "response.created", "response": {**response, "status": "in_progress"}}
        for index, (item, kind, text) in enumerate(self._items(seen, say)):
            empty = {name: type(item[name])() for name in ("content", "summary", "arguments") if name in item}
            yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
            for piece in say.pieces(text):
                yield from (None, {"type": f"response.{kind}.delta", "output_index": index, "delta": piece})
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
            response["output"].append(item)
        if say.cut_after is not None:
            return
        usage = {"input_tokens": seen.tokens, "output_tokens": say.tokens, "total_tokens": seen.tokens + say.tokens}
        usage["input_tokens_details"] = {"cached_tokens": self._cache.hit(seen)}
        status = "incomplete" if say.truncated else "completed"
        why = {"reason": "max_output_tokens"} if say.truncated else None
        yield {
            "type": f"response.{status}",
            "response": {**response, "status": status, "usage": usage, "incomplete_details": why},
        }

    def _items(self, seen, say):
        mark = ""
        for part in say.in_order:
            if isinstance(part, Think):
                item = {
                    "type": "reasoning",
                    "id": new_id("rs"),
                    "summary": [{"type": "summary_text", "text": part.text}],
                }
                if "reasoning.encrypted_content" in seen.body.get("include", ()):
                    item["encrypted_content"] = self._sealed(seen.model, item["id"])
                yield item | {"status": "completed"}, "reasoning_summary_text", part.text
                mark = "_after" + item["id"].removeprefix("rs")
                continue
            if isinstance(part, Call):
                item = {"type": "function_call", "call_id": part.id or new_id("call"), "name": part.name}
                yield item | {"id": new_id("fc") + mark, "arguments": part.json}, "function_call_arguments", part.json
            else:
                item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": part}]}
                yield item | {"id": new_id("msg") + mark}, "output_text", part
            mark = ""


def _add_user(messages, parts):
    require(all(part["type"] in ("input_text", "input_image") for part in parts), "an odd content part")
    text = "\n".join(part["text"] for part in parts if part["type"] == "input_text")
    images = [image_of(part["image_url"]) for part in parts if part["type"] == "input_image"]
    if text == RESULT_IMAGES:
        messages[-1].images += images
    else:
        messages.append(SeenMessage("user", text, images=images))
