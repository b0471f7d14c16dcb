"""Deciding what becomes of each message. The decision and its effects are one transaction."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from channels.protocol import Channel
from channels.types import Address, Incoming, Quote
from gateway.agent.models.entries import UserMessage
from gateway.backends import skills
from gateway.config import LiveConfig, platforms
from gateway.engine import commands
from gateway.engine.inbound import bot_loops, pairing
from gateway.engine.inbound.wording import MAX_HISTORY_LINE_CHARS, shortened, user_message
from gateway.routing import Admission, Origin, Role, Route, admit, platform_of, role_of, route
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


def source_id(message: Incoming) -> str:
    return f"{message.address.channel}:{message.id}"


class _NeedsHistory(Exception):
    """Rolls the transaction back: a platform can't be asked from inside one."""


@dataclass(frozen=True)
class _Arrival:
    message: Incoming
    origin: Origin
    platform: str
    role: Role
    route: Route
    history: Sequence[Quote] | None
    """None until the platform has been asked."""
    skill: skills.Skill | None = None
    """The one that it calls as a command."""

    @property
    def sender(self) -> str:
        return f"{self.platform}:{self.message.author.id}"

    @property
    def command(self) -> str | None:
        command = self.message.command
        return (
            command.name if command and command.name in commands.COMMANDS and not self.message.author.is_bot else None
        )


class Intake:
    def __init__(
        self,
        live_config: LiveConfig,
        store: Store,
        redact: Redactor,
        commands: commands.Commands,
        channels: Mapping[str, Channel],
    ) -> None:
        self._live_config, self._store, self._redact, self._commands = live_config, store, redact, commands
        self._channels = channels

    async def receive(self, message: Incoming) -> None:
        store, message = self._store, well_formed(message)
        if message.command:
            await self._commands.prepare(message.command.name)
        try:
            await store.write(self._take_in, message, None)
        except _NeedsHistory:
            history = await self._channels[message.address.channel].thread_history(message, places.MAX_GROUP_HISTORY)
            await store.write(self._take_in, message, well_formed(history or ()))

    async def sweep(self) -> None:
        if await self._store.read(access.settled_pairings):
            await self._store.write(self._settle_pairings)

    def _settle_pairings(self, db: Db) -> None:
        access.forget_expired_pairings(db)
        for accepted in access.settled_pairings(db):
            if accepted.accepted:
                self._release(db, accepted)

    def _release(self, db: Db, request: PairingRow) -> None:
        db.delete(request)
        db.flush()
        if request.channel in self._live_config.current.channels:
            for message in request.held:
                db.delete(db.get_one(ArrivalRow, source_id(message)))
                db.flush()
                self._take_in(db, message, ())

    def _take_in(self, db: Db, message: Incoming, history: Sequence[Quote] | None) -> None:
        if db.get(ArrivalRow, source_id(message)):
            return
        config, address = self._live_config.current, message.address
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
        role = role_of(config, grants, origin)
        arrival = _Arrival(
            message, origin, platform_of(config, origin.channel), role, route(config, origin, role), history
        )
        admission = admit(config, grants, origin, role, arrival.route)
        if admission.verdict == "allow" or self._is_let_in_anyway(arrival, admission):
            fate, reason = self._let_in(db, arrival)
        elif admission.verdict == "pair":
            fate, reason = pairing.hold(db, config, message, arrival.platform, source_id(message)), admission.reason
        elif admission.sender_not_listed and not (message.command or self._is_addressed(db, arrival)):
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

    @staticmethod
    def _is_let_in_anyway(arrival: _Arrival, admission: Admission) -> bool:
        """The owner opens a group with /allow or /unblock, and approves and blocks even where DMs are off."""
        command = arrival.message.command
        if arrival.role == "guest" or command is None:
            return False
        if admission.group_not_listed:
            return (command.name, command.arguments) == ("allow", "")
        if admission.group_is_blocked:
            return command.name == "unblock"
        return admission.dms_are_off and command.name in ("approve", "deny", "block", "unblock")

    def _let_in(self, db: Db, arrival: _Arrival) -> Verdict:
        message, agent = arrival.message, self._live_config.current.agent_by_id[arrival.route.agent_id]
        if message.command and agent.skills and not (arrival.command or message.author.is_bot):
            arrival = replace(arrival, skill=skills.find(skills.installed(agent), message.command.name))
        if message.kind == "direct" and (request := db.get(PairingRow, (message.address.channel, message.author.id))):
            self._release(db, request)  # so that what they wrote first is answered first
        if not self._is_addressed(db, arrival):
            self._overhear(db, arrival)
            return "overheard", "requireMention"
        if message.author.is_bot and bot_loops.has_had_enough(db, message, arrival.sender):
            # The chat is not told, because the bot would answer that too.
            where = message.address
            log.warning("%s: skipped %s in chat %s: %s", where.channel, arrival.sender, where.chat, bot_loops.REASON)
            self._overhear(db, arrival)
            return "limited", bot_loops.REASON
        if self._is_over_limit(db, arrival):
            return "limited", f"a guest may send {GUEST_MESSAGES_A_MINUTE} messages a minute"
        if arrival.command and message.command:
            typed = UserMessage(content=f"/{arrival.command} {message.command.arguments}".strip())
            session = self._side(db, arrival) or self._session(db, arrival.route)
            row = self._inbox_row(arrival, arrival.route, session, message.address, typed)
            row.kind = "command"
            self._commands.submit(db, session, row, arrival.command)
            return "answered", "a command"
        unknown = None if message.author.is_bot or arrival.skill else message.command
        if unknown and (not unknown.arguments or not message.message_id):
            known = format_command(self._live_config.current, message.address.channel, "help")
            outbox.post(db, f"reply:{source_id(message)}", message.address, f"I have no such command. Try {known}.")
            return "answered", "an unknown command"
        return self._request(db, arrival)

    def _overhear(self, db: Db, arrival: _Arrival) -> None:
        message = arrival.message
        text = shortened(self._redact(message.text), MAX_HISTORY_LINE_CHARS)
        text = " ".join([text, *(f"[{attachment.kind}]" for attachment in message.attachments)]).strip()
        if text and message.kind == "group":
            places.overhear(db, message.address, arrival.sender, Quote(message.author.name, text))

    def _is_addressed(self, db: Db, arrival: _Arrival) -> bool:
        message, address = arrival.message, arrival.message.address
        # Only a bot in allowBots gets this far, and an alerting app mentions nobody.
        if (
            message.kind == "direct"
            or message.mentions_bot
            or message.author.is_bot
            or arrival.command
            or arrival.skill
        ):
            return True
        if not arrival.route.require_mention:
            return True
        follows = arrival.route.follow_threads and platforms.get(arrival.platform).follows_threads
        if not follows or address.thread is None or message.mentions_others:
            return False
        return inbox.was_asked_at(db, address) or outbox.has_spoken_at(db, address)

    def _is_over_limit(self, db: Db, arrival: _Arrival) -> bool:
        message = arrival.message
        if arrival.role != "guest" or (arrival.command == "stop" and inbox.is_busy(db, arrival.route.session_key)):
            return False
        if (
            access.arrivals_in_minute(db, arrival.sender, message.sent_at, ["queued", "answered"])
            < GUEST_MESSAGES_A_MINUTE
        ):
            return False
        if not (message.author.is_bot or access.arrivals_in_minute(db, arrival.sender, message.sent_at, ["limited"])):
            notice = (
                f"That is more than {GUEST_MESSAGES_A_MINUTE} messages in a minute, so I am skipping the rest. "
                "Wait a minute, then send them again."
            )
            outbox.post(db, f"reply:{source_id(message)}", message.address, notice)
        return True

    def _request(self, db: Db, arrival: _Arrival) -> Verdict:
        message, address, chosen = arrival.message, arrival.message.address, arrival.route
        if message.new_thread and (message.mentions_bot or message.author.is_bot):
            address = replace(address, thread=message.new_thread)
            chosen = route(self._live_config.current, replace(arrival.origin, thread=address.thread), arrival.role)
        if arrival.skill and message.command:
            message = replace(message, text=skills.invocation(arrival.skill, message.command.arguments))
        session = self._session(db, chosen)
        if side := self._side(db, arrival):
            handoffs.enter_side(db, address, arrival.sender, side.key)  # it follows into a new thread
        entry = user_message(
            self._live_config.current,
            self._redact,
            message,
            arrival.role,
            () if side else self._earlier(db, arrival, session),
        )
        inbox.add(db, self._inbox_row(arrival, chosen, side or session, address, entry))
        return "queued", ""

    @staticmethod
    def _earlier(db: Db, arrival: _Arrival, session: SessionRow) -> Sequence[Quote]:
        address = arrival.message.address
        is_first_in_thread = address.thread and not inbox.was_asked_at(db, address, session.key)
        if is_first_in_thread and arrival.history is None:
            raise _NeedsHistory
        group_history = places.take_group_history(db, address) if arrival.message.kind == "group" else []
        return (is_first_in_thread and arrival.history) or group_history

    def _side(self, db: Db, arrival: _Arrival) -> SessionRow | None:
        key = handoffs.side_at(db, arrival.message.address, arrival.sender)
        side = db.get(SessionRow, key) if key else None
        still_theirs = side and side.audience == arrival.route.audience
        return side if side and still_theirs and side.agent_id in self._live_config.current.agent_by_id else None

    @staticmethod
    def _session(db: Db, chosen: Route) -> SessionRow:
        return inbox.open_session(
            db, chosen.session_key, agent_id=chosen.agent_id, kind=chosen.session_kind, audience=chosen.audience
        )

    @staticmethod
    def _inbox_row(
        arrival: _Arrival, chosen: Route, session: SessionRow, address: Address, entry: UserMessage
    ) -> InboxRow:
        message, origin = arrival.message, replace(arrival.origin, thread=address.thread)
        principal = Principal(arrival.sender, arrival.role, chosen.audience, origin)
        lineage = Lineage(new_id(), session.agent_id, chosen.session_key)
        envelope = Envelope(session.key, address, principal, lineage, UserTurn(message.message_id, chosen.streaming))
        attachments = () if message.author.is_bot else message.attachments
        return inbox.new_row(envelope, source_id(message), entry, attachments=attachments)
