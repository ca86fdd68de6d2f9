from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind

from turnkeeper.telemetry.otlp import PlainSpan, encode

ATTRIBUTES = {"text": "é", "none": "", "count": 0, "time": 0.5, "flag": False, "list": ("a", "b")}


def test_the_quick_encoder_gives_what_the_sdks_own_does():
    def span(number, kind=PlainSpan, scope="turnkeeper"):
        return kind(
            f"span {number}",
            SpanContext(2**127 + number, number, False),
            SpanContext(2**127 + number, 2**63, False) if number % 2 else None,
            Resource({"service.name": "test"}),
            ATTRIBUTES,
            kind=list(SpanKind)[number % 5],
            start_time=number,
            end_time=number + 1,
            instrumentation_scope=InstrumentationScope(scope),
        )

    ours, theirs = [span(number) for number in range(1, 8)], [span(9, ReadableSpan, "library")]
    for batch in (ours, theirs, theirs + ours):
        in_order = sorted(batch, key=lambda span: span.name)
        assert encode(batch) == encode_spans(in_order)
