import pytest

from gateway.agent.tool import ToolError
from gateway.store import outbox
from gateway.tools.send_file import send_file


async def test_each_call_queues_the_file_as_it_was(context, server):
    store = context.store
    for content in (b"one\0", b"two"):
        await context.workspace.save("scratch/out/fix.diff", content)
        await store.write(await send_file.function(context, "scratch/out/fix.diff", f"For {server.key}"))
    rows = await store.read(outbox.listing, ["pending"])
    assert [row.file_content for row in rows] == [b"one\0", b"two"]
    assert {(row.address, row.text, row.file_name) for row in rows} == {
        (context.caller.run.address, "For [secret]", "fix.diff")
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_a_file_with_a_secret_is_refused(context, telegram, encoding):
    await context.workspace.save("log.txt", f"token={telegram.token}".encode(encoding))
    with pytest.raises(ToolError, match="secrets"):
        await send_file.function(context, "log.txt")


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("empty", "is empty"),
        ("large", "up to 50 MB"),
        ("missing", "No such file"),
        (".", "folder"),
        (".env", "off limits"),
        ("link", "outside"),
    ],
)
async def test_what_cannot_be_sent_says_why(context, path, reason):
    await context.workspace.save("empty", b"")
    (context.caller.folders.workspace / "link").symlink_to(context.caller.config.path)
    with open(context.caller.folders.workspace / "large", "wb") as large:
        large.truncate(50_000_001)
    with pytest.raises(ToolError, match=reason):
        await send_file.function(context, path)
