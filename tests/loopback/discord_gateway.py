"""The loopback Discord's websocket: sessions, intents and resuming."""

import asyncio
import json
import secrets
from contextlib import suppress

from aiohttp import web

GUILDS, GUILD_MESSAGES, DIRECT_MESSAGES, MESSAGE_CONTENT = 1 << 0, 1 << 9, 1 << 12, 1 << 15
PRIVILEGED = 1 << 1 | 1 << 8


class Session:
    """It keeps its events, so that a resume can replay them."""

    def __init__(self, intents):
        self.id = secrets.token_hex(8)
        self.intents = intents
        self.frames = []
        self.grown = asyncio.Event()
        self.attached = False

    def add(self, event, data):
        self.frames.append(json.dumps({"op": 0, "t": event, "s": len(self.frames) + 1, "d": data}))
        self.grown.set()

    async def feed(self, socket, sent):
        with suppress(ConnectionError):
            while True:
                self.grown.clear()
                while sent < len(self.frames):
                    await socket.send_str(self.frames[sent])
                    sent += 1
                await self.grown.wait()


class Gateway:
    def __init__(self, discord):
        self.discord = discord
        self.sessions = {}
        self.transports = set()
        self.identifies = 0
        self.resumes = 0
        self.down = False  # no socket opens, while the REST API still answers
        self.busy = 0  # this many handshakes get a 429
        self.refuse_identifies = 0  # this many come too soon after another
        self.resume_url = None  # in place of this server's own

    @property
    def url(self):
        return f"ws://{self.discord.origin}/gateway"

    def dispatch(self, event, data):
        for session in self.sessions.values():
            if event.startswith("MESSAGE"):
                intent = GUILD_MESSAGES if "guild_id" in data else DIRECT_MESSAGES
                if session.intents & intent and self.discord.can_see(data["channel_id"]):
                    session.add(event, self._as_allowed(data, session.intents))
            elif session.intents & GUILDS or event == "INTERACTION_CREATE":
                session.add(event, data)

    def drop(self):
        for transport in self.transports:
            transport.abort()
        for session in self.sessions.values():
            session.attached = False

    async def close(self, code):
        for session in list(self.sessions.values()):
            if socket := session.attached:
                session.attached = False
                await socket.close(code=code)

    async def tell(self, op, data=None):
        for session in self.sessions.values():
            if session.attached:
                await session.attached.send_json({"op": op, "d": data})

    async def serve(self, request):
        if self.busy:
            self.busy -= 1
            return web.Response(status=429, headers={"Retry-After": "6"})
        if self.down:
            return web.Response(status=503)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        transport, session, feeding = request.transport, None, None
        self.transports.add(transport)
        try:
            await socket.send_json({"op": 10, "d": {"heartbeat_interval": 41250}})
            async for frame in socket:
                op, data = (packet := frame.json())["op"], packet["d"]
                if op == 1:
                    await socket.send_json({"op": 11})
                elif op not in (2, 6) or session:
                    await socket.close(code=4005 if op in (2, 6) else 4001)
                elif session := await self._admit(socket, op, data):
                    session.attached = socket
                    feeding = asyncio.create_task(session.feed(socket, data.get("seq") or 0))
        except ConnectionError:
            pass
        finally:
            self.transports.discard(transport)
            if feeding:
                feeding.cancel()
            if session and session.attached is socket:
                session.attached = False
                if socket.close_code in (1000, 1001):
                    self.sessions.pop(session.id, None)
        return socket

    async def _admit(self, socket, op, data):
        discord = self.discord
        if data["token"] != discord.token or not discord.token_valid:
            await socket.close(code=4004)
        elif op == 2 and self.refuse_identifies:
            self.refuse_identifies -= 1
            await socket.send_json({"op": 9, "d": False})
        elif op == 2:
            self.identifies += 1
            if not data["intents"] & (PRIVILEGED | (0 if discord.intent_approved else MESSAGE_CONTENT)):
                return self._begin(data["intents"])
            await socket.close(code=4014)
        elif session := self.sessions.get(data["session_id"]):
            self.resumes += 1
            session.add("RESUMED", {})
            return session
        else:
            await socket.send_json({"op": 9, "d": False})
        return None

    def _begin(self, intents):
        discord, session = self.discord, Session(intents)
        self.sessions[session.id] = session
        ready = {
            "v": 10,
            "user": discord.user(discord.bot),
            "guilds": [{"id": discord.guild, "unavailable": True}],
            "session_id": session.id,
            "resume_gateway_url": self.resume_url or self.url,
            "application": {"id": discord.bot.id, "flags": 0},
        }
        session.add("READY", ready)
        if intents & GUILDS:
            session.add("GUILD_CREATE", discord.guild_payload())
        return session

    def _as_allowed(self, message, intents):
        people = [user["id"] for user in (message["author"], *message["mentions"])]
        if intents & MESSAGE_CONTENT or "guild_id" not in message or self.discord.bot.id in people:
            return message
        return message | {"content": "", "embeds": [], "attachments": [], "components": []}
