"""The OpenTelemetry SDK's providers, set up and shut down."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points, version
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, Status, StatusCode, TraceFlags

from turnkeeper import telemetry
from turnkeeper.errors import SetupError
from turnkeeper.telemetry import spans
from turnkeeper.telemetry.otlp import Exporter, PlainSpan

# The SDK would retry a collector that is down for half a minute before letting the process end.
_LAST_EXPORT_SECONDS = 1.0
# The SDK's 5 s would keep a running turn out of sight, and lose more spans to a crash.
_BATCH_MILLISECONDS = "1000"
# Keeps a batch with content under the 4 MiB that collectors take by default.
_BATCH_SPANS_WITH_CONTENT = "16"

_SCOPE = InstrumentationScope("turnkeeper")
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_NO_STATUS = Status()


class _Sink:
    """Hands finished spans to the processors. A tracer could not give them our ids."""

    def __init__(self, tracers: TracerProvider, processors: list[BatchSpanProcessor]) -> None:
        self._sampler, self._resource = tracers.sampler, tracers.resource
        self._processors = processors
        limits = SpanLimits()
        self._most_links, self._most_chars = limits.max_links, limits.max_span_attribute_length

    def samples(self, name: str, parent: str, trace_id: int) -> bool:
        result = self._sampler.should_sample(telemetry.context_of(parent), trace_id, name)
        return result.decision is Decision.RECORD_AND_SAMPLE

    def write(self, span: spans.Span) -> None:
        attributes, status = span.attributes, _NO_STATUS
        if span.error_type:
            attributes["error.type"] = span.error_type
            status = Status(StatusCode.ERROR, span.error_detail or span.error_type)
        if self._most_chars is not None:
            for key, value in attributes.items():
                attributes[key] = value[: self._most_chars] if isinstance(value, str) else value
        links = [Link(_ids(to), {"turnkeeper.link": role}) for to, role in span.links if to]
        finished = (ReadableSpan if links or span.error_type else PlainSpan)(
            span.name,
            _ids(span.traceparent),
            _ids(span.parent) if span.parent else None,
            self._resource,
            attributes,
            links=links[: self._most_links],
            kind=span.kind,
            status=status,
            start_time=round(span.start * 1e6) * 1000,
            end_time=round(max(span.start, span.end) * 1e6) * 1000,
            instrumentation_scope=_SCOPE,
        )
        for processor in self._processors:
            processor.on_end(finished)


def _ids(traceparent: str) -> SpanContext:
    _, trace_id, span_id, _ = traceparent.split("-")
    return SpanContext(int(trace_id, 16), int(span_id, 16), False, _SAMPLED)


@contextmanager
def providers(
    service: str, span_exporters: list[str], metric_exporters: list[str]
) -> Iterator[None]:
    ours = {"service.name": service, "service.version": version("turnkeeper")}
    resource = Resource.create(ours).merge(OTELResourceDetector().detect())
    shutdowns: list[Callable[[], object]] = []
    if span_exporters:
        tracers = TracerProvider(resource=resource, shutdown_on_exit=False)
        os.environ.setdefault("OTEL_BSP_SCHEDULE_DELAY", _BATCH_MILLISECONDS)
        if telemetry.capture_content():
            os.environ.setdefault("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", _BATCH_SPANS_WITH_CONTENT)
        # It warns of each span that a full queue drops, which costs more than exporting one.
        # The exporter has said already that the collector is failing.
        logging.getLogger("opentelemetry.sdk._shared_internal").setLevel(logging.ERROR)
        processors = [BatchSpanProcessor(_exporter("traces", name)) for name in span_exporters]
        for processor in processors:
            tracers.add_span_processor(processor)
        spans.sink = _Sink(tracers, processors)
        trace.set_tracer_provider(tracers)
        shutdowns.append(tracers.shutdown)
    if metric_exporters:
        readers = [_reader(_exporter("metrics", name)) for name in metric_exporters]
        meters = MeterProvider(readers, resource, shutdown_on_exit=False)
        metrics.set_meter_provider(meters)
        shutdowns.append(meters.shutdown)
    try:
        yield
    finally:
        threads = [threading.Thread(target=shutdown, daemon=True) for shutdown in shutdowns]
        deadline = time.monotonic() + _LAST_EXPORT_SECONDS
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(deadline - time.monotonic())


def _exporter(signal: str, name: str) -> Any:
    if (signal, name) == ("traces", "otlp_proto_grpc"):
        return Exporter()
    for entry in entry_points(group=f"opentelemetry_{signal}_exporter", name=name):
        return entry.load()()
    raise SetupError(f"OTEL_{signal.upper()}_EXPORTER names {name!r}, which is not installed")


def _reader(exporter: Any) -> MetricReader:
    # Exporters that are scraped, as Prometheus's is, are readers already.
    if isinstance(exporter, MetricReader):
        return exporter
    return PeriodicExportingMetricReader(exporter)
