import pytest

from gateway.store import outbox
from gateway.tools.files import save
from gateway.tools.send_file import send_file
from gateway.tools.tool import ToolContext, ToolError


@pytest.fixture
def context(caller):
    context = ToolContext(caller.folders)
    context.caller = caller
    return context


async def test_each_call_queues_the_file_as_it_was(context, caller, server):
    store = caller.services.store
    for content in (b"one\0", b"two"):
        await save(context, "scratch/out/fix.diff", content)
        await store.write(await send_file.function(context, "scratch/out/fix.diff", f"For {server.key}"))
    rows = await store.read(outbox.listing, ["pending"])
    assert [row.file_content for row in rows] == [b"one\0", b"two"]
    assert {(row.address, row.text, row.file_name) for row in rows} == {
        (caller.run.address, "For [secret]", "fix.diff")
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_a_file_with_a_secret_is_refused(context, telegram, encoding):
    await save(context, "log.txt", f"token={telegram.token}".encode(encoding))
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
async def test_what_cannot_be_sent_says_why(context, caller, path, reason):
    await save(context, "empty", b"")
    (caller.folders.workspace / "link").symlink_to(caller.config.path)
    with open(caller.folders.workspace / "large", "wb") as large:
        large.truncate(50_000_001)
    with pytest.raises(ToolError, match=reason):
        await send_file.function(context, path)
