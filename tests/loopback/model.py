"""A scripted model on loopback. It speaks OpenAI's and Anthropic's protocols, and refuses what they refuse."""

import asyncio
import inspect
import json
import traceback

from aiohttp import web

from tests.loopback.model_anthropic import Anthropic
from tests.loopback.model_openai import OpenAI
from tests.loopback.model_script import Call, Fail, Heard, Raw, Refused, Say, Seen, require

__all__ = ["Call", "Fail", "Raw", "Say", "ScriptedModel", "Seen", "echo", "recording"]


AUDIO_ENDINGS = (".flac", ".m4a", ".mp3", ".mp4", ".mpeg", ".mpga", ".oga", ".ogg", ".wav", ".webm")


def echo(seen):
    return "echo: " + (seen.last_user.splitlines() or [""])[-1]


def hear_text(heard):
    """A test's recording is its own words, after a start that no text has."""
    return heard.content.rpartition(b"\0")[2].decode(errors="replace")


def recording(words):
    return b"OggS\0\2\0\0\0" + words.encode()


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
        self.heard = []  # each request for a transcript
        self._script_errors = []

    async def __aenter__(self):
        app = web.Application(client_max_size=32 * 2**20)
        app.router.add_post("/v1/chat/completions", self._handler(OpenAI()))
        app.router.add_post("/v1/messages", self._handler(Anthropic()))
        app.router.add_post("/v1/audio/transcriptions", self._transcribe)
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
            "model": f"{protocol}/{name}",
            "apiBase": f"{self.url}/v1" if protocol == "openai" else self.url,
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
        return await _stream(request, protocol.events(seen, answer), answer)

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


async def _stream(request, events, say):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    pieces = 0
    try:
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
