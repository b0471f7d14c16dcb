"""The tools that work on one file: read, write and edit."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from gateway.agent.tool import Output, ToolError
from gateway.backends.workspace.disk import Disk, Workspace
from gateway.backends.workspace.placeholders import restored
from gateway.backends.workspace.text import LINE_CHARS, edited, lines_of
from gateway.tools.tool import ToolContext, tool
from gateway.util.secrets import PLACEHOLDER

MAX_EDIT_BYTES = 10_000_000


@tool(group="fs", repeatable=True, looks_up=True)
async def read(context: ToolContext, path: str, offset: int = 1, limit: int | None = None) -> Output:
    """Read a text file: limit lines from line offset. Paths are relative to the workspace;
    memory/ is for lasting notes, scratch/ for this session."""
    return await read_page(context.workspace, path, offset, limit)


async def read_page(workspace: Workspace, path: str, offset: int = 1, limit: int | None = None) -> Output:
    if offset < 0 or (limit is not None and limit < 1):
        raise ToolError("offset and limit must be 1 or more.")

    def rows(disk: Disk, file: BinaryIO) -> Iterator[tuple[int, str]]:
        for number, line in lines_of(file, workspace.redact):
            disk.check_time()
            yield from enumerate((line[at : at + LINE_CHARS] for at in range(0, len(line), LINE_CHARS)), number)

    def work(disk: Disk) -> Output:
        with disk.open(place := disk.policy.locate(path)) as file:
            page = _page(rows(disk, file), max(offset, 1), limit, workspace.page_chars)
        return Output(page, files_read=(place.name,))

    return await workspace.on_disk(work)


@tool(group="fs")
async def write(context: ToolContext, path: str, content: str) -> Output:
    """Create or replace a file, and its folders."""

    def work(disk: Disk) -> str:
        place, old = disk.policy.locate_for_writing(path), ""
        if PLACEHOLDER in content:
            with suppress(FileNotFoundError), disk.open(place) as file:
                _check_size(file)
                old = "".join(line for _, line in lines_of(file, str))
        text = restored(content, old, context.redact, may_be_literal=not context.has_shown_placeholder)
        disk.replace(place, text.encode())
        return place.name

    name = await context.workspace.on_disk(work)
    return Output(f"Wrote {len(content.encode())} bytes to {name}.", files_written=(name,))


@tool(group="fs")
async def edit(context: ToolContext, path: str, old: str, new: str) -> Output:
    """Replace old, which must occur exactly once in the file, with new."""
    if not old:
        raise ToolError("old is empty. Give the text to replace, or use write.")
    if old == new:
        raise ToolError("old and new are the same.")

    def change(file: BinaryIO) -> bytes:
        _check_size(file)
        return edited(file, old, new, context.redact, may_be_literal=not context.has_shown_placeholder)

    def work(disk: Disk) -> str:
        place = disk.policy.locate_for_writing(path)
        disk.update(place, change)
        return place.name

    name = await context.workspace.on_disk(work)
    return Output(f"Edited {name}.", files_written=(name,))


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
