"""A new user follows docs/tutorial.md, with its own settings and commands."""

import asyncio
import re
import shlex
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.loopback.platform import eventually
from tests.loopback.process import free_port
from tests.process.scripts import agent_of, ask, by_words, call, hold_until, is_child, said, steps

PAGE = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text()
STEPS = dict(enumerate(re.split(r"(?m)^## ", PAGE)))
EXAMPLE_GROUP = "-1001234567890"


def blocks(step, language, group):
    return re.findall(rf"(?s)```{language}\n(.*?)```", STEPS[step].replace(EXAMPLE_GROUP, group.chat))


def add_settings(baton, text):
    """Add the new agent and whatever else the example has, and keep the rest of the file."""
    path, yaml = baton.folder / "agents.yaml", YAML()
    settings, added = yaml.load(path), yaml.load(text)
    settings["agents"]["list"].append(added.pop("agents")["list"][-1])
    settings.update(added)
    yaml.dump(settings, path)


@pytest.mark.long
async def test_the_tutorial_leads_to_a_second_agent_a_job_and_a_child(baton, model, telegram, owner):
    dm, group, child_may_answer = telegram.dm(owner), telegram.group(), asyncio.Event()

    async def run_commands(step):
        lines = blocks(step, "sh", group)[-1].splitlines()
        return "\n".join([await baton.cli(*shlex.split(line)[1:]) for line in lines])

    async def save_settings(step, agent):
        add_settings(baton, blocks(step, "yaml", group)[0])
        await asyncio.sleep(2)  # the time within which the manual says that a change applies
        assert agent in await ask(baton, telegram, dm, owner, "/agents")

    model.script = by_words(
        {
            "Call echo": steps(call("echo", word="hello"), "OK"),  # the check that init and doctor make
            "remind me": steps(call("cron", action="add", at="20m", text="Stretch."), "I will."),
            "Have the researcher": steps(call("sessions_spawn", agentId="researcher", task="Sum up."), "Started."),
            "Sum up.": hold_until(child_may_answer, "Python is a language."),
            "": lambda seen: f"{agent_of(seen)} heard: {said(seen)}",
        }
    )
    local = ["--model=openai/fake", f"--api-base={model.url}/v1", f"--api-key={model.key}"]
    await baton.cli("init", *local, f"--telegram-token={telegram.token}", f"--telegram-api-url={telegram.url}")
    with open(baton.folder / "agents.yaml", "a") as file:
        file.write(f"web: {{port: {free_port()}}}\n")
    await baton.start(telegram)
    await telegram.say(dm, owner, "Hello")
    command = await eventually(lambda: re.search(r"baton (pair \w+ --owner)", baton.log), what=lambda: baton.log)
    await baton.cli(*command[1].split())
    await telegram.wait_for(dm, "main heard: Hello")
    assert "main heard: What did I just say?" in await run_commands(1)
    assert "Hello" in model.requests[-1].text

    await ask(baton, telegram, group, owner, "/allow")
    assert group.chat in await ask(baton, telegram, group, owner, "/whoami")
    await save_settings(2, "family")
    assert "family heard" in await ask(baton, telegram, group, owner, "Milk", mention=True)
    assert "Hello" not in model.requests[-1].text
    assert re.search(r"agent +family", await run_commands(2))

    assert "I will." in await ask(baton, telegram, dm, owner, "remind me in 20 minutes to stretch")
    await run_commands(3)
    await telegram.wait_for(dm, "Suggest one thing to do today.")
    jobs = await ask(baton, telegram, dm, owner, "/cron")
    assert "brief" in jobs and "Stretch." in jobs

    await save_settings(4, "researcher")
    await telegram.say(dm, owner, "Have the researcher sum up a page")
    await telegram.wait_for(dm, "Started.")
    await eventually(lambda: any(map(is_child, model.requests)))
    await baton.settled(outbox_only=True)
    await baton.restart()
    child_may_answer.set()
    await telegram.wait_for(dm, "Python is a language.", 60)

    shown = await run_commands(5)
    assert "researcher" in shown and "answered" in shown and "http://127.0.0.1" in shown
    print(shown, *telegram.texts(), sep="\n")
