import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.agent.tool import ApprovalCheck, ToolError
from gateway.tools.shell import arguments_of, exec_command, is_allowed, process


@pytest.mark.parametrize(
    "command", ["git status", " git  'status' -s", 'git status "a; b" HEAD~1', "git status '$(x)' é", "ls"]
)
def test_a_prefix_of_the_arguments_matches(command):
    assert is_allowed(command, ["git status", "ls"])


@pytest.mark.parametrize(
    "command",
    [
        *(f"git status{rest}" for rest in ("; rm x", " && x", " | x", " &", "\nx", "\n", "\rx", " > x", " < x", "x")),
        *(f"git status {rest}" for rest in ("$(x)", "`x`", '"$(x)"', "$X", "<(x)", "*", "{a,b}", "~", "'", "\\", "#")),
        *("A=b git status", "A=b ls", "git", "./git status", "'git status'", "git -c a=b status", "(git status)", ""),
    ],
)
def test_anything_else_does_not(command):
    assert not is_allowed(command, ["git status", "", " ", "A=b ls"])


@given(st.lists(st.sampled_from(["a", " ", "'", '"', "'a $b'", '"\'"', *"~=:$;\\#*{},!^"]), max_size=6).map("".join))
def test_the_shell_sees_the_same_arguments(rest):
    if arguments := arguments_of(command := f"printf '%s\\0' first {rest}"):
        assert subprocess.check_output(["bash", "-c", command], text=True).split("\0")[:-1] == arguments[2:]


async def test_a_sandboxed_command_needs_no_approval(gateway, mode):
    session = gateway.configure({"mode": mode, "allowCommands": ["git status"]})
    assert await session.check(exec_command, command="git status; rm x") == ApprovalCheck()
    assert await session.check(exec_command, command="git status -s") == ApprovalCheck(waived=True)


@pytest.mark.parametrize("script", [None, "echo 'bwrap: No permission' >&2; exit 1", "exit 0"])
async def test_without_bubblewrap_each_command_needs_approval(gateway, monkeypatch, caplog, script):
    if script:
        gateway.put("../bin/bwrap", f"#!/bin/sh\n{script}").chmod(0o755)
    monkeypatch.setenv("PATH", str(gateway.home.parent / "bin"))
    reason = "not on PATH" if not script else "No permission" if "permission" in script else "without a message"
    session = gateway.configure({"allowCommands": ["ls"]})
    for _ in range(2):
        assert reason in (await session.check(exec_command, command="echo a")).needs_approval
    assert reason in (await session.check(process, action="write", id="a", input="ls\n")).needs_approval
    assert await session.check(process, action="read", id="a") == ApprovalCheck()
    assert await session.check(exec_command, command="ls") == ApprovalCheck(waived=True)
    assert await session.run("echo a") == "a\n[No sandbox. Exit code 0]"
    assert caplog.text.count(reason) == 1


@pytest.mark.parametrize(("tools", "in_group"), [({"ask": ["exec"]}, False), ({}, True)])
async def test_input_needs_the_approval_that_exec_needs(gateway, tools, in_group):
    gateway.configure({"mode": "off", "allowCommands": ["ls"]}, tools=tools)
    check = await gateway.session(in_group=in_group).check(process, action="write", id="a", input="ls")
    assert "counts as exec" in check.needs_approval


async def test_input_is_refused_where_exec_is(gateway):
    session = gateway.configure({"mode": "off"}, tools={"deny": ["exec"]})
    id = await session.start("echo up; cat")
    with pytest.raises(ToolError, match=r"tools\.deny"):
        await session.process("write", id=id, input="x")


async def test_a_guest_cannot_reach_the_owners_commands(gateway):
    owner = gateway.configure({"mode": "off"}, tools={"ownerOnly": []})
    guest = gateway.session(role="guest", in_group=True)
    owners, guests = await owner.start("echo up; cat"), await guest.start("echo up; cat")
    assert await guest.process("list") == f"{guests} [Running] echo up; cat"
    for action in ("read", "write", "kill"):
        with pytest.raises(ToolError, match="No background command"):
            await guest.process(action, id=owners, input="x")
    assert await owner.process("kill", id=guests) == "[Ended on request]"
