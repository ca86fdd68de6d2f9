"""The OpenTelemetry SDK's providers, set up and shut down."""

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
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from turnkeeper.errors import SetupError

# The SDK would retry a collector that is down for half a minute before letting the process end.
_LAST_EXPORT_SECONDS = 1.0


@contextmanager
def providers(
    service: str, span_exporters: list[str], metric_exporters: list[str]
) -> Iterator[None]:
    ours = {"service.name": service, "service.version": version("turnkeeper")}
    resource = Resource.create(ours).merge(OTELResourceDetector().detect())
    shutdowns: list[Callable[[], object]] = []
    if span_exporters:
        tracers = TracerProvider(resource=resource, shutdown_on_exit=False)
        for name in span_exporters:
            tracers.add_span_processor(BatchSpanProcessor(_exporter("traces", name)))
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
    for entry in entry_points(group=f"opentelemetry_{signal}_exporter", name=name):
        return entry.load()()
    raise SetupError(f"OTEL_{signal.upper()}_EXPORTER names {name!r}, which is not installed")


def _reader(exporter: Any) -> MetricReader:
    # Exporters that are scraped, as Prometheus's is, are readers already.
    if isinstance(exporter, MetricReader):
        return exporter
    return PeriodicExportingMetricReader(exporter)
