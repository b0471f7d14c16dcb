import sys
import threading
from pathlib import Path

import pytest

from gateway.agent.tool import ToolError
from gateway.backends.workspace.disk import Disk
from gateway.backends.workspace.path_policy import PathPolicy

HIDDEN = [".env", ".ENV", "app/.env.local", "agents.yaml", "Agents.YAML", ".baton/baton.db", ".BATON/baton.db"]
HIDDEN += [".baton/audiences/guest/memory/MEMORY.md"]


async def assert_out_of_reach(session, path):
    refusals = {
        await session.error("read", path=path),
        await session.error("write", path=path, content="changed"),
        await session.error("edit", path=path, old="private", new="changed"),
        await session.error("list", path=path),
        await session.error("grep", path=path, pattern="."),
    }
    (refusal,) = refusals
    assert "outside" in refusal or "off limits" in refusal
    assert await session.ok("grep", pattern="private") == "No matches."
    assert await session.ok("list", glob="*") == "No files."


async def test_nothing_outside_the_three_folders(session, home, put):
    outside = put("../home-too/a", "private")
    (home / "file").symlink_to(outside)
    (home / "folder").symlink_to(outside.parent)
    (home / "dangling").symlink_to(outside.parent / "new")
    for path in ("../home-too/a", str(outside), "file", "folder/a", "dangling", "memory/../../home-too/a", "~/a"):
        await assert_out_of_reach(session, path)
    assert [each.read_text() for each in outside.parent.iterdir()] == ["private"]


@pytest.mark.parametrize("name", HIDDEN)
async def test_out_of_sight_under_any_name(session, home, put, name):
    path = put(name, "private")
    (home / "soft").symlink_to(path)
    await assert_out_of_reach(session, name)
    await assert_out_of_reach(session, "soft")
    assert await session.ok("list") in ("memory/\nscratch/", "memory/\nscratch/\napp/")


@pytest.mark.parametrize("name", [".env", "app/.env.local", "agents.yaml", ".baton/baton.db"])
async def test_a_hard_link_to_a_hidden_file_is_hidden(session, home, put, name):
    (home / "hard").hardlink_to(put(name, "private"))
    await assert_out_of_reach(session, "hard")


async def test_ordinary_links_and_similar_names_work(session, home, put):
    (home / "hard").hardlink_to(put("a", "one"))
    (home / "soft").symlink_to("a")
    assert await session.ok("read", path="hard") == "one"
    await session.ok("write", path="soft", content="two")
    assert (home / "soft").is_symlink()
    assert await session.ok("read", path=str(home / "a")) == "two"
    for name in (".envrc", "x.env", ".gitignore", ".baton2/a", "docs/agents.yaml", "hooks/config", "HEAD", "a.py"):
        await session.ok("write", path=name, content="")


async def test_memory_stays_with_its_audience_in_a_shared_workspace(new_session):
    ann, bob = new_session(audience="ann"), new_session(audience="bob")
    await ann.ok("write", path="./memory/note.md", content="private")
    assert (ann.folders.memory / "note.md").read_text() == "private"
    assert {folder.stat().st_mode & 0o777 for folder in (ann.folders.memory, ann.folders.state_dir)} == {0o700}
    await assert_out_of_reach(bob, ".baton/audiences/ann/memory/note.md")


@pytest.mark.parametrize("workspace", [".baton", ".baton/audiences"])
async def test_a_workspace_that_is_the_state_shows_none_of_it(new_session, put, home, workspace):
    put(".baton/audiences/guest/memory/a", "private")
    assert "off limits" in await new_session(workspace=home / workspace).error("grep", pattern="private")


@pytest.mark.parametrize("swapped", ["folder", "folder/a"])
def test_a_symlink_swapped_in_after_the_check_is_not_followed(session, home, put, swapped):
    put("folder/a")
    outside = put("../elsewhere/folder/a", "private")
    disk = Disk(session.folders, threading.Event())
    place = disk.policy.locate_for_writing("folder/a")
    (home / swapped).rename(home / "moved")
    (home / swapped).symlink_to(home.parent / "elsewhere" / swapped)
    with pytest.raises((OSError, ToolError)):
        disk.open(place)
    with pytest.raises((OSError, ToolError)):
        disk.replace(place, b"changed")
    assert outside.read_text() == "private"


@pytest.mark.parametrize(
    "name",
    [
        *("prompts/main.md", "Prompts/MAIN.md", "link-to-prompt"),
        *(".git/config", ".GIT/config", ".g\u200cit/config", ".git/hooks/new", ".git/commondir", "sub/.git"),
        *(".git/modules/sub/hooks/post-checkout", ".git/worktrees/w/config.worktree", "bare/config"),
        *(".husky/pre-commit", "scripts/check.sh", "team.gitconfig", "separate/config"),
    ],
)
async def test_what_the_host_obeys_is_read_only(session, home, put, name):
    put(".git/config", "[core]\n\thooksPath = .husky\n[include]\n\tpath = ../team.gitconfig\n")
    put("other/.git", "gitdir: ../separate\n")
    for each in ("bare/HEAD", "bare/objects/a", "bare/refs/a", "separate/HEAD", "separate/commondir"):
        put(each)
    (home / ".git/hooks").mkdir()
    (home / ".git/hooks/pre-push").symlink_to("../../scripts/check.sh")
    (home / "prompts").mkdir()
    (home / "link-to-prompt").symlink_to("prompts/main.md")
    assert "read-only" in await session.error("write", path=name, content="changed")
    put(name, "kept")
    assert "read-only" in await session.error("edit", path=name, old="kept", new="changed")
    assert await session.ok("read", path=name) == "kept"
    await session.ok("write", path="scripts/other.sh", content="")


async def test_a_git_folder_cannot_be_put_together(session):
    for name in ("config", "objects/a", "refs/a"):
        await session.ok("write", path=f"new/{name}", content="")
    assert "read-only" in await session.error("write", path="new/HEAD", content="ref: refs/heads/main")


def test_batons_own_code_and_environment_are_read_only(new_session):
    checkout = Path(__file__).parents[2]
    reach = PathPolicy(new_session(workspace=checkout).folders)
    for name in ("gateway/agent/system.md", "channels/new.py", "sitecustomize.py", "Makefile", "requirements.lock"):
        with pytest.raises(ToolError, match="gateway itself"):
            reach.locate_for_writing(name)
    assert reach.locate_for_writing("notes.md").path == checkout.resolve() / "notes.md"
    with pytest.raises(ToolError, match="gateway itself"):
        PathPolicy(new_session(workspace=Path(sys.prefix)).folders).locate_for_writing("bin/baton")
