"""Finds the message that a reply quotes, where the platform gives only its id."""

from sqlalchemy import Text, cast
from sqlmodel import col, select

from channels.types import Address, Quote
from gateway.store.database import Db
from gateway.store.places import at
from gateway.store.tables import InboxRow, OutboxRow


def quoted(db: Db, address: Address, message_id: str) -> Quote | None:
    received = select(InboxRow).where(at(InboxRow, address), InboxRow.source_id == f"{address.channel}:{message_id}")
    if asked := db.exec(received).first():
        return Quote(asked.message.name or "", asked.message.content or "[a file]")
    has_receipt = cast(col(OutboxRow.receipts), Text).contains(f'"{message_id}"', autoescape=True)
    sent = select(OutboxRow.text, OutboxRow.file_name).where(at(OutboxRow, address), has_receipt)
    for text, file_name in db.exec(sent.order_by(col(OutboxRow.id).desc()).limit(1)):
        return Quote("you", f"[the file {file_name}] {text}".strip() if file_name else text)
    return None
