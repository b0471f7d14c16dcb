"""The team that `baton init --team` writes, through the real process, real git and the real sandbox."""

import re
import subprocess
import sys

import pytest

from gateway.cli.setup import team
from tests.loopback.github import GitHub, branches, git, repository
from tests.loopback.platform import eventually
from tests.process.scripts import agent_of, ask, call, steps

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("bubblewrap")]

FILES = {"prices.txt": "tea 1\n", "Makefile": "test:\n\ttest $$(wc -l < prices.txt) = 2\n", "AGENTS.md": "Use euros.\n"}


def item_in(seen):
    return re.search(r"Add (\w+)", seen.text)[1]


def plan(seen):
    tasks = [{"agentId": name, "task": f"Add {item_in(seen)}. {{previous}}"} for name in ("scout", "planner", "worker")]
    return call("agent_spawn", tasks=tasks, mode="chain")


def work(seen):
    """The first command stands for a commit that is cut off with git's lock held."""
    if not seen.results:
        return call("exec", command=f"echo {item_in(seen)} 2 >> prices.txt && touch .git/index.lock && sleep 600")
    return call("exec", command="git commit -qam 'Add an item'") if len(seen.results) == 1 else "Added."


def lead(seen):
    if "Publish" in seen.last_user:
        return seen.results[-1] if seen.results else call("pull_request", title="Add soup")
    return steps(lambda seen: "Done." if "has ended" in seen.last_user else plan(seen), "It is under way.")(seen)


@pytest.fixture
async def github(tmp_path_factory):
    async with GitHub(tmp_path_factory.mktemp("github")) as server:
        yield server


async def test_two_people_change_one_file_at_once_across_a_kill(baton, model, slack, github):
    shop, people = repository(baton.folder, FILES), {"cake": slack.person("Ada"), "soup": slack.person("Bob")}
    server = ("--model=openai/fake", f"--api-base={model.url}/v1", f"--api-key={model.key}", "--no-check")
    bot = (f"--slack-bot-token={slack.bot_token}", f"--slack-app-token={slack.app_token}")
    group, owner = slack.group(), slack.person("Olive")
    github.host(shop)
    more = (f"--slack-api-url={slack.settings()['apiUrl']}", f"--owner=slack:{owner.id}")
    await baton.cli("init", "--team", *server, *bot, *more)
    with (shop / ".env").open("a") as file:
        file.write(f"GITHUB_TOKEN={github.token}\n")
    with (shop / "agents.yaml").open("a") as file:
        file.write(f"  apiUrl: {github.url}\n")
        file.write(f"members: [{', '.join(f'slack:{person.id}' for person in people.values())}]\n")
        file.write("web: {enabled: false}\n")
    scripts = {"main": lead, "scout": steps("See prices.txt"), "planner": steps("Append a line"), "worker": work}
    model.script = lambda seen: scripts[agent_of(seen)](seen)
    await baton.start(slack)
    await ask(baton, slack, group, owner, "/allow")
    threads = {item: await slack.thread(group, person, "About the menu") for item, person in people.items()}
    for item, person in people.items():
        await slack.say(threads[item], person, f"Add {item}", mention=True)
    await eventually(lambda: len([*shop.glob(".baton/audiences/*/main/trees/*/work/.git/index.lock")]) == 2, 60)
    await baton.restart()

    for item, thread in threads.items():
        text = (await slack.wait_for(thread, "1 file changed, 1 insertion(+) · tests passed", timeout=60)).text
        [branch] = (name for name in branches(shop) if name in text)
        assert git(shop, "show", f"{branch}:prices.txt") == f"tea 1\n{item} 2" and "not committed" not in text
        assert git(shop, "rev-list", "--count", f"main..{branch}") == "1"
    assert len(branches(shop)) == 2 and git(shop, "branch", "--show-current") == "main"
    assert set(git(shop, "status", "--porcelain").split()) == {"??", ".gitignore", "agents.yaml", "baton.log"}
    assert all(seen.system.count("Use euros.") == 1 for seen in model.requests)

    await slack.say(threads["soup"], people["soup"], "Publish it", mention=True)
    question = await slack.wait_for(slack.dm(owner), "needs approval")
    assert branches(github.bare) == []
    await slack.press(question, owner, "Allow once")
    await slack.wait_for(threads["soup"], "https://github.com/acme/shop/pull/1")
    assert git(github.bare, "show", f"{github.pulls[0]['head']}:prices.txt") == "tea 1\nsoup 2"


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"pyproject.toml": "[tool.pytest.ini_options]"}, "testCommand: python3 -m pytest"),
        ({"requirements-dev.txt": "pytest>=8"}, "testCommand: python3 -m pytest"),
        ({"tests/unit/test_a.py": "def test_a(): ..."}, "testCommand: python3 -m pytest"),
        ({"manage.py": "import django", "test_a.py": "import unittest"}, "testCommand: python3 manage.py test"),
        ({"test_a.py": "import unittest"}, "testCommand: python3 -m unittest"),
        ({"pyproject.toml": "[project]"}, "# testCommand: make test"),
    ],
)
def test_a_python_projects_tests_are_found(tmp_path, files, command):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert f"  {command} #" in team.as_yaml(tmp_path, tmp_path)


async def test_a_python_project_with_its_own_env_and_venv_works_as_init_leaves_it(baton, model, telegram, owner):
    test = "import unittest, installed, shop\nclass T(unittest.TestCase):\n  def test(self): assert shop.CACHED\n"
    for folder in ("src/shop", "tests"):
        (baton.folder / folder).mkdir(parents=True)
    files = {"src/shop/__init__.py": "CACHED = False\n", "tests/test_shop.py": test, ".gitignore": ".env\n.venv\n"}
    shop = repository(baton.folder, files)
    (shop / ".env").write_text("not Baton's, nor in its format\n")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", shop / ".venv"], check=True)
    (next(shop.glob(".venv/lib/*/site-packages")) / "installed.py").touch()
    server = ("--model=openai/fake", f"--api-base={model.url}/v1", f"--api-key={model.key}", "--no-check")
    bot = (f"--telegram-token={telegram.token}", f"--telegram-api-url={telegram.settings()['apiUrl']}")
    await baton.cli("init", "--team", *server, *bot, f"--owner=telegram:{owner.id}")
    with (shop / ".baton/agents.yaml").open("a") as file:
        file.write("web: {enabled: false}\n")
    change = "echo 'CACHED = True' > src/shop/__init__.py && git commit -qam Cache"
    model.script = steps(call("exec", command=change), "Done.")
    await baton.start(telegram)
    await telegram.say(telegram.dm(owner), owner, "Add caching")
    assert (await telegram.wait_for(telegram.dm(owner), "Branch", 60)).text.endswith("tests passed")
