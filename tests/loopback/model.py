"""A scripted model on loopback. It speaks OpenAI's two protocols and Anthropic's, and refuses what they refuse."""

import asyncio
import inspect
import json
import re
import traceback
import zlib

from aiohttp import web

from tests.loopback.model_anthropic import Anthropic
from tests.loopback.model_openai import OpenAI
from tests.loopback.model_responses import Responses
from tests.loopback.model_script import Call, Fail, Heard, Raw, Refused, Say, Seen, Think, require

__all__ = ["Call", "Fail", "Raw", "Say", "ScriptedModel", "Seen", "Think", "echo", "recording"]


AUDIO_ENDINGS = (".flac", ".m4a", ".mp3", ".mp4", ".mpeg", ".mpga", ".oga", ".ogg", ".wav", ".webm")


def echo(seen):
    return "echo: " + (seen.last_user.splitlines() or [""])[-1]


def hear_text(heard):
    """A test's recording is its own words, after a start that no text has."""
    return heard.content.rpartition(b"\0")[2].decode(errors="replace")


SOUNDS = {"opus": b"OggS" + bytes(24) + b"OpusHead", "mp3": b"ID3\4", "wav": b"RIFF\0\0\0\0WAVE"}


def recording(words):
    return b"OggS\0\2\0\0\0" + words.encode()


SYNONYMS = {"automobile": "vehicle", "physician": "doctor", "spouse": "wife"}


def embed_words(texts, width=512):
    """A count of the longer words, in which synonyms are one word."""
    vectors = [[0.0] * width for _ in texts]
    for vector, text in zip(vectors, texts, strict=True):
        for word in re.findall(r"\w{4,}", text.lower()):
            vector[zlib.crc32(SYNONYMS.get(word, word).encode()) % width] += 1
    return vectors


class ScriptedModel:
    key = "sk-loopback-model-key"

    def __init__(self, script=echo, context_window=None):
        self.script = script
        self.context_window = context_window
        self.requests = []  # each request that reached the script
        self.refusals = []  # why each of the others was refused
        self.keys = []  # the credentials of every request, refused or not
        self.open_requests = 0
        self.max_output = None  # a request's limit may be no higher
        self.blind = None  # an HTTP status, or True for 400, with which it refuses any request that holds an image
        self.transcriber = hear_text  # returns the words, a whole answer as a dict, or a Fail
        self.speaker = lambda _: None  # may wait, and may return a Fail
        self.spoken = []  # the body of each request for speech
        self.heard = []  # each request for a transcript
        self.embedder = embed_words  # returns the vectors, or a Fail
        self.embedded = []  # each text that it was asked to embed
        self._script_errors = []

    async def __aenter__(self):
        app = web.Application(client_max_size=32 * 2**20)
        self.protocols = {"chat/completions": OpenAI(), "responses": Responses(), "messages": Anthropic()}
        for path, protocol in self.protocols.items():
            app.router.add_post(f"/v1/{path}", self._handler(protocol))
        app.router.add_post("/v1/audio/transcriptions", self._transcribe)
        app.router.add_post("/v1/audio/speech", self._speak)
        app.router.add_post("/v1/embeddings", self._embed)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        self._site = web.TCPSite(self._runner, "127.0.0.1", 0)
        await self._site.start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, kind, *_):
        await self._runner.cleanup()
        if self._script_errors and kind is None:
            raise self._script_errors[0]

    async def stop_listening(self):
        await self._site.stop()

    def settings(self, protocol="openai", name="fake"):
        """An alias for `models:` in agents.yaml."""
        return {
            **(
                {"model": f"openai/{name}", "api": protocol}
                if protocol == "responses"
                else {"model": f"{protocol}/{name}"}
            ),
            "apiBase": self.url if protocol == "anthropic" else f"{self.url}/v1",
            "apiKey": self.key,
            "contextWindow": self.context_window or 200_000,
            "price": {"input": 1.0, "output": 5.0},
        }

    def _handler(self, protocol):
        async def handle(request):
            self.open_requests += 1
            try:
                return await self._answer(protocol, request)
            finally:
                self.open_requests -= 1

        return handle

    async def _answer(self, protocol, request):
        try:
            seen = await self._admit(protocol, request)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return web.json_response(protocol.error(refusal.status, str(refusal)), status=refusal.status)
        self.requests.append(seen)
        answer = await self._run_script(seen)
        if isinstance(answer, Fail):
            headers = {} if answer.retry_after is None else {"Retry-After": str(answer.retry_after)}
            error = protocol.error(answer.status, answer.message)
            return web.json_response(error, status=answer.status, headers=headers | answer.headers)
        if isinstance(answer, Raw):
            return await _stream(request, answer.events, Say())
        answer = answer.within(seen.limit)
        return await _stream(request, protocol.events(seen, answer), answer, protocol.ping)

    async def _transcribe(self, request):
        protocol = OpenAI()
        try:
            self._check_key(protocol, request)
            form = dict(await request.post())
            upload = form.pop("file", None)
            require(form.get("model") and isinstance(upload, web.FileField), "model and file are required")
            with upload.file as file:
                heard = Heard(upload.filename, file.read(), form)
            require(heard.name.endswith(AUDIO_ENDINGS), "Invalid file format.")
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return web.json_response(protocol.error(refusal.status, str(refusal)), status=refusal.status)
        self.heard.append(heard)
        answer = self.transcriber(heard)
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, Fail):
            return web.json_response(protocol.error(answer.status, answer.message), status=answer.status)
        return web.json_response({"text": answer} if isinstance(answer, str) else answer)

    async def _embed(self, request):
        protocol, body = OpenAI(), await request.json()
        try:
            self._check_key(protocol, request)
            require(body.keys() <= {"input", "model", "dimensions", "encoding_format", "user"}, "Unknown parameter.")
            require(body.get("model") and 0 < len(texts := body["input"]) <= 2048, "model and input are required")
            require(all(0 < len(text) <= 4 * 8192 for text in texts), "An input is empty or too long.")
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return web.json_response(protocol.error(refusal.status, str(refusal)), status=refusal.status)
        self.embedded += texts
        answer = self.embedder(texts)
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, Fail):
            return web.json_response(protocol.error(answer.status, answer.message), status=answer.status)
        data = [{"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(answer)]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(len(text.split()) for text in texts))
        return web.json_response({"object": "list", "model": body["model"], "data": data, "usage": usage})

    async def _speak(self, request):
        protocol, body = OpenAI(), await request.json()
        try:
            self._check_key(protocol, request)
            require(all(map(body.get, ("model", "input", "voice"))), "model, input and voice are required")
            require(len(body["input"]) <= 4096, "input: String should have at most 4096 characters")
            require(body.get("response_format", "mp3") in SOUNDS, "unknown response_format")
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return web.json_response(protocol.error(refusal.status, str(refusal)), status=refusal.status)
        self.spoken.append(body)
        answer = self.speaker(body)
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, Fail):
            return web.json_response(protocol.error(answer.status, answer.message), status=answer.status)
        return web.Response(body=SOUNDS[body.get("response_format", "mp3")] + body["input"].encode())

    def _check_key(self, protocol, request):
        self.keys += [request.headers[name] for name in ("Authorization", "x-api-key") if name in request.headers]
        if (key := protocol.key(request.headers)) != self.key:
            raise Refused(f"Incorrect API key provided: {key}", 401)

    async def _admit(self, protocol, request):
        self._check_key(protocol, request)
        body = await request.json()
        if not body.get("stream"):
            raise Refused("this server only streams")
        seen = protocol.read(body)
        if self.max_output and (seen.limit or 0) > self.max_output:
            raise Refused(f"max_tokens is too large: {seen.limit}. This model supports at most {self.max_output}.")
        if self.blind and seen.images:
            raise Refused("image input is not supported", 400 if self.blind is True else self.blind)
        if self.context_window and seen.tokens > self.context_window:
            raise Refused(protocol.overflow.format(tokens=seen.tokens, window=self.context_window))
        return seen

    async def _run_script(self, seen):
        try:
            answer = self.script(seen)
            answer = await answer if inspect.isawaitable(answer) else answer
        except Exception as error:
            traceback.print_exc()
            self._script_errors.append(error)
            return Fail(400, message=f"the test's script raised {error!r}")
        return Say(answer) if isinstance(answer, str) else answer


async def _stream(request, events, say, ping=""):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    pieces = 0
    try:
        for _ in range(say.pings):
            await response.write(ping.encode())
            await asyncio.sleep(0.1)
        for event in events:
            if event is None:  # a piece of the answer comes next
                if pieces == say.cut_after:
                    break
                if pieces == say.stall_after:
                    await asyncio.Event().wait()
                if pieces and say.chunk_delay:
                    await asyncio.sleep(say.chunk_delay)
                pieces += 1
            elif isinstance(event, str):
                await response.write(f"data: {event}\n\n".encode())
            else:
                name = f"event: {event['type']}\n" if "type" in event else ""
                await response.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        await response.write_eof()
    except ConnectionError:
        pass
    return response
