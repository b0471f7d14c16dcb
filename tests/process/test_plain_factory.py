"""A channel plug-in in the short form, a (name, token, apiUrl) factory, whose ids are opaque."""

import pytest

from tests.loopback.lattice import SITE, Lattice
from tests.process.scripts import ask, echo

FACTORY = """
from lattice_chat import LatticeSettings
from lattice_chat.channel import LatticeChannel

def make(name, token, api_url):
    return LatticeChannel(name, LatticeSettings(access_token=token, api_url=api_url))
"""


@pytest.mark.long
async def test_any_text_is_an_id_and_a_broken_plugins_settings_stop_nothing_else(baton, model, tmp_path):
    (info := tmp_path / "site" / "plain-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: plain\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[baton.channels]\nplain = plain:make\nbroken = gone:x\nslack = gone:x\n")
    (info.parent / "plain.py").write_text(FACTORY)
    baton.env["PYTHONPATH"], model.script = f"{SITE}:{info.parent}", echo
    async with Lattice() as server:
        ada, bob, eve = map(server.person, ("Ada", "Bob", "Eve"))
        office = {"type": "plain", "token": server.token, "apiUrl": server.settings()["apiUrl"], "allowFrom": [bob.id]}
        channels = {"office": office, "broken": {"homeserver": "example.org"}, "slack": {"botToken": ""}}
        job = {"id": "hi", "every": "1d", "text": "for Bob", "deliver": {"channel": "office", "chat": bob.id}}
        baton.configure(owner=[f"plain:{ada.id}"], channels=channels, cron=[job])
        await baton.start(server)
        assert await ask(baton, server, server.dm(ada), ada, "hello") == "echo: hello"
        assert f"Blocked `plain:{eve.id}`" in await ask(baton, server, server.dm(ada), ada, f"/block {eve.id}")
        await baton.cli("cron", "run", "hi")
        await server.wait_for(server.dm(bob), "for Bob")
        await baton.kill()
    assert baton.query("select audience from job") == [("direct:office:@bob%3Aexample.org",)]
    assert "gone:x can't be imported" in baton.log and "slack (gone:x) is skipped" in baton.log
    (tmp_path / "baton.log").unlink()  # the fixture takes any traceback for a crash
