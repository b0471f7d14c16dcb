"""The steps before a job's or a hook's first model call: checking its chat, running its gate, marking its data."""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path

from channels.charsets import decode
from gateway.agent.models import tokens
from gateway.agent.prompt import as_data
from gateway.agent.result import RunResult
from gateway.backends.workspace.disk import Workspace
from gateway.sessions.runs.jobs import refusals
from gateway.sessions.runs.jobs.firing import GATED
from gateway.sessions.runs.run_context import RunContext
from gateway.store import inbox, scopes
from gateway.store.database import Db, Store
from gateway.store.envelope import HookCall
from gateway.store.jobs import JobRow
from gateway.store.tables import InboxRow
from gateway.util.secrets import Redactor

GATE_SECONDS = 60
MAX_DATA_TOKENS = 6000
_MAX_BYTES = 1_000_000
_COULD_NOT_RUN = (126, 127)


async def prepare(caller: RunContext, store: Store, workspace: Workspace) -> RunResult | None:
    """Run those steps. Returns the run's result if they end it, or None if the agent is to run."""
    scope = scopes.of_audience(caller.session.audience)
    if result := await store.write_in(scope, refusals.check, caller.config, caller.run):
        return result
    [row] = await store.read(inbox.in_state, caller.session.key, "claimed")
    data, source = row.message.attached, "the request's body"
    job = await store.read(lambda db: db.get(JobRow, caller.run.job_id))
    if job and (gate := job.settings.gate):
        try:
            status, data, errors = await _run(gate, caller.config.path.parent, workspace.redact)
        except TimeoutError:
            return RunResult("error", f"Its gate took longer than {GATE_SECONDS} seconds.")
        if status in _COULD_NOT_RUN:
            return RunResult("error", f"Its gate could not be run: {errors.strip()[-300:]}")
        if status:
            return RunResult("silent", GATED)
        if job.settings.text:
            return RunResult("ok", job.settings.text)
        source = "the output of the job's gate"
    if data.strip() and not row.message.tag:
        marked = await _marked(workspace, f"scratch/{caller.run.cause}-data.txt", source, workspace.redact(data))

        def attach(db: Db) -> None:
            stored = db.get_one(InboxRow, row.id)
            stored.message = row.message.model_copy(update={"attached": marked, "tag": "prepared"})
            if isinstance(row.trigger, HookCall):
                stored.fallback = data

        await store.write_in(scope, attach)
    return None


async def _marked(workspace: Workspace, path: str, source: str, data: str) -> str:
    if (head := tokens.head(data, MAX_DATA_TOKENS)) == data:
        return as_data(source, data)
    await workspace.save(path, data.encode())
    return f"{as_data(source, head)}\n[Cut. All {len(data):,} characters are in {path}]"


async def _run(command: str, folder: Path, redact: Redactor) -> tuple[int, str, str]:
    """Run a gate on the host, without the variables that hold the config's secrets."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_shell(
        command,
        cwd=folder,
        env={name: value for name, value in os.environ.items() if redact(value) == value},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
        start_new_session=True,
    )
    try:
        async with asyncio.timeout(GATE_SECONDS):
            output, errors = await asyncio.gather(_read(process.stdout), _read(process.stderr))
            return await process.wait(), output, errors
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


async def _read(stream: asyncio.StreamReader | None) -> str:
    kept = b""
    while stream and (chunk := await stream.read(65536)):
        kept += chunk[: _MAX_BYTES - len(kept)]
    return await asyncio.to_thread(decode, kept)
