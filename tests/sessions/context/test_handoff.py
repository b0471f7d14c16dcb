import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.loopback.model import Fail
from tests.process.scripts import OPEN, ask, by_kind, by_words, call, is_child, kind_of, next_reply, requests_of, steps

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("handoffs")))


def saved(gateway):
    return Path(gateway.query("select path from handoff order by created_at desc")[0][0])


def git(folder, *arguments):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


async def test_a_document_is_redacted_checked_and_usable_elsewhere(gateway, model):
    repo = gateway.folder / "shop"
    (repo / "src").mkdir(parents=True)
    (repo / "src" / "cart.py").write_text("cart = []\n")
    for arguments in (
        ["init"],
        ["add", "."],
        ["commit", "-m", "Start"],
        ["remote", "add", "origin", "git@example.com:a/shop.git"],
    ):
        git(repo, *arguments)
    gateway.configure(defaults={"workspace": "shop"})
    model.script = by_kind(
        turn=steps(call("write", path="scratch/notes.md", content="the notes"), "ok"),
        writer=f"```\nSee {repo}/src/cart.py, `scratch/notes.md` and src/gone.py. ada@example.com {model.key}\n```",
        reader="Some questions:\n1. Which port?\n2. None is named, so who approves?",
        gaps="1. Port 8443.\n2. UNKNOWN",
    )
    await gateway.start()
    await gateway.ask("/pin Never push to main")
    await gateway.ask("we use port 8443")
    entries = gateway.query("select count(*) from entry")
    shown = await gateway.ask("/handoff Finish the *cart*, {exactly} so")
    document = saved(gateway).read_text()
    assert document in shown and gateway.query("select count(*) from entry") == entries
    assert saved(gateway).is_relative_to(tempfile.gettempdir()) and saved(gateway).parent.stat().st_mode & 0o077 == 0
    for expected in (
        "## Purpose\n\nFinish the *cart*, {exactly} so\n",
        f"git@example.com:a/shop.git, commit {git(repo, 'rev-parse', 'HEAD')}",
        "`src/cart.py` in repository shop\n",
        "`src/gone.py`: **does not exist**",
        "- Never push to main",
        "Which port? Port 8443.",
        "## Open questions\n\n- None is named, so who approves?\n",
    ):
        assert expected in document
    assert not any(secret in document for secret in ("ada@example.com", model.key, str(repo), "```"))
    writer, reader, gaps = model.requests[-3:]
    assert writer.tools == reader.tools == gaps.tools == [] and "8443" not in reader.text and "8443" in gaps.text
    assert await gateway.ask(re.search(r"/handoff files \w+", shown)[0]) == "notes.md:\n\nthe notes"


async def test_a_file_that_holds_a_secret_is_not_offered(gateway, model):
    gateway.configure()
    (workspace := gateway.folder / ".baton/audiences/owner/main/workspace").mkdir(parents=True)
    (workspace / "app.ini").write_text(f"key = {model.key}\n")
    model.script = by_kind(writer="See `app.ini`")
    await gateway.start()
    await gateway.ask("hello")
    shown = await gateway.ask("/handoff")
    assert "no copy is offered, as it holds a secret" in shown and "/handoff files" not in shown


async def test_the_document_goes_out_when_the_reader_or_the_writer_fails(gateway, model):
    gateway.configure()
    model.script = by_kind(reader=Fail(400), writer=Fail(400))
    await gateway.start()
    await gateway.ask("the plan is to sail")
    shown = await gateway.ask("/handoff")
    assert "cold read failed" in shown and "the plan is to sail" in shown


async def test_the_tool_condenses_in_place_saves_at_a_path_and_starts_a_child(gateway, model):
    gateway.configure(defaults={"workspace": "."})
    turn = by_words(
        {
            "# Handoff": "the child's findings",
            "milestone": steps(call("handoff", purpose="Write the tests"), "carrying on"),
            "document": steps(call("handoff", purpose="Review", mode="document", path="notes/next.md"), "NO_REPLY"),
            "delegate": steps(call("handoff", purpose="Research", mode="spawn"), "NO_REPLY"),
            "": "an early answer",
        }
    )
    model.script = by_kind(turn=turn)
    await gateway.start()
    await gateway.ask("an early question")
    session_id = gateway.query("select session_id from session")
    assert await gateway.ask("a milestone") == "carrying on"
    after = model.requests[-1].text
    assert "Purpose: Write the tests" in after and "THE STATE" in after and "early" not in after
    assert gateway.query("select session_id from session") == session_id and len(requests_of(model, "writer")) == 1
    assert (gateway.folder / "notes" / "next.md").parent.exists() is False
    assert "## Purpose\n\nReview" in await gateway.ask("a document")
    assert "THE STATE" in (gateway.folder / "notes" / "next.md").read_text()
    assert "the child's findings" in await gateway.ask("delegate")
    assert "## Purpose\n\nResearch" in next(filter(is_child, model.requests)).last_user


async def test_pickup_elsewhere_reads_the_edited_file_and_handback_reports_home(gateway, model, telegram, owner):
    bindings = [{"agentId": "other", "match": {"channel": "telegram"}}]
    gateway.configure(telegram, owner=owner, agents=[{"id": "main"}, {"id": "other"}], bindings=bindings)
    model.script = by_kind(writer=lambda seen: "LEARNED" if "handed this work" in seen.system else "THE STATE")
    await gateway.start(telegram)
    await gateway.ask("the private history")
    await gateway.ask("/handoff Finish it")
    saved(gateway).write_bytes((saved(gateway).read_text() + "EDITED\n").replace("\n", "\r\n").encode("utf-16"))
    dm = telegram.dm(owner)
    assert "as edited" in await ask(gateway, telegram, dm, owner, "/pickup")
    await ask(gateway, telegram, dm, owner, "what about the private history?")
    side = model.requests[-1]
    assert "THE STATE" in side.text and "EDITED" in side.text and side.text.count("private history") == 1

    saved(gateway).unlink()
    assert "stored copy" in await gateway.ask("/pickup")
    assert re.search(r"agent:main:main:side:\w+", await gateway.ask("/status"))
    assert "nothing to report" in await gateway.ask("/handback")
    assert "LEARNED" in await ask(gateway, telegram, dm, owner, "/handback")
    await gateway.ask("and?")
    assert "LEARNED" in model.requests[-1].text and "the private history" in model.requests[-1].text
    assert "not in a side session" in await ask(gateway, telegram, dm, owner, "/handback")


async def test_in_a_group_a_private_handoff_needs_a_yes_and_only_its_sender_enters(gateway, model, slack):
    ada, bob = slack.person("Ada"), slack.person("Bob")
    gateway.configure(slack, channel=OPEN)
    model.script = by_kind()
    await gateway.start(slack)
    await ask(gateway, slack, slack.dm(ada), ada, "a private matter")
    await ask(gateway, slack, slack.dm(ada), ada, "/handoff")
    [(handoff_id,)] = gateway.query("select id from handoff")
    assert str(saved(gateway).parent) not in "".join(slack.texts())
    thread = await slack.thread(slack.group(), bob, "a thread")
    assert "no such handoff" in await ask(gateway, slack, thread, bob, f"/pickup {handoff_id} confirm")
    assert "Everyone here" in await ask(gateway, slack, thread, ada, "/pickup")
    assert "Picked up" in await next_reply(slack, thread, slack.press(slack.messages(thread)[-1], ada, "Bring it here"))
    await ask(gateway, slack, thread, bob, "words of Bob", mention=True)
    await ask(gateway, slack, thread, ada, "words of Ada", mention=True)
    for_bob, for_ada = [seen.text for seen in model.requests if kind_of(seen) == "turn"][-2:]
    assert "THE STATE" in for_ada and "Bob" not in for_ada and "THE STATE" not in for_bob
