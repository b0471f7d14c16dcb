"""The chat page, where the owner talks to an agent. Its messages are the inbox and outbox rows of channel `web`."""

from typing import Any

from sqlmodel import select

from channels.commands import parse_command
from channels.mailbox import Mailbox
from channels.types import Address, Author, Incoming
from gateway.config import WEB
from gateway.server.web.dashboard.page_request import PAGE, PageError, PageRequest, Values, found
from gateway.store import inbox, places
from gateway.store.database import Db
from gateway.store.tables import InboxRow, OutboxRow, new_id
from gateway.util.clock import now


def _address(request: PageRequest) -> Address:
    agent_id = request.text("agent") or request.config.default_agent.id
    return Address(WEB, found(request.config.agent_by_id.get(agent_id), "agent").id)


def page(db: Db, request: PageRequest) -> Values:
    address, skip, channel = _address(request), request.offset(), request.web_channel

    def latest(table: Any, *conditions: Any) -> list[Any]:
        query = select(table).where(places.at(table, address), *conditions).order_by(table.id.desc())
        return list(db.exec(query.limit(skip + PAGE + 1)))

    said = [
        {"id": f"in{row.id}", "at": row.created_at, "mine": True, "text": row.message.content, "buttons": ()}
        for row in latest(InboxRow, InboxRow.source_id.startswith(f"{WEB}:"))
    ] + [
        {"id": f"out{row.id}", "at": row.created_at, "mine": False, "text": row.text, "buttons": row.buttons}
        for row in latest(OutboxRow, OutboxRow.state != "draft", OutboxRow.text != "")
    ]
    return {
        "agent": address.chat,
        "messages": request.paged(sorted(said, key=lambda each: each["at"], reverse=True)[skip:]),
        "preview": channel.previews.get(address) if isinstance(channel, Mailbox) else None,
        "busy": bool(inbox.sessions_with_work(db, WEB, address.chat)),
    }


def incoming(request: PageRequest) -> Incoming:
    if not (text := request.text("text")):
        raise PageError("Write a message first.")
    message_id, owner, command = new_id(), Author("owner", "owner"), parse_command(text)
    return Incoming(message_id, _address(request), "direct", owner, text, now(), message_id=message_id, command=command)
