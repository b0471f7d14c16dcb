"""Shell, files and approvals through the real process."""

import re
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.loopback.github import branches, git
from tests.loopback.model import Call, Say
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, agent_of, by_words, call, next_reply, steps

pytestmark = pytest.mark.long

SECURITY = (Path(__file__).parents[2] / "docs" / "security.md").read_text()
TEAM = YAML(typ="safe").load(re.search(r"(?s)```yaml\n(.*?)```", SECURITY)[1])


async def test_the_team_config_takes_a_guests_request_to_a_branch(baton, model, slack, bubblewrap):
    repo = baton.folder / "repo"
    repo.mkdir()
    (repo / "total.py").write_text("def total(a, b):\n    return a - b\n")
    (repo / "test_total.py").write_text("from total import total\nassert total(1, 2) == 3\nprint('tests pass')\n")
    for arguments in ("init -q", "add .", "-c user.name=Test -c user.email=test@example.com commit -qm Start"):
        subprocess.run(["git", *arguments.split()], cwd=repo, check=True)
    policies = {name: TEAM["channels"]["slack"][name] for name in ("groupPolicy", "dmPolicy")}
    agents = TEAM["agents"]
    baton.configure(
        slack,
        channel=policies,
        defaults=agents["defaults"],
        agents=agents["list"],
        budget=TEAM["budget"],
        bindings=TEAM["bindings"],
    )
    chain = [{"agentId": name, "task": "Go on from: {previous}"} for name in ("scout", "planner", "worker")]
    scripts = {
        "lead": by_words(
            {
                "has ended": lambda seen: "Fixed." if "tests pass" in seen.last_user else seen.last_user,
                "": steps(call("agent_spawn", tasks=chain, mode="chain"), "On it."),
            }
        ),
        "scout": steps(call("grep", pattern="a - b"), lambda seen: seen.results[0]),
        "planner": "Turn the minus into a plus.",
        "worker": steps(
            call("edit", path="total.py", old="a - b", new="a + b"),
            call("exec", command=f"python3 -B test_total.py && git commit -qam Fix; cat {baton.folder}/agents.yaml"),
            lambda seen: seen.results[1],
        ),
    }
    model.script = lambda seen: scripts[agent_of(seen)](seen) if agent_of(seen) != "planner" else scripts["planner"]
    await baton.start(slack)
    ada = slack.person("Ada")
    thread = await slack.thread(slack.group(), ada, "totals are wrong")
    await slack.say(thread, ada, "please fix it", mention=True)
    assert "total.py" in (await slack.wait_for(thread, "Fixed.", timeout=60)).text
    assert "-    return a - b\n+    return a + b" in git(repo, "diff", "HEAD", *branches(repo))
    assert "No such file" in model.requests[-2].results[1] and baton.query("select * from audit") == []


async def test_an_approval_outlasts_a_kill_and_a_guests_press_does_nothing(baton, model, platforms):
    owners = [platform.person("Olive") for platform in platforms]
    ids = [f"{platform.name}:{person.id}" for platform, person in zip(platforms, owners, strict=True)]
    baton.configure(*platforms, owner=ids, channel=OPEN, defaults={"tools": {"ask": "write"}})
    model.script = steps(Say(calls=[Call("write", {"path": "a.txt", "content": "x"})]), lambda seen: seen.results[0])
    await baton.start(*platforms)
    asked = []
    for platform, owner in zip(platforms, owners, strict=True):
        await platform.say(group := platform.group(), owner, "save it", mention=True)
        request = await eventually(lambda: [message for message in platform.shown if message.buttons], 40)  # noqa: B023
        asked.append((platform, owner, type(group)(group.chat, request[0].thread, group.space), request[0]))
    await baton.settled(outbox_only=True)
    await baton.kill()
    await eventually(lambda: not any(platform.connected for platform in platforms))
    await baton.start(*platforms)
    for platform, owner, place, request in asked:
        pressed = platform.press(request, platform.person("Gus"), "Allow once")
        assert "Only the owner" in await next_reply(platform, place, pressed)
        await platform.press(request, owner, "Allow once")
    for platform, _, place, _ in asked:
        await platform.wait_for(place, "Wrote 1 bytes")
    approved = [row for row in await baton.json("audit") if row["event"] == "approved"]
    assert sorted((row["by"], row["channel"]) for row in approved) == sorted((id, id.split(":")[0]) for id in ids)
