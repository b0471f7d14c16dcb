"""Importing a conversation into a gateway that runs inside the test."""

import asyncio

from gateway.sessions.context.importing import import_lines
from gateway.store import bulk


async def import_into(gateway, key, lines):
    await asyncio.to_thread(import_lines, bulk.Steps(gateway.store, is_shared=False), gateway.config, key, lines)
