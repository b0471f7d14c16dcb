import os
import subprocess

import pytest

INIT = ("init", "--model=openai/fake", "--api-base=http://127.0.0.1:1/v1", "--no-check")


def git(folder, *arguments):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
    return subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True, text=True).stdout


def seen_by_git(folder, state=".baton"):
    (folder / state).mkdir(parents=True, exist_ok=True)
    (folder / state / "baton.db").touch()
    (folder / ".env").touch()
    (folder / "old.log").touch()
    return {name.rpartition("/")[2] for name in git(folder, "ls-files", "-o", "--exclude-standard").split("\n")[:-1]}


@pytest.mark.parametrize("before", ["*.log", "*.log\r\n\r\n", "*.log\n.env/\n", "*.log\n.*\n!.gitignore\n!.env\n"])
async def test_rules_that_are_there_go_on_working(cli, tmp_path, before):
    git(tmp_path, "init")
    (tmp_path / ".gitignore").write_bytes(before.encode())
    await cli(*INIT)
    assert seen_by_git(tmp_path) == {".gitignore", "agents.yaml"}
    assert (tmp_path / ".gitignore").read_bytes().startswith(before.encode())


async def test_nothing_is_written_without_need(cli, tmp_path):
    await cli(*INIT, "--config=plain/agents.yaml")
    git(tmp_path, "init", "repo")
    (tmp_path / "repo/.gitignore").write_text(".env\n.baton/\n")
    await cli(*INIT, "--config=repo/bot/agents.yaml")
    assert {path: path.read_text() for path in tmp_path.rglob(".gitignore")} == {
        tmp_path / "repo/.gitignore": ".env\n.baton/\n"
    }


async def test_a_worktree_whose_gitignore_is_a_link(cli, tmp_path):
    git(tmp_path, "init", "repo")
    git(tmp_path / "repo", "commit", "--allow-empty", "-m", "start")
    git(tmp_path / "repo", "worktree", "add", "../tree")
    (tmp_path / "tree/.gitignore").symlink_to(tmp_path / "elsewhere")
    await cli(*INIT, "--config=tree/agents.yaml")
    assert seen_by_git(tmp_path / "tree") == {".gitignore", "agents.yaml", "old.log"}
    assert not (tmp_path / "elsewhere").exists()


async def test_the_state_folder_of_an_existing_file(cli, tmp_path):
    git(tmp_path, "init")
    (tmp_path / "agents.yaml").write_text("stateDir: 'var/my [state]'\nchannels: {telegram: {token: '${UNSET}'}}")
    for _ in range(2):
        await cli(*INIT, status=1)
    assert seen_by_git(tmp_path, "var/my [state]") == {".gitignore", "agents.yaml", "old.log"}
    assert (tmp_path / ".gitignore").read_text() == "/.env\n"


async def test_a_repositorys_own_env_is_left_alone(cli, tmp_path):
    git(tmp_path, "init")
    (tmp_path / ".env").write_text("DEBUG=1\n")
    assert "`baton run`" in await cli(*INIT, "--team", "--api-key=k3y-0f-mine")
    assert (tmp_path / ".env").read_text() == "DEBUG=1\n" and "k3y-0f-mine" in (tmp_path / ".baton/.env").read_text()
    assert ".baton/.env" not in git(tmp_path, "ls-files", "-o", "--exclude-standard")
    assert "agent worker" in await cli("check")
    assert ".baton/agents.yaml exists" in await cli(*INIT, status=1)
