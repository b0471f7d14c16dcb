import posixpath

from channels.sizes import size_in_words
from channels.types import File
from gateway.agent.tool import Output, ToolError
from gateway.backends.workspace.disk import Disk
from gateway.store import outbox
from gateway.store.database import Db
from gateway.tools.tool import Effect, ToolContext, tool

_ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")


@tool(group="fs", repeatable=True)
async def send_file(context: ToolContext, path: str, caption: str = "") -> Effect:
    """Send a file to the chat."""
    channel = context.channel()
    if channel is None:
        raise ToolError("This run has no chat to send a file to.")
    name, file = await file_to_send(context, path, channel.largest_file)

    def post(db: Db) -> Output:
        if not outbox.post_file(db, context.caller.run, context.redact(caption).strip(), file):
            raise ToolError(f"Not sent: a request gets at most {outbox.MAX_FILES} files. Say which are left.")
        return Output(f"{name} ({size_in_words(len(file.content))}) is on its way to the chat.", files_read=(name,))

    return post


async def file_to_send(context: ToolContext, path: str, limit: int) -> tuple[str, File]:
    """Read a file that may leave the gateway. Returns its path as the tools name it, and the file."""
    caller, redact = context.caller, context.redact

    def work(disk: Disk) -> tuple[str, bytes]:
        with disk.open(place := disk.policy.locate(path)) as file:
            content = file.read(limit + 1)
        if len(content) > limit:
            raise ToolError(f"Not sent: this chat takes files of up to {size_in_words(limit)}. Compress or split it.")
        if not content:
            raise ToolError("Not sent: that file is empty.")
        if any(secret.encode(encoding) in content for secret in caller.config.secrets for encoding in _ENCODINGS):
            raise ToolError("Not sent: that file holds one of the gateway's secrets.")
        return place.name, content

    name, content = await context.workspace.on_disk(work)
    return name, File(
        "".join(char if char.isprintable() else "_" for char in redact(posixpath.basename(name))), content
    )
