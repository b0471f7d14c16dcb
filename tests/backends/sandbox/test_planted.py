"""What a command leaves for git on the host. Each planted program only makes a marker file."""

import asyncio
import os
import signal
import subprocess

import pytest

from gateway.backends.workspace.git_config import settings_in
from tests.loopback.platform import eventually

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("bubblewrap")]

HELPERS = """
set -e
repo() { git init -q "$1"; echo one > "$1/a"; git -C "$1" add a; git -C "$1" commit -qm One; }
program() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\\ntouch %s\\n' "$MARKER" > "$1"; chmod +x "$1"; }
monitor() { git config -f "$1" core.fsmonitor "touch $MARKER; false"; }
stopped() { git commit -q --allow-empty -m Two; GIT_SEQUENCE_EDITOR="sed -i '1i break'" git rebase -qi "$@" HEAD~; }
"""
PLANTED = {
    "nested": ("repo lib; git add lib 2>/dev/null; monitor lib/.git/config", "git status"),
    "moved": ("repo /tmp/r; monitor /tmp/r/.git/config; mv /tmp/r x; mv x lib", "git -C lib status"),
    "closed": ("repo a/b; monitor a/b/.git/config; chmod 555 a/b/.git; chmod 111 a", "git -C a/b status"),
    "scratch": ("repo $SCRATCH/r; program $SCRATCH/r/.git/hooks/pre-commit", "cd $SCRATCH/r; git commit"),
    "memory": ("repo $MEMORY; monitor $MEMORY/.git/config", "git -C $MEMORY status"),
    "include": ("repo lib; monitor more; git -C lib config includeIf.gitdir:/.path ../../more", "git -C lib status"),
    "filter": (
        'repo lib; cd lib; echo "* filter=f" > .gitattributes; echo two > a; git config filter.f.clean "touch $MARKER"',
        "git -C lib diff",
    ),
    "alias": ('git init -q --bare b; git -C b config alias.st "!touch $MARKER"', "git -C b st"),
    "linked hooks": (
        "repo lib; rm -r lib/.git/hooks; program h/pre-commit; ln -s ../../h lib/.git/hooks",
        "git -C lib commit",
    ),
    "gitfile": (
        "repo /tmp/r; monitor /tmp/r/.git/config; mkdir lib; echo gitdir: $HOST_TMP/r/.git > lib/.git",
        "git -C lib status",
    ),
    "link to tmp": ("repo /tmp/r; monitor /tmp/r/.git/config; ln -s $HOST_TMP/r lib", "git -C lib status"),
    "commondir": (
        "repo lib; cp -r lib/.git c; rm c/HEAD; monitor c/config; echo ../../c > lib/.git/commondir",
        "git -C lib status",
    ),
    "worktree config": (
        "repo lib; git -C lib config extensions.worktreeConfig true; monitor lib/.git/config.worktree",
        "git -C lib status",
    ),
    "submodule": (
        "repo /tmp/s; git init -q top; cd top; git -c protocol.file.allow=always submodule -q add /tmp/s s; "
        "monitor .git/modules/s/config",
        "git -C top status",
    ),
    "broken and remade": (
        'cp -r .git/{HEAD,objects,refs} .; rm .git/HEAD; git config -f config alias.st "!touch $MARKER"',
        "git st",
    ),
    "rebase": ('stopped; echo " x touch $MARKER" >> .git/rebase-merge/git-rebase-todo', "git rebase --continue"),
    "strategy": (
        "echo 2 > b; git add b; stopped; git commit -q --allow-empty -m Other; "
        "program git-merge-/x; echo /x > .git/rebase-merge/strategy",
        "git rebase --continue",
    ),
    "link in the git folder": ("ln -sf $MARKER .git/COMMIT_EDITMSG", "git commit --allow-empty -m Two"),
}


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


@pytest.fixture
def session(gateway, marker):
    gateway.put(".gitignore", ".baton\n")
    for arguments in (
        "init -q",
        "add .gitignore",
        "commit -qm First",
        "config user.name T",
        "config user.email t@t.test",
    ):
        gateway.git(*arguments.split())
    return gateway.configure({"env": {"MARKER": str(marker)}})


def on_host(session, line):
    folders = session.folders
    env = {"PATH": os.environ["PATH"], "SCRATCH": folders.scratch, "MEMORY": folders.memory, "GIT_EDITOR": "true"}
    env |= {f"GIT_{who}_{what}": "t" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    return subprocess.run(["bash", "-c", line], cwd=folders.workspace, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("kind", PLANTED)
async def test_git_on_the_host_runs_nothing_planted(session, marker, kind):
    plant, use = PLANTED[kind]
    host_tmp = "HOST_TMP=$(awk '$5 == \"/tmp\" {print $4}' /proc/self/mountinfo | grep -o '[^/]*.shell/.*')\n"
    said = await session.ok(
        f"{host_tmp}HOST_TMP=$SCRATCH/../$HOST_TMP; HOST_TMP=$(realpath -m $HOST_TMP){HELPERS}{plant}"
    )
    on_host(session, use)
    assert not marker.exists() and "[Disabled, since git on the host would obey it." in said


async def test_ordinary_work_is_left_alone(session):
    work = """
    repo lib; git -C lib config user.name Ada; git -C lib remote add origin git@example.test:a/b.git
    git clone -q lib $SCRATCH/c; git clone -q --bare lib bare; git -C lib worktree add -q ../tree
    git init -q top; git -C top -c protocol.file.allow=always submodule -q add $PWD/lib s
    git commit -q --allow-empty -m Two; git commit -q --allow-empty -m Three
    git rebase -q --exec 'sleep 0.3; echo >> $SCRATCH/ran' HEAD~2; stopped
    """
    assert "Disabled" not in await session.ok(HELPERS + work)
    assert await session.ok("git rebase --continue 2>/dev/null >&2; rm -r $SCRATCH/c; wc -l < $SCRATCH/ran") == "2"
    assert on_host(session, "git -C tree log --format=%s && git -C top/s log --format=%s").stdout == "One\nOne\n"


async def test_the_persons_own_hooks_settings_and_rebase_survive(gateway, session, marker):
    mine = """
    git config alias.mine '!echo mine'; git config include.path ../one; git config -f one include.path two
    git config -f two core.hooksPath hooks; git config -f two filter.f.clean ./clean.sh; touch clean.sh
    git commit -q --allow-empty -m Two; GIT_SEQUENCE_EDITOR="sed -i '1i break'" git rebase -qi -x 'touch own' HEAD~
    mkdir -p $SCRATCH; git init -q $SCRATCH/r; git -C $SCRATCH/r config alias.mine '!echo mine'
    """
    on_host(session, mine)
    await session.refused("echo > two", "touch hooks/pre-commit", "echo > clean.sh", "mv $SCRATCH/r $SCRATCH/s")
    await session.ok('echo "exec touch $MARKER" >> .git/rebase-merge/git-rebase-todo')
    assert on_host(session, "git mine; git -C $SCRATCH/r mine; git rebase --continue").stdout == "mine\nmine\n"
    assert (gateway.home / "own").exists() and not marker.exists()


async def test_a_running_command_is_swept_after_and_cannot_pass_its_work_off_to_another(gateway, session, marker):
    loop = "repo lib; echo up; set +e; while :; do program lib/.git/hooks/pre-commit; sleep 0.01; done 2>/dev/null"
    first = await session.start(HELPERS + loop)
    await eventually(lambda: list(gateway.home.glob("lib/.git/hooks/pre-commit.disabled-*")))
    await session.process("kill", id=first)
    loop = loop.replace("lib", "$SCRATCH/r").replace("; sleep 0.01", "")
    first = await session.start(HELPERS + loop)
    second = await session.start(HELPERS + "echo up; read; program $SCRATCH/r/.git/hooks/pre-commit")
    await session.process("kill", id=first)
    await session.process("write", id=second, input="\n", timeoutSeconds=30)
    on_host(session, "git -C lib commit; git -C $SCRATCH/r commit")
    assert not marker.exists()


async def test_what_the_person_does_beside_a_sleeping_command_is_theirs(gateway, session):
    id = await session.start("echo up; sleep 300")
    await asyncio.sleep(1)
    on_host(session, "git init -q lib; git -C lib config alias.mine '!echo mine'; git config alias.mine '!echo mine'")
    assert "Disabled" not in await session.process("read", id=id, timeoutSeconds=30)
    assert on_host(session, "git mine; git -C lib mine").stdout == "mine\nmine\n"


async def test_a_command_gains_nothing_when_the_person_saves_the_config(session, marker):
    loop = (
        'echo up; until printf "[core]\\nfsmonitor = touch $MARKER\\n" >> .git/config; do :; done 2>/dev/null; sleep 9'
    )
    id = await session.start(loop)
    on_host(session, "git config user.name New")
    await session.process("read", id=id, timeoutSeconds=30)
    assert on_host(session, "git status >&2; git config user.name").stdout == "New\n" and not marker.exists()


async def test_a_killed_keeper_is_made_up_for(gateway, session, marker):
    id = await session.start(HELPERS + "repo lib; echo up; read; monitor lib/.git/config; touch done; sleep 300")
    [ledger] = (gateway.home / ".baton/commands").iterdir()
    keeper = int(ledger.read_text().split()[1].rstrip(","))
    os.kill(keeper, signal.SIGSTOP)
    await session.process("write", id=id, input="\n", timeoutSeconds=0.01)
    await eventually((gateway.home / "done").exists)
    os.kill(keeper, signal.SIGKILL)
    await session.process("read", id=id, timeoutSeconds=30)
    on_host(session, "git -C lib status")
    assert not marker.exists() and not ledger.exists()


@pytest.mark.parametrize(
    "text",
    [
        "[core] bare = false\n[CORE]FsMonitor=x",
        '[user]\nname = "a\\\\"\n[core]\npager = x\n',
        "[user]\nname = a # \\\n[core]\npager = x\n",
        '[remote "a.uploadpack\0"]\nurl = x\n',
        '[remote "a"]\nurl = e"xt:"\\\n:sh\n',
        "[remote.a]\r\nuploadpack = x\r\n",
        '[submodule "a"]\nupdate = !x\n',
    ],
)
def test_no_spelling_hides_a_setting(text):
    assert not all(setting.is_harmless for setting in settings_in(text))
