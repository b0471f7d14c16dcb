"""Previews as Slack's streams: messages in a thread that can only grow, and that end as the answer."""

import re
from contextlib import suppress

from channels.errors import MessageGone, Refused, Unsupported
from channels.slack import outbound
from channels.slack.api import Api, Failure, Json
from channels.slack.directory import Directory
from channels.types import Address, Outgoing, Part, Question

_NOWHERE = {"deprecated_endpoint", "feature_disabled", "method_deprecated", "missing_scope", "unknown_method"}
_MAY_BECOME_MARKUP = re.compile(r"[\\\[|]|\$(?!\d)")
_TO_LAST_LETTER = re.compile(r".*[^\W\d_]", re.DOTALL)


def settled(part: Part) -> str:
    """The start of a half-written reply that is likely to be rendered the same once more has been written."""
    if part.native:
        return ""
    earlier, gap, paragraph = part.text.rpartition("\n\n")
    to_last_letter = _TO_LAST_LETTER.match(earlier + gap + _MAY_BECOME_MARKUP.split(paragraph)[0])
    return to_last_letter[0] if to_last_letter else ""


class Streams:
    def __init__(self, api: Api, directory: Directory) -> None:
        self._api = api
        self._directory = directory
        self._sent: dict[tuple[str, str], str | None] = {}
        """The text of each open stream, by chat and ts. None once that is not known."""
        self._is_offered = True
        self._refused_in: set[str] = set()

    def can_start(self, address: Address, question: Question | None) -> bool:
        """A stream needs a thread and, in a channel, the person whom it is for."""
        has_reader = address.chat.startswith("D") or bool(question and question.author.startswith(("U", "W")))
        return self._is_offered and address.chat not in self._refused_in and bool(address.thread) and has_reader

    async def start(self, message: Outgoing) -> str:
        if message.unsure_since:
            return await self._find_lost(message.address, message.unsure_since.timestamp())
        chat, text, recipient = message.address.chat, settled(message.part) if message.part else "", {}
        if message.question:
            team = (await self._directory.profile(message.question.author)).get("team_id")
            team = team or (await self._api.identity()).team
            recipient = {"recipient_user_id": message.question.author, "recipient_team_id": team}
        try:
            answer = await self._api.call(
                "chat_startStream",
                channel=chat,
                thread_ts=message.address.thread,
                markdown_text=text or None,
                **recipient,
            )
        except Failure as failure:
            if failure.transient:
                raise
            self._is_offered &= failure.code not in _NOWHERE
            self._refused_in.add(chat)
            raise Unsupported(f"Slack starts no stream there ({failure})") from None
        self._sent[chat, answer["ts"]] = text
        return str(answer["ts"])

    async def append(self, ts: str, message: Outgoing) -> None:
        stream = (message.address.chat, ts)
        sent, text = self._sent.get(stream), settled(message.part) if message.part else ""
        if sent is None or text == sent or not text.startswith(sent):
            return
        self._sent[stream] = None  # until Slack has answered, even if this is cancelled
        try:
            await self._api.call("chat_appendStream", channel=stream[0], ts=ts, markdown_text=text[len(sent) :])
        except Failure as failure:
            if failure.transient and not failure.may_have_arrived:
                self._sent[stream] = sent
            raise
        self._sent[stream] = text

    async def finish(self, ts: str, message: Outgoing) -> None:
        """Make the stream the answer. Raises `Refused` if the answer does not go on from what it shows."""
        stream, part = (message.address.chat, ts), message.part
        sent = self._sent.get(stream)
        if sent is None or part is None or part.native or not part.text.startswith(sent):
            raise Refused("the answer does not go on from its stream")
        ending: Json = {"markdown_text": part.text[len(sent) :] or None, "blocks": outbound.buttons_of(message) or None}
        try:
            await self._stop(*stream, metadata=outbound.metadata_of(message), **ending)
        except Failure as failure:
            if failure.may_have_arrived:
                self._sent[stream] = None
            if failure.transient:
                raise
            raise Refused(f"Slack did not finish the stream ({failure})") from None

    async def delete(self, address: Address, id: str) -> None:
        """Delete any message. A stream is stopped first, also one that was left open by a restart."""
        if (address.chat, id) in self._sent:
            with suppress(Failure):
                await self._stop(address.chat, id)
            self._sent.pop((address.chat, id), None)
        try:
            await outbound.delete(self._api, address, id)
        except Failure as failure:
            if failure.code not in ("streaming_state_conflict", "cant_delete_message"):
                raise
            await self._stop(address.chat, id)
            await outbound.delete(self._api, address, id)

    async def _stop(self, chat: str, ts: str, **ending: object) -> None:
        await self._api.call("chat_stopStream", channel=chat, ts=ts, **ending)
        self._sent.pop((chat, ts), None)

    async def _find_lost(self, address: Address, since: float) -> str:
        """Stop the stream whose receipt was lost, and return its ts. It has no key, but nothing else can be stopped."""
        earlier = await outbound.own_messages(self._api, address, since)
        keyless = [item["ts"] for item in earlier if not outbound.key_of(item)]
        for ts in [ts for ts in reversed(keyless) if (address.chat, ts) not in self._sent][:2]:
            try:
                await self._stop(address.chat, ts)
                return str(ts)
            except Failure as failure:
                if failure.transient:
                    raise
        raise MessageGone("the stream was not found")
