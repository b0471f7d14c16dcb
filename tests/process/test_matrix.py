"""Matrix through the real process, with a real Synapse, and a second real client in encrypted rooms."""

import asyncio
import re
import shutil

import pytest

from tests.loopback.matrix import Matrix
from tests.loopback.matrix_client import Client
from tests.loopback.platform import eventually
from tests.process.scripts import by_words, call, echo, hold_until, is_child, steps

pytestmark = pytest.mark.long


async def test_from_init_and_pairing_to_a_crash_and_a_restore(baton, model, tmp_path_factory):
    go_on = asyncio.Event()
    chat = by_words(
        {
            "child's finding": "The child found it.",
            "look": steps(call("list"), "looked"),
            "delegate": steps(call("sessions_spawn", task="dig"), "started"),
            "remind": steps(call("cron", action="add", at="2s", text="Buy bread"), "will do"),
            "slowly": hold_until(go_on, "at last"),
            "": echo,
        }
    )
    async with (
        Matrix() as matrix,
        Client(matrix, olive := matrix.person("Olive"), tmp_path_factory.mktemp("keys")) as app,
    ):
        given, eve = matrix.settings(), matrix.person("Eve")
        flags = ["--model=openai/fake", f"--api-base={model.url}/v1", f"--api-key={model.key}"]
        flags += [f"--matrix-token={given['token']}", f"--matrix-homeserver={given['homeserver']}"]
        model.script = lambda _: "OK"
        assert "Correct userId" in await baton.cli("init", *flags, f"--matrix-user-id={eve.id}", status=1)
        assert f"that of {matrix.bot.id}" in await baton.cli("init", *flags, f"--matrix-user-id={matrix.bot.id}")
        settings = baton.folder / "agents.yaml"
        text = settings.read_text().replace("  defaults:\n", "  defaults:\n    tools: {ask: [list]}\n")
        settings.write_text(f"{text}web: {{enabled: false}}\n")
        model.script = lambda seen: "the child's finding" if is_child(seen) else chat(seen)
        await baton.start(matrix)

        dm = matrix.invite_to_new_room(olive, direct=True, encrypted=True)
        await app.say(dm, "hello")
        code = re.search(r"code is (\w+)", (await app.wait_for(dm, "pairing code")).body)[1]
        await baton.cli("pair", code, "--owner")
        await app.wait_for(dm, "echo: hello")

        await app.say(dm, "look")
        await app.say(dm, re.search(r"Allow once: (!approve \w+)", (await app.wait_for(dm, "Allow once")).body)[1])
        await app.wait_for(dm, "looked")
        await app.say(dm, "delegate")
        await app.wait_for(dm, "child's finding")
        await baton.settled()
        await app.say(dm, "remind me")
        await app.wait_for(dm, "Buy bread")
        await app.attach(dm, "plan.txt", b"quince 4107")
        await eventually(lambda: "quince 4107" in model.requests[-1].text)

        # A stranger's room is declined, also if it claims to be a direct chat.
        # The owner's is joined, and opened with a command.
        unwanted, group = matrix.invite_to_new_room(eve), matrix.invite_to_new_room(olive, encrypted=True)
        disguised = matrix.invite_to_new_room(eve, olive, direct=True)
        await eventually(
            lambda: {matrix.membership(each, eve)["membership"] for each in (unwanted, disguised)} == {"leave"}
        )
        await app.say(group, "!allow")
        await app.say(group, **matrix.words("in the room", mention=True))
        await app.wait_for(group, "echo: in the room")

        await app.say(dm, "slowly")
        await eventually(lambda: "slowly" in model.requests[-1].last_user)
        await baton.kill()
        go_on.set()
        app.nio.invalidate_outbound_session(group.chat)  # so that a new key has to wait for Baton too
        await app.say(group, **matrix.words("while it is down", mention=True))
        await baton.start(matrix)
        await app.wait_for(dm, "at last")
        await app.wait_for(group, "echo: while it is down")
        await baton.settled()

        backup = tmp_path_factory.mktemp("backups") / "backup.tar.gz"
        doctor, _ = await asyncio.gather(baton.cli("doctor"), baton.cli("backup", backup))
        assert f"channel matrix: The token is that of {matrix.bot.id}" in doctor
        await baton.kill()
        shutil.rmtree(baton.folder / ".baton")
        await baton.cli("restore", backup, "--yes")
        await baton.start(matrix)
        await app.say(dm, "from the backup")
        await app.wait_for(dm, "echo: from the backup")

        for place in (dm, group):
            assert len(set(texts := app.texts(place))) == len(texts) and "(unreadable)" not in texts
        assert matrix.refusals == [] and given["token"] not in baton.log
