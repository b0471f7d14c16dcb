"""The tool that writes to another chat or person."""

from functools import cache
from typing import Annotated

from sqlmodel import col, func, select

from gateway.agent.prompt import as_data, plain_name
from gateway.agent.silence import without_silence
from gateway.agent.tool import Texts, ToolError, Wait
from gateway.config import Config, Deliver
from gateway.config.ids import checked_id
from gateway.routing.routes import escaped
from gateway.sessions.context import titles
from gateway.sessions.context.masks import Mask
from gateway.sessions.delivery import messages
from gateway.sessions.runs.jobs import destinations
from gateway.store import access, bulk, inbox, outbox, places
from gateway.store.database import Db
from gateway.store.envelope import UserTurn
from gateway.store.tables import GroupHistoryRow, InboxRow
from gateway.tools.send_file import file_to_send, send_file
from gateway.tools.tool import Effect, ToolContext, tool

WAIT_SECONDS = 15
MAX_FILE_BYTES = 50_000_000
MAX_LISTED = 50


@tool(group="sessions", repeatable=True)
async def message(
    context: ToolContext,
    to: Annotated[str, "CHANNEL:ID. A name only looks up ids"],
    text: str = "",
    files: Annotated[Texts, "paths"] = (),
) -> Effect:
    """Post in another chat, or to a person."""
    caller = context.caller
    if (deliver := _parsed(caller.config, to.strip())) is None:
        if caller.session.audience != "owner":
            raise ToolError("Not sent: `to` is CHANNEL:ID. /whoami in a chat shows its id.")
        known = await bulk.scan(context.store, _known_chats, caller.config)
        raise ToolError(f"Not sent: `to` is CHANNEL:ID. {_listing(known, to)}")
    if not (text := without_silence(context.redact(text)).strip()) and not files:
        raise ToolError("Not sent: text is empty, or only a word for silence.")
    if files and not caller.may_use(send_file):
        raise ToolError("Not sent: files need send_file, which is not allowed here.")
    too_many = ToolError(f"Not sent: a request may send at most {outbox.MAX_FILES} files.")
    if len(files := tuple(dict.fromkeys(files))) > outbox.MAX_FILES:
        raise too_many
    attached = []
    for path in files:
        try:
            attached.append((await file_to_send(context, path, MAX_FILE_BYTES))[1])
        except ToolError as error:
            raise ToolError(f"Nothing was sent, because of {path}. {error}") from None

    def post(db: Db) -> Wait:
        if attached and len(attached) > outbox.files_left(db, caller.run):
            raise too_many
        place = destinations.named(db, caller.config, deliver)
        key = inbox.open_routed(db, place.route).key
        queued = outbox.post_elsewhere(db, caller.run, place.address, key, text, attached)
        return Wait(messages.WAIT_KIND, queued, WAIT_SECONDS)

    return post


def _parsed(config: Config, to: str) -> Deliver | None:
    """Read CHANNEL:ID, with an optional thread as in session keys. None if it starts with no channel's name."""
    name, colon, place = (part.strip() for part in to.partition(":"))
    # /whoami shows a person's id with the platform in front, and not the channel.
    found = [each for each in config.channels if each.casefold() == name.casefold()] or [
        each for each, settings in config.channels.items() if settings.type == name.casefold()
    ]
    if not (found and colon):
        return None
    if len(found) > 1:
        raise ToolError(f"Not sent: {name} has several channels. Name one of {', '.join(found)}.")
    settings = config.channels[found[0]]
    if not settings.enabled:
        raise ToolError(f"Not sent: the channel {found[0]} is off.")
    chat, has_thread, thread = place.partition(f":{settings.platform.thread_word}:")
    try:
        checked_id(chat, [settings.platform])
        if has_thread:
            checked_id(thread, [settings.platform], is_thread=True)
    except ValueError as error:
        raise ToolError(f"Not sent: `to` has no valid id: {error}. A name without a channel looks up ids.") from None
    return Deliver(channel=found[0], chat=chat, thread=thread or None)


def _known_chats(db: Db, config: Config) -> dict[str, str]:
    """Return a description of each chat and person that was let in, by its CHANNEL:ID, the latest first."""
    known: dict[str, str] = {}

    def add(channel: str, id: str, description: str) -> None:
        if channel in config.channels:
            known.setdefault(f"{channel}:{id}", description)

    @cache
    def mask_of(channel: str, chat: str, *more: str) -> Mask:
        return titles.mask_for(db, "owner", f"group:{channel}:{escaped(chat)}", *more)

    def add_group(channel: str, row: InboxRow | GroupHistoryRow, title: str | None) -> str:
        chat = places.current(db, row.address).chat
        first_id = next(iter(places.former_ids(db, channel, chat)), chat)  # which its audience keeps
        title = title and mask_of(channel, first_id).apply(title)
        add(channel, chat, f"the group {plain_name(title or 'with no known title')}")
        return chat

    heard = select(func.max(GroupHistoryRow.id)).group_by(col(GroupHistoryRow.channel), col(GroupHistoryRow.chat))
    for line in db.exec(select(GroupHistoryRow).where(col(GroupHistoryRow.id).in_(heard))).all():
        if line.chat_title:
            add_group(line.channel, line, line.chat_title)
    asked = select(func.max(InboxRow.id)).where(InboxRow.triggered_by(UserTurn))
    asked = asked.group_by(col(InboxRow.channel), col(InboxRow.chat), col(InboxRow.thread))
    for row in db.exec(select(InboxRow).where(col(InboxRow.id).in_(asked)).order_by(col(InboxRow.id).desc())).all():
        if (origin := row.origin) is None or row.channel not in config.channels:
            continue
        if origin.kind == "direct":
            add(row.channel, origin.author.id, f"the person {plain_name(origin.author.name)} ({row.role})")
            continue
        chat = add_group(row.channel, row, origin.chat_title)
        if origin.thread_title:
            word = config.channels[row.channel].platform.thread_word
            mask = mask_of(row.channel, origin.chat_ids[0], row.audience)
            names = (plain_name(mask.apply(each)) for each in (origin.thread_title, origin.chat_title or chat))
            add(row.channel, f"{chat}:{word}:{origin.thread}", f"the {word} {' in '.join(names)}")
    for grant in access.grant_rows(db):
        name = mask_of(grant.scope, grant.subject).apply(grant.name) if grant.kind == "group" else grant.name
        add(grant.scope, grant.subject, f"the {grant.kind} {plain_name(name or 'with no known name')}")
    return known


def _listing(known: dict[str, str], wanted: str) -> str:
    """List the chats, first those that share most words with what was asked for."""
    words = wanted.casefold().split()
    ranked = sorted(known, key=lambda id: -sum(word in known[id].casefold() for word in words))[:MAX_LISTED]
    lines = "\n".join(f"{id} is {known[id]}" for id in ranked)
    return f"These are known:\n{as_data('names of chats', lines)}" if lines else "No chat is known yet."
