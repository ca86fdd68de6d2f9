"""The messages that the drivers send, and the text that must come back for each."""

import json
import time
from dataclasses import dataclass
from functools import cached_property

PACE_SECONDS = 0.02
# A message begins with this and the name of its workload, which the mock finds without parsing.
MARK = "@@"
# A child's question stands in its parent's request too, so it bears no mark. It means HELLO.
UNMARKED = "Greet me."
HISTORY_MESSAGES = 200
MESSAGE_BYTES = 1000
ADD_INPUT = {"a": 86_000, "b": 753}
MIB = 1024 * 1024
CRAMPED_BYTES = 100_000
DELTA_CHARS = 32

# A paced delta is its index and its send time in microseconds, in digits of a fixed width.
STAMP_CHARS = 13
_CLOCK_WRAP = 10**9


class WrongReply(Exception):
    """A turn failed, or a delta was lost, doubled or out of order."""


# A tool's name, and the deltas of its input.
Call = tuple[str, tuple[str, ...]]


def _deltas(text: str) -> tuple[str, ...]:
    return tuple(text[at : at + DELTA_CHARS] for at in range(0, len(text), DELTA_CHARS))


def _call(name: str, **fields: object) -> Call:
    return name, _deltas(json.dumps(fields))


@dataclass(frozen=True)
class Unpaced:
    name: str
    # The deltas of each reply. All but the last reply end in the calls.
    rounds: tuple[tuple[str, ...], ...]
    padding: int = 0
    calls: tuple[Call, ...] = (_call("add", **ADD_INPUT),)
    # The mock refuses a request unless each call's result holds this.
    result: str = str(sum(ADD_INPUT.values()))

    @property
    def message(self) -> str:
        return f"{MARK}{self.name} please".ljust(self.padding, ".")

    @cached_property
    def text(self) -> str:
        return "".join(delta for deltas in self.rounds for delta in deltas)

    def check(self, text: str) -> None:
        if text != self.text:
            raise WrongReply(
                f"{self.name}: {len(text)} of {len(self.text)} characters: {text!r:.2000}"
            )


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
# One delta, and then silence until the turn is ended.
ENDLESS = Paced("endless", 1)
# As HELLO, in a context that holds CRAMPED_BYTES.
CRAMPED = Unpaced("cramped", HELLO.rounds)

_AROUND_CALLS = (("Asking. ",), ("Done.",))
# Each of these is by its size.
REPLIES = {
    size: Unpaced(f"reply-{size}", (_deltas("".join(_words(size // 5))[:size]),))
    for size in (MIB // 10, MIB)
}
INPUTS = {
    size: Unpaced(
        f"input-{size}", _AROUND_CALLS, calls=(_call("count", text="x" * size),), result=str(size)
    )
    for size in (MIB // 10, MIB)
}
ROUNDS = {
    size: Unpaced(f"round-{size}", _AROUND_CALLS, calls=TOOL.calls * size) for size in (10, 100)
}
# By the tool that is called.
CALLS = {
    name: Unpaced(name, _AROUND_CALLS, calls=(_call(name, **ADD_INPUT),))
    for name in ("add", "add_if_approved", "add_at_client", "adder__add_by_mcp")
}
CHILD = Unpaced(
    "child",
    _AROUND_CALLS,
    calls=(_call("ask_agent", agent="child", message=UNMARKED),),
    result=HELLO.text,
)

WORKLOADS: list[Unpaced | Paced] = [
    *(CHAT, TOOL, LONG, FILL, HELLO, PACED, BRIEF, ENDLESS, CRAMPED, CHILD),
    *(*REPLIES.values(), *INPUTS.values(), *ROUNDS.values(), *CALLS.values()),
]
