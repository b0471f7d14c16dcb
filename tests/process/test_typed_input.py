"""What people hand to the command: dates, a conversation to import, and a folder in a repository."""

import json

import pytest

from tests.admin.doctor.test_gitignore import INIT, git, seen_by_git
from tests.process.scripts import ask, call, steps

pytestmark = pytest.mark.long


async def test_dates_in_the_file_the_tool_and_the_command(baton, model, telegram, owner):
    baton.configure(telegram, owner=owner, cron=[{"id": "file", "at": "05.01.2098 09:00", "text": "x"}])
    assert "5 January 2098 or 1 May 2098" in await baton.cli("check", status=1)
    baton.settings["cron"][0]["at"] = "2098/01/05 09:00"
    baton.save()
    await baton.start(telegram)
    model.script = steps(call("cron", action="add", id="tool", at="January 5, 2098 at 9:00 AM", text="x"), "Done.")
    await ask(baton, telegram, telegram.dm(owner), owner, "remind me")
    await baton.cli("cron", "add", "--id", "typed", "--at", "5 Jan 2098 9am", "--text", "x")
    assert "5 January 2098 or 1 May 2098" in await baton.cli("cron", "add", "--at=05/01/2098", "--text=x", status=1)
    due = dict(baton.query("select id, datetime(next_due / 1000000, 'unixepoch') from job"))
    assert due == dict.fromkeys(("file", "tool", "typed"), "2098-01-05 08:00:00")


async def test_an_array_is_imported_whole_or_not_at_all(baton):
    baton.configure()
    chat = [{"role": "user", "content": "My boat is Möwe."}, {"role": "assistant", "content": "Noted."}]
    command = ("sessions", "import", "agent:main:main", "chat.json")
    (baton.folder / "chat.json").write_text(json.dumps([*chat, {"role": "user"}], indent=2))
    assert "item 3: content" in await baton.cli(*command, status=1)
    (baton.folder / "chat.json").write_text(json.dumps(chat, indent=2, ensure_ascii=False), "utf-16")
    await baton.cli(*command)
    shown = await baton.json("sessions", "show", "agent:main:main")
    assert [entry["content"] for entry in shown] == [each["content"] for each in chat]


async def test_init_keeps_keys_and_state_out_of_git(baton):
    git(baton.folder, "init")
    await baton.cli(*INIT, "--config=bots/team/agents.yaml")
    assert seen_by_git(baton.folder / "bots/team") == {".gitignore", "agents.yaml", "old.log"}
