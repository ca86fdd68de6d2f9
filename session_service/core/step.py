"""One step of a session: what it is given, and what it has decided so far."""

from collections.abc import Callable, Iterable
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from session_service.core.effects import Effect, Letter
from session_service.core.fold import fold
from session_service.core.state import Private, Record, State
from turnkeeper.settings import Settings
from turnkeeper.v1.event_pb2 import SessionEvent
from turnkeeper.v1.session_service_pb2 import Receipt, RefusalReason

NOTHING_PRIVATE = Private()

# Is shown each new event while the state is still as before it. It must change neither.
Witness = Callable[[SessionEvent], None]


class Refused(Exception):
    """A command is refused. The rules raise it only before they have changed anything."""

    def __init__(self, reason: RefusalReason.ValueType, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail


class Step:
    def __init__(self, state: State, settings: Settings, now: float, relayed: Iterable[str]):
        self.state = state
        self.settings = settings
        self.limits = settings.limits
        self.now = now
        # The text of the reply in progress, as far as subscribers have been shown it.
        self.relayed = relayed
        self.witness: Witness | None = None

        self.records: list[Record] = []
        self.letters: list[Letter] = []
        self.effects: list[Effect] = []
        self.receipt: Receipt | None = None
        # The state changed in a way that no event records.
        self.needs_snapshot = False

    def emit(self, private: Private = NOTHING_PRIVATE, *, turn: int, **kind: Any) -> SessionEvent:
        seq = self.state.last_seq + 1
        event = SessionEvent(seq=seq, turn=turn, time=timestamp(self.now), **kind)
        if self.witness is not None:
            self.witness(event)
        self.append(Record(event, private))
        return event

    def emit_in_turn(self, private: Private = NOTHING_PRIVATE, **kind: Any) -> SessionEvent:
        return self.emit(private, turn=self.state.turns, **kind)

    def append(self, record: Record) -> None:
        self.records.append(record)
        fold(self.state, record)


def timestamp(time: float) -> Timestamp:
    seconds, micros = divmod(round(time * 1e6), 1_000_000)
    return Timestamp(seconds=seconds, nanos=micros * 1000)


def invalid(detail: str) -> Refused:
    return Refused(RefusalReason.REFUSAL_REASON_INVALID, detail)


def no_such_session() -> Refused:
    detail = "There is no such session. Send or Ask creates one."
    return Refused(RefusalReason.REFUSAL_REASON_NOT_FOUND, detail)
