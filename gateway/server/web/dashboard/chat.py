"""The chat page, where the owner talks to an agent. Its messages are the inbox and outbox rows of channel `web`."""

import re
from datetime import datetime
from typing import Any

from sqlalchemy.orm import aliased
from sqlmodel import col, select

from channels.commands import parse_command
from channels.mailbox import Mailbox
from channels.types import Address, Author, Incoming
from gateway.agent.models.entries import UserMessage
from gateway.agent.prompt import NO_TEXT
from gateway.config import WEB
from gateway.engine.runner.attachments import MAX_DOWNLOAD_BYTES, MAX_FILES
from gateway.server.web import chat_files
from gateway.server.web.dashboard.page_request import PAGE, PageError, PageRequest, Values, found
from gateway.store import inbox, places
from gateway.store.approvals import ApprovalRow
from gateway.store.database import Db
from gateway.store.tables import InboxRow, OutboxRow, new_id
from gateway.util.clock import now

LIMITS = f"A message may have {MAX_FILES} files of up to {MAX_DOWNLOAD_BYTES // 10**6} MB each."
_TYPED = "typed:"
"""Starts the source id of a command as it was typed. The inbox has no other record of most commands."""


def _address(request: PageRequest) -> Address:
    if (agent := request.agent().id) not in request.chat_agents:
        raise PageError(f"{agent} is a coding agent. Ask another agent to spawn it.", 404)
    return Address(WEB, agent)


def page(db: Db, request: PageRequest) -> Values:
    address, before, channel = _address(request), _before(request), request.web_channel

    def latest(table: Any, *conditions: Any) -> list[Any]:
        query = select(table).where(places.at(table, address), *conditions).order_by(table.id.desc())
        return list(db.exec((query.where(table.created_at < before) if before else query).limit(PAGE + 1)))

    source, twin = col(InboxRow.source_id), aliased(InboxRow)
    has_twin = select(twin.id).where(twin.source_id == _TYPED + source).exists()
    rows = latest(InboxRow, source.startswith(_TYPED) | (source.startswith(f"{WEB}:") & ~has_twin))
    rows += latest(OutboxRow, OutboxRow.state != "draft", (OutboxRow.text != "") | (OutboxRow.file_name != ""))
    rows.sort(key=lambda row: row.created_at)
    messages = [
        _said(request, row) if isinstance(row, InboxRow) else _reply(db, request, row, row is rows[-1] and not before)
        for row in rows[-PAGE:]
    ]
    return {
        "agent": address.chat,
        "messages": messages,
        "earlier": len(rows) > PAGE and request.link(before=rows[-PAGE].created_at.isoformat()),
        "latest": before and request.link(before=None),
        "preview": channel.previews.get(address) if isinstance(channel, Mailbox) else None,
        "busy": any(inbox.state_of(db, key) != "waiting" for key in inbox.sessions_with_work(db, WEB, address.chat)),
        "limits": {"files": MAX_FILES, "bytes": MAX_DOWNLOAD_BYTES, "words": LIMITS},
    }


def _before(request: PageRequest) -> datetime | None:
    try:
        return datetime.fromisoformat(text).astimezone() if (text := request.text("before")) else None
    except (ValueError, OverflowError):
        raise PageError("before has to be a time.") from None


def _said(request: PageRequest, row: InboxRow) -> Values:
    files = chat_files.listed(request.config, row.chat, row.source_id.rpartition(":")[2])
    text = "" if row.message.content == NO_TEXT else row.message.content
    return {"id": f"in{row.id}", "at": row.created_at, "mine": True, "text": text, "files": files}


def _reply(db: Db, request: PageRequest, row: OutboxRow, is_last: bool) -> Values:
    """Describe a reply. It has its buttons only while they answer something that is still open."""
    buttons, answer = row.buttons if is_last else (), ""
    if row.buttons and (approval := db.get(ApprovalRow, row.delivery_id.removeprefix("approval:"))):
        answer = approval.state if approval.state != "asked" else "expired" if approval.expires_at <= now() else ""
        buttons = () if answer else row.buttons
    files = chat_files.listed(request.config, row.chat, row.receipts[-1]) if row.file_name and row.receipts else []
    shown = {"id": f"out{row.id}", "at": row.created_at, "mine": False, "text": row.text, "files": files}
    return shown | {"buttons": buttons, "answer": answer}


def _message_id(request: PageRequest) -> str:
    """The id that the page gives a message, so that one which is sent twice is taken once."""
    if not re.fullmatch(r"[\w-]{1,64}", id := request.text("id"), re.ASCII):
        raise PageError("id has to be up to 64 letters, digits and dashes.")
    return id


def keep_upload(request: PageRequest, content: bytes) -> None:
    """Save a file for a message that is about to be sent. This blocks."""
    number = request.choice("number", [str(each) for each in range(MAX_FILES)])
    chat_files.save(
        request.config, request.agent().id, _message_id(request), int(number), request.text("name"), content
    )


def attachment(request: PageRequest) -> chat_files.ChatFile:
    files = chat_files.listed(request.config, request.agent().id, _message_id(request))
    return found(next((file for file in files if str(file.number) == request.text("number")), None), "file")


def incoming(request: PageRequest) -> Incoming:
    """Make the message that a form sends, with the files uploaded under its id. This blocks."""
    id, address = _message_id(request) if request.text("id") else new_id(), _address(request)
    text = request.text("text").replace("\r\n", "\n")
    files = tuple(file.attachment for file in chat_files.listed(request.config, address.chat, id))
    if not (text or files):
        raise PageError("Write a message first.")
    owner, command = Author("owner", "owner"), parse_command(text)
    return Incoming(id, address, "direct", owner, text, now(), message_id=id, command=command, attachments=files)


def keep_command(db: Db, request: PageRequest, message: Incoming) -> None:
    """Record a command as it was typed, in a row that is done from the start."""
    if inbox.by_source(db, source_id := f"{_TYPED}{WEB}:{message.id}") is None:
        key = f"agent:{message.address.chat}:{request.config.session.main_key}"
        owner: Values = {"session_key": key, "audience": "owner", "sender": f"{WEB}:owner", "role": "owner"}
        typed = UserMessage(content=request.redact(message.text))
        here = places.columns(message.address)
        db.add(InboxRow(**here, **owner, source_id=source_id, kind="command", state="done", message=typed))
