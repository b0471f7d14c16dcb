"""One attempt at one model: what the two clients have in common."""

import asyncio
import logging
import re
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

from gateway.agent.models import tokens
from gateway.agent.models.apis.shared import StreamDecoder
from gateway.agent.models.call import Call, call_of
from gateway.agent.models.embeddings import Embeddings, embeddings_of
from gateway.agent.models.endpoint import Endpoint
from gateway.agent.models.entries import AssistantMessage, Image, Usage
from gateway.agent.models.facts import OUTPUT_LIMITS, UNKNOWN, look_up, priced, with_settings
from gateway.agent.models.failures import CallFailed, explain, explain_input
from gateway.agent.models.images import Blame, ImageFilter
from gateway.agent.models.lessons import Lesson, lessons_of
from gateway.agent.models.profiles import Json
from gateway.agent.models.protocol import ModelError, OnText, Request
from gateway.agent.models.reply import Reply
from gateway.agent.models.speech import Recording, Transcript, transcript_of
from gateway.config import Config
from gateway.util.text import well_formed

log = logging.getLogger(__name__)

_MESSAGES_ON_THE_LOOP = 500
_EVENTS_AT_ONCE, _REST_SECONDS = 50, 0.005

START_SECONDS = 600.0
"""How long to wait for a reply to start. A local model can take minutes to read a long prompt."""
STALL_SECONDS = 120.0
TRANSCRIPT_SECONDS = SPEECH_SECONDS = 120.0
EMBEDDING_SECONDS = 30.0
_ABOUT_THE_LIMIT = re.compile(r"max_?(completion_|output_?|new_)?tokens", re.IGNORECASE)
_SAFE_OUTPUT_LIMIT = 4096
_LEAST_OUTPUT_LIMIT = 256
_USUAL_OUTPUT_LIMIT = 16_384
"""For a protocol that demands a limit, where the model's own is not known."""

DONE: Json = {}
"""What a client yields for the mark at a stream's end."""


# Two threads that import the same package can each see it half initialised.
_importing = threading.Lock()


class _ImagesSuspected(Exception):
    def __init__(self, error: ModelError, blame: Blame) -> None:
        super().__init__(error)
        self.blame = blame


class Client(ABC):
    def __init__(self, endpoint: Endpoint, config: Config) -> None:
        self.name = endpoint.name
        self.endpoint = endpoint
        self._config = config
        self._settings = config.models.get(self.name)
        self.facts = with_settings(UNKNOWN, self._settings, endpoint)
        self._profile = endpoint.profile()
        self._has_facts = self._has_sdk = False
        self._highest_limit = sys.maxsize
        """The largest output limit to ask for. It is lowered when a server refuses one."""
        self._request_cap: int | None = None
        """The most tokens that the account's plan allows in a request, once a refusal has said."""
        self._image_filter = ImageFilter()
        self._facts_lock, self._sdk_lock = asyncio.Lock(), asyncio.Lock()

    @abstractmethod
    def _load_sdk(self) -> None:
        """Slow set-up, which runs in a thread."""

    @abstractmethod
    def _stream(self, call: Call, is_alive: Callable[[], None]) -> AsyncGenerator[Json]:
        """Yield a call's events, and call `is_alive` when anything else arrives. Raises only `CallFailed`."""

    @abstractmethod
    async def _transcribe(self, recording: Recording, params: Json) -> object:
        """Transcribe a recording, and return the answer in OpenAI's shape. Raises only `CallFailed`."""

    @abstractmethod
    async def _embed(self, texts: Sequence[str], params: Json) -> object:
        """Embed texts, and return the answer in OpenAI's shape. Raises only `CallFailed`."""

    @abstractmethod
    async def _speak(self, text: str, params: Json) -> bytes:
        """Return the text as audio. Raises only `CallFailed`."""

    @abstractmethod
    async def close(self) -> None: ...

    async def load_facts(self) -> None:
        async with self._facts_lock:
            if not self._has_facts:
                listed = await asyncio.to_thread(look_up, self.endpoint)
                self.facts, self._has_facts = with_settings(listed, self._settings, self.endpoint), True
                self._profile = self.endpoint.profile(listed.flags)

    async def load_sdk(self) -> None:
        async with self._sdk_lock:
            if not self._has_sdk:
                await asyncio.to_thread(self._load_sdk_alone)

    def _load_sdk_alone(self) -> None:
        with _importing:
            if not self._has_sdk:  # a cancelled wait leaves its thread running
                self._load_sdk()
                self._has_sdk = True

    async def _get_ready(self) -> None:
        if variable := self.endpoint.missing_key:
            remedy = f"Add this line to `{self._config.env_path}` and write again:\n`{variable}=your-key`"
            raise ModelError("no_key", f"{self.name} needs a key. {remedy}")
        if not (self.endpoint.api_key or "").isascii():  # no header can hold it
            where = self.endpoint.key_variable or "its apiKey"
            raise ModelError("no_key", f"{self.name} has a key with a character that no key has. Copy {where} again.")
        await self.load_facts()
        await self.load_sdk()

    async def transcribe(self, recording: Recording) -> Transcript:
        async with self._single_call("the recording", TRANSCRIPT_SECONDS) as params:
            return transcript_of(await self._transcribe(recording, params), recording, self.facts)

    async def speak(self, text: str, format: str) -> bytes:
        """Return the text as audio, in that format unless the params name another or the server lacks it."""
        async with self._single_call("the text", SPEECH_SECONDS) as params:
            try:
                sound = await self._speak(text, {"voice": "alloy", "response_format": format} | params)
            except CallFailed as failure:
                if failure.status not in (400, 422) or "format" not in str(failure) or "response_format" in params:
                    raise
                sound = await self._speak(text, {"voice": "alloy", "response_format": "wav"} | params)
            if sound[:64].lstrip()[:1] in (b"", b"{", b"<"):
                raise CallFailed(None, "its answer is not audio")
            return sound

    async def embed(self, texts: Sequence[str]) -> Embeddings:
        async with self._single_call("the text", EMBEDDING_SECONDS) as params:
            return embeddings_of(await self._embed(texts, params), texts, self.facts)

    @asynccontextmanager
    async def _single_call(self, what: str, seconds: float) -> AsyncIterator[Json]:
        """Give the params for a call that is not streamed, limit its time, and explain its failure."""
        await self._get_ready()
        params = dict(self.endpoint.params)
        seconds = stated if isinstance(stated := params.pop("timeout", None), int | float) else seconds
        try:
            async with asyncio.timeout(seconds):
                yield params
        except (CallFailed, TimeoutError) as error:
            failure = error if isinstance(error, CallFailed) else CallFailed(None, f"silent for {seconds:.0f} s")
            raise explain_input(failure, what, self.endpoint, self._config.secrets) from None

    async def complete(self, request: Request, on_text: OnText) -> AssistantMessage:
        await self._get_ready()
        while True:
            limit = self._output_limit(request)
            try:
                return await self._complete(replace(request, max_output_tokens=limit), on_text)
            except ModelError as error:
                self._learn_limits(error, limit or 0)
                if not _LEAST_OUTPUT_LIMIT < (self._output_limit(request) or 0) < (limit or 0):
                    raise

    def _learn_limits(self, error: ModelError, output_limit: int) -> None:
        is_about_output = _ABOUT_THE_LIMIT.search(str(error))
        if cap := error.request_cap:
            log.warning("%s takes %s tokens in a request on this plan, so that is its window now", self.name, cap)
            self._request_cap = cap
            self.facts = replace(self.facts, context_window=min(cap, self.facts.context_window or cap))
        elif error.kind in ("rejected", "overflow") and output_limit > _SAFE_OUTPUT_LIMIT and is_about_output:
            self._highest_limit = 2 ** ((output_limit - 1).bit_length() - 1)

    def _output_limit(self, request: Request) -> int | None:
        limit = request.max_output_tokens
        if not limit and (self._profile.api == "messages" or any(map(self.endpoint.params.get, OUTPUT_LIMITS))):
            limit = self.facts.max_output or _USUAL_OUTPUT_LIMIT
        if limit and self._request_cap:  # half of the room, since the provider may count the prompt higher
            room = self._request_cap - (request.known_tokens or tokens.of_request(request))
            limit = min(limit, max(room // 2, _LEAST_OUTPUT_LIMIT))
        return limit and min(limit, self._highest_limit)

    async def _complete(self, request: Request, on_text: OnText) -> AssistantMessage:
        images = frozenset() if self.facts.takes_images is False else self._image_filter.passing(request)
        try:
            answer = await self._attempt(request, images, on_text)
        except _ImagesSuspected as refusal:
            # Only an answer without them shows that they were the cause.
            answer = await self._attempt(request, frozenset(), on_text)
            log.warning("%s refused a request's images, and goes on without them: %s", self.name, refusal)
            self._image_filter.answered(without=images)
            if refusal.blame == "model" and self.facts.takes_images is None:
                self.facts = replace(self.facts, takes_images=False)
        else:
            if images:
                self._image_filter.answered()
                self.facts = replace(self.facts, takes_images=True)
        return answer

    async def _attempt(self, request: Request, images: frozenset[Image], on_text: OnText) -> AssistantMessage:
        """Call the model. While a refusal says what to change, call it again with that changed."""
        lesson = Lesson(self._profile)
        is_long = len(request.messages) > _MESSAGES_ON_THE_LOOP
        call = (
            await asyncio.to_thread(self._call, request, images, lesson)
            if is_long
            else self._call(request, images, lesson)
        )
        refused = []
        while True:
            reply = Reply()
            try:
                await self._read(call, request, reply, on_text)
                break
            except CallFailed as failure:
                if reply.finish_reason:  # after that, only the counts can be missing
                    break
                refused.append(call.body)
                taught = () if reply.started else lessons_of(failure, lesson, call, self.endpoint)
                changed = ((each, self._call(request, images, each)) for each in taught)
                if found := next((pair for pair in changed if pair[1].body not in refused), None):
                    log.info("%s refused a request, and is asked in another way: %.300s", self.name, failure)
                    lesson, call = found
                    continue
                error = explain(failure, self.endpoint, self._config.secrets)
                if images and not reply.started and (blame := self._image_filter.blame(failure, error)):
                    raise _ImagesSuspected(error, blame) from None
                raise self._billed(error, request, reply) from None
        if refused:
            self._profile = lesson.profile
        return self._message(request, call, reply, drops_thinking=lesson.drops_thinking)

    def _call(self, request: Request, images: frozenset[Image], lesson: Lesson) -> Call:
        return call_of(request, self.endpoint, lesson.profile, self.facts, images, drops_thinking=lesson.drops_thinking)

    def _message(self, request: Request, call: Call, reply: Reply, *, drops_thinking: bool) -> AssistantMessage:
        has_answer = bool(reply.text.strip()) or reply.has_calls
        if reply.finish_reason is None or (reply.cut == "abort" and not has_answer):
            error = ModelError("unavailable", f"{self.name} broke off before its answer ended.")
            raise self._billed(error, request, reply)
        if reply.cut == "filter" and not has_answer:
            raise self._billed(
                ModelError("rejected", f"{self.name} declined to answer. Try other words."), request, reply
            )
        parts = tuple(reply.parts())
        suits_any_model = not drops_thinking and all(part.type == "text" and not part.provider_fields for part in parts)
        message = AssistantMessage(
            parts=parts,
            model=self.name,
            origin="" if suits_any_model else self.endpoint.origin(call.profile.api),
            drops_thinking=drops_thinking,
            usage=self._usage(request, reply),
            cut=reply.cut,
        )
        return call.prompt.binding.bind(message) if call.prompt.binding else message

    async def _read(self, call: Call, request: Request, reply: Reply, on_text: OnText) -> None:
        now, decoder, shown = asyncio.get_running_loop().time, call.api.Decoder(reply), ""
        timer, count = asyncio.timeout(self._silence_limit(call, request, reply)), 0

        def is_alive() -> None:
            limit = self._silence_limit(call, request, reply)
            if not timer.expired() and abs(now() + limit - (timer.when() or 0)) > limit / 100:  # not for each token
                timer.reschedule(now() + limit)

        try:
            async with timer, aclosing(self._stream(call, is_alive)) as events:
                async for event in events:
                    writes = reply.text_writes
                    _add(decoder, event, reply)
                    if (reply.text_writes > writes or not reply.has_calls) and (text := reply.text) != shown:
                        on_text(well_formed(shown := text))
                    if request.on_output:
                        request.on_output(reply.output_tokens)
                    is_alive()
                    if (count := count + 1) % _EVENTS_AT_ONCE == 0:  # a burst is read with no wait at all
                        await asyncio.sleep(_REST_SECONDS)
        except TimeoutError:
            if not timer.expired():
                raise
            raise CallFailed(None, f"silent for {self._silence_limit(call, request, reply):.0f} s") from None

    def _silence_limit(self, call: Call, request: Request, reply: Reply) -> float:
        if isinstance(stated := self.endpoint.params.get("timeout"), int | float):
            return stated
        # Providers hold back a long argument, such as a file's content, until it is whole, and some their thinking.
        if reply.has_calls or reply.is_held_back or call.profile.hides_pings:
            return STALL_SECONDS if request.silence_limit else START_SECONDS
        return request.silence_limit or (STALL_SECONDS if reply.started else START_SECONDS)

    def _usage(self, request: Request, reply: Reply) -> Usage:
        if (usage := reply.usage) is None:
            size = request.known_tokens or tokens.of_request(request)
            usage = Usage(input_tokens=size, output_tokens=reply.output_tokens, estimated=True)
        return priced(usage, self.facts.price)

    def _billed(self, error: ModelError, request: Request, reply: Reply) -> ModelError:
        if reply.started or reply.finish_reason or reply.usage:
            error.usage = self._usage(request, reply)
        return error


def _add(decoder: StreamDecoder, event: Json, reply: Reply) -> None:
    if event is DONE:
        return reply.end_without_reason()
    try:
        decoder.add(event)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise CallFailed(None, "its stream is not in the protocol that it was asked in") from None
