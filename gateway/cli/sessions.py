"""baton sessions"""

import sys
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gateway.agent.models.entries import AssistantMessage, Compaction, Flush, Header
from gateway.cli.shared import ConfigOption, JsonOption, config_of, fail, print_rows, printable, to_json, transaction

if TYPE_CHECKING:
    from gateway.store.database import Db
    from gateway.store.tables import EntryRow, SessionRow

app = typer.Typer(help="Read, search and import conversations.", no_args_is_help=True)
Key = Annotated[str, typer.Argument(help="A session key, as `baton sessions list` shows it.")]


@app.command("list")
def list_sessions(config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the sessions, the most recent first."""
    from gateway.store import inbox, usage
    from gateway.store.tables import CallRow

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
    from gateway.store import transcript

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
    from gateway.store import transcript

    with transaction(config_of(config_path)) as db:
        for row in transcript.everything(db, find_session(db, key).key):
            typer.echo(to_json(exported(row), indent=None).encode())


@app.command("import")
def import_session(
    key: Key,
    file: Annotated[Path, typer.Argument(help="JSON Lines or a JSON array of {role, name?, content, timestamp?}.")],
    config_path: ConfigOption = None,
) -> None:
    """Add a conversation to a session, which is made if need be. A bad line or item imports nothing."""
    from gateway.sessions.context.importing import BadImport, read_lines, store_lines

    config = config_of(config_path)
    try:
        lines = read_lines(config, sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes())
    except (OSError, BadImport) as error:
        fail(f"{file}: {getattr(error, 'strerror', error)}. Nothing was imported.")
    try:
        with transaction(config, write=True) as db:
            store_lines(db, config, key, lines)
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
    from gateway.backends.workspace import memory
    from gateway.backends.workspace.folders import folders_for
    from gateway.store import search

    config = config_of(config_path)
    with transaction(config, write=everywhere) as db:
        session = find_session(db, key)
        if everywhere and (agent := config.agent_by_id.get(session.agent_id)):
            files = memory.read_all(folders_for(config, agent, session.audience, key).memory)
            search.sync_memory(db, session.audience, agent.id, files)
        agent_id, only = (session.agent_id, None) if everywhere else (None, key)
        hits = search.find(db, session.audience, query, limit, agent_id=agent_id, session_key=only)
    rows = [
        {"entryId": hit.entry_id, "sessionKey": hit.session_key, "file": hit.source or None, "speaker": hit.speaker}
        | {"timestamp": hit.said_at, "score": round(hit.score, 3)}
        | {"content": hit.content if as_json else search.excerpt(hit.content, query, 160)}
        for hit in hits
    ]
    print_rows(config, rows, ["timestamp", "speaker", "content"], as_json, "Nothing matches.")


def find_session(db: "Db", key: str) -> "SessionRow":
    from gateway.store import inbox
    from gateway.store.tables import SessionRow

    if session := db.get(SessionRow, key):
        return session
    near = get_close_matches(key, [session.key for session in inbox.all_sessions(db)], 1)
    fail(f"There is no session {key}. " + (f"Did you mean {near[0]}?" if near else "`baton sessions list` shows them."))


def exported(row: "EntryRow") -> dict[str, Any]:
    role = {"header": "system", "compaction": "system", "flush": "system", "result": "tool"}.get(row.kind, row.kind)
    about = {"role": role, "timestamp": row.created_at, "session_id": row.session_id, "run_id": row.run_id}
    return about | row.entry.model_dump(mode="json")


def _described(row: "EntryRow") -> str:
    entry = row.entry
    if isinstance(entry, Header):
        return f"[model {entry.model}; tools: {', '.join(tool.name for tool in entry.tools) or 'none'}]"
    if isinstance(entry, Flush):
        return "[memory flushed]"
    if isinstance(entry, Compaction):
        return f"[compacted by {entry.how}, keeping {len(entry.kept)} messages] {entry.summary}"
    if isinstance(entry, AssistantMessage):
        return "\n  ".join([f"assistant: {entry.content}", *(f"calls {c.name} {c.arguments}" for c in entry.calls)])
    return f"{entry.name or 'note'}: {entry.content}"
