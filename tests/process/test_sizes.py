"""What is stored, held and sent grows with the job and no faster."""

import json

import aiohttp
import pytest

from benchmarks import sizes
from benchmarks.rig import rigged
from tests.loopback.process import LONG_AGO

pytestmark = pytest.mark.long


async def test_turns_firings_and_repeated_history_store_little():
    async with rigged(50) as rig:
        await sizes.started(rig)
        assert await sizes.bytes_a_turn(rig) < 3000
        assert await sizes.bytes_a_firing(rig) < 3000
        assert await sizes.bytes_of_history(rig, 30) < 700_000


async def test_large_images_fit_in_memory_and_old_photos_leave_the_request():
    async with rigged(5) as rig:
        await sizes.started(rig)
        assert await sizes.megabytes_for_images(rig) < 400
        assert await sizes.largest_request(rig, 15) < 20_000_000
        said = [message for message in rig.model.requests[-1].messages if message.role == "user"]
        assert said[-1].images and not said[0].images and "An older image was here" in said[0].text


async def test_shared_history_is_each_callers_own_and_goes_with_its_last_user(tmp_path):
    async with rigged() as rig, aiohttp.ClientSession(headers={"Authorization": f"Bearer {sizes.TOKEN}"}) as http:
        baton = (await sizes.started(rig)).gateway
        opening = [{"role": "user", "content": "A quokka."}, {"role": "assistant", "content": "Yes."}]
        for word in ("wombat", "numbat"):
            messages = [*opening, {"role": "user", "content": word}, *opening[1:], {"role": "user", "content": "And?"}]
            async with http.post(await baton.url("/v1/chat/completions"), json={"model": "main", "messages": messages}):
                pass
        assert "numbat" in rig.model.requests[-1].text and "wombat" not in rig.model.requests[-1].text
        await baton.settled()
        await rig.stop()
        [(older,), (newer,)] = baton.query("select key from session where kind = 'api' order by created_at")
        for table, time in (("entry", "created_at"), ("run", "ended_at"), ("inbox", "created_at")):
            baton.query(f"update {table} set {time} = ? where session_key = ?", LONG_AGO, older)
        baton.query("update session set updated_at = ? where key = ?", LONG_AGO, older)
        baton.disconnect()

        await baton.cli("prune", "--older-than", "30d", "--yes")
        assert b"wombat" not in (baton.folder / ".baton" / "baton.db").read_bytes()
        lines = [json.loads(line) for line in (await baton.cli("sessions", "export", newer)).splitlines()]
        assert [line["content"] for line in lines[:4]] == ["A quokka.", "Yes.", "numbat", "Yes."]
        assert lines[4]["system"] == rig.model.requests[-1].system
