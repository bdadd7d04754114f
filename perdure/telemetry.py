"""OpenTelemetry spans in the GenAI conventions. Off unless the standard `OTEL_*` variables name an endpoint.

A run can outlive any process, so its trace id and root span id come from its uid. Spans carry no content.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from .extras import require
from .protocol.values import digest

Attributes = dict[str, str | int | float]


def _ids(uid: str) -> tuple[int, int]:
    return int(digest("trace", uid), 16), int(digest("span", uid, chars=16), 16)


class Telemetry:
    def __init__(self) -> None:
        self._provider: Any = None
        self._root_uid: ContextVar[str] = ContextVar("root_uid", default="")
        wanted = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        if wanted and os.environ.get("OTEL_TRACES_EXPORTER") != "none":
            require("otel", "Sending spans, as OTEL_* asks,")
            self._provider = _provider(self._root_uid)

    @property
    def is_on(self) -> bool:
        return self._provider is not None

    @contextmanager
    def span(self, uid: str, operation: str, subject: str, attributes: Attributes) -> Iterator[Attributes]:
        """A span under the run's root. What the block adds to the attributes is recorded too."""
        if not self._provider:
            yield attributes
            return
        from opentelemetry import trace

        root = trace.SpanContext(*_ids(uid), is_remote=True, trace_flags=trace.TraceFlags(trace.TraceFlags.SAMPLED))
        with self._provider.get_tracer("perdure").start_as_current_span(
            f"{operation} {subject}",
            trace.set_span_in_context(trace.NonRecordingSpan(root)),
            trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield attributes
            except Exception as error:
                attributes["error.type"] = type(error).__name__
                raise
            finally:
                _describe(span, operation, attributes)

    def root(self, uid: str, agent: str, started_at: float, attributes: Attributes) -> None:
        if self._provider:
            from opentelemetry.context import Context

            token = self._root_uid.set(uid)
            tracer = self._provider.get_tracer("perdure")
            span = tracer.start_span(f"invoke_agent {agent}", Context(), start_time=int(started_at * 1e9))
            self._root_uid.reset(token)
            _describe(span, "invoke_agent", {"gen_ai.agent.name": agent, **attributes})
            span.end()

    def close(self) -> None:
        if self._provider:
            self._provider.shutdown()


def _describe(span: Any, operation: str, attributes: Attributes) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attributes({"gen_ai.operation.name": operation, **attributes})
    if "error.type" in attributes:
        span.set_status(StatusCode.ERROR)


def _provider(root_uid: ContextVar[str]) -> Any:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

    class RunIds(RandomIdGenerator):
        def generate_trace_id(self) -> int:
            return _ids(root_uid.get())[0] if root_uid.get() else super().generate_trace_id()

        def generate_span_id(self) -> int:
            return _ids(root_uid.get())[1] if root_uid.get() else super().generate_span_id()

    resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "perdure")})
    provider = TracerProvider(resource=resource, id_generator=RunIds())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider
