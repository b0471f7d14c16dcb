"""Joins two network connections, as a proxy does."""

import asyncio
from contextlib import closing, suppress

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
CHUNK_BYTES = 65_536


async def join(near: Streams, far: Streams) -> None:
    """Copy both ways until either side ends."""
    await asyncio.gather(_copy(near[0], far[1]), _copy(far[0], near[1]))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copy until the end of input, then close the writer, which ends the other direction too."""
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()
