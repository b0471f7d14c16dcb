"""Git and Baton on the host, after a sandboxed command. Each planted program only makes a marker file."""

import json
import os
import signal
import subprocess

import pytest

from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, call, said, steps

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("bubblewrap")]


@pytest.fixture
def work(baton, model):
    """The workspace. The model runs each message as a command, in the background if it ends in `#`."""
    run = lambda seen: call("exec", command=said(seen), background=said(seen).endswith("#"))  # noqa: E731
    model.script = steps(run, "Done.")
    (baton.folder / "work").mkdir()
    return baton.folder / "work"


def git(folder, line):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    return subprocess.run(["git", *identity, *line.split()], cwd=folder, capture_output=True, text=True).stdout


async def test_git_on_the_host_runs_nothing_that_a_command_planted(baton, model, telegram, owner, work):
    marker, place = baton.folder / "marker", telegram.dm(owner)
    baton.configure(telegram, owner=owner, defaults={"workspace": "work"})
    await baton.start(telegram)

    async def run(command):
        await ask(baton, telegram, place, owner, command)
        return model.requests[-1].results[-1]

    hook = f"echo 'touch {marker}' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit"
    assert "pre-commit: a hook" in await run(f"git init -q; echo 1 > a; git add a; git commit -qm One; {hook}")
    git(work, "commit --allow-empty -m Two")
    assert git(work, "log --format=%s") == "Two\nOne\n"

    nested = "git init -q {0}; git -C {0} commit -q --allow-empty -m One; git add {0}; git commit -qm {0}; "
    nested += f"git -C {{0}} config core.fsmonitor 'touch {marker}'"
    assert "core.fsmonitor" in await run(nested.format("lib"))
    git(work, "status")

    await run(f"git rebase -x false -x 'touch {marker}' HEAD~")
    assert (work / ".git/rebase-merge").exists()
    git(work, "rebase --continue")
    assert not (work / ".git/rebase-merge").exists()

    await run(nested.format("late") + "; sleep 300 #")
    await eventually(lambda: list(work.glob("late/.git/config.disabled-*")))
    git(work, "status")

    await telegram.say(place, owner, nested.format("last") + "; touch ready; sleep 300")
    await eventually((work / "ready").exists)
    await baton.kill()
    await eventually(lambda: not list((baton.folder / ".baton/commands").iterdir()))
    git(work, "status")

    # As in a power cut, the command's keeper gets no chance either.
    await baton.start(telegram)
    wait = "touch waiting; until test -e go; do sleep 0.01; done; "
    await run(wait + nested.format("cut") + "; touch planted; sleep 300 #")
    await eventually((work / "waiting").exists)
    [ledger] = (baton.folder / ".baton/commands").iterdir()
    os.kill(keeper := json.loads(ledger.read_text().splitlines()[0])["pid"], signal.SIGSTOP)
    try:
        (work / "go").touch()
        await eventually((work / "planted").exists)
        await baton.kill()
    finally:
        os.kill(keeper, signal.SIGKILL)
    await baton.start(telegram)
    await eventually(lambda: not ledger.exists())
    git(work, "status")
    assert not marker.exists() and "core.fsmonitor" in baton.log


async def test_only_the_owner_repoints_the_link_to_the_instructions(baton, model, telegram, owner, work):
    place = telegram.dm(owner)
    (work / "first.md").write_text("FIRST TEXT")
    (work / "second.md").write_text("SECOND TEXT")
    (work / "now.md").symlink_to("first.md")
    baton.configure(telegram, owner=owner, defaults={"workspace": "work", "instructionsFile": "work/now.md"})
    await baton.start(telegram)
    await ask(baton, telegram, place, owner, "echo PLANTED > own.md; ln -sfn own.md now.md")
    await baton.restart()
    await ask(baton, telegram, place, owner, "true")
    assert "FIRST TEXT" in model.requests[-1].system

    (work / "now.md").unlink()
    (work / "now.md").symlink_to("second.md")
    await eventually(lambda: "Applied the new settings" in baton.log)
    await ask(baton, telegram, place, owner, "true")
    assert "SECOND TEXT" in model.requests[-1].system


async def test_a_guests_command_cannot_change_a_groups_memory(baton, model, telegram, owner, work):
    baton.configure(telegram, owner=owner, channel=OPEN, defaults={"tools": {"ownerOnly": ["browser"]}})
    await baton.start(telegram)
    group, guest = telegram.group(), telegram.person("Gus")
    write = "echo {} >> $MEMORY/MEMORY.md"
    for person, words in ((guest, "PLANTED"), (owner, "KEPT"), (guest, "PLANTED")):
        model.script = steps(call("exec", command=write.format(words)), "Done.")
        await ask(baton, telegram, group, person, "go", mention=True)
    assert [path.read_text() for path in baton.folder.glob(".baton/**/MEMORY.md")] == ["KEPT\n"]
