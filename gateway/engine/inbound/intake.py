"""Decides what becomes of each incoming message. The decision and its effects are one transaction."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

from channels.protocol import Channel
from channels.types import Command, Incoming, Quote
from gateway.agent.models.entries import UserMessage
from gateway.backends import skills
from gateway.backends.connectors import prompts
from gateway.backends.workspace.folders import home_of
from gateway.config import LiveConfig
from gateway.engine import commands
from gateway.engine.commands.command import NeedsLookup
from gateway.engine.inbound import bot_loops, edits, pairing, parts, queueing, typos, wording
from gateway.engine.inbound.arrival import Arrival, Verdict, source_id
from gateway.routing import ADMINS, Admission, Origin, admit, platform_of, role_of, route
from gateway.routing.formatting import format_command
from gateway.store import access, bulk, inbox, outbox, places, scopes
from gateway.store.database import Db, Store
from gateway.store.tables import ArrivalRow, Disposition, PairingRow
from gateway.util.secrets import Redactor
from gateway.util.text import well_formed

log = logging.getLogger(__name__)

GUEST_MESSAGES_A_MINUTE = 20
_COUNTED: tuple[Disposition, ...] = ("queued", "answered", "noted")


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
        scope: scopes.Scope | None = scopes.of_one_audience(("arrivals", message.address.channel, message.address.chat))
        if message.command:
            scope = None  # it may act on any chat
            await self.commands.prepare(message.command.name)
        history: Sequence[Quote] | None = None
        found: tuple[object, ...] | None = ()
        while True:
            try:
                return await store.write_in(scope, self._take_in, message, history, found)
            except NeedsLookup as needed:
                found = None  # after a failure the command reads for itself, and reports what goes wrong
                with suppress(Exception):
                    found = (await bulk.scan(store, needed.read),)
            except queueing.NeedsHistory:
                channel = self.channels[message.address.channel]
                history = well_formed(await channel.thread_history(message, places.MAX_GROUP_HISTORY) or ())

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

    def _take_in(
        self, db: Db, message: Incoming, history: Sequence[Quote] | None, found: tuple[object, ...] | None = None
    ) -> None:
        if db.get(ArrivalRow, source_id(message)):
            return
        original = edits.original_of(db, message)
        if message.edit and original is None and edits.is_first_heard(message):
            message = replace(message, id=message.edit.original_id, edit=None)
        arrival, admission = self._admit(db, message, history)
        db.lock("audience", arrival.route.audience)
        if original and not edits.is_news(original, arrival):
            return
        fate, reason = self._decide(db, replace(arrival, found=found) if message.command else arrival, admission)
        if fate not in ("refused", "limited") and (original := edits.original_of(db, message)):
            edits.remember(original, arrival)
        db.insert(
            ArrivalRow(
                source_id=source_id(message),
                **places.columns(message.address),
                sender=arrival.sender,
                sent_at=message.sent_at,
                fate=fate,
                reason=reason,
                version=None if message.edit else edits.version_of(arrival),
            )
        )

    def _admit(self, db: Db, message: Incoming, history: Sequence[Quote] | None) -> tuple[Arrival, Admission]:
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
            chat_title=wording.title(self.redact, message.chat_title),
            thread_title=wording.title(self.redact, message.thread_title),
            organisation=message.organisation,
        )
        grants = access.grants_for(db, origin)
        role, platform = role_of(config, grants, origin), platform_of(config, origin.channel)
        arrival = Arrival(config, self.redact, message, origin, platform, role, route(config, origin, role), history)
        return arrival, admit(config, grants, origin, role, arrival.route)

    def _decide(self, db: Db, arrival: Arrival, admission: Admission) -> Verdict:
        message, address, reason = arrival.message, arrival.message.address, admission.reason
        if admission.verdict == "allow" or _is_let_in_anyway(arrival, admission):
            return self._let_in(db, arrival)
        if admission.verdict == "pair" and message.edit:
            return ("noted", "it corrected a held message") if pairing.correct(db, message) else ("refused", reason)
        if admission.verdict == "pair":
            return pairing.hold(db, arrival.config, message, arrival.platform, source_id(message)), reason
        if admission.sender_not_listed and not (message.command or queueing.is_addressed(db, arrival)):
            queueing.overhear(db, arrival)
            return "overheard", reason
        if message.author.is_anonymous and _asks_to_open(arrival, admission):
            _tell_anonymous(db, arrival)
        if message.kind == "direct" or message.mentions_bot or message.command or admission.sender_not_listed:
            log.info("%s: refused %s in chat %s: %s", address.channel, arrival.sender, address.chat, reason)
        return "refused", reason

    def _let_in(self, db: Db, arrival: Arrival) -> Verdict:
        """Take an admitted message through the steps. The first to give a verdict has dealt with it."""
        message = arrival.message
        if message.kind == "direct" and (request := db.get(PairingRow, (message.address.channel, message.author.id))):
            self._release(db, request)  # so that what they wrote first is answered first
        arrival = edits.linked(db, arrival) if message.edit else parts.linked(db, arrival)
        if (command := arrival.message.command) and not (arrival.command or message.author.is_bot):
            arrival = _looked_up(arrival, command, _skills_of(arrival))
        return (
            self._require_mention(db, arrival)
            or self._limit_bot(db, arrival)
            or self._limit_guest(db, arrival)
            or self._apply_edit(db, arrival)
            or self._answer_command(db, arrival)
            or self._answer_unknown_command(db, arrival)
            or self._queue(db, arrival)
        )

    def _require_mention(self, db: Db, arrival: Arrival) -> Verdict | None:
        # Any other unknown command may be for another bot in the group.
        command, meant = arrival.message.command, arrival.meant
        if queueing.is_addressed(db, arrival) or (command and meant and typos.is_slip(command.name, meant)):
            return None
        queueing.overhear(db, arrival)
        return "overheard", "requireMention"

    def _limit_bot(self, db: Db, arrival: Arrival) -> Verdict | None:
        message, where = arrival.message, arrival.message.address
        if not (message.author.is_bot and bot_loops.is_over_limit(db, message, arrival.sender)):
            return None
        # The chat is not told, because the bot would answer that too.
        log.warning("%s: skipped %s in chat %s: %s", where.channel, arrival.sender, where.chat, bot_loops.REASON)
        queueing.overhear(db, arrival)
        return "limited", bot_loops.REASON

    def _limit_guest(self, db: Db, arrival: Arrival) -> Verdict | None:
        message, sender, is_stop = arrival.message, arrival.sender, arrival.command and arrival.command.name == "stop"
        if arrival.role != "guest" or (is_stop and inbox.is_busy(db, arrival.route.session_key)):
            return None
        if access.arrivals_in_minute(db, sender, message.sent_at, _COUNTED) < GUEST_MESSAGES_A_MINUTE:
            return None
        if not (message.author.is_bot or access.arrivals_in_minute(db, sender, message.sent_at, ["limited"])):
            notice = (
                f"That is more than {GUEST_MESSAGES_A_MINUTE} messages in a minute, so I am skipping the rest. "
                "Wait a minute, then send them again."
            )
            outbox.post(db, f"reply:{source_id(message)}", message.address, notice, answers=message)
        return "limited", f"a guest may send {GUEST_MESSAGES_A_MINUTE} messages a minute"

    def _apply_edit(self, db: Db, arrival: Arrival) -> Verdict | None:
        return edits.apply(db, arrival) if arrival.message.edit else None

    def _answer_command(self, db: Db, arrival: Arrival) -> Verdict | None:
        if not (command := arrival.command):
            return None
        typed = UserMessage(content=f"/{command.name} {command.arguments}".strip())
        session = queueing.side_session(db, arrival) or inbox.open_routed(db, arrival.route)
        row = queueing.inbox_row(arrival, arrival.route, session, arrival.message.address, typed)
        row.kind = "command"
        self.commands.submit(db, session, row, command.name, arrival.found)
        return "answered", "a command"

    def _answer_unknown_command(self, db: Db, arrival: Arrival) -> Verdict | None:
        message, command = arrival.message, arrival.message.command
        if not command or message.author.is_bot or arrival.skill or arrival.calls_prompt:
            return None
        if _may_be_sentence(message, command) and not arrival.meant:
            return None
        known = format_command(arrival.config, message.address.channel, arrival.meant or "help")
        notice = f"I have no such command. {f'Did you mean {known}?' if arrival.meant else f'Try {known}.'}"
        outbox.post(db, f"reply:{source_id(message)}", message.address, notice, answers=message)
        return "answered", "an unknown command"

    def _queue(self, db: Db, arrival: Arrival) -> Verdict:
        queueing.queue(db, arrival)
        return "queued", ""


def _skills_of(arrival: Arrival) -> skills.Library:
    agent = arrival.config.agent_by_id[arrival.route.agent_id]
    home = home_of(arrival.config, agent, arrival.route.audience)
    if arrival.found == ():
        raise NeedsLookup(lambda _: skills.installed(agent, home))
    return cast(skills.Library, arrival.found[0]) if arrival.found else skills.installed(agent, home)


def _looked_up(arrival: Arrival, command: Command, library: skills.Library) -> Arrival:
    """Return the arrival with the skill or prompt that it calls, or else with the name that it was meant to."""
    if skill := skills.find(library, command.name):
        return replace(arrival, skill=skill)
    if prompts.server_called(arrival.config, arrival.config.agent_by_id[arrival.route.agent_id], command.name):
        return replace(arrival, calls_prompt=True)
    usages = dict.fromkeys(library.skills, "TEXT") | commands.USAGES
    name = typos.nearest(command.name, usages)
    if name and _may_be_sentence(arrival.message, command) and not typos.is_typo(command, name, usages[name]):
        return arrival
    return replace(arrival, meant=name)


def _may_be_sentence(message: Incoming, command: Command) -> bool:
    """Whether it was typed as a message, and not into the platform's own box for commands, and goes on."""
    return bool(command.arguments and message.message_id)


def _is_let_in_anyway(arrival: Arrival, admission: Admission) -> bool:
    """Whether an owner's or admin's command gets past a refusal: to open a group, or to act where DMs are off."""
    command = arrival.message.command
    if arrival.role not in ADMINS or command is None or arrival.message.edit:
        return False
    if admission.group_is_blocked:
        return command.name == "unblock"
    acts_for_others = command.name in ("approve", "deny", "block", "unblock")
    return _asks_to_open(arrival, admission) or (admission.dms_are_off and acts_for_others)


def _asks_to_open(arrival: Arrival, admission: Admission) -> bool:
    return admission.group_not_listed and arrival.command == Command("allow")


def _tell_anonymous(db: Db, arrival: Arrival) -> None:
    """Say why the group stays closed, once a day at most, since anybody can add the bot to a group of their own."""
    address, day = arrival.message.address, arrival.message.sent_at.date()
    notice = (
        "I can't tell who that is, because it was sent anonymously. To open this group, the bot's owner has to send "
        f"{format_command(arrival.config, address.channel, 'allow')} here under their own name."
    )
    outbox.post(db, f"anonymous:{address.channel}:{address.chat}:{day}", address, notice, answers=arrival.message)
