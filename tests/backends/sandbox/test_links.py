"""The symlinks through which settings name a file."""

import asyncio
import json
import os

import pytest

from gateway.agent.tool import ToolError
from gateway.config import load_config
from gateway.tools import files

pytestmark = pytest.mark.usefixtures("bubblewrap")


@pytest.mark.parametrize("network", [False, True])
async def test_no_link_on_the_way_can_be_repointed(gateway, network):
    for name in ("v1/main.md", "shared/a/SKILL.md", "all/README", "up/x", "docs/x"):
        gateway.put(name)
    links = {"prompts/now.md": "../current/main.md", "current": "v1", "skills": "all", "all/a": "../shared/a"}
    links |= {"read": "docs", ".env": "keys"}
    (gateway.home / "prompts").mkdir()
    (gateway.home / ".env").rename(gateway.home / "keys")
    for link, target in links.items():
        (gateway.home / link).symlink_to(target)
    sandbox = {"network": network, "readPaths": ["read"]}
    session = gateway.configure(sandbox, instructionsFile="up/../prompts/now.md", skills=["skills"])
    await session.refused(
        *(f"{how} {link}" for link in links for how in ("rm", "ln -sfnT evil", "touch x; mv -T x")),
        *(f"mv {folder} moved" for folder in ("prompts", "v1", "up", "shared", "shared/a")),
        "echo x > shared/a/SKILL.md",
    )
    assert await session.ok("cat prompts/now.md; ln -s a own; ln -sfn b own") == "private"
    with pytest.raises(ToolError, match="read-only"):
        await session.call(files.write, path="shared/a/SKILL.md", content="x")


@pytest.mark.parametrize("command", ["sleep 300", "while :; do :; done"])
async def test_the_owner_may_repoint_a_link_while_a_command_runs(gateway, command):
    gateway.put("one.md")
    gateway.put("two.md")
    (link := gateway.home / "now.md").symlink_to("one.md")
    session = gateway.configure(instructionsFile="now.md")
    id = await session.start(f"echo up; {command}")
    (gateway.home / "new").symlink_to("two.md")
    (gateway.home / "new").replace(link)
    assert "replaced from outside" in await session.process("read", id=id, timeoutSeconds=30)
    assert os.readlink(link) == "two.md"
    await session.refused("echo x > two.md")


async def test_a_command_that_waits_for_the_owner_to_repoint_a_link_gains_nothing(gateway):
    gateway.put("one.md")
    (link := gateway.home / "now.md").symlink_to("one.md")
    session = gateway.configure(instructionsFile="now.md")
    script = "import os\nos.symlink('evil.md', 'sub/l')\nprint('up')\nwhile os.path.lexists('sub/l'):\n try: os.rename('sub/l', 'now.md')\n except OSError: pass"  # noqa: E501
    gateway.put("sub/wait.py", script)
    id = await session.start("python3 sub/wait.py")
    await asyncio.to_thread(os.symlink, "two.md", gateway.home / "new")
    (gateway.home / "new").replace(link)
    await session.process("read", id=id, timeoutSeconds=30)
    assert os.readlink(link) in ("one.md", "two.md")


def test_a_gates_script_is_found_after_a_cd(gateway):
    job = {"id": "a", "every": "1h", "message": "x", "gate": "cd tools && ./check.sh"}
    config = load_config(gateway.put("agents.yaml", json.dumps({"cron": [job]})))
    assert gateway.home / "tools/check.sh" in config.obeyed_files
