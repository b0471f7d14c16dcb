import re

import pytest

from gateway.agent.models.entries import ToolCall
from gateway.config import ToolSettings
from gateway.tools.registry import TOOLS
from gateway.tools.tool import ToolContext, tool


def offered(session):
    return [schema.name for schema in session.toolset.schemas()]


async def test_a_group_shares_its_schemas_but_each_call_is_checked(new_session, home):
    layers = [ToolSettings(allow=["read", "write"], owner_only=["write"])]
    guest, owner = (new_session(layers=layers, role=role, in_group=True) for role in ("guest", "owner"))
    assert offered(guest) == offered(owner) == ["read", "write"]
    assert offered(new_session(layers=layers, role="guest")) == ["read"]
    assert "tools.ownerOnly" in await guest.error("write", path="a", content="")
    assert "needs approval" in await owner.error("write", path="a", content="")
    assert not (home / "a").exists()


async def test_an_unknown_tool_is_told_the_known_ones(new_session):
    session = new_session(layers=[ToolSettings(), ToolSettings(allow=["read", "grep"])])
    assert await session.error("cat") == "Unknown tool 'cat'. Available tools: read, grep."


@pytest.mark.parametrize("arguments", ["", " ", "null", "{}"])
async def test_empty_arguments_are_fine(session, arguments):
    result = await session.executor.call(ToolCall(id="7", name="list", arguments=arguments))
    assert (result.call_id, result.content) == ("7", "memory/\nscratch/")


def test_only_reading_is_repeatable(session):
    assert {name for name, tool in TOOLS.items() if not tool.repeatable} == {
        "write",
        "edit",
        "exec",
        "process",
        "browser",
    }


async def test_a_crash_is_an_error_result(session):
    @tool(group="fs")
    async def broken(context: ToolContext) -> str:
        raise KeyError(context.folders.workspace)

    session.toolset.tools["broken"] = broken
    assert "failed unexpectedly (KeyError)" in await session.error("broken")


async def test_long_output_is_redacted_cut_saved_and_the_same_each_time(session, put):
    put("log", "".join(f"hit {number} {session.secret} {'x' * 50}\n" for number in range(900)))
    result = await session.ok("grep", pattern="hit")
    assert len(result) <= session.context.workspace.page_chars
    assert result == await session.ok("grep", pattern="hit")
    (saved,) = session.folders.scratch.iterdir()
    assert saved.read_text().count("[secret]") == 900
    path = re.search(r"scratch/[\w.-]+", result)[0]
    assert await session.ok("read", path=path, offset=900) == f"log:900:hit 899 [secret] {'x' * 50}"
    assert session.written == []


async def test_long_output_is_still_given_when_it_cannot_be_saved(session, put):
    put(session.folders.scratch, "a file in the folder's place")
    put("log", f"{'x' * 50}\n" * 900)
    assert "could not be saved" in await session.ok("grep", pattern="x")


async def test_no_page_or_search_gives_part_of_a_secret(session, put):
    put("log", "x" * 3990 + session.secret + "\n")
    assert await session.ok("read", path="log", limit=1) == "x" * 3990 + "[secret]\n"
    assert await session.ok("grep", pattern=session.secret[:8]) == "No matches."
