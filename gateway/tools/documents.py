"""What `read` does with documents and scans, and with the attachments of a child's parents."""

import os
import posixpath
from collections.abc import Sequence
from typing import BinaryIO

from channels.sizes import size_in_words
from gateway.agent.tool import Output, ToolError
from gateway.backends.media.documents import about_scans, in_thread, may_be_document, read_document
from gateway.backends.media.names import ATTACHMENTS
from gateway.backends.media.pdf import MAX_PICTURES, Document, pictures_of
from gateway.backends.workspace.disk import Disk, Workspace
from gateway.sessions.runs.run_context import folders_of
from gateway.store import inbox
from gateway.tools.tool import ToolContext

MAX_BYTES = 50_000_000
_WINDOW_PER_PICTURE = 8000


def content_if_document(file: BinaryIO) -> bytes | None:
    """Return all of the file if it may be a document. Otherwise leave it at its start."""
    start = file.read(1024)
    file.seek(0)
    if not may_be_document(start):
        return None
    if os.fstat(file.fileno()).st_size > MAX_BYTES:
        raise ToolError(f"That is no text file, and a document may have at most {size_in_words(MAX_BYTES)}.")
    return file.read(MAX_BYTES)


async def converted(name: str, content: bytes) -> Document:
    try:
        document = await in_thread(read_document, name, content)
    except ValueError as error:
        raise ToolError(f"That file can't be read: {error}.") from None
    if document is None:
        raise ToolError(
            f"That is a binary file of {len(content)} bytes, and not a PDF, Word, Excel or PowerPoint document."
        )
    return document


def room_for_pictures(context: ToolContext) -> int:
    facts = context.meter.catalog.get(context.caller.models[0]).facts
    if facts.takes_images is False:
        return 0
    return (
        max(1, min(MAX_PICTURES, facts.context_window // _WINDOW_PER_PICTURE)) if facts.context_window else MAX_PICTURES
    )


async def scans(content: bytes, scanned: Sequence[int], first: int, most: int) -> Output:
    """Show up to `most` scanned pages, from page `first` on."""
    if not most:
        return Output("[Its pages are scans. Only read shows them, and only to a model that can see images.]")
    if not (left := [number for number in scanned if number >= first]):
        raise ToolError(f"That document has no scanned page from page {first} on.")
    if not (pictures := await in_thread(pictures_of, content, left[:most])):
        raise ToolError("Its scanned pages could not be drawn.")
    return Output(about_scans(list(pictures), left), images=tuple(pictures.values()))


async def workspace_with(context: ToolContext, path: str) -> Workspace:
    """Return the run's workspace, or that of an ancestor who was sent this attachment. Only ever read from it."""
    caller, own = context.caller, context.workspace
    if not posixpath.normpath(path).startswith(f"scratch/{ATTACHMENTS}/") or caller.session.kind != "subagent":
        return own

    def has_it(disk: Disk) -> bool:
        place = disk.policy.locate(path)  # with links resolved, so that none leads to the rest of that scratch
        return place.path.parent == disk.policy.locate("scratch").path / ATTACHMENTS and place.path.is_file()

    for session in await context.store.read(inbox.ancestry, caller.session.key):
        if session.audience != caller.session.audience or session.agent_id not in caller.config.agent_by_id:
            break
        theirs = Workspace(folders_of(caller.config, session), own.redact, own.page_chars)
        if await theirs.on_disk(has_it):
            return own if session.key == caller.session.key else theirs
        if session.kind != "subagent":
            break
    return own
