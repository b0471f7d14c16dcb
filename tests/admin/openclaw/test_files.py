"""Persona files, memory, skills and conversations, and what the import may write."""

import json
import sqlite3
from contextlib import closing

import pytest

from gateway.backends.skills import installed
from gateway.backends.workspace.folders import folders_for
from tests.loopback.openclaw import contents, events

TELEGRAM = {"botToken": "123456:telegram-token", "allowFrom": ["1", "2"], "groups": {"-5": {}}}
BASE = {"channels": {"telegram": TELEGRAM}, "commands": {"ownerAllowFrom": ["telegram:1"]}}


def skill(name, text="Do it."):
    return f"---\nname: {name}\ndescription: About {name}.\n---\n{text}"


def stored(config):
    with closing(sqlite3.connect(config.state_dir / "baton.db")) as db:
        found = {}
        for key, audience, entry in db.execute("select session_key, audience, entry from entry order by id"):
            found.setdefault((key, audience), []).append(entry)
        return {place: "\n".join(entries) for place, entries in found.items()}


def test_memory_stays_out_of_the_workspace_and_skills_keep_their_order(old):
    for name in ("MEMORY.md", "memory/2026-03-01.md", "memory/people/ada.md", "memory/MEMORY.md", "DREAMS.md"):
        old.write(f"workspace/{name}", f"private {name}")
    old.write("workspace/SOUL.md", "Be dry.")
    old.write("workspace/memory/state.json", "{}")
    old.write("workspace/skills/tea/SKILL.md", skill("tea", "Mine."))
    old.write("workspace/skills/tea/brew.sh", "true").chmod(0o755)
    (old.folder / "workspace/skills/tea/notes.md").symlink_to("../../MEMORY.md")
    (old.folder / "workspace/TOOLS.md").symlink_to("MEMORY.md")
    for name in ("tea", "maps", "off"):
        old.write(f"skills/{name}/SKILL.md", skill(name))
    agents = [{"id": "main", "workspace": "/home/gone/.openclaw/workspace"}, {"id": "work", "skills": ["maps"]}]
    config = old.imported(agents={"list": agents}, skills={"entries": {"off": {"enabled": False}}})
    main, work = config.agents.list
    memory = folders_for(config, main, "owner", "").memory
    assert {path.name for path in memory.iterdir()} == {
        "MEMORY.md",
        "2026-03-01.md",
        "people-ada.md",
        "notes-MEMORY.md",
    }
    assert (memory / "MEMORY.md").read_text() == "private MEMORY.md"
    assert not any(b"private" in text for text in contents(main.workspace).values() if text)
    assert (main.workspace / "SOUL.md").read_text() == "Be dry." and work.workspace.is_dir()
    assert list(installed(main).skills) == ["maps", "tea"] and list(installed(work).skills) == ["maps"]
    assert "Mine." in installed(main).skills["tea"].body and (main.skills[0] / "tea/brew.sh").stat().st_mode & 0o100
    assert all(old.says(name) for name in ("DREAMS.md", "TOOLS.md", "state.json", "notes.md", "skill off"))


def test_an_agent_whose_persona_names_memory_md_is_told_where_that_is_now(old):
    old.write("workspace/AGENTS.md", "Write what lasts into `MEMORY.md`.")
    main, work = old.imported(agents={"list": [{"id": "main"}, {"id": "work"}]}).agents.list
    assert "memory/MEMORY.md" in main.instructions and not work.instructions and old.says("main, instructions")


def test_each_conversation_goes_to_its_own_audience(either):
    facts = json.dumps({"sender_id": "2", "sender": "Bob"})
    wrapped = f"Conversation info (untrusted metadata):\n```json\n{facts}\n```\n\nfrom bob"
    main = events(wrapped, "[[reply_to_current]] rewound", "also rewound", "long " * 400)
    main[-1]["parentId"] = "e0"
    main += [{"type": "message", "id": "t", "parentId": "e3", "message": {"role": "toolResult", "content": "result"}}]
    either.session("agent:main:main", [*main, '{"type": "message", "id": "cut", "mess'])
    for place in ("telegram:direct:2", "telegram:group:-5:topic:7", "slack:channel:c01", "signal:group:9", "cron:x"):
        either.session(f"agent:main:{place}", events(f"in {place}", "[[reply_to_current]] ok"))
    either.session("agent:main:direct:1", events("the owner's own"), lastChannel="telegram")
    either.session("agent:main:telegram:group:-6", events("of a bot that is gone"), origin={"accountId": "gone"})
    channels = BASE["channels"] | {"slack": {"botToken": "xoxb-1-slack", "appToken": "xapp-1-slack"}}
    found = stored(either.imported(**BASE | {"channels": channels}))
    owners = found.pop(("agent:main:main", "owner"))
    assert all(words in owners for words in ("from bob", "Bob", "long long", "the owner's own"))
    assert not any(words in owners for words in ("untrusted", "rewound", "result"))
    assert set(found) == {
        ("agent:main:telegram:direct:2", "direct:telegram:2"),
        ("agent:main:telegram:group:-5:topic:7", "group:telegram:-5"),
        ("agent:main:slack:group:C01", "group:slack:C01"),
    }
    assert "reply_to_current" not in str(found) and either.says("half-written") and either.says("signal:group:9")
    assert either.says("jobs, hooks and children") and either.says("group:-6")


def test_a_dry_run_writes_nothing_and_a_second_run_adds_only_what_is_new(either):
    either.configure(**BASE)
    either.write("workspace/MEMORY.md", "- Likes tea.")
    either.session("agent:main:main", events("hello", "hi"))
    either.job("brief", {"kind": "cron", "expr": "0 8 * * *"})
    source, everything = contents(either.folder), contents(either.folder.parent)
    either.run("--dry-run")
    assert contents(either.folder.parent) == everything
    foreseen = either.report.partition("\nThis was a dry run")[0]
    config = either.run()
    assert either.report.startswith(foreseen) and contents(either.folder) == source

    memory, before = folders_for(config, config.default_agent, "owner", "").memory, stored(config)
    (memory / "MEMORY.md").write_text("- Likes coffee.")
    either.target.write_text(edited := either.target.read_text().partition("\n")[2])
    either.write("workspace/memory/new.md", "new")
    config = either.run()
    assert (stored(config), either.target.read_text(), len(config.cron)) == (before, edited, 1)
    assert (memory / "MEMORY.md").read_text() == "- Likes coffee." and (memory / "new.md").exists()
    assert either.says("MEMORY.md", "is kept") and either.says("already has this conversation")


@pytest.mark.parametrize("name", ["agents.yaml", ".env"])
def test_somebody_elses_file_stops_the_import(old, name):
    old.configure(**BASE)
    file = old.write(f"../baton/{name}", "# mine\n")
    old.run(status=1)
    assert "never overwrites" in old.report and list(contents(file.parent).values()) == [b"# mine\n"]


def test_the_source_is_no_place_to_write_to_and_a_profile_is_pointed_out(old):
    old.write("../.openclaw-work/openclaw.json", "{}")
    old.run(status=1)
    assert ".openclaw-work" in old.report
    old.configure()
    old.run("-c", str(old.folder / "workspace" / "agents.yaml"), status=1)
    assert "OpenClaw's folder" in old.report and len(contents(old.folder)) == 1


def test_damaged_stores_are_reported_and_the_rest_comes(old):
    for name in ("agents/main/agent/openclaw-agent.sqlite", "agents/main/sessions/sessions.json", "cron/jobs.json"):
        old.write(name, '{"jobs": [{"id": ' + "x" * 200)
    old.write("workspace/SOUL.md", "Be dry.")
    assert (old.imported(**BASE).default_agent.workspace / "SOUL.md").exists()
    assert all(old.says(name, "can't be read") for name in ("openclaw-agent.sqlite", "sessions.json", "jobs.json"))


def test_a_reset_starts_a_new_conversation(either):
    transcript = events("before", "ok", "after", "ok")
    transcript[3:3] = [{"type": "reset", "id": "r", "parentId": "e1"}]
    transcript[4]["parentId"] = "r"
    either.session("agent:main:main", transcript)
    with closing(sqlite3.connect(either.imported(**BASE).state_dir / "baton.db")) as db:
        current = db.execute("select entry from entry join session using (session_id)").fetchall()
    assert "after" in str(current) and "before" not in str(current) and either.says("4 messages")


def test_a_compacted_conversation_goes_on_from_its_summary(either):
    transcript = events("long ago", "ok", "lately", "ok")
    transcript.append({"type": "compaction", "id": "c", "parentId": "e3", "summary": "Tea.", "firstKeptEntryId": "e2"})
    either.session("agent:main:main", transcript)
    with closing(sqlite3.connect((config := either.imported(**BASE)).state_dir / "baton.db")) as db:
        current = str(db.execute("select entry from entry join session using (session_id) order by id").fetchall())
    assert current.index("Tea.") < current.index("lately") and "long ago" not in current
    assert "long ago" in stored(config)["agent:main:main", "owner"]


def test_another_installation_is_not_mixed_into_an_earlier_import(old):
    old.imported(**BASE)
    old.write("../.openclaw-bob/workspace/memory/diary.md", "Bob's own.")
    bobs, before = old.write("../.openclaw-bob/openclaw.json", "{}").parent, contents(old.target.parent)
    old.run(str(bobs), status=1)
    assert "another installation" in old.report and contents(old.target.parent) == before
    assert old.run(str(old.folder / "openclaw.json")) and old.says("no setting in this report is added")


def test_a_bare_key_and_a_weak_password_go_to_the_env_file_too(old):
    key = "ghp_0123456789abcdefghijklmnopqrstuvwxyz"
    args = ["@scope/server-everything-2026", key, f"https://mcp.example.org/{key}/sse", "redis://:secret@localhost"]
    config = old.imported(mcp={"servers": {"tools": {"command": "npx", "args": args}}})
    assert [each for each in (*args, key) if each in old.target.read_text()] == args[:1]
    assert list(config.mcp_servers["tools"].args) == args
