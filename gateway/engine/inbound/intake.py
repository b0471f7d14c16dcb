"""Decides what becomes of each incoming message. The decision and its effects are one transaction."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from channels.protocol import Channel
from channels.types import Address, Command, Incoming, Quote
from gateway.agent.models.entries import UserMessage
from gateway.backends import skills
from gateway.config import Config, LiveConfig, platforms
from gateway.engine import commands
from gateway.engine.inbound import bot_loops, pairing
from gateway.engine.inbound.wording import MAX_HISTORY_LINE_CHARS, shortened, user_message
from gateway.routing import Admission, Origin, Role, Route, admit, platform_of, role_of, route
from gateway.routing.access import is_blocked
from gateway.routing.formatting import format_command
from gateway.store import access, handoffs, inbox, outbox, places
from gateway.store.database import Db, Store
from gateway.store.envelope import Envelope, Lineage, Principal, UserTurn
from gateway.store.tables import ArrivalRow, Disposition, InboxRow, PairingRow, SessionRow, new_id
from gateway.util.secrets import Redactor
from gateway.util.text import well_formed

log = logging.getLogger(__name__)

GUEST_MESSAGES_A_MINUTE = 20
Verdict = tuple[Disposition, str]
"""What became of a message, and why."""


def source_id(message: Incoming) -> str:
    return f"{message.address.channel}:{message.id}"


class _NeedsHistory(Exception):
    """The thread's history must be fetched first. Raising this rolls back, as a transaction can't call a platform."""


@dataclass(frozen=True)
class _Arrival:
    """A message, with who sent it and where it is routed."""

    config: Config
    message: Incoming
    origin: Origin
    platform: str
    role: Role
    route: Route
    history: Sequence[Quote] | None
    """Its thread's earlier messages. None until the platform has been asked."""
    skill: skills.Skill | None = None
    """The skill that it calls as a command."""

    @property
    def sender(self) -> str:
        return f"{self.platform}:{self.message.author.id}"

    @property
    def command(self) -> Command | None:
        """The built-in command that a person has sent."""
        command = self.message.command
        return command if command and command.name in commands.COMMANDS and not self.message.author.is_bot else None


@dataclass(frozen=True)
class Intake:
    """Admits and routes the messages that channels receive."""

    live_config: LiveConfig
    store: Store
    redact: Redactor
    commands: commands.Commands
    channels: Mapping[str, Channel]

    async def receive(self, message: Incoming) -> None:
        store, message = self.store, well_formed(message)
        if message.command:
            await self.commands.prepare(message.command.name)
        try:
            await store.write(self._take_in, message, None)
        except _NeedsHistory:
            history = await self.channels[message.address.channel].thread_history(message, places.MAX_GROUP_HISTORY)
            await store.write(self._take_in, message, well_formed(history or ()))

    async def sweep(self) -> None:
        if await self.store.read(access.settled_pairings):
            await self.store.write(self._settle_pairings)

    def _settle_pairings(self, db: Db) -> None:
        access.forget_expired_pairings(db)
        for accepted in access.settled_pairings(db):
            if accepted.accepted:
                self._release(db, accepted)

    def _release(self, db: Db, request: PairingRow) -> None:
        db.delete(request)
        db.flush()
        if request.channel in self.live_config.current.channels:
            for message in request.held:
                db.delete(db.get_one(ArrivalRow, source_id(message)))
                db.flush()
                self._take_in(db, message, ())

    def _take_in(self, db: Db, message: Incoming, history: Sequence[Quote] | None) -> None:
        if db.get(ArrivalRow, source_id(message)):
            return
        config, address = self.live_config.current, message.address
        origin = Origin(
            channel=address.channel,
            kind=message.kind,
            chat=address.chat,
            author=message.author,
            thread=address.thread,
            space=message.space,
            private_thread=message.private_thread,
            former_chats=places.former_ids(db, address.channel, address.chat) if message.kind == "group" else (),
        )
        grants = access.grants_for(db, origin)
        role, platform = role_of(config, grants, origin), platform_of(config, origin.channel)
        arrival = _Arrival(config, message, origin, platform, role, route(config, origin, role), history)
        admission = admit(config, grants, origin, role, arrival.route)
        if admission.verdict == "allow" or _is_let_in_anyway(arrival, admission):
            fate, reason = self._let_in(db, arrival)
        elif admission.verdict == "pair":
            fate, reason = pairing.hold(db, config, message, platform, source_id(message)), admission.reason
        elif admission.sender_not_listed and not (message.command or _is_addressed(db, arrival)):
            self._overhear(db, arrival)
            fate, reason = "overheard", admission.reason
        else:
            fate, reason = "refused", admission.reason
            if message.kind == "direct" or message.mentions_bot or message.command or admission.sender_not_listed:
                log.info("%s: refused %s in chat %s: %s", address.channel, arrival.sender, address.chat, reason)
        db.insert(
            ArrivalRow(
                source_id=source_id(message),
                **places.columns(address),
                sender=arrival.sender,
                sent_at=message.sent_at,
                fate=fate,
                reason=reason,
            )
        )

    def _let_in(self, db: Db, arrival: _Arrival) -> Verdict:
        """Take an admitted message through the steps. The first to give a verdict has dealt with it."""
        message, agent = arrival.message, arrival.config.agent_by_id[arrival.route.agent_id]
        if message.command and agent.skills and not (arrival.command or message.author.is_bot):
            arrival = replace(arrival, skill=skills.find(skills.installed(agent), message.command.name))
        if message.kind == "direct" and (request := db.get(PairingRow, (message.address.channel, message.author.id))):
            self._release(db, request)  # so that what they wrote first is answered first
        return (
            self._require_mention(db, arrival)
            or self._limit_bot(db, arrival)
            or self._limit_guest(db, arrival)
            or self._answer_command(db, arrival)
            or self._answer_unknown_command(db, arrival)
            or self._queue(db, arrival)
        )

    def _require_mention(self, db: Db, arrival: _Arrival) -> Verdict | None:
        if _is_addressed(db, arrival):
            return None
        self._overhear(db, arrival)
        return "overheard", "requireMention"

    def _limit_bot(self, db: Db, arrival: _Arrival) -> Verdict | None:
        message, where = arrival.message, arrival.message.address
        if not (message.author.is_bot and bot_loops.is_over_limit(db, message, arrival.sender)):
            return None
        # The chat is not told, because the bot would answer that too.
        log.warning("%s: skipped %s in chat %s: %s", where.channel, arrival.sender, where.chat, bot_loops.REASON)
        self._overhear(db, arrival)
        return "limited", bot_loops.REASON

    def _limit_guest(self, db: Db, arrival: _Arrival) -> Verdict | None:
        message, sender, is_stop = arrival.message, arrival.sender, arrival.command and arrival.command.name == "stop"
        if arrival.role != "guest" or (is_stop and inbox.is_busy(db, arrival.route.session_key)):
            return None
        if access.arrivals_in_minute(db, sender, message.sent_at, ["queued", "answered"]) < GUEST_MESSAGES_A_MINUTE:
            return None
        if not (message.author.is_bot or access.arrivals_in_minute(db, sender, message.sent_at, ["limited"])):
            notice = (
                f"That is more than {GUEST_MESSAGES_A_MINUTE} messages in a minute, so I am skipping the rest. "
                "Wait a minute, then send them again."
            )
            outbox.post(db, f"reply:{source_id(message)}", message.address, notice)
        return "limited", f"a guest may send {GUEST_MESSAGES_A_MINUTE} messages a minute"

    def _answer_command(self, db: Db, arrival: _Arrival) -> Verdict | None:
        if not (command := arrival.command):
            return None
        typed = UserMessage(content=f"/{command.name} {command.arguments}".strip())
        session = _side_session(db, arrival) or inbox.open_routed(db, arrival.route)
        row = _inbox_row(arrival, arrival.route, session, arrival.message.address, typed)
        row.kind = "command"
        self.commands.submit(db, session, row, command.name)
        return "answered", "a command"

    def _answer_unknown_command(self, db: Db, arrival: _Arrival) -> Verdict | None:
        message, command = arrival.message, arrival.message.command
        if not command or message.author.is_bot or arrival.skill or (command.arguments and message.message_id):
            return None
        known = format_command(arrival.config, message.address.channel, "help")
        outbox.post(db, f"reply:{source_id(message)}", message.address, f"I have no such command. Try {known}.")
        return "answered", "an unknown command"

    def _queue(self, db: Db, arrival: _Arrival) -> Verdict:
        message, address, chosen = arrival.message, arrival.message.address, arrival.route
        if message.new_thread and (message.mentions_bot or message.author.is_bot):
            address = replace(address, thread=message.new_thread)
            chosen = route(arrival.config, replace(arrival.origin, thread=address.thread), arrival.role)
        if arrival.skill and message.command:
            message = replace(message, text=skills.invocation(arrival.skill, message.command.arguments))
        session = inbox.open_routed(db, chosen)
        if side := _side_session(db, arrival):
            handoffs.enter_side(db, address, arrival.sender, side.key)  # it follows into a new thread
        earlier = () if side else _earlier_messages(db, arrival, session)
        entry = user_message(arrival.config, self.redact, message, arrival.role, earlier)
        inbox.add(db, _inbox_row(arrival, chosen, side or session, address, entry))
        return "queued", ""

    def _overhear(self, db: Db, arrival: _Arrival) -> None:
        """Keep a group's message as history for the next request there."""
        message = arrival.message
        text = shortened(self.redact(message.text), MAX_HISTORY_LINE_CHARS)
        text = " ".join([text, *(f"[{attachment.kind}]" for attachment in message.attachments)]).strip()
        if text and message.kind == "group":
            places.overhear(db, message.address, arrival.sender, Quote(message.author.name, text))


def _is_let_in_anyway(arrival: _Arrival, admission: Admission) -> bool:
    """Whether an owner's or admin's command gets past a refusal: to open a group, or to act where DMs are off."""
    command = arrival.message.command
    if arrival.role == "guest" or command is None:
        return False
    if admission.group_not_listed:
        return (command.name, command.arguments) == ("allow", "")
    if admission.group_is_blocked:
        return command.name == "unblock"
    return admission.dms_are_off and command.name in ("approve", "deny", "block", "unblock")


def _is_addressed(db: Db, arrival: _Arrival) -> bool:
    message, address = arrival.message, arrival.message.address
    # Only a bot in allowBots gets this far, and an alerting app mentions nobody.
    needs_no_mention = message.kind == "direct" or message.author.is_bot or not arrival.route.require_mention
    if needs_no_mention or message.mentions_bot or arrival.command or arrival.skill:
        return True
    follows = arrival.route.follow_threads and platforms.get(arrival.platform).follows_threads
    if not follows or address.thread is None or message.mentions_others:
        return False
    return inbox.was_asked_at(db, address) or outbox.has_spoken_at(db, address)


def _earlier_messages(db: Db, arrival: _Arrival, session: SessionRow) -> Sequence[Quote]:
    address = arrival.message.address
    is_first_in_thread = address.thread and not inbox.was_asked_at(db, address, session.key)
    if is_first_in_thread and arrival.history is None:
        raise _NeedsHistory
    group_history = places.take_group_history(db, address) if arrival.message.kind == "group" else []
    history = arrival.history if is_first_in_thread and arrival.history else ()
    return [quote for quote in history if not _is_from_blocked(db, arrival, quote)] or group_history


def _is_from_blocked(db: Db, arrival: _Arrival, quote: Quote) -> bool:
    if quote.author is None:
        return False
    origin = replace(arrival.origin, author=quote.author)
    return is_blocked(arrival.config, access.grants_for(db, origin), origin)


def _side_session(db: Db, arrival: _Arrival) -> SessionRow | None:
    key = handoffs.side_at(db, arrival.message.address, arrival.sender)
    side = db.get(SessionRow, key) if key else None
    still_theirs = side and side.audience == arrival.route.audience
    return side if side and still_theirs and side.agent_id in arrival.config.agent_by_id else None


def _inbox_row(arrival: _Arrival, chosen: Route, session: SessionRow, address: Address, entry: UserMessage) -> InboxRow:
    message, origin = arrival.message, replace(arrival.origin, thread=address.thread)
    principal = Principal(arrival.sender, arrival.role, chosen.audience, origin)
    lineage = Lineage(new_id(), session.agent_id, chosen.session_key)
    envelope = Envelope(session.key, address, principal, lineage, UserTurn(message.message_id, chosen.streaming))
    attachments = () if message.author.is_bot else message.attachments
    return inbox.new_row(envelope, source_id(message), entry, attachments=attachments)
