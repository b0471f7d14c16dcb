import os

import pytest

pytestmark = pytest.mark.usefixtures("bubblewrap")


@pytest.fixture(autouse=True)
def repository(gateway):
    gateway.put("src/a.py", "one\n")
    gateway.put(".gitignore", ".baton\n")
    gateway.git("init", "-q")
    gateway.git("add", "src", ".gitignore")
    gateway.git("commit", "-qm", "First")


async def test_everyday_git_works_and_never_commits_a_mask(gateway):
    gateway.put("src/my app/.env.example", "KEY=example\n")
    gateway.git("add", "src")
    gateway.git("commit", "-qm", "Add an example")
    session = gateway.configure()
    assert await session.ok("git status --short") == ""
    assert "+two" in await session.ok("echo two >> src/a.py; git diff | tee $SCRATCH/x.diff")
    await session.ok("git switch -qc topic && git mv src/a.py b.py && git add -A && git commit -qm Second")
    await session.ok("echo three >> b.py && git stash -q && git stash pop -q && git reset -q --hard && git gc -q")
    changed = gateway.git("show", "--no-renames", "--name-only", "--format=%an")
    assert changed.split() == ["main", "b.py", "src/a.py"]
    assert gateway.git("status", "--short") == "?? .env\n?? agents.yaml\n"
    assert not (gateway.home / ".git/commondir").exists()


async def test_what_git_obeys_cannot_be_changed(gateway):
    gateway.git("config", "core.hooksPath", "tools/hooks")
    gateway.git("config", "include.path", "../local.gitconfig")
    gateway.git("config", "extensions.worktreeConfig", "true")
    gateway.git("init", "-q", "vendor/nested")
    gateway.git("init", "-q", "--bare", "bare")
    gateway.git("worktree", "add", "-q", "linked")
    written = (".git/config", ".git/config.worktree", ".git/commondir", ".git/hooks/pre-commit", "local.gitconfig")
    written += ("vendor/nested/.git/config", "bare/config", "linked/.git", ".git/worktrees/linked/commondir")
    session = gateway.configure()
    await session.refused(
        "git config core.fsmonitor x",
        "mkdir -p tools/hooks && touch tools/hooks/pre-commit",
        *(f"echo x > {name}" for name in written),
        *(f"mv {name} moved" for name in (".git", ".git/hooks", ".git/commondir", "vendor", "tools", "linked")),
    )
    await session.ok("git commit -q --allow-empty -m Second")
    assert not {"tools", "local.gitconfig"} & {*os.listdir(gateway.home)}


async def test_a_stand_in_lasts_until_the_last_command_ends(gateway):
    one, two = gateway.configure(), gateway.session("two")
    first = await one.start("echo up; sleep 300")
    second = await two.start("echo up; read; echo x > .git/commondir")
    assert gateway.git("log", "--format=%s") == "First\n"
    await one.process("kill", id=first)
    assert "Read-only" in await two.process("write", id=second, input="\n", timeoutSeconds=30)
    assert not (gateway.home / ".git/commondir").exists()


async def test_a_linked_hooks_folder_stays_in_place(gateway):
    gateway.put("scripts/pre-commit")
    hooks = gateway.home / ".git/hooks"
    hooks.rename(gateway.home / "samples")
    hooks.symlink_to("../scripts")
    session = gateway.configure()
    await session.refused("echo x > scripts/pre-commit", "rm .git/hooks", "mv .git/hooks moved")
    assert os.readlink(hooks) == "../scripts"
