"""Fetching a message's attachments when its run is about to read it."""

from gateway.engine.inbound.wording import NO_TEXT
from gateway.engine.runner.attachments import unpack
from gateway.sessions.runs.run_context import RunContext
from gateway.store import outbox
from gateway.store.database import Db
from gateway.store.tables import InboxRow


async def fetch(caller: RunContext, row_id: int) -> None:
    """What they say is stored with the row, so that a transcript is paid for once."""
    store = caller.services.store
    found = await unpack(caller, await store.read(lambda db: db.get_one(InboxRow, row_id).attachments))

    def keep(db: Db) -> None:
        row = db.get_one(InboxRow, row_id)
        asks_nothing = not found.readable and row.message.content == NO_TEXT
        row.message = row.message.model_copy(
            update={"attached": found.text, "images": found.images, "note": asks_nothing}
        )
        row.attachments = ()
        outbox.post(db, f"attachment:{row.source_id}", row.address, "\n".join(found.notices))

    await store.write(keep)
