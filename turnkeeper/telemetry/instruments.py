"""Instruments that are cheap on a turn's path, and nearly free when nothing is exported."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from opentelemetry import metrics, trace
from opentelemetry.metrics import Observation

from turnkeeper import telemetry

Labels = tuple[tuple[str, str], ...]
Readings = Callable[[], Iterable[tuple[Labels, int]]]

# The GenAI conventions' buckets, in seconds: for requests and tools, and for agents.
SHORT = [0.01 * 2**power for power in range(14)]
LONG = [0.1 * 2**power for power in range(13)]

# The SDK takes values at half the cost in a row, while its code is in the processor's cache.
_ROW = 128
_untold: deque[tuple[metrics.Histogram, Labels, float]] = deque()
# Or a value would get, as its exemplar, the span of whichever task fills the row.
_NO_SPAN = trace.set_span_in_context(trace.INVALID_SPAN)


class Total:
    """A counter. The SDK takes microseconds for each addition, so it is told only the sums."""

    def __init__(self, name: str, unit: str, description: str) -> None:
        self._sums: Counter[Labels] = Counter()
        callbacks = [lambda _: _observations(dict(self._sums).items())]
        telemetry.meter.create_observable_counter(name, callbacks, unit, description)

    def add(self, labels: Labels, amount: int = 1) -> None:
        self._sums[labels] += amount


class Histogram:
    def __init__(self, name: str, unit: str, description: str, buckets: Sequence[float]) -> None:
        self._histogram = telemetry.meter.create_histogram(
            name, unit, description, explicit_bucket_boundaries_advisory=buckets
        )

    def record(self, labels: Labels, value: float) -> None:
        if telemetry.measuring():
            _untold.append((self._histogram, labels, value))
            if len(_untold) >= _ROW:
                _tell()


def watch(name: str, unit: str, description: str, read: Readings) -> None:
    """A number that goes up and down. `read` is called on another thread, at each export."""
    callbacks = [lambda _: _observations(read())]
    telemetry.meter.create_observable_up_down_counter(name, callbacks, unit, description)


def _observations(readings: Iterable[tuple[Labels, int]]) -> list[Observation]:
    return [Observation(value, dict(labels)) for labels, value in readings]


def _tell(_: object = None) -> list[Observation]:
    with suppress(IndexError):
        while True:
            histogram, labels, value = _untold.popleft()
            # Clocks of replicas differ, and the SDK refuses a negative value.
            histogram.record(max(value, 0), dict(labels), _NO_SPAN)
    return []


# It reports nothing. The SDK calls it before it reads the histograms, so no export lacks a value.
telemetry.meter.create_observable_gauge("turnkeeper.before_export", [_tell])
