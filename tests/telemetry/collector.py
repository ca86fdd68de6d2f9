"""An OTLP receiver on loopback, which tests can wait on."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

PATIENCE = 30


def values_of(attributes):
    def value_of(value):
        if value.HasField("array_value"):
            return [value_of(each) for each in value.array_value.values]
        return getattr(value, value.WhichOneof("value"))

    return {each.key: value_of(each.value) for each in attributes}


@dataclass
class Span:
    service: str
    name: str
    trace: str
    id: str
    parent: str
    start: int
    end: int
    failed: bool
    attributes: dict
    # The linked span's id, to what it is to this one.
    links: dict

    def __getitem__(self, key):
        return self.attributes[key]


class Trace(list):
    def all(self, name):
        return [span for span in self if span.name.startswith(name)]

    def one(self, name):
        (span,) = self.all(name)
        return span

    def outline(self, parent="", depth=0):
        """The spans under a parent, by their start, with a ! after those that failed."""
        lines = []
        for span in self:
            if span.parent == parent:
                lines.append("  " * depth + span.name + " !" * span.failed)
                lines += self.outline(span.id, depth + 1)
        return lines


class Collector:
    def __init__(self):
        self.spans, self.raw = [], b""
        # By service, then by name.
        self.metrics = {}
        self._changed = threading.Condition()
        self._server = grpc.server(
            ThreadPoolExecutor(2), [self._handler("trace", self._take_spans)]
        )
        self._server.add_generic_rpc_handlers([self._handler("metrics", self._take_metrics)])
        url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": url,
            "OTEL_EXPORTER_OTLP_TIMEOUT": "600000",
            "OTEL_BSP_SCHEDULE_DELAY": "20",
            "OTEL_METRIC_EXPORT_INTERVAL": "100",
        }

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()

    def frozen(self):
        """While this is entered, no export is answered."""
        return self._changed

    def until(self, condition, describe):
        with self._changed:
            assert self._changed.wait_for(condition, PATIENCE), describe()

    def trace(self, trace_id, *names):
        """The trace, once it has a span for each of the names. A name may be given twice."""

        def so_far():
            spans = (span for span in self.spans if span.trace == trace_id)
            return Trace(sorted(spans, key=lambda span: (span.start, span.end)))

        def complete():
            return all(len(so_far().all(name)) >= names.count(name) for name in names)

        self.until(complete, lambda: [span.name for span in so_far()])
        return so_far()

    def points(self):
        """The newest (name, labels, point) of every series."""
        for metrics in list(self.metrics.values()):
            for metric in metrics:
                for point in getattr(metric, metric.WhichOneof("data")).data_points:
                    yield metric.name, values_of(point.attributes), point

    def value(self, name, *labels):
        """A sum, or a histogram's count, over the series that have these label values."""
        return sum(
            point.count if hasattr(point, "count") else point.as_int
            for each, has, point in self.points()
            if each == name and set(labels) <= set(has.values())
        )

    def expect(self, value, name, *labels):
        self.until(
            lambda: self.value(name, *labels) == value,
            lambda: f"{name} {labels} is {self.value(name, *labels)}, not {value}",
        )

    def _handler(self, signal, take):
        def export(data, _):
            with self._changed:
                take(data)
                self._changed.notify_all()
            return b""

        service = f"opentelemetry.proto.collector.{signal}.v1.{signal.title()}Service"
        methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
        return grpc.method_handlers_generic_handler(service, methods)

    def _take_spans(self, data):
        self.raw += data
        for batch in ExportTraceServiceRequest.FromString(data).resource_spans:
            service = values_of(batch.resource.attributes)["service.name"]
            self.spans += [_span(service, s) for scope in batch.scope_spans for s in scope.spans]

    def _take_metrics(self, data):
        for batch in ExportMetricsServiceRequest.FromString(data).resource_metrics:
            service = values_of(batch.resource.attributes)["service.name"]
            self.metrics[service] = [m for scope in batch.scope_metrics for m in scope.metrics]


def _span(service, span):
    return Span(
        service,
        span.name,
        span.trace_id.hex(),
        span.span_id.hex(),
        span.parent_span_id.hex(),
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        span.status.code == span.status.STATUS_CODE_ERROR,
        values_of(span.attributes),
        {link.span_id.hex(): values_of(link.attributes)["turnkeeper.link"] for link in span.links},
    )
