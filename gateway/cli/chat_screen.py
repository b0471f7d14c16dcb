"""The interactive terminal chat."""

import asyncio
import signal

from prompt_toolkit import PromptSession
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory
from rich.console import Console
from rich.live import Live
from rich.markdown import Markdown
from rich.spinner import Spinner

from channels import terminal
from channels.types import Author
from gateway.agent.models.entries import AssistantMessage, Entry, UserMessage
from gateway.agent.silence import without_silence
from gateway.cli.chat import ChatClient
from gateway.cli.shared import printable
from gateway.config import Config
from gateway.engine.commands import MENU
from gateway.routing import Origin, route
from gateway.store import transcript
from gateway.store.database import Db, Store
from gateway.store.tables import SessionRow

_PROMPT = "you> "
_HISTORY_MESSAGES = 6


class _Screen:
    def __init__(self) -> None:
        self.console = Console()
        self.live: Live | None = None

    def show(self, text: str, preview: bool) -> None:
        rendered = Markdown(printable(text))
        if self.live:
            self.live.update(rendered if preview and text else Spinner("dots"))
        if not preview:
            # A message may come while the prompt is showing, and must not be drawn over it.
            run_in_terminal(lambda: self.console.print(rendered, ""))

    def show_history(self, entries: list[Entry]) -> None:
        said = [
            entry
            for entry in entries
            if (isinstance(entry, UserMessage) and not entry.note)
            or (
                isinstance(entry, AssistantMessage)
                and (entry.in_answer or not entry.calls)
                and without_silence(entry.content)
            )
        ]
        for entry in said[-_HISTORY_MESSAGES:]:
            text = printable(entry.content if entry.kind == "user" else without_silence(entry.content))
            self.console.print(_PROMPT + text if entry.kind == "user" else Markdown(text), style="dim", markup=False)

    async def wait_for_answer(self, client: ChatClient, text: str) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, client.say, "/stop")
        with Live(Spinner("dots"), console=self.console, transient=True) as self.live:
            await client.ask(text)
        self.live = None


def _conversation(db: Db, key: str) -> list[Entry]:
    session = db.get(SessionRow, key)
    return transcript.conversation(db, session) if session else []


async def converse(config: Config, store: Store) -> None:
    screen = _Screen()
    chosen = route(config, Origin(terminal.NAME, "direct", terminal.NAME, Author("owner", "owner")), "owner")
    screen.console.print(
        f"Talking to {chosen.agent_id}. /help lists the commands, Ctrl-C stops a run, Ctrl-D leaves.\n"
    )
    screen.show_history(await store.read(_conversation, chosen.session_key))
    prompt: PromptSession[str] = PromptSession(
        _PROMPT,
        history=FileHistory(config.state_dir / "chat.history"),
        completer=WordCompleter([f"/{item.name}" for item in MENU], sentence=True),
        complete_while_typing=False,
    )
    async with ChatClient(config, store, screen.show, interactive=True) as client:
        while True:
            try:
                text = await prompt.prompt_async()
            except (EOFError, KeyboardInterrupt):
                return
            if text.strip() in ("/exit", "/quit"):
                return
            if text.strip():
                await screen.wait_for_answer(client, text)
