"""A small coding agent on the protocol's SDK. It obeys the `@verb argument` lines of its prompt's last message."""

import asyncio
import json
import os
import re
import sys
from pathlib import Path

import acp
from acp import schema

KINDS = ("allow_always", "allow_once", "reject_always", "reject_once")


class Agent:
    def on_connect(self, client):
        self.client, self.cancelled, self.count = client, asyncio.Event(), 0

    async def initialize(self, protocol_version, client_capabilities=None, **_):
        files = client_capabilities.fs
        assert not (client_capabilities.terminal or (files and (files.read_text_file or files.write_text_file)))
        return schema.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        self.folder = Path(cwd)
        return schema.NewSessionResponse(session_id="one")

    async def cancel(self, session_id, **_):
        self.cancelled.set()

    async def prompt(self, session_id, prompt, **_):
        self.cancelled.clear()
        with open(self.folder / "prompts.log", "a") as log:
            print(json.dumps({"process": PROCESS, "text": prompt[0].text}), file=log)
        last = re.split(r"(?m)^\[.*agent main.*$", prompt[0].text)[-1]
        for verb, argument in re.findall(r"(?m)^@(\w+) ?(.*)$", last):
            if stop_reason := await getattr(self, f"do_{verb}")(argument):
                return schema.PromptResponse(stop_reason=stop_reason)
        return schema.PromptResponse(stop_reason="end_turn")

    async def update(self, **fields):
        update = schema.SessionNotification.model_validate({"sessionId": "one", "update": fields}).update
        await self.client.session_update(session_id="one", update=update)

    async def do_say(self, text):
        await self.update(sessionUpdate="agent_thought_chunk", content={"type": "text", "text": "THINKING"})
        for at in range(0, len(text), 7):
            await self.update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text[at : at + 7]})

    async def begin(self, kind, command):
        self.count += 1
        described = {"kind": kind, "title": f"Do: {command}", "rawInput": {"command": command}}
        await self.update(sessionUpdate="tool_call", toolCallId=str(self.count), **described)

    async def finish(self, command):
        shell = await asyncio.create_subprocess_shell(command, cwd=self.folder, stdin=-3, stdout=-1, stderr=-2)
        output, _ = await shell.communicate()
        await self.update(sessionUpdate="tool_call_update", toolCallId=str(self.count), status="completed")
        await self.do_say(output.decode())

    async def do_run(self, command):
        """Without asking."""
        await self.begin("execute", command)
        await self.finish(command)

    async def do_look(self, command):
        await self.begin("read", command)
        await self.finish(command)

    async def do_ask(self, argument):
        """The request names only the call's id, as the protocol allows. At a no, the turn ends without a word."""
        kind, command = argument.split(" ", 1)
        await self.begin(kind, command)
        options = [schema.PermissionOption(option_id=str(at), name="?", kind=each) for at, each in enumerate(KINDS)]
        call = schema.ToolCallUpdate(tool_call_id=str(self.count))
        answer = await self.client.request_permission(session_id="one", tool_call=call, options=options)
        chosen = KINDS[int(answer.outcome.option_id)]
        assert chosen.endswith("once")
        return await self.finish(command) if chosen == "allow_once" else "end_turn"

    async def do_wait(self, name):
        """Until the file exists, or the turn is cancelled."""
        while not (self.folder / name).exists():
            if self.cancelled.is_set():
                return "cancelled"
            await asyncio.sleep(0.05)

    async def do_hang(self, _):
        await asyncio.Event().wait()

    async def do_stop(self, reason):
        return reason

    async def do_spend(self, argument):
        tokens, usd, *parts = argument.split()
        used = {"totalTokens": tokens} | dict(part.split("=") for part in parts)
        reported = {"cost": {"amount": usd, "currency": "USD"}, "cumulativeUsage": used}
        await self.update(sessionUpdate="usage_update", used=1, size=2, **reported)

    async def do_noise(self, _):
        unknown = {"method": "session/update", "params": {"sessionId": "one", "update": {"sessionUpdate": "new"}}}
        chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "half \ud83d"}}
        halved = {"method": "session/update", "params": {"sessionId": "one", "update": chunk}}
        for line in ("Welcome!", "[]", *map(json.dumps, ({"method": "qwen/notify/x"}, unknown, halved))):
            os.write(STDOUT, f"{line}\n".encode())

    async def do_exit(self, words):
        print(words, file=sys.stderr, flush=True)
        os._exit(3)

    async def do_login(self, _):
        raise acp.RequestError.auth_required()


PROCESS, STDOUT = os.urandom(4).hex(), os.dup(1)
asyncio.run(acp.run_agent(Agent()))
