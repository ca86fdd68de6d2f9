"""What clients are shown of a session, always small enough for a default gRPC client."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from google.protobuf.message import Message

from session_service.core.state import State, add_usage
from session_service.core.step import timestamp
from turnkeeper.v1.event_pb2 import Outcome, SessionEvent
from turnkeeper.v1.session_pb2 import Session

M = TypeVar("M", bound=Message)

CUT_NOTE = "\n[The rest is left out: it is too large for one message.]"
# Half of one of these is of no use, so they are left out whole.
INDIVISIBLE = ("data", "input_json", "input_schema_json")


def session_view(state: State, limit: int) -> Session:
    view = Session(
        session_id=state.session_id,
        state=state.status(),
        turn=state.turns,
        last_seq=state.last_seq,
        background_call_ids=state.tasks,
        agent=state.agent,
        parent_session_id=state.parent,
        usage=state.usage,
    )
    if state.create_time:
        view.create_time.CopyFrom(timestamp(state.create_time))
        view.update_time.CopyFrom(timestamp(state.update_time))
    for message in state.waiting():
        view.waiting.add(
            message_id=message.id,
            admission=message.admission,
            sender=message.sender,
            preview=message.preview,
            origin=message.origin,
        )
    if state.turn is not None:
        add_usage(view.usage, state.turn.usage)
        for call in state.turn.calls.values():
            if call.waiting is not None:
                view.waiting_tools.append(call.waiting)
                view.waiting_tools[-1].call.CopyFrom(call.call)
    return fitted(view, limit)


def outcome_of(
    event: SessionEvent, session_id: str, message_id: str, metadata: Mapping[str, str], limit: int
) -> Outcome:
    outcome = Outcome(
        session_id=session_id, message_id=message_id, turn=event.turn, metadata=metadata
    )
    if event.HasField("turn_ended"):
        outcome.ended.CopyFrom(event.turn_ended)
    else:
        outcome.dropped.CopyFrom(event.message_dropped)
    return fitted(outcome, limit)


def fitted(message: M, limit: int) -> M:
    """The message, or a copy with attachments' data and then its largest texts left out."""
    excess = message.ByteSize() - limit
    if excess <= 0:
        return message
    copy = type(message)()
    copy.CopyFrom(message)
    leaves = sorted(_leaves(copy), key=lambda leaf: (leaf[1] != "data", -leaf[2]))
    for holder, name, size in leaves:
        if name in INDIVISIBLE:
            holder.ClearField(name)
            excess -= size
        elif size > len(CUT_NOTE):
            kept = max(0, size - excess - len(CUT_NOTE))
            start = getattr(holder, name).encode()[:kept].decode(errors="ignore")
            setattr(holder, name, start + CUT_NOTE)
            excess -= size - kept - len(CUT_NOTE)
        if excess <= 0:
            break
    # A fresh parse, because a protobuf message keeps the memory of what was cleared.
    return type(message).FromString(copy.SerializeToString())


def _leaves(message: Message) -> Iterator[tuple[Message, str, int]]:
    for field, value in message.ListFields():
        if isinstance(value, bytes):
            yield message, field.name, len(value)
        elif isinstance(value, str) and not field.name.endswith("_id"):
            yield message, field.name, len(value.encode())
        elif isinstance(value, Message):
            yield from _leaves(value)
        elif field.message_type and not field.message_type.GetOptions().map_entry:
            for item in value:
                yield from _leaves(item)
