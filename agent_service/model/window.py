"""How long deltas are joined before they are written, which is most of what a stream costs."""

import math
from collections.abc import Sized

# Windows end on a grid, so that one wake-up of the process serves many streams.
GRID_SECONDS = 0.01
LEAST_SECONDS = 0.05
_STREAMS_PER_STEP = 25
_MOST_STEPS = 2

# A shorter wait is only a burst, and a longer one is a session service with a new clock.
_OVERLOAD_SECONDS = 0.25
_IMPLAUSIBLE_SECONDS = 60
# More than two steady clocks drift apart, in seconds per second.
_DRIFT = 0.001
_SHARE_OF_WAIT = 0.25
_MOST_RELIEF_SECONDS = 0.4
_RELIEF_HALF_LIFE_SECONDS = 1


class Window:
    """50 ms, widening to 70 ms under load, and further only while new turns wait for the CPU.

    gRPC takes up one new call in each pass of the loop. A process that is kept busy by its
    streams therefore starves new turns, while those streams themselves see little delay.
    """

    def __init__(self, streams: Sized) -> None:
        self._streams = streams
        self._relief = self._relief_time = 0.0
        # For each session service: our clock less its own on the quickest arrival, and when.
        self._quickest: dict[str, tuple[float, float]] = {}

    def seconds(self, now: float) -> float:
        steps = len(self._streams) // _STREAMS_PER_STEP
        if steps < _MOST_STEPS:
            return LEAST_SECONDS + GRID_SECONDS * steps
        half_lives = (now - self._relief_time) / _RELIEF_HALF_LIFE_SECONDS
        return LEAST_SECONDS + GRID_SECONDS * _MOST_STEPS + self._relief * math.exp2(-half_lives)

    def note_arrival(self, sender: str, sent: float, now: float) -> None:
        offset, seen = self._quickest.get(sender, (now - sent, now))
        waited = now - sent - offset - _DRIFT * (now - seen)
        if not 0 < waited < _IMPLAUSIBLE_SECONDS:
            self._quickest[sender] = (now - sent, now)
        elif waited > _OVERLOAD_SECONDS:
            self._relief = min(_MOST_RELIEF_SECONDS, waited * _SHARE_OF_WAIT)
            self._relief_time = now
