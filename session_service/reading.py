"""Calls that only read. They go to the store, and so load no session and wait for none."""

from session_service import codec
from session_service.core import inputs
from session_service.core.state import Record, State
from session_service.core.step import invalid, no_such_session
from session_service.feed import checked_cursor
from session_service.store.interface import Key, Store
from session_service.views import fitted, session_view
from turnkeeper.v1 import session_service_pb2 as api

USUAL_PAGE = 100
LARGEST_PAGE = 1000
LAST_PLACE = 2**63 - 1


async def existing_state(store: Store, key: Key) -> State:
    state = codec.state_of(key, await store.peek(key))
    if not state.exists:
        raise no_such_session()
    return state


async def list_sessions(
    store: Store, namespace: str, request: api.ListSessionsRequest, limit: int
) -> api.ListSessionsResponse:
    token = request.page_token or str(LAST_PLACE)
    if not (token.isascii() and token.isdigit() and len(token) < 20 and int(token) <= LAST_PLACE):
        raise invalid("page_token is not one that ListSessions gave.")
    before, count = int(token), _page_size(request.page_size)
    response, size = api.ListSessionsResponse(), 0
    while page := await store.newest(namespace, before, count + 1):
        for place, key, stored in page:
            state = codec.state_of(key, stored)
            view = session_view(state, limit)
            size += view.ByteSize()
            if not count or (size > limit and response.sessions):
                response.next_page_token = str(before)
                return response
            if state.exists:
                response.sessions.append(view)
            before, count = place, count - 1
    return response


async def list_events(
    store: Store, key: Key, request: api.ListEventsRequest, limit: int
) -> api.ListEventsResponse:
    state = await existing_state(store, key)
    after = checked_cursor(request.after_seq, state.base_seq, state.last_seq)
    through = min(state.last_seq, after + _page_size(request.page_size))
    response, size = api.ListEventsResponse(has_more=through < state.last_seq), 0
    async for records in codec.pages(store, key, after, through):
        for record in records:
            event = fitted(record.event, limit)
            size += event.ByteSize()
            if size > limit and response.events:
                response.has_more = True
                return response
            response.events.append(event)
    return response


async def fork_order(store: Store, source: Key, turn: int) -> inputs.Fork:
    state = await existing_state(store, source)
    ended = state.turns - (state.turn is not None)
    if turn > ended:
        raise invalid(f"Turn {turn} has not ended. The last turn that has is {ended}.")
    records: list[Record] = []
    async for page in codec.pages(store, source, state.base_seq, state.last_seq):
        for record in page:
            records.append(record)
            event = record.event
            if not turn and event.HasField("turn_started"):
                # Whoever edits the first message wants the agent that it went to.
                started = event.turn_started
                options = started.options if started.HasField("options") else state.base_options
                return inputs.Fork(source.session_id, 0, [], options)
            if event.turn == turn and event.HasField("turn_ended"):
                return inputs.Fork(source.session_id, turn, records, state.base_options)
    return inputs.Fork(source.session_id, 0, [], state.options)


def _page_size(asked: int) -> int:
    return min(asked or USUAL_PAGE, LARGEST_PAGE)
