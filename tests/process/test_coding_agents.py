"""Coding agents through the real process and real git: `kill -9`, and OpenCode from its makers' package."""

import json
import os
from pathlib import Path

import pytest

from tests.loopback.coding_agents import CODER, is_running, obey, prompts_in, spawn
from tests.loopback.github import branches, git, repository
from tests.loopback.platform import eventually
from tests.process.scripts import call

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("bubblewrap")]

MAIN = {"id": "main", "workspace": "shop", "checkout": "worktree", "testCommand": "grep -q cached app.txt"}
CHANGE = "echo cached >> app.txt && git commit -qm Cache app.txt"


@pytest.fixture
def shop(baton):
    return repository(baton.folder / "shop", {"app.txt": "plain\n", "AGENTS.md": "Indent with tabs.\n"})


@pytest.fixture
def opencode():
    """The folder that `make opencode` fills."""
    folder = Path(__file__).parents[2] / ".venv/opencode/package/bin"
    if not (folder / "opencode").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("OpenCode is not installed: make opencode")
    return folder


async def test_after_a_kill_it_is_prompted_again_in_the_same_tree(baton, model, shop, telegram, owner):
    model.script, dm = obey, telegram.dm(owner)
    baton.configure(telegram, owner=owner, agents=[MAIN, CODER | {"tools": {"ask": ["edit"]}}])
    await baton.start(telegram)
    await telegram.say(dm, owner, spawn("@run echo once >> starts", "@wait go", f"@ask edit {CHANGE}", "@say Cached."))
    [starts] = await eventually(lambda: list(baton.folder.glob(".baton/audiences/*/*/trees/*/work/starts")), 60)
    tree = starts.parent
    await eventually(lambda: baton.query("select 1 from entry where entry like '%Do: echo once%'"))
    await baton.kill()
    await eventually(lambda: not is_running(tree))

    (tree / "go").touch()
    await baton.start(telegram)
    await telegram.wait_for(dm, "wants to call", 60)
    again = prompts_in(tree)[1]["text"]
    assert all(words in again for words in ("You were cut off", "Do: echo once", "Indent with tabs."))

    await baton.restart()  # while it waits for the owner, who is then not asked twice
    await telegram.command(dm, owner, "approve")
    result = (await telegram.wait_for(dm, "tests passed", 60)).text
    [branch] = branches(shop)
    assert "Cached." in result and branch in result and "cost unknown" in result
    assert git(shop, "show", f"{branch}:app.txt") == "plain\ncached" and (shop / "app.txt").read_text() == "plain\n"
    assert starts.read_text() == "once\n" * 3 and len(baton.query("select id from approval")) == 1


async def test_opencode_does_a_task_against_the_loopback_model(baton, model, shop, opencode, telegram, owner):
    def script(seen):
        if "bash" not in seen.tools:
            return obey(seen) if seen.tools else "A title"
        return "I added caching." if seen.results else call("bash", command=CHANGE, description="Add caching")

    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "models": {"fake": {}},
        "options": {"baseURL": f"{model.url}/v1", "apiKey": "{env:MODEL_KEY}"},
    }
    settings = {"model": "local/fake", "enabled_providers": ["local"], "provider": {"local": provider}}
    settings |= {"autoupdate": False, "share": "disabled", "permission": {"*": "ask"}}
    env = {f"OPENCODE_DISABLE_{name}": "1" for name in ("MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")}
    env |= {"OPENCODE_CONFIG_CONTENT": json.dumps(settings), "MODEL_KEY": model.key}
    # The sandbox's network has no way out but to the loopback model.
    sandbox = {"readPaths": [str(opencode)], "network": [model.url.removeprefix("http://")], "env": env}
    coder = {"id": "coder", "runtime": "acp", "command": str(opencode / "opencode"), "args": ["acp"]}
    model.script, dm = script, telegram.dm(owner)
    baton.configure(telegram, owner=owner, agents=[MAIN, coder | {"sandbox": sandbox, "tools": {"ask": ["exec"]}}])
    await baton.start(telegram)
    await telegram.say(dm, owner, spawn("Add caching to app.txt."))
    await telegram.wait_for(dm, "Start a coding agent", 60)
    await telegram.command(dm, owner, "approve")
    await telegram.wait_for(dm, f"command: {CHANGE}", 60)
    assert branches(shop) == []
    await telegram.command(dm, owner, "approve")
    result = (await telegram.wait_for(dm, "tests passed", 60)).text
    assert "I added caching." in result and "cost unknown" in result and "app.txt" in result
    assert git(shop, "show", f"{branches(shop)[0]}:app.txt") == "plain\ncached"
    assert any("Add caching to app.txt." in seen.text for seen in model.requests if "bash" in seen.tools)
