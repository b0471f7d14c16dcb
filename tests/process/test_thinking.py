"""Thinking, through the real process, with models that refuse what the newest ones are reported to refuse."""

import json

import pytest

from tests.loopback.model import Call, Say
from tests.process.scripts import ask

pytestmark = pytest.mark.long


async def test_a_chat_goes_on_through_every_change_of_prompt_level_and_model(baton, model, telegram, owner):
    def script(seen):
        is_due = seen.last_user.endswith("remember") and not seen.results
        calls = [Call("write", {"path": "memory/MEMORY.md", "content": f"Fact {len(model.requests)}"})]
        return Say(calls=calls, thinking="a thought") if is_due else Say("Done.", thinking="a thought")

    model.script, dm, group = script, telegram.dm(owner), telegram.group()
    baton.env |= {f"{provider}_API_KEY": model.key for provider in ("ANTHROPIC", "OPENAI", "DEEPSEEK")}
    baton.env |= dict.fromkeys(("OPENAI_BASE_URL", "DEEPSEEK_API_BASE"), f"{model.url}/v1")
    baton.env["ANTHROPIC_BASE_URL"] = model.url
    claude = "anthropic/claude-sonnet-5-5"
    baton.configure(
        telegram, owner=owner, defaults={"model": claude, "thinking": False}, channel={"groupPolicy": "open"}
    )
    await baton.start(telegram)

    async def effort_after(*commands, place=dm):
        for command in commands:
            await ask(baton, telegram, place, owner, command)
        assert await ask(baton, telegram, place, owner, "remember", mention=place is group) == "Done."
        body = model.requests[-1].body
        assert "a thought" in json.dumps(body)
        return (body.get("output_config") or body.get("reasoning") or {}).get("effort") or body["reasoning_effort"]

    assert await effort_after() == "low"
    assert "don't know that level" in await ask(baton, telegram, dm, owner, "/think hard")
    assert await effort_after("/think High", "/pin Be brief") == "high"
    assert await effort_after(place=group) == "low"
    assert await effort_after("/compact") == "high"
    assert await effort_after("/model openai/gpt-5.6") == "high"
    await baton.stop()
    await baton.start(telegram)
    assert await effort_after("/model deepseek/deepseek-v4-pro") == "high"
    assert await effort_after("/model default", "/new") == "high"
    assert await effort_after("/think default") == "low"
    assert model.refusals == []
