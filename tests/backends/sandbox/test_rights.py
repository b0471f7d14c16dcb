"""The owner's runs and a guest's, in one group's session."""

from dataclasses import replace

import pytest

from gateway.agent.tool import ToolError
from gateway.tools import files

pytestmark = pytest.mark.usefixtures("bubblewrap")


@pytest.fixture
def both(gateway):
    gateway.configure()
    owner, guest = (gateway.session(role=role, in_group=True) for role in ("owner", "guest"))
    private, shut = owner.folders.memory.with_name("private"), owner.folders.memory / "MEMORY.md"
    narrowed = replace(owner.folders, workspace=private, read_only=(shut,))
    guest.context.workspace.folders = guest.context.caller.folders = narrowed
    return owner, guest


async def test_a_read_only_memory_file_is_the_owners_alone(both):
    owner, guest = both
    attempts = ("echo x > $MEMORY/MEMORY.md", "mkdir $MEMORY/MEMORY.md", "touch x; mv x $MEMORY/MEMORY.md")
    await guest.refused(*attempts)
    id = await guest.start("echo up; until echo x > $MEMORY/MEMORY.md; do sleep 0.01; done 2>/dev/null")
    await owner.call(files.write, path="memory/MEMORY.md", content="one\n")
    await owner.ok("echo two >> $MEMORY/MEMORY.md")
    await guest.refused(*attempts, *(f"{how} $MEMORY/MEMORY.md $MEMORY/a" for how in ("mv", "ln", "rm")))
    await guest.ok("ln -s $MEMORY/MEMORY.md link")
    for path in ("memory/MEMORY.md", "memory/memory.md", "link"):
        with pytest.raises(ToolError, match="system prompt"):
            await guest.call(files.write, path=path, content="x")
    await guest.call(files.write, path="memory/notes.md", content="x")
    assert await guest.ok("cat $MEMORY/MEMORY.md") == "one\ntwo"
    assert await guest.process("read", id=id, timeoutSeconds=0.01) == "[Running]"


async def test_a_guest_shares_neither_tmp_nor_servers_nor_workspace_with_the_owner(both):
    owner, guest = both
    server = "import socket, time; s = socket.create_server(('127.0.0.1', 8000)); print('up'); time.sleep(300)"
    await owner.start(f'touch /tmp/own own; python3 -c "{server}"')
    checks = ("test -e /tmp/own", f"test -e {owner.folders.workspace}/own", "exec 3<>/dev/tcp/127.0.0.1/8000")
    await guest.refused(*checks)
    await owner.ok(" && ".join(checks))
