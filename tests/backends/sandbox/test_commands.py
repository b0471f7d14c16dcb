import asyncio
import os
import sys
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.agent.tool import ToolError
from gateway.backends.sandbox import limits
from gateway.backends.sandbox.command import OutputBuffer
from gateway.backends.workspace.read_only import CHECKOUT
from gateway.tools.shell import exec_command

GATEWAY = """
import asyncio, pathlib, sys
from tests.backends.sandbox.conftest import Gateway
asyncio.run(Gateway(pathlib.Path(sys.argv[1])).configure({"mode": sys.argv[2]}).run(sys.argv[3]))
"""


async def test_output_and_exit_code(gateway, mode):
    session = gateway.configure({"mode": mode})
    said = await session.run(r"cat; echo out; printf '\033[31merr\033[0m \377\n' >/dev/stderr; yes | head -1; exit 3")
    assert said == "out\nerr �\ny\n[Exit code 3]"
    assert await session.run("kill -9 $$") == "[Exit code 137]"


async def test_the_environment_is_clean(gateway, mode, monkeypatch):
    monkeypatch.setenv("OTHER_TOKEN", "of-the-host")
    monkeypatch.setenv("KEY", gateway.secret)
    session = gateway.configure({"mode": mode, "env": {"GREETING": "a b", "UNSET": None}})
    seen = await session.ok(r"env; tr '\0' '\n' < /proc/$PPID/environ")
    assert "GREETING=a b" in seen
    assert not any(name in seen for name in ("OTHER_TOKEN", "KEY=", "UNSET"))


async def test_changed_files_are_reported(gateway, mode):
    for name in ("same", "edited", "gone"):
        gateway.put(name)
    command = "mkdir new __pycache__; touch new/a __pycache__/b $SCRATCH/c; echo x >> edited; rm gone; cat same"
    output = await gateway.configure({"mode": mode}).call(exec_command, command=command)
    assert output.files_written == ("edited", "gone", "new/a")


@pytest.mark.parametrize("how", ["kill", "release", "close", "cancel"])
async def test_the_whole_tree_ends(gateway, mode, tree, how):
    session = gateway.configure({"mode": mode})
    if how == "cancel":
        call = asyncio.create_task(session.run(tree.command))
        await tree.reaches(3)
        call.cancel()
        await asyncio.wait([call])
    else:
        id = await session.start(tree.command)
        await tree.reaches(3)
        if how == "kill":
            assert await session.process("kill", id=id) == "[Ended on request]"
        else:
            await (gateway.shells.release("one") if how == "release" else gateway.shells.close())
    assert tree.alive() == 0


async def test_nothing_outlives_its_command_or_its_time(gateway, mode, tree):
    session = gateway.configure({"mode": mode})
    assert (await session.run(tree.command, timeoutSeconds=0.2)).endswith("[Ended at its time limit of 0.2 s]")
    assert tree.alive() == 0
    await session.ok(f"({tree.command}) & sleep 0.1")
    assert tree.alive() == 0


async def test_the_tree_ends_when_the_gateway_is_killed(gateway, mode, tree):
    arguments = (sys.executable, "-c", GATEWAY, gateway.home, mode, tree.command)
    other = await asyncio.create_subprocess_exec(*arguments, cwd=CHECKOUT)
    try:
        await tree.reaches(3)
    finally:
        other.kill()
        await other.wait()
    await tree.reaches(0)


async def test_cancelling_at_any_moment_leaves_nothing_open(gateway, mode):
    session = gateway.configure({"mode": mode})
    await session.ok("true")
    before = len(os.listdir("/dev/fd"))
    for delay in (0, 0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064):
        call = asyncio.create_task(session.run("sleep 300"))
        await asyncio.sleep(delay)
        call.cancel()
        await asyncio.wait([call])
    await session.ok("true")
    assert len(os.listdir("/dev/fd")) <= before


@pytest.mark.parametrize(
    ("limit", "value", "command", "reason"),
    [
        ("MEMORY_BYTES", 20 * 1024**2, "python3 -c 'a = b\"x\" * 30_000_000; input()'", "more than 20 MiB"),
        ("PROCESSES", 10, "for i in {1..12}; do sleep 300 & done; wait", "more than 10 processes"),
        ("OUTPUT_BYTES", 2_000_000, "yes", "more than 2 MB"),
    ],
)
async def test_limits(gateway, mode, monkeypatch, limit, value, command, reason):
    monkeypatch.setattr(limits, limit, value)
    said = await gateway.configure({"mode": mode}).run(f"sleep 300 | {command}", timeoutSeconds=30)
    assert reason in said.splitlines()[-1]
    assert len(said) < limits.KEPT_CHARS + 200


async def test_a_background_command_is_listed_written_to_and_read(gateway, mode):
    session = gateway.configure({"mode": mode})
    assert await session.process("list") == "No background commands."
    id = await session.start("echo up; cat")
    assert await session.process("list") == f"{id} [Running] echo up; cat"
    assert await session.process("write", id=id, input="é\n", eof=True, timeoutSeconds=30) == "é\n[Exit code 0]"
    assert await session.process("read", id=id) == "[Exit code 0]"
    with pytest.raises(ToolError, match="input is closed"):
        await session.process("write", id=id, input="late")
    with pytest.raises(ToolError, match="No background command"):
        await gateway.session("two").process("read", id=id)


async def test_the_number_of_background_commands_is_limited(gateway, monkeypatch):
    monkeypatch.setattr(limits, "BACKGROUND_PER_SESSION", 1)
    monkeypatch.setattr(limits, "BACKGROUND_IN_ALL", 2)
    session = gateway.configure({"mode": "off"})
    id = await session.start("echo up; cat")
    with pytest.raises(ToolError, match="A session can have 1"):
        await session.start("echo up; cat")
    await gateway.session("two").start("echo up; cat")
    with pytest.raises(ToolError, match="limit of 2"):
        await gateway.session("three").start("echo up; cat")
    await session.process("kill", id=id)
    await session.start("echo up; cat")


async def test_bad_input(gateway):
    session = gateway.configure({"mode": "off"})
    for command, seconds, cause in [(" ", 1, "empty"), ("a\0", 1, "NUL"), ("a" * 200_000, 1, "long"), ("a", 0, "than")]:
        with pytest.raises(ToolError, match=cause):
            await session.run(command, timeoutSeconds=seconds)


@given(st.lists(st.integers(0, 30), max_size=6))
def test_no_read_splits_a_secret_or_a_character(cuts):
    data, unread = "é sk-very-secret sk-other é".encode(), OutputBuffer(["sk-very-secret"])
    edges, said = [0, *sorted(cuts), len(data)], ""
    for start, end in pairwise(edges):
        unread.add(data[start:end])
        said += unread.take(final=False)
    assert said + unread.take(final=True) == "é [secret] sk-other é"


def test_no_cut_leaves_half_a_secret():
    unread, half = OutputBuffer(["ABCDEF"]), limits.KEPT_CHARS // 2
    unread.add(b"." * (half - 3) + b"ABCDEF" * 2 + b"." * (half - 3))
    assert unread.take(final=True).strip(".") == "\n[18 characters were not kept]\n"
