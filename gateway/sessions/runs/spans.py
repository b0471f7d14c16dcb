"""Makes OpenTelemetry spans in the GenAI conventions. Only `tracing.py` imports this.

A trace's id is a hash of its trigger's, and a run's span id one of the run's. So every process, before and after a
restart, knows where a span belongs, and nothing is stored for that. A run's span is sent by whoever ends the run.
"""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import entry_points
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import (
    NonRecordingSpan,
    Span,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    set_span_in_context,
)
from sqlmodel import col, select

from gateway.agent.models.endpoint import Endpoint
from gateway.agent.models.entries import AssistantMessage, Message, ToolCall, ToolResult, Usage, UserMessage
from gateway.agent.models.protocol import ModelError, Request
from gateway.store import tasks
from gateway.store.database import Db, after_commit
from gateway.store.envelope import HookCall, JobFiring, SessionCommand, UserTurn
from gateway.store.tables import InboxRow, RunRow, SessionRow

CAPTURE_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CLOSE_SECONDS = 2
_MAX_TEXT_CHARS = 20_000
_MAX_MESSAGES = 20
_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}
"""The providers that the conventions call something else."""
_FINISH_REASONS = {"limit": "length", "filter": "content_filter", "abort": "error"}
_FAILURES = ("error", "timeout", "limit", "failed")
_REQUESTS = (UserTurn, SessionCommand, JobFiring, HookCall)


def _id(name: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:size])


class _Ids(RandomIdGenerator, threading.local):
    """Gives the ids that this thread has chosen for its next span, or else random ones."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id or super().generate_trace_id()

    def generate_span_id(self) -> int:
        return self.span_id or super().generate_span_id()


def _exporters() -> Iterator[SpanExporter]:
    protocol = (
        os.getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.getenv("OTEL_EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
    )
    for name in map(str.strip, (os.getenv("OTEL_TRACES_EXPORTER") or "otlp").lower().split(",")):
        found = entry_points(
            group="opentelemetry_traces_exporter", name=_OTLP.get(protocol.strip(), "") if name == "otlp" else name
        )
        if not found:
            what = f"the protocol {protocol}" if name == "otlp" else f"OTEL_TRACES_EXPORTER={name}"
            raise ValueError(f"no exporter for {what} is installed. The otel extra has the one for http/protobuf.")
        yield next(iter(found)).load()()


class Spans:
    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact, self._ids = redact, _Ids()
        self._has_content = os.getenv(CAPTURE_CONTENT, "").strip().lower() in ("true", "span_only", "span_and_event")
        resource = Resource.create({SERVICE_NAME: "baton"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        for exporter in list(_exporters()):
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
        # It is not made the global one, or each library would send traces of its own.
        self._tracer = self._provider.get_tracer("baton")

    def close(self) -> None:
        """Send what is left. A collector that is down must not hold up a stop."""
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(_CLOSE_SECONDS)

    def _under(self, trigger_id: str, run_id: str) -> Context:
        """The context of a run's span, which is sampled if its trace's root will be."""
        trace_id = _id(trigger_id, 16)
        is_sampled = (
            self._provider.sampler.should_sample(Context(), trace_id, "").decision is Decision.RECORD_AND_SAMPLE
        )
        parent = SpanContext(trace_id, _id(run_id, 8), is_remote=False, trace_flags=TraceFlags(is_sampled))
        return set_span_in_context(NonRecordingSpan(parent), Context())

    @contextmanager
    def _span(self, run: RunRow, operation: str, subject: str, kind: SpanKind) -> Iterator[Span]:
        span = self._tracer.start_span(f"{operation} {subject}", self._under(run.trigger_id, run.id), kind)
        span.set_attributes({"gen_ai.operation.name": operation, "gen_ai.conversation.id": run.session_id})
        try:
            yield span
        except Exception as error:
            _fail(span, error.kind if isinstance(error, ModelError) else type(error).__name__)
            raise
        finally:
            span.end()

    @contextmanager
    def model_call(self, run: RunRow, to: Endpoint, request: Request) -> Iterator[Callable[[AssistantMessage], None]]:
        def answered(reply: AssistantMessage) -> None:
            reason = _FINISH_REASONS.get(reply.cut or "", "tool_call" if reply.calls else "stop")
            span.set_attributes(_usage(reply.usage) | {"gen_ai.response.finish_reasons": [reason]})
            if self._has_content:
                span.set_attribute("gen_ai.output.messages", _json([self._message(reply) | {"finish_reason": reason}]))

        with self._span(run, "chat", to.model, SpanKind.CLIENT) as span:
            provider = _PROVIDERS.get(to.provider, to.provider or "unknown")
            span.set_attributes({"gen_ai.provider.name": provider, "gen_ai.request.model": to.model} | _usage(Usage()))
            if request.max_output_tokens:
                span.set_attribute("gen_ai.request.max_tokens", request.max_output_tokens)
            if self._has_content and span.is_recording():
                messages = [self._message(message) for message in request.messages[-_MAX_MESSAGES:]]
                span.set_attribute("gen_ai.system_instructions", _json(self._parts(request.system)))
                span.set_attribute("gen_ai.input.messages", _json(messages))
            try:
                yield answered
            except ModelError as error:
                span.set_attributes(_usage(error.usage or Usage()))
                raise

    @contextmanager
    def tool_call(self, run: RunRow, call: ToolCall, is_known: bool) -> Iterator[Callable[[ToolResult], None]]:
        def answered(result: ToolResult) -> None:
            if result.is_error:
                _fail(span, "tool_error")
            if self._has_content:
                span.set_attribute("gen_ai.tool.call.result", self._text(result.content))

        name = call.name if is_known else "unknown"  # a model can write anything there
        with self._span(run, "execute_tool", name, SpanKind.INTERNAL) as span:
            span.set_attributes({"gen_ai.tool.name": name, "gen_ai.tool.call.id": call.id})
            if self._has_content:
                span.set_attribute("gen_ai.tool.call.arguments", self._text(call.arguments))
            yield answered

    def run_ended(self, db: Db, session: SessionRow, run: RunRow, rows: Sequence[InboxRow]) -> None:
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.id": session.agent_id,
            "gen_ai.agent.name": session.agent_id,
            "gen_ai.conversation.id": run.session_id,
            "baton.run.id": run.id,
            "baton.run.cause": run.cause,
            "baton.run.outcome": run.outcome or "",
            "baton.channel": run.channel,
        }
        # A message that joins a run is a request of its own, so the run is in each one's trace.
        parents = {run.trigger_id: _parent_of(db, run)}
        parents |= {row.trigger_id: None for row in rows if row.kind != "note" and isinstance(row.trigger, _REQUESTS)}
        name, run_id, outcome = f"invoke_agent {session.agent_id}", run.id, run.outcome
        started, ended = _nanoseconds(run.started_at), _nanoseconds(run.ended_at or run.started_at)

        def send() -> None:
            for trigger_id, parent in parents.items():
                self._ids.trace_id, self._ids.span_id = _id(trigger_id, 16), _id(run_id, 8)
                context = self._under(trigger_id, parent) if parent else Context()
                span = self._tracer.start_span(name, context, attributes=attributes, start_time=started)
                self._ids.trace_id = self._ids.span_id = 0
                if outcome in _FAILURES:
                    _fail(span, outcome)
                span.end(max(started, ended))

        after_commit(db, send)

    def _text(self, text: str) -> str:
        return self._redact(text)[:_MAX_TEXT_CHARS]

    def _parts(self, text: str) -> list[dict[str, str]]:
        return [{"type": "text", "content": self._text(text)}] if text else []

    def _message(self, message: Message) -> dict[str, Any]:
        if isinstance(message, UserMessage):
            return {"role": "user", "parts": self._parts(message.prompt_text)}
        if isinstance(message, ToolResult):
            response = {"type": "tool_call_response", "id": message.call_id, "response": self._text(message.content)}
            return {"role": "tool", "parts": [response]}
        calls = [
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": self._text(call.arguments)}
            for call in message.calls
        ]
        return {"role": "assistant", "parts": [*self._parts(message.content), *calls]}


def _parent_of(db: Db, run: RunRow) -> str | None:
    """The run that handed this one its task, or else the first of its request. None if that is the run itself."""
    if isinstance(run.trigger, _REQUESTS):
        return None
    of_request = select(RunRow.id).where(RunRow.trigger_id == run.trigger_id).order_by(col(RunRow.started_at))
    task = tasks.get(db, run.task_id) if run.task_id else None
    parent = task.parent_run_id if task else db.exec(of_request.limit(1)).first()
    return parent if parent != run.id else None


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    } | ({} if usage.cost is None else {"baton.cost_usd": usage.cost})


def _fail(span: Span, kind: str) -> None:
    """Mark a span as failed, without the error's words: they may quote a message."""
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _nanoseconds(time: datetime) -> int:
    return int(time.timestamp() * 1e9)
