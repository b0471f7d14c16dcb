"""Thinking goes back, and is never refused, whatever happens to the conversation."""

import json

import pytest

from tests.loopback.model import Call, Say
from tests.process.scripts import by_kind, requests_of

pytestmark = pytest.mark.long

PROVIDERS = ("ANTHROPIC", "OPENAI", "DEEPSEEK")
MODELS = ("anthropic/claude-sonnet-5-5", "openai/gpt-5.6", "deepseek/deepseek-v4-pro", "anthropic/claude-haiku-4-5")


async def test_no_change_to_a_conversation_gets_its_thinking_refused(gateway, model):
    def turn(seen):
        thinking = f"thought {len(model.requests)}, and so on."
        if seen.messages[-1].role == "tool":
            return Say("Done.<|im_end|>\nNO_REPLY", thinking=thinking)
        if seen.last_user.endswith("write"):
            long = Call("write", {"path": "long.txt", "content": "The keeper pointed at the hill.\n" * 500})
            return Say(thinking=thinking, calls=[long, Call("write", {"path": "MEMORY.md", "content": thinking})])
        if seen.last_user.endswith("fill"):
            return Say(thinking=thinking, calls=[Call("read", {"path": "long.txt"})])
        return Say("<think>Hmm.</think>Let me look.", [Call("read", {"path": "note.txt"})], thinking)

    async def converse(text="look"):
        assert await gateway.ask(text) == "Done."

    model.script = by_kind(turn=turn)
    aliases = {name.split("/")[1]: {"model": name, "contextWindow": 24_000} for name in MODELS}
    gateway.configure(models=aliases, defaults={"thinking": "low"})
    variables = [f"{name}_API_KEY={model.key}\n{name}_API_BASE={model.url}/v1\n" for name in PROVIDERS]
    (gateway.folder / ".env").write_text("".join(variables))
    await gateway.start()
    for name in aliases:
        await gateway.ask(f"/model {name}")
        await converse("look for the walrus")
        await converse("write")
        for command in (f"/pin Be brief, {name}", "/compact", "/think off", "/think high"):
            await gateway.ask(command)
            await converse()
            *_, before, last = requests_of(model, "turn")
            if command != "/think off":
                assert f"thought {model.requests.index(before) + 1}," in json.dumps(last.body)
        await converse("look for the walrus")
        await gateway.ask("/forget walrus")
        assert "Forgotten" in await gateway.ask("/forget confirm")
        await converse()
        for _ in range(5):
            await converse("fill")
        assert not model.refusals
    compactions = gateway.query("select entry from entry where kind = 'compaction'")
    assert {json.loads(entry)["how"] for (entry,) in compactions} >= {"summary", "forget", "trim"}
