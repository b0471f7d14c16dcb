"""Turns a person's `/SERVER__PROMPT arguments` into the prompt's text, before the model reads the message.

It is the run that asks the server, so the message is already stored, and a slow server holds up no other chat.
"""

from dataclasses import dataclass

from channels.commands import parse_command
from channels.types import Command
from gateway.agent.tool import Output, ToolError
from gateway.backends.connectors import prompts
from gateway.sessions.runs.run_context import RunContext
from gateway.store import outbox
from gateway.store.database import Db, Store
from gateway.store.envelope import UserTurn
from gateway.store.tables import InboxRow
from gateway.tools.toolset import Toolset
from gateway.util.secrets import Redactor
from gateway.util.text import well_formed

MAX_LISTED = 50


@dataclass(frozen=True)
class ServerPrompts:
    caller: RunContext
    toolset: Toolset
    redact: Redactor

    def called_in(self, row: InboxRow) -> Command | None:
        is_request = self.toolset.servers and isinstance(row.trigger, UserTurn) and not row.message.note
        command = parse_command(row.message.content) if is_request else None
        return command if command and self._server_called(command) else None

    async def expand(self, store: Store, row_id: int | None, command: Command) -> None:
        """Put the prompt into the row's message. If there is none, tell the chat, and make the message a note."""
        try:
            found, notice = well_formed(await self._fetch(command)), ""
        except ToolError as error:
            found, notice = None, self.redact(well_formed(str(error)))

        def keep(db: Db) -> None:
            row = db.get_one(InboxRow, row_id)
            if self.called_in(row) != command:  # it was edited meanwhile
                return
            changes: dict[str, object]
            if found:
                changes = {"content": self.redact(found.text), "images": (*row.message.images, *found.images)}
            else:
                changes = {"content": f"{row.message.content}\n[This command was not run.]", "note": True}
                outbox.post(db, f"prompt:{row.source_id}", row.address, notice, answers=row)
            row.message = row.message.model_copy(update=changes)

        await store.write(keep)

    def _server_called(self, command: Command) -> tuple[str, str] | None:
        called = prompts.server_called(self.caller.config, self.caller.agent, command.name)
        return called if called and called[0] in self.toolset.servers else None

    async def _fetch(self, command: Command) -> Output:
        called = self._server_called(command)
        assert called
        server, name = self.toolset.servers[called[0]], called[1]
        self._check(server.name, name)
        offered = await server.list_prompts()
        if (prompt := prompts.find(offered, name)) is None:
            prefix = prompts.command_prefix(self.caller.config, server.name)
            lines = [
                f"- {self.caller.format_command(prefix + prompts.as_command(each.name), prompts.usage(each))}"
                + (f": {' '.join(each.description.split())[:200]}" if each.description else "")
                for each in offered[:MAX_LISTED]
            ]
            heading = f"`{server.name}` has {'no such prompt. It has ' if name else ''}these prompts:"
            raise ToolError("\n".join([heading, *lines]) if lines else f"`{server.name}` has no prompts.")
        self._check(server.name, prompt.name)  # a rule has its real name, however it was typed
        arguments, rest = prompts.arguments_for(prompt, command.arguments)
        found = await server.get_prompt(prompt.name, arguments)
        parts = [f'Follow the prompt "{prompt.name}" of the MCP server {server.name}, given below.', found.text]
        return Output("\n\n".join([*parts, f"Arguments: {rest}"] if rest else parts), images=found.images)

    def _check(self, server: str, name: str) -> None:
        verdict = self.toolset.verdict_on(self.toolset.servers[server], name)
        # Whoever could approve it has typed it themselves.
        if verdict.action == "deny" or (verdict.action == "ask" and self.caller.run.role not in ("owner", "admin")):
            raise ToolError(f"You can't start that prompt of `{server}` here, as {verdict.reason}.")
