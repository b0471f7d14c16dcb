"""Redaction hides real keys, and changes nothing else."""

import pytest

from tests.process.scripts import ask, by_words, call, steps

pytestmark = pytest.mark.long

KEY = "sk-live-8fj39dkf02kd93jf"


async def test_weak_secrets_stay_words_and_no_file_gets_a_placeholder(baton, model, telegram, owner, bubblewrap):
    telegram.enforce_rates = False
    baton.configure(telegram, owner=owner, defaults={"workspace": "work"})
    (baton.folder / ".env").write_text(f"DB_PASSWORD=postgres\nADMIN_PASSWORD=changeme\nPAY_API_KEY={KEY}\n")
    (work := baton.folder / "work").mkdir()
    (work / "app.ini").write_text(f"key = {KEY}\nport = 1\n")
    model.script = by_words(
        {
            "set up": "First install postgres, then changeme.",
            "port": steps(
                call("read", path="app.ini"),
                lambda seen: call("write", path="app.ini", content=seen.results[0].replace("= 1", "= 2")),
                lambda seen: call("write", path="copy.ini", content=seen.results[0]),
                lambda seen: call("exec", command=f"echo '{seen.results[0]}' > echoed.ini"),
                lambda seen: call("memory_write", text=seen.results[0]),
                f"It is {KEY}",
            ),
        }
    )
    await baton.start(telegram)
    chat = telegram.dm(owner)
    assert await ask(baton, telegram, chat, owner, "set up postgres") == "First install postgres, then changeme."
    assert "set up postgres" in model.requests[0].text
    assert await ask(baton, telegram, chat, owner, "change the port") == "It is [secret]"
    assert {file.name: file.read_text() for file in work.iterdir()} == {"app.ini": f"key = {KEY}\nport = 2\n"}
    assert ["Refused" in result for result in model.requests[-1].results] == [False, False, True, True, True]
    assert not list(baton.folder.glob(".baton/audiences/*/*/memory/*.md"))
    assert not any(KEY in seen.text for seen in model.requests)
