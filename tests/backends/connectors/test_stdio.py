import asyncio
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gateway.agent.tool import ToolError


async def test_a_published_server(connect):
    hub = connect({"time": {"command": str(Path(sys.executable).with_name("mcp-server-time"))}}, first_turn=60)
    tools = await hub.tools()
    assert list(tools) == ["time__convert_time", "time__get_current_time"]
    assert all(tool.group == "mcp" and tool.repeatable for tool in tools.values())
    assert tools["time__get_current_time"].schema.parameters["properties"]["timezone"]["type"] == "string"

    answer = await hub.json("time__convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
    assert "T21:00:00+09:00" in answer["target"]["datetime"]
    with pytest.raises(ToolError, match="Mars/Olympus"):
        await hub.call("time__get_current_time", timezone="Mars/Olympus")
    with pytest.raises(ToolError, match=r"missing argument timezone\. Use time__get_current_time\(timezone\)"):
        await hub.call("time__get_current_time")
    assert await hub.connectors.check("time") is None


def test_the_sdk_is_not_imported_until_a_server_is_needed():
    code = "import sys, gateway.backends.connectors, gateway.tools.skills; assert not {'mcp', 'PIL'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_a_server_starts_once_and_only_for_an_agent_that_lists_it(connect, stdio):
    hub = connect({"own": stdio()})
    assert await hub.connectors.servers_for(hub.config.agent_by_id["plain"]) == []
    assert hub.starts == []
    lists = await asyncio.gather(*(hub.tools() for _ in range(5)))
    assert all(tools == lists[0] for tools in lists)
    assert len(hub.starts) == 1
    assert [name for name, tool in lists[0].items() if tool.repeatable] == ["own__about", "own__echo"]


async def test_arguments_arrive_unchanged(connect, stdio):
    arguments = {"context": 1, "name": None, "call": [], "self": "é", "timeout": 5, "a-b": {"c": 1.5}}
    assert await connect({"own": stdio()}).json("own__odd_name", **arguments) == arguments


async def test_environment_folder_and_stderr(connect, stdio, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-servers")
    hub = connect({"own": stdio(env={"COLOUR": "red", "UNSET": None})})
    about = await hub.json("own__about")
    assert about["cwd"] == str(hub.home)
    assert about["env"]["COLOUR"] == "red"
    assert not {"OPENAI_API_KEY", "UNSET", "PYTEST_CURRENT_TEST"} & set(about["env"])
    await hub.until(lambda: "MCP server own: asked about myself" in caplog.text)


async def test_a_noisy_server_works_and_does_not_flood_the_log(connect, stdio, caplog):
    caplog.set_level(logging.INFO)
    assert await connect({"own": stdio("--noisy")}).json("own__echo", a=1) == {"a": 1}
    assert "writes too much" in caplog.text
    assert len(caplog.records) < 210


async def test_pages_are_joined_in_a_stable_order(connect, stdio):
    hub = connect({"work": stdio("--office"), "loop": stdio("--office", "--endless")})
    names = list(await hub.tools())
    assert names == sorted(names)
    assert [name.partition("__")[0] for name in names] == ["loop"] * 10 + ["work"] * 25


async def test_a_changed_list_is_picked_up(connect, stdio):
    hub = connect({"own": stdio()})
    await hub.call("own__grow")
    async with asyncio.timeout(20):
        while "own__grown" not in await hub.tools():
            await asyncio.sleep(0.01)
    assert len(hub.starts) == 1


async def test_a_refused_or_garbled_call_leaves_the_server_running(connect, stdio):
    hub = connect({"own": stdio()})
    with pytest.raises(ToolError, match="it said: Not like that"):
        await hub.call("own__echo", refuse=True)
    with pytest.raises(ToolError, match="not valid MCP"):
        await hub.call("own__give", content=5)
    assert await hub.json("own__echo") == {}
    assert len(hub.starts) == 1


async def test_a_server_that_dies_gives_an_error_and_is_restarted(connect, stdio):
    hub = connect({"own": stdio()})
    with pytest.raises(ToolError, match=r"own failed: it stopped\. The call may or may not"):
        await hub.call("own__die")
    assert await hub.json("own__echo", a=1) == {"a": 1}
    assert len(hub.starts) == 2


async def test_a_server_that_died_while_idle_costs_no_call(connect, stdio, caplog):
    caplog.set_level(logging.INFO)
    hub = connect({"own": stdio()})
    pid = (await hub.json("own__about"))["pid"]
    keeper = int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(pid)]))
    os.kill(pid, signal.SIGKILL)
    await hub.ended(keeper)
    await hub.until(lambda: "ended by signal 9" in caplog.text)
    await asyncio.sleep(0.05)
    assert (await hub.json("own__about"))["pid"] != pid


async def test_a_server_that_hangs_is_replaced_once_its_other_calls_are_done(connect, stdio):
    hub = connect({"own": stdio()}, call=1.5)
    hanging = asyncio.create_task(hub.call("own__hang"))
    pids = (await hub.marker("hanging")).split()
    await asyncio.sleep(1)
    other = asyncio.create_task(hub.json("own__wait", **{"for": "go"}))
    with pytest.raises(ToolError, match=r"didn't answer within 1\.5 s"):
        await hanging
    (hub.home / "go").touch()
    assert await other == {"for": "go"}
    await hub.ended(*pids)
    assert str((await hub.json("own__about"))["pid"]) not in pids


async def test_cancelling_one_call_leaves_the_others(connect, stdio):
    hub = connect({"own": stdio()})
    first, second = (asyncio.create_task(hub.json("own__wait", **{"for": name})) for name in "ab")
    await hub.marker("waiting-a")
    await hub.marker("waiting-b")
    first.cancel()
    await hub.marker("cancelled")
    (hub.home / "a").touch()
    (hub.home / "b").touch()
    assert await second == {"for": "b"}
    assert first.cancelled()
    assert len(hub.starts) == 1


async def test_cancelling_the_turn_that_started_a_server_leaves_it_starting(connect, stdio):
    hub = connect({"own": stdio()})
    first, second = asyncio.create_task(hub.tools()), asyncio.create_task(hub.tools())
    await hub.marker("starts")
    first.cancel()
    assert "own__echo" in await second


async def test_a_server_that_is_down_keeps_its_tools_and_is_not_hammered(connect, stdio, caplog):
    hub = connect({"own": stdio()}, first_retry=100)
    before = await hub.tools()
    (hub.home / "broken").write_text("no database")
    with pytest.raises(ToolError):
        await hub.call("own__die")
    for _ in range(3):
        with pytest.raises(ToolError, match=r"it is down \(it stopped\), so the call was not made"):
            await hub.call("own__echo")
    assert await hub.tools() == before
    assert len(hub.starts) == 2
    assert caplog.text.count("own is down: it stopped: no database") == 1
    (hub.home / "broken").unlink()
    assert await hub.connectors.check("own") is None
    assert await hub.json("own__echo") == {}


async def test_a_server_that_failed_to_start_is_tried_again(connect, stdio, tmp_path):
    (tmp_path / "broken").touch()
    hub = connect({"own": stdio()}, first_retry=0.01)
    assert await hub.tools() == {}
    (tmp_path / "broken").unlink()
    async with asyncio.timeout(20):
        while not await hub.tools():
            await asyncio.sleep(0.01)


async def test_only_the_first_turn_waits_for_a_mute_server(connect, stdio, tmp_path):
    (tmp_path / "mute").touch()
    hub = connect({"own": stdio()}, first_turn=0.1, start=1000)
    assert await hub.tools() == {}
    await hub.marker("starts")
    later = asyncio.create_task(hub.tools())
    for _ in range(10):
        await asyncio.sleep(0)
    assert later.result() == {}
    await hub.connectors.close()
    await hub.ended(*hub.starts)


async def test_check_says_what_is_wrong(connect, stdio, tmp_path):
    hub = connect(
        {"gone": {"command": "./nowhere"}, "empty": stdio("--empty"), "own": stdio(env={"TOKEN": "t0ps3cret"})}
    )
    check = hub.connectors.check
    assert await check("gone") == "it stopped: can't run ./nowhere: No such file or directory"
    assert await check("empty") == "it offers no tools"
    assert await check("other") == "mcpServers has no 'other'"
    (tmp_path / "broken").write_text("bad token t0ps3cret")
    problem = await check("own")
    assert "bad token" in problem and "exited with status 1" in problem and "t0ps3cret" not in problem
    (tmp_path / "broken").rename(tmp_path / "mute")
    assert await connect({"own": stdio()}, start=0.2).connectors.check("own") == "it didn't start within 0.2 s"


async def test_closing_ends_calls_and_starts_nothing_more(connect, stdio):
    hub = connect({"own": stdio()})
    hanging = asyncio.create_task(hub.call("own__hang"))
    pids = (await hub.marker("hanging")).split()
    await hub.connectors.close()
    with pytest.raises(ToolError):
        await hanging
    await hub.ended(*pids)
    with pytest.raises(ToolError, match="the gateway is stopping"):
        await hub.call("own__echo")
    assert len(hub.starts) == 1


GATEWAY = """
import asyncio, pathlib, sys
from gateway.config import load_config
from gateway.backends.connectors.server import Connectors
async def main():
    config = load_config(pathlib.Path(sys.argv[1]))
    [server] = await Connectors(config).servers_for(config.default_agent)
    await next(tool for tool in server.tools if tool.name == "own__hang").function(None)
asyncio.run(main())
"""


async def test_a_stubborn_server_and_its_child_do_not_outlive_a_killed_gateway(connect, stdio):
    hub = connect({"own": stdio("--stubborn")})
    with subprocess.Popen([sys.executable, "-c", GATEWAY, hub.config.path]) as gateway:
        try:
            pids = (await hub.marker("hanging")).split()
        finally:
            gateway.kill()
    await hub.ended(*pids)
