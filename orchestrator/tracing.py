"""OpenTelemetry spans over OTLP. Imported only when `otlp_endpoint` is set."""

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.types import ASGIApp, Receive, Scope, Send

from action_executor.protocol import VERSION
from orchestrator.telemetry import current_traceparent

# A collector that is down may hold up the service's exit for this long.
_EXPORT_SECONDS = 3


class Exporter:
    """Sends from a thread, out of a bounded queue, so a slow collector loses spans and delays nothing."""

    def __init__(self, endpoint: str) -> None:
        ours = Resource.create({"service.name": "sandbox-orchestrator", "service.version": VERSION})
        resource = ours.merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        url = endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url, timeout=_EXPORT_SECONDS)))
        self._tracer = self._provider.get_tracer("orchestrator")

    def add(
        self, name: str, began: float, ended: float, parent: str | None, attributes: dict[str, str]
    ) -> None:
        context = TraceContextTextMapPropagator().extract({"traceparent": parent or ""})
        span = self._tracer.start_span(name, context, attributes=attributes, start_time=int(began * 1e9))
        if attributes.get("status") in ("error", "timeout", "outcome_unknown"):
            span.set_status(StatusCode.ERROR)
        span.end(int(ended * 1e9))

    def close(self) -> None:
        self._provider.shutdown()


def joining_callers(app: ASGIApp) -> ASGIApp:
    """Puts the work that a request causes under the span that its `traceparent` names."""

    async def joined(scope: Scope, receive: Receive, send: Send) -> None:
        current_traceparent.set(dict(scope["headers"]).get(b"traceparent", b"").decode("latin-1"))
        await app(scope, receive, send)

    return joined
