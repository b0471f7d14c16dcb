import asyncio
import os
import shlex
import socket

import pytest

from gateway.agent.tool import ToolError
from gateway.backends.workspace import read_only
from gateway.tools import files, search

pytestmark = pytest.mark.usefixtures("bubblewrap")

CONNECT = "exec 3<>/dev/tcp/127.0.0.1/{}"
SERVER = """
import socket, sys
server = socket.create_server(("127.0.0.1", 8000))
print("listening")
while True:
    with server.accept()[0] as client:
        client.sendall(sys.argv[1].encode())
"""


async def test_hidden_files_stay_hidden_and_in_place(gateway):
    outside = gateway.put("../outside")
    hidden = [gateway.put(name) for name in ("app/deep/.ENV.local", ".env.d/a", ".baton/audiences/guest/memory/a")]
    (gateway.home / "hard").hardlink_to(hidden[0])
    (gateway.home / "soft").symlink_to(".env")
    session = gateway.configure()
    await session.refused(
        f"grep -Rqs -e private -e {gateway.secret} -e apiKey .",
        f"test -e {outside}",
        "test -e .baton/baton.db",
        "test -e /etc/shadow",
        *(f"echo x > {name}" for name in (".env", "agents.yaml", "hard", ".baton/new", "../new", "/new", "/usr/new")),
        *(f"mv {name} moved" for name in (".env", "agents.yaml", ".baton", "app", "app/deep")),
    )
    assert {path.read_text() for path in hidden} == {"private\n"}


async def test_a_command_has_no_privileges_and_no_stray_descriptors(gateway):
    session = gateway.configure()
    assert (await session.ok("grep CapEff /proc/self/status")).split() == ["CapEff:", "0" * 16]
    assert (await session.ok("ls /proc/$$/fd; :")).split() == ["0", "1", "2"]
    await session.refused("test -w /proc/sys/kernel/core_pattern", "unshare -U true")


async def test_a_folder_that_is_closed_for_one_command_hides_nothing_from_the_search(gateway):
    gateway.put("app/.env")
    session = gateway.configure()
    await session.ok("chmod 111 app")
    await session.refused("chmod 755 app; grep -q private app/.env")


async def test_instructions_and_skills_are_read_only(gateway):
    gateway.put("prompts/deep/main.md", "Obey.")
    gateway.put("skills/a/SKILL.md")
    gateway.put("../more/b/run.sh", "echo skilled")
    (gateway.home / "hard").hardlink_to(gateway.home / "prompts/deep/main.md")
    session = gateway.configure(instructionsFile="prompts/deep/main.md", skills=["skills", "../more"])
    await session.refused(
        *(f"echo x > {name}" for name in ("prompts/deep/main.md", "hard", "skills/a/SKILL.md", "skills/new")),
        *(f"mv {name} moved" for name in ("prompts", "prompts/deep", "prompts/deep/main.md", "skills")),
    )
    assert await session.ok("cat prompts/deep/main.md; sh ../more/b/run.sh") == "Obey.skilled"
    await session.ok("touch a && ln a prompts/deep/b")  # One mount, so files move in and out freely.
    with pytest.raises(ToolError, match="read-only"):
        await session.call(files.write, path="skills/new/SKILL.md", content="x")


async def test_missing_protected_paths_cannot_be_made_and_leave_no_litter(gateway):
    gateway.put("later/skills/a")
    session = gateway.configure(skills=["later/skills"])
    for name in ("later/skills/a", ".env"):
        (gateway.home / name).unlink()
    os.removedirs(gateway.home / "later/skills")
    await session.refused("mkdir -p later/skills/a", "echo A=1 > .env", "rm -r later")
    assert sorted(os.listdir(gateway.home)) == [".baton", "agents.yaml"]


async def test_batons_own_code_is_read_only(gateway):
    session = gateway.configure(workspace=str(read_only.CHECKOUT / "gateway/sandbox"))
    await session.refused("test -w .", "test -w keeper.py")


async def test_a_folder_that_settings_name_cannot_be_swapped_for_a_link(gateway):
    gateway.put("vendor/docs/a")
    session = gateway.configure({"readPaths": ["vendor/docs"]})
    await session.refused("mv vendor moved", "mv vendor/docs moved", "touch vendor/docs/b")


async def test_read_paths(gateway):
    gateway.put("../tools/a", "shown")
    gateway.put("../tools/.env")
    session = gateway.configure({"readPaths": [".."]}, workspace="work")
    assert await session.ok("touch mine; cat ../../tools/a") == "shown"
    await session.refused("touch ../../tools/b", f"grep -rqs -e private -e {gateway.secret} -e apiKey ../..")
    await session.refused("test -e ../.baton/baton.db")


async def test_a_missing_read_path_is_named(gateway):
    with pytest.raises(ToolError, match=r"readPaths names .*absent"):
        await gateway.configure({"readPaths": ["absent"]}).run("true")


async def test_a_read_only_workspace(gateway):
    gateway.put("a", "shown")
    session = gateway.configure({"workspaceAccess": "ro"})
    await session.refused("touch b", "rm a")
    await session.ok("cp a $SCRATCH && cp a $MEMORY")
    for path in ("a", "scratch/a", "memory/a"):
        assert (await session.call(files.read, path=path)).text == "shown"
    await session.call(files.write, path="scratch/b", content="x")
    with pytest.raises(ToolError, match="workspaceAccess is ro"):
        await session.call(files.edit, path="a", old="shown", new="x")


async def test_no_workspace(gateway):
    path = gateway.put("a")
    session = gateway.configure({"workspaceAccess": "none"})
    await session.refused(f"test -e {path}")
    await session.ok("echo made > b")
    assert (await session.call(files.read, path="scratch/b")).text == "made\n"
    assert await session.call(search.list_files) == "memory/\nscratch/"
    assert await session.call(search.grep, pattern="private") == "No matches."
    for name in ("a", str(path), "scratch/../a"):
        with pytest.raises(ToolError, match="workspaceAccess is none"):
            await session.call(files.read, path=name)


async def test_scratch_and_tmp_belong_to_one_session(gateway):
    one, two = gateway.configure(workspace=None), gateway.session("two")
    await one.ok("touch shared $SCRATCH/a /tmp/a")
    await one.ok("test -e /tmp/a")
    await two.ok("test -e shared")
    await two.refused("test -e /tmp/a", f"test -e {one.folders.scratch}")
    await gateway.shells.close()
    assert {*one.folders.scratch.parent.iterdir()} == {one.folders.scratch, two.folders.scratch}


@pytest.mark.parametrize("network", [False, True])
async def test_the_hosts_network_only_when_it_is_on(gateway, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        said = await gateway.configure({"network": network}).run(CONNECT.format(server.getsockname()[1]))
    assert said == "[Exit code 0]" if network else "refused" in said


async def test_each_session_has_one_loopback(gateway):
    sessions = {"one": gateway.configure(), "two": gateway.session("two")}
    await asyncio.gather(*(each.start(f"python3 -c {shlex.quote(SERVER)} {name}") for name, each in sessions.items()))
    for name, session in sessions.items():
        assert await session.ok(CONNECT.format(8000) + "; cat <&3") == name


async def test_replacing_a_hidden_file_on_the_host_ends_the_command(gateway):
    session = gateway.configure()
    id = await session.start("echo up; sleep 300")
    gateway.put("new").replace(gateway.home / ".env")
    assert "replaced from outside" in await session.process("read", id=id, timeoutSeconds=30)
