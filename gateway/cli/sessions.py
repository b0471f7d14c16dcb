import asyncio
import sys
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.admin.maintenance.running import steps_on
from gateway.agent.models.entries import AssistantMessage, Compaction, Flush, Header, Undo
from gateway.backends.workspace import memory
from gateway.backends.workspace.folders import folders_for
from gateway.cli.shared import (
    ConfigOption,
    JsonOption,
    config_of,
    fail,
    open_store,
    print_rows,
    printable,
    to_json,
    transaction,
)
from gateway.config import Config
from gateway.sessions.context.importing import BadImport, import_lines, read_lines
from gateway.store import bulk, inbox, search, transcript, usage
from gateway.store.database import Db, Store
from gateway.store.search import memory_index
from gateway.store.tables import CallRow, EntryRow, SessionRow
from gateway.util.secrets import Redactor

_EMBEDDING_SECONDS = 10

app = typer.Typer(no_args_is_help=True)
Key = Annotated[str, typer.Argument(help="A session key, as `baton sessions list` shows it.")]


@app.command("list")
def list_sessions(config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the sessions, the most recent first."""
    config = config_of(config_path)
    with transaction(config) as db:
        spend, busy = usage.spend_by(db, CallRow.session_key), set(inbox.sessions_with_work(db))
        rows = [
            {
                "key": session.key,
                "sessionId": session.session_id,
                "agentId": session.agent_id,
                "kind": session.kind,
                "audience": session.audience,
                "state": "busy" if session.key in busy else "idle",
                "contextTokens": session.context_tokens,
                "totalTokens": (spent := spend.get(session.key, usage.Spend())).tokens,
                "cachedTokens": spent.cached_tokens,
                "cost": None if spent.unpriced_calls == spent.calls > 0 else spent.cost,
                "updatedAt": session.updated_at,
            }
            for session in inbox.all_sessions(db)
        ]
    print_rows(config, rows, ["key", "state", "totalTokens", "cost", "updatedAt"], as_json, "No sessions yet.")


@app.command()
def show(key: Key, config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Print a session's transcript, earlier conversations included."""
    config = config_of(config_path)
    with transaction(config) as db:
        rows = transcript.everything(db, find_session(db, key).key)
        if as_json:
            return typer.echo(to_json([exported(row) for row in rows]))
        conversation = None
        for row in rows:
            if row.session_id != conversation:
                typer.echo(f"--- conversation {(conversation := row.session_id)}")
            typer.echo(printable(f"{row.created_at.astimezone(config.zone):%Y-%m-%d %H:%M} {_described(row)}"))


@app.command()
def export(key: Key, config_path: ConfigOption = None) -> None:
    """Print a session's whole transcript as JSON Lines."""
    with transaction(config_of(config_path)) as db:
        undone = transcript.undone(db, session_key=find_session(db, key).key)
        for row in transcript.everything(db, key):
            typer.echo(to_json(exported(row) | ({"undone": True} if row.id in undone else {}), indent=None).encode())


@app.command("import")
def import_session(
    key: Key,
    file: Annotated[Path, typer.Argument(help="JSON Lines or a JSON array of {role, name?, content, timestamp?}.")],
    config_path: ConfigOption = None,
) -> None:
    """Add a conversation to a session, which is made if need be. A bad line or item imports nothing."""
    config = config_of(config_path)
    try:
        lines = read_lines(config, sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes())
    except (OSError, BadImport) as error:
        fail(f"{file}: {getattr(error, 'strerror', error)}. Nothing was imported.")
    try:
        with open_store(config) as store:
            import_lines(steps_on(config, store), config, key, lines)
    except BadImport as error:
        fail(str(error))
    typer.echo(f"Imported {len(lines):,} entries into {key}.")


@app.command("search")
def search_session(
    key: Key,
    query: str,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 10,
    everywhere: Annotated[
        bool,
        typer.Option("--audience", help="Its audience's other sessions and its memory too, as memory_search does."),
    ] = False,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search a session's whole past, the best hit first."""
    config = config_of(config_path)
    with transaction(config) as db:
        session = find_session(db, key)
    agent_id, only = (session.agent_id, None) if everywhere else (None, key)
    with open_store(config) as store:
        if everywhere and (agent := config.agent_by_id.get(session.agent_id)):
            redact = Redactor(config.secrets)
            files = memory.read_all(folders_for(config, agent, session.audience, key).memory)
            _index(steps_on(config, store), session, {name: redact(text) for name, text in files.items()})
        meaning = asyncio.run(_meaning(config, store, query, session.audience, agent_id, only))
        with store.transaction(write=False) as db:
            hits = search.find(db, session.audience, query, limit, agent_id=agent_id, session_key=only, meaning=meaning)
    rows = [
        {"entryId": hit.entry_id, "sessionKey": hit.session_key, "file": hit.source or None, "speaker": hit.speaker}
        | {"timestamp": hit.said_at, "score": round(hit.score, 3)}
        | {"content": hit.content if as_json else search.excerpt(hit.content, query, 160, hit.start)}
        for hit in hits
    ]
    print_rows(config, rows, ["timestamp", "speaker", "content"], as_json, "Nothing matches.")


def _index(steps: bulk.Steps, session: SessionRow, files: dict[str, str]) -> None:
    with steps.store.transaction(write=False) as db:
        planned = memory_index.plan(db, session.audience, session.agent_id, files)
    with suppress(memory_index.Overtaken):  # by the gateway, which is doing the same
        for batch in memory_index.batches(planned):
            with steps.write() as db:
                memory_index.apply(db, session.audience, session.agent_id, batch)


async def _meaning(
    config: Config, store: Store, query: str, audience: str, agent_id: str | None, session_key: str | None
) -> search.Meaning | None:
    """Index what the gateway has not, since it may not be running, and embed the query. A failure is logged."""
    if not config.memory.embeddings:
        return None
    from gateway.agent.models.catalog import Catalog
    from gateway.sessions.context.embeddings.searcher import Searcher

    catalog = Catalog(config)
    searcher = Searcher(config, store, catalog, Redactor(config.secrets))
    try:
        if not await searcher.index(audience, agent_id, _EMBEDDING_SECONDS):
            return None
        return await searcher.meaning(query, audience, agent_id, _EMBEDDING_SECONDS, session_key=session_key)
    finally:
        await searcher.close()
        await catalog.close()


def find_session(db: Db, key: str) -> SessionRow:
    if session := db.get(SessionRow, key):
        return session
    near = get_close_matches(key, [session.key for session in inbox.all_sessions(db)], 1)
    fail(f"There is no session {key}. " + (f"Did you mean {near[0]}?" if near else "`baton sessions list` shows them."))


def exported(row: EntryRow) -> dict[str, Any]:
    role = {"user": "user", "assistant": "assistant", "result": "tool"}.get(row.kind, "system")
    about = {"role": role, "timestamp": row.created_at, "session_id": row.session_id, "run_id": row.run_id}
    if isinstance(reply := row.entry, AssistantMessage):  # for readers that need no parts
        calls = [call.model_dump(mode="json") for call in reply.calls]
        about |= {"content": reply.content, "calls": calls, "reasoning": reply.reasoning}
        about["truncated"] = reply.cut is not None
    return about | row.entry.model_dump(mode="json")


def _described(row: EntryRow) -> str:
    entry = row.entry
    if isinstance(entry, Header):
        return f"[model {entry.model}; tools: {', '.join(tool.name for tool in entry.tools) or 'none'}]"
    if isinstance(entry, Undo):
        return "[the last exchange was undone]"
    if isinstance(entry, Flush):
        return "[memory flushed]"
    if isinstance(entry, Compaction):
        return f"[compacted by {entry.how}, keeping {len(entry.kept)} messages] {entry.summary}"
    if isinstance(entry, AssistantMessage):
        return "\n  ".join([f"assistant: {entry.content}", *(f"calls {c.name} {c.arguments}" for c in entry.calls)])
    return f"{entry.name or 'note'}: {entry.content}"
