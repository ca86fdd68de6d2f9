"""Waiting for what becomes of a message, or finding it in the log."""

from collections.abc import Mapping

from session_service import codec
from session_service.core.step import Refused, no_such_session
from session_service.feed import outcomes_in
from session_service.session import Session
from session_service.store.interface import Store
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.event_pb2 import SessionEvent


async def outcome_event(
    store: Store, session: Session, message_id: str
) -> tuple[SessionEvent, Mapping[str, str]]:
    """The message's TurnEnded or MessageDropped, and its metadata."""
    message = await session.pending(message_id)
    if message is not None:
        return await session.feed.expect_outcome(message_id), message.metadata
    first = await store.receipt(session.key, message_id)
    receipt = api.Receipt.FromString(first.receipt if first else b"")
    # A task's result and a forked message have an empty receipt, so the search starts at the top.
    if first is None or (first.receipt and not receipt.admission):
        raise Refused(api.REFUSAL_REASON_NOT_FOUND, "The session has no message of that id.")
    feed, metadata = session.feed, dict[str, str]()
    after = max(receipt.after_seq, feed.base_seq)
    async for records in codec.pages(store, session.key, after, feed.last_seq):
        for event in (record.event for record in records):
            if event.message_accepted.message_id == message_id:
                metadata = dict(event.message_accepted.message.metadata)
            elif message_id in outcomes_in(event):
                return event, metadata
    raise no_such_session()
