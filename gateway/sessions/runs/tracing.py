"""Traces requests, if the standard OTEL_* variables ask for it. Until then no part of OpenTelemetry is imported."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from importlib import import_module
from typing import TYPE_CHECKING

from gateway.agent.models.endpoint import resolve
from gateway.agent.models.entries import AssistantMessage, ToolCall, ToolResult
from gateway.agent.models.protocol import Request
from gateway.store.database import Db
from gateway.store.tables import InboxRow, RunRow, SessionRow

if TYPE_CHECKING:
    from gateway.sessions.runs.run_context import RunContext
    from gateway.sessions.runs.spans import Spans

log = logging.getLogger(__name__)

_spans: "Spans | None" = None


def is_wanted(env: Mapping[str, str]) -> bool:
    exporter = env.get("OTEL_TRACES_EXPORTER", "").strip().lower()
    if exporter == "none" or env.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    return bool(exporter or env.get("OTEL_EXPORTER_OTLP_ENDPOINT") or env.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))


@asynccontextmanager
async def exporting(env: Mapping[str, str], redact: Callable[[str], str]) -> AsyncIterator[None]:
    """Export this process's spans during the block. If that can't be set up, Baton says why and runs without."""
    global _spans
    if is_wanted(env):
        # The SDK reads the process's variables, and these may come from .env.
        os.environ.update({name: value for name, value in env.items() if name.startswith("OTEL_") and value})
        try:
            _spans = await asyncio.to_thread(lambda: import_module("gateway.sessions.runs.spans").Spans(redact))
        except ImportError:
            log.error("No traces are sent. They need Baton's otel extra: pip install '/path/to/the/clone[otel]'")
        except (ValueError, RuntimeError) as error:
            log.error("No traces are sent: %s", error)
    try:
        yield
    finally:
        if spans := _spans:
            _spans = None
            await asyncio.to_thread(spans.close)


def model_call(
    caller: "RunContext", model: str, request: Request
) -> AbstractContextManager[Callable[[AssistantMessage], None]]:
    """A span round one attempt at a model. The block passes the reply to what it is given."""
    return (
        _spans.model_call(caller.run, resolve(model, caller.config), request) if _spans else nullcontext(lambda _: None)
    )


def tool_call(
    caller: "RunContext", call: ToolCall, *, is_known: bool
) -> AbstractContextManager[Callable[[ToolResult], None]]:
    """A span round a tool call. The block passes the result, if it has one, to what it is given."""
    return _spans.tool_call(caller.run, call, is_known) if _spans else nullcontext(lambda _: None)


def run_ended(db: Db, session: SessionRow, run: RunRow, rows: Sequence[InboxRow]) -> None:
    """Send the run's span once the transaction has committed. `rows` are the inbox rows that it has answered."""
    if _spans:
        _spans.run_ended(db, session, run, rows)
