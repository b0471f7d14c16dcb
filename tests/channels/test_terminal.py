import asyncio
import json

import pytest

from channels.terminal import NAME, TerminalChannel, write_line
from channels.types import Address, File, Outgoing
from tests.loopback.host import RecordingHost, running

TEXT = "Grüße aus Köln, schöne Straße für müde Füße"


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        *((TEXT.encode(encoding), TEXT) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        (bytes(range(256)), "(not text, so it can't be shown here)"),
    ],
    ids=["utf-8", "utf-8-sig", "utf-16", "cp1252", "binary"],
)
async def test_a_file_is_shown_as_text_however_it_was_saved(tmp_path, content, shown):
    channel = TerminalChannel(tmp_path / "socket", lambda: asyncio.sleep(0))
    async with running(channel, RecordingHost()):
        socket = json.loads((tmp_path / "socket").read_text())
        reader, writer = await asyncio.open_connection("127.0.0.1", socket["port"])
        write_line(writer, secret=socket["secret"], chat="one", interactive=True)
        await reader.readline()
        sending = asyncio.create_task(channel.send(Outgoing(Address(NAME, "one"), "key", file=File("a.txt", content))))
        event = json.loads(await asyncio.wait_for(reader.readline(), 10))
        write_line(writer, type="shown", id=event["id"])
        await sending
        writer.close()
    assert event["text"] == f"a.txt:\n\n{shown}"
