"""Shows read receipts and typing, which are one call with one limit."""

import asyncio
from contextlib import suppress
from typing import NoReturn

from channels.errors import SendFailed
from channels.whatsapp.pace import Pace
from channels.whatsapp.wire import Wire

_SHOW_AFTER = 0.3
_TYPING_EVERY = 20  # WhatsApp shows it for 25 seconds.


class Signs:
    """Sends the newest sign when there is room for one. One that fails is left out."""

    def __init__(self, wire: Wire, minute: float) -> None:
        self._wire = wire
        self._pace = Pace(12, minute, burst=4)
        self._wanted = asyncio.Event()
        self._latest = self._marked = ""
        self._workers = 0

    def stored(self, message_id: str) -> None:
        self._latest = message_id
        self._wanted.set()

    async def keep_typing(self) -> NoReturn:
        await asyncio.sleep(_SHOW_AFTER)
        self._workers += 1
        try:
            while True:
                self._wanted.set()
                await asyncio.sleep(_TYPING_EVERY)
        finally:
            self._workers -= 1

    async def run(self) -> NoReturn:
        while True:
            await self._wanted.wait()
            await self._pace.wait()
            self._wanted.clear()
            if (message_id := self._latest) and (self._workers or message_id != self._marked):
                with suppress(SendFailed):
                    await self._wire.mark_read(message_id, typing=self._workers > 0)
                    self._marked = message_id
