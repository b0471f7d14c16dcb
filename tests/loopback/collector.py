"""An OpenTelemetry collector that takes traces as OTLP over HTTP."""

from dataclasses import dataclass

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

PROTOBUF = "application/x-protobuf"


@dataclass
class Span:
    name: str
    trace: bytes
    id: bytes
    parent: bytes
    attributes: dict
    """Its own and its resource's."""
    failed: bool


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Collector:
    async def __aenter__(self):
        self.spans, self.received = [], b""
        app = web.Application(client_max_size=2**24)
        app.router.add_post("/v1/traces", self._export)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def named(self, start):
        return [span for span in self.spans if span.name.startswith(start)]

    async def _export(self, request):
        if request.content_type != PROTOBUF:
            return web.Response(status=415)
        self.received += (body := await request.read())
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                attributes = _plain([*batch.resource.attributes, *span.attributes])
                ids = span.trace_id, span.span_id, span.parent_span_id
                self.spans.append(Span(span.name, *ids, attributes, span.status.code == span.status.STATUS_CODE_ERROR))
        return web.Response(content_type=PROTOBUF)
