"""Making a new session from the start of another's log."""

from bisect import bisect_right

from msgspec.structs import replace

from session_service.core.inputs import Fork
from session_service.core.state import Record
from session_service.core.step import Refused, Step
from turnkeeper.v1.session_service_pb2 import REFUSAL_REASON_ID_REUSED


def fork(step: Step, order: Fork) -> None:
    state = step.state
    if state.exists and state.forked_from == (order.source, order.turn):
        return
    if state.create_time:
        raise Refused(REFUSAL_REASON_ID_REUSED, "new_session_id names a session that exists.")
    taken = {seq for record in order.records for seq in record.private.taken}
    kept = [record for record in order.records if _is_history(record, taken)]
    old_seqs = [record.event.seq for record in kept]

    def renumbered(seq: int) -> int:
        return state.base_seq + bisect_right(old_seqs, seq) if seq else 0

    if order.options is not None:
        state.options = state.base_options = order.options
    for record in kept:
        event, private = record.event, record.private
        event.seq = renumbered(event.seq)
        if event.HasField("history_edited"):
            edit = event.history_edited
            edit.summarized_through_seq = renumbered(edit.summarized_through_seq)
            edit.set_aside_seqs[:] = map(renumbered, list(edit.set_aside_seqs))
        if private.taken:
            private = replace(private, taken=[renumbered(seq) for seq in private.taken])
        step.append(Record(event, private))
    # The tasks run on for the source alone.
    state.tasks.clear()
    state.forked_from = (order.source, order.turn)
    state.create_time = state.update_time = step.now
    step.needs_snapshot = True
    if kept:
        kept[-1].event.state = state.status()


def _is_history(record: Record, taken: set[int]) -> bool:
    """A message belongs where a turn took it, so one that was still waiting stays behind."""
    kind = record.event.WhichOneof("kind")
    if kind == "message_accepted":
        return record.event.seq in taken
    return kind not in ("message_dropped", "session_stopped")
