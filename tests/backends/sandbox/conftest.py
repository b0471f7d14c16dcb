import asyncio
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from gateway.backends.sandbox.shells import Shells
from gateway.config import load_config
from gateway.store.tables import RunRow, SessionRow
from gateway.tools.shell import exec_command, process
from tests.tool_contexts import ToolContexts


class Session:
    def __init__(self, contexts, key, role, in_group):
        audience = "group:slack:C1" if in_group else "owner"
        row = SessionRow(key=key, agent_id="main", kind="group", audience=audience)
        run = RunRow(session_id=row.session_id, session_key=key, audience=audience, sender="slack:U1", role=role)
        self.context = contexts.of(row, run)
        self.folders = self.context.folders

    async def call(self, tool, **arguments):
        return await tool.function(self.context, **tool.parse(json.dumps(arguments)))

    async def check(self, tool, **arguments):
        return await tool.check_approval(self.context, tool.parse(json.dumps(arguments)))

    async def run(self, command, **arguments):
        return (await self.call(exec_command, command=command, **arguments)).text

    async def ok(self, command):
        output, _, status = (await self.run(command)).rpartition("\n")
        assert status == "[Exit code 0]", f"{command}: {output}\n{status}"
        return output

    async def refused(self, *commands):
        lines = (f"if ({command}) 2>/dev/null; then echo {number}; fi" for number, command in enumerate(commands))
        assert [commands[int(number)] for number in (await self.ok("\n".join(lines))).split()] == []

    async def start(self, command):
        """Returns its id once it has printed something."""
        id = (await self.run(command, background=True)).split("Started as ")[1].split(".")[0]
        while (said := await self.process("read", id=id)) == "[Running]":
            pass
        assert said.endswith("[Running]"), said
        return id

    async def process(self, action, **arguments):
        return await self.call(process, action=action, **arguments)


class Gateway:
    """Its workspace holds the config and stateDir: the hardest layout to guard."""

    secret = "sk-0123456789-very-secret"

    def __init__(self, home):
        self.home = home
        self.contexts = None
        self.put(".env", f"KEY={self.secret}\n")

    def put(self, name, content="private\n"):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        return path

    def git(self, *arguments):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.home, text=True)

    def configure(self, sandbox=None, **agent):
        settings = {
            "models": {"m": {"model": "openai/m", "apiKey": "${KEY:-none-given}"}},
            "sandbox": sandbox or {},
            "agents": {"list": [{"id": "main", "model": "m", "workspace": ".", **agent}]},
        }
        config = load_config(self.put("agents.yaml", json.dumps(settings)))
        self.contexts = ToolContexts(config)
        self.shells = self.contexts.resources.get(Shells)
        return self.session()

    def session(self, key="one", role="owner", in_group=False):
        return Session(self.contexts, key, role, in_group)


@pytest.fixture
async def gateway(tmp_path):
    gateway = Gateway(tmp_path / "home")
    yield gateway
    if gateway.contexts:
        await gateway.contexts.close()


@pytest.fixture(params=["auto", "off"])
def mode(request):
    if request.param == "auto":
        request.getfixturevalue("bubblewrap")
    return request.param


class Tree:
    """A command whose processes leave its group, its session and its parent."""

    def __init__(self):
        self._seconds = f"300.{int.from_bytes(os.urandom(4))}"
        sleep = f"sleep {self._seconds}"
        self.command = f"trap '' TERM HUP; setsid {sleep} & (setsid {sleep} >/dev/null 2>&1 &); echo up; {sleep}; :"

    def alive(self):
        count = 0
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                count += path.read_bytes() == f"sleep\0{self._seconds}\0".encode()
            except OSError:
                continue
        return count

    async def reaches(self, count):
        async with asyncio.timeout(30):
            while self.alive() != count:
                await asyncio.sleep(0.01)


@pytest.fixture
def tree():
    if not Path("/proc/self").exists() or not shutil.which("setsid"):
        pytest.skip("needs /proc and setsid")
    return Tree()
