"""Traces and metrics. The OpenTelemetry SDK is loaded only when there is somewhere to export."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from opentelemetry import metrics
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from turnkeeper.errors import SetupError

meter = metrics.get_meter("turnkeeper")

_PROPAGATOR = TraceContextTextMapPropagator()
_OTLP_EXPORTERS = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}


@cache
def tracing() -> bool:
    return bool(_exporters("TRACES"))


@cache
def measuring() -> bool:
    return bool(_exporters("METRICS"))


@cache
def capture_content() -> bool:
    """Whether the user has opted in to message content on spans."""
    choice = _variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT").lower()
    return choice in ("span_only", "span_and_event")


def context_of(traceparent: str) -> Context:
    """The parent that a W3C traceparent names. An empty or malformed one starts a new trace."""
    if not traceparent:
        return Context()
    return _PROPAGATOR.extract({"traceparent": traceparent}, Context())


def words_of(enum: Any) -> dict[int, str]:
    """The values of a protobuf enum as labels: END_REASON_FAILED is `failed`."""
    prefix = enum.Name(0).removesuffix("UNSPECIFIED")
    return {number: name.removeprefix(prefix).lower() for name, number in enum.items()}


@contextmanager
def exporting(service: str) -> Iterator[None]:
    """Export spans and metrics, as the OTEL_* variables direct."""
    span_exporters, metric_exporters = _exporters("TRACES"), _exporters("METRICS")
    if not span_exporters and not metric_exporters:
        yield
        return
    from turnkeeper.telemetry.export import providers

    with providers(service, span_exporters, metric_exporters):
        yield


def _exporters(signal: str) -> list[str]:
    """The entry point names of the exporters for TRACES or METRICS."""
    if _variable("OTEL_SDK_DISABLED").lower() == "true":
        return []
    chosen = _variable(f"OTEL_{signal}_EXPORTER") or ("otlp" if _otlp(signal, "ENDPOINT") else "")
    names = [name for name in chosen.lower().replace(",", " ").split() if name != "none"]
    return [_otlp_exporter(signal) if name == "otlp" else name for name in names]


def _otlp_exporter(signal: str) -> str:
    protocol = _otlp(signal, "PROTOCOL") or "grpc"
    if protocol not in _OTLP_EXPORTERS:
        raise SetupError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}: use grpc or http/protobuf")
    return _OTLP_EXPORTERS[protocol]


def _otlp(signal: str, key: str) -> str:
    return _variable(f"OTEL_EXPORTER_OTLP_{signal}_{key}") or _variable(f"OTEL_EXPORTER_OTLP_{key}")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
