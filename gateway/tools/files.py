"""The tools that work on one file: read, write and edit."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from typing import Annotated, BinaryIO

from gateway.agent.prompt import as_data
from gateway.agent.tool import Output, Proposal, ToolError
from gateway.backends.media.documents import about_scans
from gateway.backends.workspace.disk import Disk, Workspace
from gateway.backends.workspace.placeholders import restored
from gateway.backends.workspace.text import LINE_CHARS, edited, lines_of
from gateway.tools import documents
from gateway.tools.proposals import propose
from gateway.tools.tool import ToolContext, tool
from gateway.util.secrets import PLACEHOLDER

MAX_EDIT_BYTES = 10_000_000


@tool(group="fs", repeatable=True, looks_up=True)
async def read(
    context: ToolContext,
    path: str,
    offset: Annotated[int, "First line"] = 1,
    limit: Annotated[int | None, "Lines"] = None,
    page: Annotated[int | None, "Of a scan"] = None,
) -> Output:
    """Read a text, PDF or Office file. Paths start in the workspace; memory/ lasts, scratch/ is this session's."""
    workspace = await documents.workspace_with(context, path)
    return await read_page(workspace, path, offset, limit, page, lambda: documents.room_for_pictures(context))


async def read_page(
    workspace: Workspace,
    path: str,
    offset: int = 1,
    limit: int | None = None,
    page: int | None = None,
    pictures: Callable[[], int] = lambda: 0,
) -> Output:
    """Read part of a file. Of a scan, it shows up to `pictures` pages, from `page` on."""
    if offset < 0 or (limit is not None and limit < 1):
        raise ToolError("offset and limit must be 1 or more.")

    def paged(disk: Disk, lines: Iterable[tuple[int, str]]) -> str:
        def rows() -> Iterator[tuple[int, str]]:
            for number, line in lines:
                disk.check_time()
                yield from enumerate((line[at : at + LINE_CHARS] for at in range(0, len(line), LINE_CHARS)), number)

        return _page(rows(), max(offset, 1), limit, workspace.page_chars)

    def work(disk: Disk) -> tuple[str, str | bytes]:
        with disk.open(place := disk.policy.locate(path)) as file:
            return place.name, documents.content_if_document(file) or paged(disk, lines_of(file, workspace.redact))

    name, content = await workspace.on_disk(work)
    if isinstance(content, str):
        return Output(content, files_read=(name,))
    document = await documents.converted(name, content)
    if document.scanned and (page or not document.text):
        shown = await documents.scans(content, document.scanned, page or 1, pictures())
        return replace(shown, files_read=(name,))
    text = await workspace.on_disk(
        lambda disk: paged(disk, lines_of(BytesIO(document.text.encode("utf-8-sig")), workspace.redact))
    )
    scans = [about_scans((), document.scanned)] if document.scanned else []
    return Output("\n".join([as_data("file", text), *scans]), files_read=(name,))


async def _propose_write(context: ToolContext, path: str, content: str) -> Proposal | None:
    return await propose(context, path, lambda old: _written(context, BytesIO(old or b""), content))


@tool(group="fs", propose=_propose_write)
async def write(context: ToolContext, path: str, content: str) -> Output:
    """Create or replace a file, and its folders."""

    def work(disk: Disk) -> str:
        place, old = disk.policy.locate_for_writing(path), b""
        if PLACEHOLDER in content:
            with suppress(FileNotFoundError), disk.open(place) as file:
                _check_size(file)
                old = file.read()
        disk.replace(place, _written(context, BytesIO(old), content))
        return place.name

    name = await context.workspace.on_disk(work)
    return Output(f"Wrote {len(content.encode())} bytes to {name}.", files_written=(name,))


def _written(context: ToolContext, file: BinaryIO, content: str) -> bytes:
    old = "".join(line for _, line in lines_of(file, str)) if PLACEHOLDER in content else ""
    return restored(content, old, context.redact, may_be_literal=not context.has_shown_placeholder).encode()


async def _propose_edit(context: ToolContext, path: str, old: str, new: str) -> Proposal | None:
    def rewrite(content: bytes | None) -> bytes:
        if content is None:
            raise FileNotFoundError(errno.ENOENT, path)
        return _edited(context, BytesIO(content), old, new)

    return await propose(context, path, rewrite)


@tool(group="fs", propose=_propose_edit)
async def edit(context: ToolContext, path: str, old: Annotated[str, "Must occur exactly once"], new: str) -> Output:
    """Replace the text old with new in a file."""

    def change(file: BinaryIO) -> bytes:
        _check_size(file)
        return _edited(context, file, old, new)

    def work(disk: Disk) -> str:
        place = disk.policy.locate_for_writing(path)
        disk.update(place, change)
        return place.name

    name = await context.workspace.on_disk(work)
    return Output(f"Edited {name}.", files_written=(name,))


def _edited(context: ToolContext, file: BinaryIO, old: str, new: str) -> bytes:
    if not old:
        raise ToolError("old is empty. Give the text to replace, or use write.")
    if old == new:
        raise ToolError("old and new are the same.")
    return edited(file, old, new, context.redact, may_be_literal=not context.has_shown_placeholder)


def _check_size(file: BinaryIO) -> None:
    if os.fstat(file.fileno()).st_size > MAX_EDIT_BYTES:
        raise ToolError(f"That file is too large to edit: the limit is {MAX_EDIT_BYTES // 1_000_000} MB.")


def _page(rows: Iterator[tuple[int, str]], offset: int, limit: int | None, max_chars: int) -> str:
    page: list[str] = []
    size = number = 0
    for number, row in rows:
        if number < offset:
            continue
        size += len(row)
        if len(page) == limit or (page and size > max_chars):
            return f"{''.join(page)}\n[More follows: offset={number}]"
        page.append(row)
    if not page and offset > 1:
        raise ToolError(f"offset is past the end: the file has {number} lines.")
    return "".join(page) or "(empty file)"
