"""Installing and running the example plug-in of a manual page."""

import asyncio
import json
import re
import subprocess
import sys

from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.loopback.platform import eventually
from tests.process.scripts import call, steps


def blocks_of(page):
    """The project file, the settings, the tool and the channel."""
    return re.findall(r"(?s)```\w+\n(.*?)```", page)[:4]


def install(folder, page):
    project, _, tool, channel = blocks_of(page)
    (source := folder / "source").mkdir()
    for name, text in {"pyproject.toml": project, "example_tool.py": tool, "example_channel.py": channel}.items():
        (source / name).write_text(text)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--no-deps"]
    subprocess.run([*pip, "--target", folder / "site", source], check=True)
    return folder / "site"


async def run_example(baton, model, page, adapt=str):
    """A stranger, a guest and the owner each ask for the tool. Returns what each was shown."""
    people, shown, done = ("eve", "bob", "ada"), {}, asyncio.Event()

    async def messages(request):
        assert request.headers["Authorization"] == "Bearer the-relay-token"
        if "after" in request.query:
            await done.wait()
        return web.json_response([{"id": user, "user": user, "text": "count"} for user in people])

    async def put(request):
        message = await request.json()
        shown[message["user"]] = message["text"]
        return web.Response()

    relay = web.Application()
    relay.add_routes([web.get("/messages", messages), web.put("/messages/{key}", put)])
    model.script = steps(call("count_words", text="one two three"), lambda seen: seen.results[0])
    settings = adapt(blocks_of(page)[1].replace("allowlist\n", "allowlist\n    allowFrom: [bob]\n"))
    settings += f"  defaults: {{model: fake}}\nmodels: {{fake: {json.dumps(model.settings())}}}\nweb: {{enabled: no}}\n"
    (baton.folder / "agents.yaml").write_text(settings)
    baton.env |= {"PYTHONPATH": str(install(baton.folder, page)), "RELAY_TOKEN": "the-relay-token"}
    async with TestServer(relay) as server:
        baton.env["RELAY_URL"] = str(server.make_url(""))
        await baton.start()
        await eventually(lambda: len(shown) == 2, 60, lambda: baton.log)
        await baton.settled()
        await baton.kill()
        done.set()
    return shown
