"""The messages that the drivers send, and the text that must come back for each."""

import time
from dataclasses import dataclass
from functools import cached_property

PACE_SECONDS = 0.02
# A message begins with this and the name of its workload, which the mock finds without parsing.
MARK = "@@"
HISTORY_MESSAGES = 200
MESSAGE_BYTES = 1000
ADD_INPUT = {"a": 86_000, "b": 753}

# A paced delta is its index and its send time in microseconds, in digits of a fixed width.
STAMP_CHARS = 13
_CLOCK_WRAP = 10**9


class WrongReply(Exception):
    """A turn failed, or a delta was lost, doubled or out of order."""


@dataclass(frozen=True)
class Unpaced:
    name: str
    # The deltas of each reply. All but the last reply end in a call of `add`.
    rounds: tuple[tuple[str, ...], ...]
    padding: int = 0

    @property
    def message(self) -> str:
        return f"{MARK}{self.name} please".ljust(self.padding, ".")

    @cached_property
    def text(self) -> str:
        return "".join(delta for deltas in self.rounds for delta in deltas)

    def check(self, text: str) -> None:
        if text != self.text:
            raise WrongReply(f"{self.name}: {len(text)} of {len(self.text)} characters: {text!r}")


@dataclass(frozen=True)
class Paced:
    name: str
    deltas: int

    @property
    def message(self) -> str:
        return f"{MARK}{self.name} please"

    @property
    def seconds(self) -> float:
        return self.deltas * PACE_SECONDS

    def check(self, text: str) -> None:
        indexes = [text[at : at + 3] for at in range(0, len(text), STAMP_CHARS)]
        if len(text) % STAMP_CHARS or indexes != _INDEXES[: self.deltas]:
            raise WrongReply(f"{self.name}: {len(indexes)} of {self.deltas} deltas: {indexes}")


def stamp(index: int) -> bytes:
    return b"%03d%09d " % (index, time.monotonic_ns() // 1000 % _CLOCK_WRAP)


def lags(text: str, received: float) -> list[float]:
    """The seconds that each paced delta in the text took to arrive."""
    now = round(received * 1e6)
    sent = (int(text[at + 3 : at + 12]) for at in range(0, len(text), STAMP_CHARS))
    return [(now - moment) % _CLOCK_WRAP / 1e6 for moment in sent]


def _words(count: int) -> tuple[str, ...]:
    return tuple(f"w{index:03} " for index in range(count))


_INDEXES = [f"{index:03}" for index in range(1000)]

CHAT = Unpaced("chat", (_words(200),))
TOOL = Unpaced("tool", (_words(20), _words(100)))
# As CHAT, but the mock refuses it unless the request holds the long history.
LONG = Unpaced("long", (_words(200),))
FILL = Unpaced("fill", (("x" * MESSAGE_BYTES,),), padding=MESSAGE_BYTES)
HELLO = Unpaced("hello", (("Hello.",),))
PACED = Paced("paced", 200)
BRIEF = Paced("brief", 3)

WORKLOADS: list[Unpaced | Paced] = [CHAT, TOOL, LONG, FILL, HELLO, PACED, BRIEF]
