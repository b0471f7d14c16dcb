import asyncio
from typing import Annotated

import typer

from channels.types import Address
from gateway.cli.sessions import Key, find_session
from gateway.cli.shared import ConfigOption, config_of, fail, open_store, printable
from gateway.config import TERMINAL, Config, LiveConfig
from gateway.engine.commands.command import chosen
from gateway.engine.runner.branches import open_tree
from gateway.engine.runner.runner import standalone
from gateway.sessions.context.handoff import document
from gateway.sessions.runs.budgets import BudgetReached
from gateway.sessions.runs.run_context import RunContext
from gateway.store import transcript
from gateway.store.database import Store
from gateway.store.envelope import Envelope, Lineage, Principal, UserTurn
from gateway.store.tables import RunRow, new_id
from gateway.tools.handoff import handoff_writer


def handoff(
    key: Key,
    purpose: Annotated[list[str] | None, typer.Argument(help="What the reader is to do.")] = None,
    config_path: ConfigOption = None,
) -> None:
    config = config_of(config_path)
    with open_store(config) as store:
        typer.echo(printable(asyncio.run(_write(config, store, key, " ".join(purpose or ())))), nl=False)


async def _write(config: Config, store: Store, key: str, purpose: str) -> str:
    with store.transaction(write=False) as db:
        session = find_session(db, key)
        entries, choices = transcript.conversation(db, session), chosen(db, session)
    if not entries or session.agent_id not in config.agent_by_id:
        fail(f"The agent {session.agent_id} is no longer set up." if entries else "There is nothing to hand off yet.")
    owner = Principal(f"{TERMINAL}:owner", "owner", session.audience)
    envelope = Envelope(key, Address(TERMINAL, "owner"), owner, Lineage(new_id()), UserTurn())
    run = RunRow.of(envelope, session_id=session.session_id)  # never stored; it says whom the calls are billed to
    try:
        async with standalone(config, store) as runner:
            context = runner.tool_context(RunContext(LiveConfig(config), session, run, choices))
            if failure := await open_tree(context.caller):
                fail(failure.text)
            row = await handoff_writer(context).write(entries, purpose or document.DEFAULT_PURPOSE)
    except BudgetReached as reached:
        fail(str(reached))
    await store.write(lambda db: db.add(row))
    typer.echo(f"Saved as {row.path}. In a chat: /pickup {row.id}", err=True)
    return row.text
