"""The OTLP exporter for gRPC, with an encoder that is several times faster for plain spans.

The SDK's own builds each attribute as two messages and copies them into the span, which was the
largest part of what tracing cost. This one fills the request in place.
"""

from collections.abc import Sequence

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanKind

_KINDS = {kind: Span.SpanKind.Value(f"SPAN_KIND_{kind.name}") for kind in SpanKind}
_FIELDS = {str: "string_value", int: "int_value", float: "double_value", bool: "bool_value"}


class PlainSpan(ReadableSpan):
    """Has no links, events or status. Each attribute is a scalar or a tuple of strings.

    All of them in a process have the same resource and scope, and local parents.
    """


class Exporter(OTLPSpanExporter):
    def _translate_data(self, data: Sequence[ReadableSpan]) -> ExportTraceServiceRequest:
        return encode(data)


def encode(spans: Sequence[ReadableSpan]) -> ExportTraceServiceRequest:
    plain = [span for span in spans if type(span) is PlainSpan]
    # The first plain span goes the usual way, which makes the place for the others.
    request = encode_spans(plain[:1] + [span for span in spans if type(span) is not PlainSpan])
    if plain:
        encoded = request.resource_spans[0].scope_spans[0].spans
        flags = encoded[0].flags
        for span in plain[1:]:
            _fill(encoded.add(flags=flags), span)
    return request


def _fill(encoded: Span, span: ReadableSpan) -> None:
    encoded.name, encoded.kind = span.name, _KINDS[span.kind]
    encoded.trace_id = span.context.trace_id.to_bytes(16)
    encoded.span_id = span.context.span_id.to_bytes(8)
    if span.parent is not None:
        encoded.parent_span_id = span.parent.span_id.to_bytes(8)
    encoded.start_time_unix_nano = span.start_time or 0
    encoded.end_time_unix_nano = span.end_time or 0
    encoded.status.SetInParent()
    add = encoded.attributes.add
    for key, value in span.attributes.items():
        holder = add(key=key).value
        if isinstance(value, tuple):
            for item in value:
                holder.array_value.values.add(string_value=item)
        else:
            setattr(holder, _FIELDS[type(value)], value)
