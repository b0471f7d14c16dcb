"""`checkout: worktree`, from a message to a branch and a pull request, with real git and the real sandbox."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.loopback.github import GitHub, branches, git, repository
from tests.loopback.model import Say
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_kind, by_words, call, is_child, last_result, said, steps

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("bubblewrap")]

COMMIT = " && git add -A && git commit -qm Change"
MAIN = {"id": "main", "workspace": "shop", "checkout": "worktree", "testCommand": "grep -q good app.txt"}


def obey(seen):
    """A message `NAME {arguments}` is that call, `$ command` is exec, and the answer is the result."""
    if seen.results:
        return "Under way." if "childSessionKey" in seen.results[-1] else f"Result: {seen.results[-1]}"
    name, _, rest = said(seen).partition(" ")
    if name == "$":
        return call("exec", command=rest)
    return call(name, **json.loads(rest)) if rest.startswith("{") else Say("Hello.")


def use(name, **arguments):
    return f"{name} {json.dumps(arguments)}"


@pytest.fixture
def shop(gateway, model):
    model.script = by_kind(turn=obey)
    gateway.configure(agents=[MAIN])
    return repository(gateway.folder / "shop", {"app.txt": "good\n", "CLAUDE.md": "Indent with tabs.\n"})


def trees(gateway):
    return sorted(gateway.folder.glob(".baton/audiences/*/*/trees/*/work"))


def outside_branches(shop):
    """All of the owner's checkout and git folder, apart from objects and Baton's branches."""
    files = (path for path in shop.rglob("*") if path.is_file() and not re.search("objects|heads/baton", str(path)))
    return {path: path.read_bytes() for path in files}


async def test_a_tree_lasts_until_new_and_the_owners_checkout_is_never_touched(gateway, model, shop):
    (shop / "app.txt").write_text("the owner's unsaved edit\n")
    (shop / "CLAUDE.md").write_text("An unsaved rule.\n")
    (shop / "AGENTS.md").write_text("An unsaved rule.\n")
    (hook := shop / ".git/hooks/reference-transaction").write_text(f"#!/bin/sh\ntouch {shop}/hook-ran\n")
    hook.chmod(0o755)
    before = outside_branches(shop)
    await gateway.start()
    assert await gateway.ask("hi") == "Hello." and branches(shop) == []
    assert "Indent with tabs." in model.requests[-1].system and "unsaved" not in model.requests[-1].system
    assert "pull_request" not in model.requests[-1].tools

    shown = await gateway.ask("$ echo more >> app.txt" + COMMIT)
    [branch] = branches(shop)
    assert shown.endswith(f"Branch `{branch}` · 1 file changed, 1 insertion(+) · tests passed")
    assert git(shop, "show", f"{branch}:app.txt") == "good\nmore"
    assert await gateway.ask("thanks") == "Hello."

    await gateway.ask(use("write", path="CLAUDE.md", content="Indent with spaces."))
    await gateway.ask(use("write", path="AGENTS.md", content="Indent with spaces."))
    shown = await gateway.ask(f"$ echo bad > app.txt{COMMIT} && echo good > app.txt")
    assert "3 files changed" in shown and shown.endswith("tests failed (Exit code 1) · 1 file not committed")
    await gateway.ask(f"$ git branch -f main HEAD; git checkout -q --detach HEAD~2; echo x >> {shop}/.git/config")
    assert "spaces" not in model.requests[-1].system and "testCommand failed" in model.requests[-1].text
    assert git(shop, "rev-list", "--count", f"main..{branch}") == "2"

    await gateway.ask("/new")
    assert "more" not in await gateway.ask("$ cat app.txt; git checkout -qb mine; touch new" + COMMIT)
    assert len(branches(shop)) == 2 and outside_branches(shop) == before


async def test_a_branch_that_the_owner_takes_over_is_not_moved(gateway, shop):
    await gateway.start()
    await gateway.ask("$ touch one" + COMMIT)
    [first] = branches(shop)
    git(shop, "checkout", "-q", first)
    assert f"`{first}-2`" in await gateway.ask("$ touch two" + COMMIT)
    git(shop, "branch", "-f", f"{first}-2", "main")
    assert f"`{first}-3`" in await gateway.ask("$ git commit -q --amend -m Better")
    assert git(shop, "status", "--porcelain") == "" and git(shop, "rev-list", f"main..{first}-2") == ""


async def test_the_branch_follows_work_and_not_a_look_at_an_older_commit(gateway, shop):
    commits = "".join(f"commit refs/heads/main\ncommitter A <a@b> {n} +0000\ndata 1\nx\n" for n in range(1, 120))
    history = commits.replace("x\n", "x\nfrom main^0\n", 1)  # more than a tree gets
    subprocess.run(["git", "fast-import", "--quiet"], cwd=shop, input=history.encode(), check=True)
    await gateway.start()
    for command, ahead in (
        (f"git checkout -qb mine && touch a{COMMIT} && touch b{COMMIT}", "2"),
        ("git checkout -q HEAD~", "2"),
        ("git checkout -q main", "2"),
        ("git checkout -q mine && git reset -q --hard HEAD~", "1"),
        ("git reset -q --hard main", "0"),
    ):
        assert "could not" not in await gateway.ask(f"$ {command}")
        assert git(shop, "rev-list", "--count", f"main..{branches(shop)[0]}") == ahead
    git(shop, "fsck", "--strict")
    assert not (shop / ".git/shallow").exists()


async def test_commits_reach_the_repository_after_a_stop_and_unapproved_tests_stay_in_the_sandbox(gateway, shop):
    await gateway.start()
    await gateway.say(f"$ touch a{COMMIT} && touch done && sleep 60")
    await eventually(lambda: any((tree / "done").exists() for tree in trees(gateway)))
    await gateway.ask("/stop")
    await eventually(lambda: branches(shop))
    await gateway.kill()
    sandbox = {"mode": "off", "allowCommands": ["git"]}
    confined = {"testCommand": f"test ! -e {shop}", "sandbox": sandbox, "tools": {"ask": ["exec"]}}
    gateway.configure(agents=[MAIN | confined])
    await gateway.start()
    assert "tests passed" in await gateway.ask("$ git -c user.name=A -c user.email=a@b commit --allow-empty -m B")


async def test_children_share_the_tree_even_if_they_name_the_workspace(gateway, model, shop):
    gateway.configure(agents=[MAIN, {"id": "worker", "workspace": "shop"}])
    model.script = lambda seen: "ANNOUNCE_SKIP" if is_child(seen) and seen.results else obey(seen)
    await gateway.start()
    shown = await gateway.ask(use("sessions_spawn", task=use("write", path="plan.md", content="THE PLAN")))
    assert "Nothing is committed yet: 1 file" in shown
    shown = await gateway.ask(use("sessions_spawn", agentId="worker", label="job", task="$ touch done" + COMMIT))
    assert shown.count("2 files changed, 1 insertion(+) · tests passed") == 1
    assert not (shop / "done").exists() and len(trees(gateway)) == 1

    [(child,)] = gateway.query("select child_key from task where label = 'job'")
    assert (
        "· tests passed" in (await gateway.ask(use("sessions_send", sessionKey=child, message="Sure?"))).split("\n")[-1]
    )

    await gateway.ask("/handoff")
    assert f"branch `{branches(shop)[0]}`" in gateway.query("select text from handoff")[0][0]
    for path, problem in (("../tree.json", "outside"), (".env", "off limits"), ("no such.md", "No such file")):
        assert problem in await gateway.ask(f"/pickup {path}")
    assert "fresh side session" in await gateway.ask("/pickup plan.md")
    assert "done" in await gateway.ask("$ ls")
    assert "THE PLAN" in model.requests[-1].text and "sessions_spawn {" not in model.requests[-1].text


@pytest.mark.parametrize("review", ["true", "echo bad > app.txt" + COMMIT])
async def test_a_review_that_says_nothing_leaves_the_result(gateway, model, shop, review):
    def send(seen):
        return call("sessions_send", sessionKey=last_result(seen)["childSessionKey"], message="Check", timeoutSeconds=0)

    parent = steps(call("sessions_spawn", task="Build", label="job"), send, "NO_REPLY")
    build = steps(call("exec", command="touch new" + COMMIT), "TASK_BLOCKED: no database")
    child = by_words({"Check": steps(call("exec", command=review), "REPLY_SKIP"), "": build})
    model.script = lambda seen: (child if is_child(seen) else parent)(seen)
    await gateway.start()
    shown = await gateway.ask("go")
    assert shown.startswith("**job** (main): blocked\n\nno database\n\n")
    assert re.findall(r"tests (\w+)", shown) == ["passed"] + ["failed"] * (review != "true")


async def test_a_branch_is_not_a_steps_result(gateway, model, shop):
    tasks = [{"task": "$ touch new" + COMMIT}, {"task": "Go on from {previous}"}]
    model.script = lambda seen: "ANNOUNCE_SKIP" if is_child(seen) and seen.results else obey(seen)
    await gateway.start()
    assert "tests passed" in await gateway.ask(use("agent_spawn", tasks=tasks, mode="chain"))
    assert "no result" in [*filter(is_child, model.requests)][-1].last_user


async def test_an_audience_sees_neither_anothers_tree_nor_its_commits(gateway, shop, telegram):
    everybody = [{"agentId": "main", "match": {"channel": "telegram"}}]
    gateway.configure(telegram, channel=OPEN, agents=[MAIN | {"tools": {"ownerOnly": []}}], bindings=everybody)
    await gateway.start(telegram)
    await gateway.ask("$ echo PRIVATE > notes" + COMMIT)
    [tree], ada = trees(gateway), telegram.person("Ada")
    look = f"$ cat app.txt notes {tree}/notes; git cat-file --batch-all-objects --batch | grep -a PRIV"
    shown = await ask(gateway, telegram, telegram.dm(ada), ada, look)
    assert "good" in shown and "PRIVATE" not in shown


async def test_the_gateways_git_obeys_nothing_in_a_tree(gateway, shop):
    await gateway.start()
    await gateway.ask("$ echo '* filter=f diff=f' > .gitattributes" + COMMIT)
    [tree], mark = trees(gateway), gateway.folder / "obeyed"
    (tree / "app.txt").write_text("good too\n")
    git(tree, "commit", "-qam", "More")
    for key in ("core.fsmonitor", "filter.f.clean", "diff.f.textconv", "uploadpack.packObjectsHook"):
        git(tree, "config", key, f"touch {mark}")
    (tree / "app.txt").write_text("good two\n")
    await gateway.ask("/handoff")
    os.utime(tree.with_name("tree.json"), (0, 0))
    assert "This tree stays" in await gateway.cli("prune", "--older-than", "1d", "--yes")
    assert git(shop, "show", f"{branches(shop)[0]}:app.txt") == "good too" and not mark.exists()


async def test_a_folder_that_is_no_repository_and_one_without_commits(gateway, shop):
    shutil.rmtree(shop / ".git")
    repository(gateway.folder, {})  # a repository above it is not the workspace's
    await gateway.start()
    assert "not a git repository" in await gateway.ask("hi")
    repository(shop, {})
    assert "1 file changed, 1 insertion(+) · tests passed" in await gateway.ask("$ echo good > app.txt" + COMMIT)
    assert git(shop, "ls-tree", "--name-only", *branches(shop)) == "app.txt"


async def test_prune_keeps_branches_and_every_kind_of_unsaved_work(gateway, shop):
    unsaved = (
        "touch untracked",
        "echo x > app.txt",
        "echo x > app.txt && git stash",
        f"git checkout -qb side && touch x{COMMIT} && git checkout -q -",
        "git update-index --assume-unchanged app.txt && echo x > app.txt",
        f"git init -q in && git -C in commit -q --allow-empty -m In{COMMIT}",
    )
    await gateway.start()
    for command in (*unsaved, "true", "touch saved" + COMMIT):
        await gateway.ask("/new")
        await gateway.ask(f"$ {command}")
    names = branches(shop)
    git(shop, "branch", "-D", *(name for name in names if "saved" in git(shop, "ls-tree", name)))
    assert "stays" not in await gateway.cli("prune", "--older-than", "1d", "--yes") and len(trees(gateway)) == 8
    for tree in trees(gateway):
        os.utime(tree.with_name("tree.json"), (0, 0))
    await gateway.cli("prune", "--older-than", "1d", "--dry-run")
    assert len(trees(gateway)) == 8
    assert (await gateway.cli("prune", "--older-than", "1d", "--yes")).count("This tree stays") == len(unsaved)
    assert len(trees(gateway)) == len(unsaved) and branches(shop) == names


async def test_a_follow_up_after_pruning_goes_on_with_the_branch_until_that_is_merged(gateway, model, shop):
    async def prune():
        os.utime(trees(gateway)[0].with_name("tree.json"), (0, 0))
        for _ in range(2):
            assert "stays" not in await gateway.cli("prune", "--older-than", "1d", "--yes") and not trees(gateway)

    await gateway.start()
    await gateway.ask("$ echo Spaces. > CLAUDE.md" + COMMIT)
    [branch] = branches(shop)
    await prune()
    assert f"`{branch}` · 2 files changed" in await gateway.ask("$ git diff --stat main && touch two" + COMMIT)
    assert "Indent with tabs." in model.requests[-1].system

    git(shop, "merge", "-q", "--no-ff", "-m", "Merge", branch)
    await prune()
    assert f"`{branch}-2` · 1 file changed" in await gateway.ask("$ touch three" + COMMIT)


async def test_unsaved_work_survives_forget_and_a_restore(gateway, shop):
    await gateway.start()
    await gateway.ask(f"$ echo aardvark > one{COMMIT} && echo aardvark > two")
    await gateway.ask(re.search(r"/forget confirm \w+", await gateway.ask("/forget aardvark"))[0])
    await gateway.cli("backup", str(backup := gateway.folder / "backup.tar.gz"))
    await gateway.kill()
    shutil.rmtree(gateway.folder / ".baton")
    await gateway.cli("restore", str(backup), "--yes")
    await gateway.start()
    assert "2 files changed, 2 insertions(+) · tests passed" in await gateway.ask("$ true" + COMMIT)


async def test_a_job_that_changes_nothing_leaves_no_tree(gateway, model, shop):
    model.script = steps(call("exec", command="cat app.txt"), "NO_REPLY")
    gateway.configure(agents=[MAIN], cron=[{"id": "look", "every": "1d", "message": "Look"}])
    await gateway.start()
    await gateway.cli("cron", "run", "look")
    await eventually(lambda: any("good" in result for seen in model.requests for result in seen.results))
    await eventually(lambda: not trees(gateway))


async def test_a_pull_request_is_exactly_what_the_owner_approved(gateway, model, shop, tmp_path):
    async with GitHub(tmp_path / "github") as github:
        gateway.configure(agents=[MAIN], github=github.settings())
        git(shop, "checkout", "-qb", "not-at-origin")
        await gateway.start()
        request = use("pull_request", title="Add one", body="Why")

        async def answer(command, meanwhile=lambda: None):
            del gateway.terminal.shown[:]
            await gateway.say(request)
            question = await gateway.sees("needs approval")
            meanwhile()
            return question, await gateway.ask(command)

        assert "no commits" in await gateway.ask(request)
        await gateway.ask("$ touch one" + COMMIT)
        assert "no remote named origin" in await gateway.ask(request)
        github.host(shop)
        [tree], [branch] = trees(gateway), branches(shop)
        question, _ = await answer("/deny")
        assert all(words in question for words in (branch, "acme/shop", "Add one", "1 file changed", "tests passed"))
        _, shown = await answer("/approve", lambda: git(tree, "commit", "-q", "--allow-empty", "-m", "Slipped in"))
        assert "has changed" in shown and branches(github.bare) == []

        _, shown = await answer("/approve session")
        assert "https://github.com/acme/shop/pull/1" in shown
        await gateway.ask("$ git commit -q --allow-empty --amend -m Better; env; cat .git/config")
        _, shown = await answer("/approve")
        assert "https://github.com/acme/shop/pull/1" in shown
        assert git(github.bare, "rev-parse", branch) == git(tree, "rev-parse", "HEAD")
        assert [(each["title"], each["body"], each["head"], each["base"]) for each in github.pulls] == [
            ("Add one", "Why", branch, "main")
        ]
        assert "[secret]" not in model.requests[-1].text and github.token not in (shop / ".git/config").read_text()

        git(github.bare, "branch", "-f", branch, theirs := git(github.bare, "commit-tree", "-m", "X", "main^{tree}"))
        _, shown = await answer("/approve")
        assert "Nothing was pushed" in shown and git(github.bare, "rev-parse", branch) == theirs


async def test_rules_are_read_in_any_encoding_and_through_a_link(gateway, model, shop):
    (shop / "rules.txt").write_bytes("Règle : des tabulations.\n".encode("utf-16"))
    (shop / "AGENTS.md").symlink_to("rules.txt")
    git(shop, "add", ".")
    git(shop, "commit", "-qm", "Rules")
    await gateway.start()
    await gateway.ask("hi")
    assert "# AGENTS.md\nRègle : des tabulations.\n" in model.requests[-1].system


async def test_without_a_test_command_the_result_says_so(gateway, shop):
    gateway.configure(agents=[MAIN | {"testCommand": None}])
    await gateway.start()
    assert (await gateway.ask("$ touch one" + COMMIT)).endswith("not tested, as there is no testCommand")


async def test_hidden_files_are_neither_changed_by_a_commit_nor_masked_in_the_tests(gateway, shop):
    (shop / ".env.production").write_text("good\n")
    git(shop, "add", "-A")
    git(shop, "commit", "-qm", "Settings")
    gateway.configure(agents=[MAIN | {"testCommand": "grep -q good .env.production"}])
    await gateway.start()
    shown = await gateway.ask("$ cat .env.production; git status -s; touch one" + COMMIT)
    assert "good" not in shown and shown.endswith("1 file changed, 0 insertions(+), 0 deletions(-) · tests passed")


async def test_a_repositorys_templates_and_its_memory_and_scratch_folders_are_ordinary(gateway, shop):
    for name in (".env.example", "memory/cache.py", "scratch/draft.py"):
        (shop / name).parent.mkdir(exist_ok=True)
        (shop / name).write_text("COMMITTED\n")
    git(shop, "add", "-A")
    git(shop, "commit", "-qm", "More")
    await gateway.start()
    await gateway.ask(use("memory_write", text="The owner likes plums."))
    assert "plums" in await gateway.ask(use("read", path="memory/MEMORY.md"))
    found = await gateway.ask(use("grep", pattern="COMMITTED"))
    assert all(name in found for name in (".env.example", "memory/cache.py", "scratch/draft.py"))
    for name in (".env.example", "memory/cache.py", "memory/new.py", "scratch/draft.py", "scratch/private"):
        await gateway.ask(use("write", path=name, content="NEW\n"))
    assert "NEW\nNEW" in await gateway.ask("$ cat .env.example $SCRATCH/private" + COMMIT)
    changed = git(shop, "diff", "--name-only", "main", *branches(shop)).split()
    assert changed == [".env.example", "memory/cache.py", "memory/new.py", "scratch/draft.py"]


async def test_no_branch_can_replace_the_gateways_own_files(gateway, shop):
    repository(gateway.folder, {"app.txt": "good\n"})
    gateway.configure(agents=[MAIN | {"workspace": "."}])
    await gateway.start()
    for command in ("touch agents.yaml", "touch .env", "mkdir .baton; touch .baton/baton.db", "ln -s /tmp .baton"):
        shown = await gateway.ask(f"$ git reset -q --hard main; {command}; git add -f . && git commit -qm A; rm .env")
        assert "which is Baton's own" in shown and branches(gateway.folder) == []
    os.utime(trees(gateway)[0].with_name("tree.json"), (0, 0))
    assert "Baton's own" in await gateway.cli("prune", "--older-than", "1d", "--yes", status=1)
    assert "tests passed" in await gateway.ask("$ git reset -q --hard main; echo more >> app.txt" + COMMIT)
