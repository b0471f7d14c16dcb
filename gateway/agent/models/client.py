"""One attempt at one model: what the two clients have in common."""

import asyncio
import logging
import re
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import replace

from gateway.agent.models.endpoint import Endpoint
from gateway.agent.models.entries import AssistantMessage, Image
from gateway.agent.models.facts import OUTPUT_LIMITS, UNKNOWN, look_up, priced, with_settings
from gateway.agent.models.failures import CallFailed, explain, explain_transcription
from gateway.agent.models.images import Blame, ImageFilter
from gateway.agent.models.messages import Json, to_prompt
from gateway.agent.models.protocol import ModelError, OnText, Request
from gateway.agent.models.reply import Reply
from gateway.agent.models.speech import Recording, Transcript, transcript_of
from gateway.config import Config
from gateway.util.text import well_formed

log = logging.getLogger(__name__)

START_SECONDS = 600.0
"""How long to wait for a reply to start. A local model can take minutes to read a long prompt."""
STALL_SECONDS = 120.0
TRANSCRIPT_SECONDS = 120.0
_ABOUT_THE_LIMIT = re.compile(r"max_?(completion_|output_?|new_)?tokens", re.IGNORECASE)
_SAFE_OUTPUT_LIMIT = 4096

fallback_silence_limit: ContextVar[float | None] = ContextVar("fallback_silence_limit", default=None)
"""A shorter limit on silence, set by the retry policy while a fallback is waiting."""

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
        self._has_facts = self.facts.context_window is not None and self.facts.price is not None
        self._has_sdk = False
        self._highest_limit = sys.maxsize
        """The largest output limit to ask for. It is lowered when a server refuses one."""
        self._image_filter = ImageFilter()
        self._facts_lock, self._sdk_lock = asyncio.Lock(), asyncio.Lock()

    @abstractmethod
    def _load_sdk(self) -> None:
        """Slow set-up, which runs in a thread."""

    @abstractmethod
    def _stream(self, prompt: Json, params: Json, max_output_tokens: int | None) -> AsyncGenerator[Json]:
        """Yield chunks in OpenAI's shape. Raises only `CallFailed`."""

    @abstractmethod
    async def _transcribe(self, recording: Recording, params: Json) -> object:
        """Transcribe a recording, and return the answer in OpenAI's shape. Raises only `CallFailed`."""

    @abstractmethod
    async def close(self) -> None: ...

    async def load_facts(self) -> None:
        async with self._facts_lock:
            if not self._has_facts:
                listed = await asyncio.to_thread(look_up, self.endpoint)
                self.facts, self._has_facts = with_settings(listed, self._settings, self.endpoint), True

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
        await self.load_facts()
        await self.load_sdk()

    async def transcribe(self, recording: Recording) -> Transcript:
        await self._get_ready()
        params = dict(self.endpoint.params)
        seconds = stated if isinstance(stated := params.pop("timeout", None), int | float) else TRANSCRIPT_SECONDS
        try:
            async with asyncio.timeout(seconds):
                return transcript_of(await self._transcribe(recording, params), recording, self.facts)
        except (CallFailed, TimeoutError) as error:
            failure = error if isinstance(error, CallFailed) else CallFailed(None, f"silent for {seconds:.0f} s")
            raise explain_transcription(failure, self.endpoint, self._config.secrets) from None

    async def complete(self, request: Request, on_text: OnText) -> AssistantMessage:
        await self._get_ready()
        while True:
            limit = request.max_output_tokens and min(request.max_output_tokens, self._highest_limit)
            try:
                return await self._complete(replace(request, max_output_tokens=limit), on_text)
            except ModelError as error:
                if not (limit and error.kind in ("rejected", "overflow") and self._learn_from(str(error), limit)):
                    raise

    def _learn_from(self, refusal: str, limit: int) -> bool:
        """Whether it was the output limit that was refused, and another one is worth trying."""
        if not _ABOUT_THE_LIMIT.search(refusal) or limit <= _SAFE_OUTPUT_LIMIT:
            return False
        self._highest_limit = 2 ** ((limit - 1).bit_length() - 1)
        return True

    async def _complete(self, request: Request, on_text: OnText) -> AssistantMessage:
        images = frozenset() if self.facts.takes_images is False else self._image_filter.passing(request)
        try:
            answer = await self._attempt(request, images, on_text)
        except _ImagesSuspected as refusal:
            # Only an answer without them shows that they were the cause.
            answer = await self._attempt(request, frozenset(), on_text)
            log.warning("%s refused a request's images, and goes on without them: %s", self.name, refusal)
            self._image_filter.refused(images)
            if refusal.blame == "model" and self.facts.takes_images is None:
                self.facts = replace(self.facts, takes_images=False)
        else:
            if images:
                self._image_filter.accepted()
                self.facts = replace(self.facts, takes_images=True)
        return answer

    async def _attempt(self, request: Request, images: frozenset[Image], on_text: OnText) -> AssistantMessage:
        prompt = to_prompt(request, self.endpoint, images)
        reply = Reply(prompt)
        try:
            await self._read(prompt, request, reply, on_text)
        except CallFailed as failure:
            if not reply.finish_reason:  # after that, only the counts can be missing
                error = explain(failure, self.endpoint, self._config.secrets)
                if images and not reply.started and (blame := self._image_filter.blame(failure)):
                    raise _ImagesSuspected(error, blame) from None
                raise self._billed(error, reply) from None
        if reply.finish_reason in (None, "error"):
            raise self._billed(ModelError("unavailable", f"{self.name} broke off before its answer ended."), reply)
        if reply.finish_reason == "content_filter":
            raise self._billed(ModelError("rejected", f"{self.name} declined to answer. Try other words."), reply)
        return reply.message(self.name, priced(reply.usage(), self.facts.price))

    async def _read(self, prompt: Json, request: Request, reply: Reply, on_text: OnText) -> None:
        params = {name: value for name, value in self.endpoint.params.items() if name != "timeout"}
        if request.max_output_tokens:
            params = {name: value for name, value in params.items() if name not in OUTPUT_LIMITS}
        now = asyncio.get_running_loop().time
        timer = asyncio.timeout(self._silence_limit(reply))
        try:
            async with timer, aclosing(self._stream(prompt, params, request.max_output_tokens)) as chunks:
                async for chunk in chunks:
                    if _add(reply, chunk):
                        on_text(well_formed(reply.text))
                    if request.on_output:
                        request.on_output(reply.output_tokens)
                    if not timer.expired():
                        timer.reschedule(now() + self._silence_limit(reply))
        except TimeoutError:
            if not timer.expired():
                raise
            raise CallFailed(None, f"silent for {self._silence_limit(reply):.0f} s") from None

    def _silence_limit(self, reply: Reply) -> float:
        if isinstance(stated := self.endpoint.params.get("timeout"), int | float):
            return stated
        if reply.has_calls:  # providers hold back a long argument, such as a file's content, until it is whole
            return STALL_SECONDS
        return fallback_silence_limit.get() or (STALL_SECONDS if reply.started else START_SECONDS)

    def _billed(self, error: ModelError, reply: Reply) -> ModelError:
        if reply.started or reply.finish_reason:
            error.usage = priced(reply.usage(), self.facts.price)
        return error


def _add(reply: Reply, chunk: Json) -> bool:
    try:
        return reply.add(chunk)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise CallFailed(None, "its stream is not a chat completion") from None
