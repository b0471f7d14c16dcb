"""Compaction, import, search and handoff through the real process."""

import asyncio
import json

import pytest

from tests.loopback.platform import eventually
from tests.process.scripts import by_kind, hold_until, requests_of, words

pytestmark = pytest.mark.long

MAIN = "agent:main:main"


async def test_an_imported_chat_survives_a_kill_during_its_compaction(baton, model, telegram, owner):
    model.context_window = 12_000
    baton.configure(telegram, owner=owner)
    baton.env["TMPDIR"] = str(baton.folder)
    rows = [{"role": "user", "name": "Ada", "content": "The gate code is 7731", "timestamp": "2026-03-01T10:00:00Z"}]
    rows += [{"role": ("assistant", "user")[n % 2], "content": words(300)} for n in range(30)]
    good = "".join(json.dumps(row) + "\n" for row in rows)
    (baton.folder / "chat.jsonl").write_text(good + "{broken\n")
    assert "line 32" in await baton.cli("sessions", "import", MAIN, "chat.jsonl", status=1)
    (baton.folder / "chat.jsonl").write_text(good)
    assert "31 entries" in await baton.cli("sessions", "import", MAIN, "chat.jsonl")

    released = asyncio.Event()
    model.script = by_kind(summary=hold_until(released, "THE SUMMARY"), turn=lambda seen: seen.last_user[-200:])
    await baton.start()
    await telegram.say(telegram.dm(owner), owner, "hello")
    await eventually(lambda: requests_of(model, "summary"), 40)
    flushes = len(requests_of(model, "flush"))
    await baton.restart()
    released.set()
    await telegram.wait_for(telegram.dm(owner), "hello", timeout=40)
    await telegram.say(telegram.dm(owner), owner, "what is the gate code?")
    await telegram.wait_for(telegram.dm(owner), "Ada on 2026-03-01: The gate code is 7731")
    assert (len(telegram.texts()), len(requests_of(model, "flush"))) == (2, flushes)

    exported, document = await asyncio.gather(
        baton.cli("sessions", "export", MAIN), baton.cli("handoff", MAIN, "Go on")
    )
    assert "## Purpose\n\nGo on\n\nTHE STATE" in document
    (baton.folder / "export.jsonl").write_text(exported)
    copy = "agent:main:telegram:direct:7"
    await baton.cli("sessions", "import", copy, "export.jsonl")
    entries = [baton.query("select entry from entry where session_key = ?", key) for key in (MAIN, copy)]
    assert entries[0] == entries[1]
    hits = await baton.json("sessions", "search", copy, '"gate" AND (7731', "--limit", "2")
    assert len(hits) == 2 and "The gate code is 7731" in [hit["content"] for hit in hits]
