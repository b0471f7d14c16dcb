"""A platform from another package, with ids such as @ada:example.org and no edits, through the real process."""

import json
import re

import pytest

from tests.loopback.lattice import SITE, Lattice
from tests.loopback.model import Say
from tests.process.scripts import ask, by_words, call, echo, steps

PHRASE = "correct horse battery staple"


@pytest.fixture
async def lattice(baton):
    baton.env["PYTHONPATH"] = SITE
    async with Lattice() as platform:
        yield platform
        await baton.kill()
        assert platform.refusals == []


async def test_it_answers_without_edits_or_buttons_and_keeps_its_secrets(baton, model, lattice):
    ada, bob = lattice.person("Ada"), lattice.person("Bob")
    own = {"allowFrom": [bob.id], "recoveryPhrase": PHRASE}
    baton.configure(lattice, owner=ada, channel=own, defaults={"tools": {"ask": ["list"]}})
    slowly = Say(f"one two three four five six {PHRASE} {lattice.token}", chunk_size=6, chunk_delay=0.15)
    model.script = by_words({"slowly": slowly, "look": steps(call("list"), "looked"), "": echo})
    await baton.start(lattice)

    assert await ask(baton, lattice, lattice.dm(bob), bob, "hello") == "echo: hello"
    said = await ask(baton, lattice, lattice.dm(ada), ada, "slowly")
    assert said.startswith("one two three four five six") and not re.search(f"horse|{lattice.token}|…", said)
    assert lattice.busy_signs and not lattice.asked_to_react
    keys = {key for (key,) in baton.query("select key from session")}
    assert keys == {"agent:main:main", "agent:main:lattice:direct:@bob%3Aexample.org"}

    await lattice.say(lattice.dm(ada), ada, "look")
    request = await lattice.wait_for(lattice.dm(ada), "Allow once")
    await lattice.say(lattice.dm(ada), ada, re.search(r"Allow once: `(/approve \w+)`", request.text)[1])
    await lattice.wait_for(lattice.dm(ada), "looked")

    assert f"Blocked `lattice:{bob.id}`" in await ask(baton, lattice, lattice.dm(ada), ada, f"/block {bob.id}")
    assert await ask(baton, lattice, lattice.dm(bob), bob, "again") == ""
    assert "Unblocked" in await ask(baton, lattice, lattice.dm(ada), ada, f"/unblock lattice:{bob.id}")


@pytest.mark.long
async def test_its_ids_work_in_jobs_and_on_the_command_line(baton, model, lattice):
    ada, bob, eve, room = *map(lattice.person, ("Ada", "Bob", "Eve")), lattice.group()
    targets = {"owner": None, "person": bob.id, "room": room.chat}
    jobs = [
        {"id": name, "every": "1d", "text": f"for the {name}", "deliver": chat and {"channel": "lattice", "chat": chat}}
        for name, chat in targets.items()
    ]
    baton.configure(lattice, owner=ada, cron=jobs)
    model.script = echo
    await baton.start(lattice)
    for name, place in zip(targets, (lattice.dm(ada), lattice.dm(bob), room), strict=True):
        await baton.cli("cron", "run", name)
        await lattice.wait_for(place, f"for the {name}")
    assert ("direct:lattice:@bob%3Aexample.org",) in baton.query("select audience from job")

    code = re.search(r"code is `(\w+)`", await ask(baton, lattice, lattice.dm(eve), eve, "let me in"))[1]
    await baton.cli("pair", code)
    await lattice.wait_for(lattice.dm(eve), "echo: let me in")
    assert len(await baton.json("why", f"lattice:{lattice.dm(eve).chat}")) == 1
    assert f"Revoked the person lattice:{eve.id}" in await baton.cli("unpair", f"lattice:{eve.id}")
    await baton.cli("erase", f"lattice:{eve.id}", "--yes")
    assert baton.query("select key from session where key like '%eve%'") == []
    assert (await baton.json("route", "--channel", "lattice", "--user", ada.id))["role"] == "owner"


@pytest.mark.long
async def test_init_doctor_and_the_schema_know_it(baton, model, lattice):
    flags = ["--model=openai/fake", f"--api-base={model.url}/v1", f"--api-key={model.key}"]
    flags += [f"--lattice-access-token={lattice.token}", f"--lattice-api-url={lattice.settings()['apiUrl']}"]
    model.script = lambda _: "OK"
    assert "that of @baton:example.org" in await baton.cli("init", *flags, "--owner=lattice:@ada:example.org")
    assert "accessToken: ${LATTICE_TOKEN}" in (baton.folder / "agents.yaml").read_text()
    schema = json.loads(await baton.cli("schema"))["definitions"]["ChannelSettings"]["properties"]
    assert schema["maxLength"]["default"] == 3000 and "lattice" in schema["type"]["anyOf"][0]["enum"]


@pytest.mark.long
async def test_its_settings_are_checked_and_other_platforms_ids_are_as_before(baton, lattice):
    (baton.folder / "agents.yaml").write_text("""\
owner: ["telegram:@ada"]
channels:
  lattice: {maxLenght: 5, allowFrom: ["@ada", "@ada:example.org"]}
  two: {type: lattice, maxLength: 5, token: abc}
  pager: {}
bindings: [{agentId: main, match: {channel: pager, thread: "$e1:example.org"}}]
""")
    said = await baton.cli("check", status=1)
    expected = ["owner[0]: '@ada' is a name", "allowFrom[0]: '@ada' is a name", "did you mean 'maxLength'?"]
    expected += ["maxLength: must be greater than 100", "a lattice channel takes accessToken", "Pager has no threads"]
    assert [words for words in expected if words not in said] == [] and said.count("agents.yaml:") == len(expected)


@pytest.mark.long
async def test_without_voice_audio_is_a_file_like_any_other(baton, model, lattice):
    lattice.name = "pager"
    baton.configure(lattice, owner=(ada := lattice.person("Ada")))
    model.script = lambda _: "ok"
    await baton.start(lattice)
    said = await ask(baton, lattice, lattice.dm(ada), ada, "listen", attach=("note.ogg", b"OggS\0\0\xff" * 9))
    assert "saved for my tools" in said
