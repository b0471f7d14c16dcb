"""The tools as a run gets them: through the gate, with their prompts and commands."""

import sys
from pathlib import Path

from tests.backends.media.samples import pdf, picture
from tests.loopback.model import recording
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_kind, by_words, call, echo, is_child, steps

SERVER = Path(__file__).parents[1] / "backends" / "connectors" / "server.py"
OFFICE = {"command": sys.executable, "args": [str(SERVER), "--office"]}


async def test_two_children_reach_each_others_servers_and_stop_ends_them(gateway, model, bubblewrap):
    gateway.configure()
    fetch = "python3 -c \"import urllib.request as u; print(u.urlopen('http://127.0.0.1:%d/name').read())\""
    ports = {"left": (8000, 8001), "right": (8001, 8000)}

    def serve(seen):
        name = seen.last_user.split()[-1]
        command = f"cd $SCRATCH && echo -n {name} > name && python3 -m http.server --bind 127.0.0.1 {ports[name][0]}"
        return call("exec", command=command, background=True)

    def visit(seen):
        theirs = ports[seen.last_user.split()[-1]][1]
        return call("exec", command=f"until {fetch % theirs} 2>/dev/null; do sleep 0.2; done")

    child = steps(serve, visit, lambda seen: seen.results[1])
    batch = call("agent_spawn", tasks=[{"task": "serve left"}, {"task": "serve right"}])
    parent = by_words({"has ended": lambda seen: seen.last_user, "": steps(batch, "NO_REPLY")})
    model.script = lambda seen: (child if is_child(seen) else parent)(seen)
    await gateway.start()
    answer = await gateway.ask("go")
    assert answer.index("b'right'") < answer.index("serve right") < answer.index("b'left'")
    [shells] = gateway.app.resources._made.values()
    assert len(shells.session_keys()) == 2
    await gateway.ask("/stop")
    await eventually(lambda: not shells.session_keys())


async def test_many_connector_tools_are_loaded_on_demand_and_pass_the_gate(gateway, model):
    gateway.configure(mcpServers={"office": OFFICE}, defaults={"mcp": "office", "tools": {"deny": "office__*_mail"}})
    model.script = steps(
        call("tool_search", query="weather"),
        call("office__forecast"),
        call("office__send_mail"),
        call("tool_search", query="email"),
        "done",
    )
    await gateway.start()
    await gateway.ask("go")
    offered = [[name for name in seen.tools if "__" in name] for seen in model.requests]
    assert offered[:2] == [[], ["office__forecast"]] and "tool_search" in model.requests[0].tools
    _, forecast, mail, found = model.requests[-1].results
    assert "Refused" not in forecast and "tools.deny" in mail and "send_mail" not in found


async def test_a_skill_is_named_in_the_prompt_started_by_command_and_suggested_in_a_handoff(
    gateway, model, monkeypatch
):
    monkeypatch.setattr("tempfile.tempdir", str(gateway.folder))
    for name, text in (
        ("release", "---\nname: release\ndescription: Publish a package version\n---\nTag $ARGUMENTS."),
        ("bad", ""),
    ):
        (gateway.folder / "skills" / name).mkdir(parents=True)
        (gateway.folder / "skills" / name / "SKILL.md").write_text(text)
    gateway.configure(defaults={"skills": "skills", "tools": {"allow": "read"}})
    model.script = by_kind(turn=steps(call("skill", name="release"), lambda seen: seen.results[0]))
    await gateway.start()
    listing = await gateway.ask("/skills")
    assert "/release: Publish a package version" in listing and "Skipped" in listing
    assert "Tag $ARGUMENTS." in await gateway.ask("how do I ship?")
    assert "Publish a package" in model.requests[0].system and "Tag" not in model.requests[0].system
    await gateway.ask("/release v2")
    assert "Tag v2." in model.requests[-1].last_user
    assert "## Suggested skills\n\n- release" in await gateway.ask("/handoff Publish the next package version")


async def test_files_voice_and_a_handoff_file_reach_the_model_on_every_platform(gateway, model, platforms):
    ears = {"ears": model.settings(name="whisper-1")}
    gateway.configure(*platforms, channel=OPEN, models=ears, tools={"transcription": {"model": "ears"}})
    model.script = echo
    await gateway.start(*platforms)
    for platform in platforms:
        person = platform.person("Ada")
        dm, before = platform.dm(person), len(model.requests)
        album = [("../plan.pdf", pdf("The plan")), ("notes.txt", b"The notes")]
        assert await ask(gateway, platform, dm, person, "read these", attach=album) == "echo: read these"
        [seen] = model.requests[before:]
        assert all(words in seen.last_user for words in ("The plan", "The notes", "scratch/attachments/"))
        platform.enforce_rates = False
    await ask(
        gateway, platform, dm, person, "", attach=[("cat.png", picture()), ("note.ogg", recording("spoken words"))]
    )
    assert model.requests[-1].images and "spoken words" in model.requests[-1].last_user
    await platform.command(dm, person, "pickup", attach=("handoff.md", b"# THE HANDOFF"))
    await platform.wait_for(dm, "Picked up")
    await ask(gateway, platform, dm, person, "go on")
    assert "THE HANDOFF" in model.requests[-1].text and "The plan" not in model.requests[-1].text
