"""Every command in every state of a session, and repeats of them."""

import asyncio

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

from tests.session.rig import kind, name_of, of_kind, reason, refused, turns
from turnkeeper.testing import Gate, Reply
from turnkeeper.v1 import event_pb2, message_pb2
from turnkeeper.v1 import session_service_pb2 as api

COMMANDS = {
    "send": lambda chat: chat.send("new"),
    "queue": lambda chat: chat.queue("new"),
    "steer": lambda chat: chat.steer("new"),
    "redirect": lambda chat: chat.interrupt("new"),
    "interrupt": lambda chat: chat.interrupt(),
    "stop": lambda chat: chat.stop(),
}
# A refusal, or the admission, the turn that was ended and the state afterwards.
STARTS = ("STARTED", 0, "RUNNING")
TABLE = {
    "idle": [STARTS] * 4 + [("UNSPECIFIED", 0, "IDLE"), ("UNSPECIFIED", 0, "STOPPED")],
    "busy": [
        ("QUEUED", 0, "RUNNING"),
        ("QUEUED", 0, "RUNNING"),
        ("STEERED", 0, "RUNNING"),
        ("STARTED", 1, "RUNNING"),
        ("UNSPECIFIED", 1, "IDLE"),
        ("UNSPECIFIED", 1, "STOPPED"),
    ],
    "stopped": [STARTS] + ["STOPPED"] * 3 + [("UNSPECIFIED", 0, "STOPPED")] * 2,
    "missing": [STARTS] + ["NOT_FOUND"] * 5,
}


def admission(receipt):
    return name_of(message_pb2.Admission, receipt.admission)


async def held_turn(chat, model, text="first", **fields):
    gate = Gate()
    model.add(Reply("Half", gate, " and half."))
    await chat.send(text, **fields)
    await gate.reached
    return gate


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("state", TABLE)
async def test_the_table_of_commands(chat, model, state, command):
    if state in ("idle", "stopped"):
        await chat.ask("first")
    model.add(lambda _: Reply(Gate()))
    if state == "busy":
        await chat.send("first")
    if state == "stopped":
        await chat.stop()
    expected = TABLE[state][list(COMMANDS).index(command)]

    if isinstance(expected, str):
        with refused(expected):
            await COMMANDS[command](chat)
    else:
        receipt = await COMMANDS[command](chat)
        assert (admission(receipt), receipt.ended_turn, await chat.state()) == expected
        assert receipt.started_turn == ((await chat.get()).turn if expected[0] == "STARTED" else 0)


async def test_a_message_between_a_call_and_its_result_never_lands_between_them(chat, model, tools):
    model.add(tools.call("work"), "Worked.")
    await chat.send("first")
    run = await tools.started()

    with refused("BUSY") as caught:
        await chat.send("refused", when_busy=api.WHEN_BUSY_REJECT)
    await chat.send("later", when_busy=api.WHEN_BUSY_QUEUE)
    run.finish("the result")

    assert turns(await chat.settled()) == [["first"], ["later"]]
    assert model.requests[1].tool_results[0].text == "the result"
    assert "later" not in model.requests[1].transcript
    assert "refused" not in model.requests[2].transcript
    assert caught.value.code() == grpc.StatusCode.ABORTED
    status = status_pb2.Status.FromString(
        caught.value.trailing_metadata()["grpc-status-details-bin"]
    )
    assert error_details_pb2.ErrorInfo.FromString(status.details[0].value).reason == "BUSY"


async def test_five_steers_at_once_start_one_turn_and_hold_up_no_other_session(chats, model):
    chat, other = chats(), chats()
    await chat.ask("first")
    gate = Gate()
    model.add(Reply(gate, "At last."))

    receipts = await asyncio.gather(*(chat.steer(f"steer{n}") for n in range(5)))
    await gate.reached
    assert reason((await other.ask("meanwhile")).ended) == "COMPLETED"
    gate.release()

    receipts.sort(key=lambda receipt: receipt.after_seq)
    assert [admission(receipt) for receipt in receipts] == ["STARTED"] + ["STEERED"] * 4
    taken = [message for turn in turns(await chat.settled())[1:] for message in turn]
    assert taken == [receipt.request_id for receipt in receipts]
    assert await chat.state() == "IDLE"


async def test_five_sends_to_a_cold_session_start_one_turn(chats, model):
    first = chats()
    gate = Gate()
    model.add(Reply(gate, "One."))
    receipts = await asyncio.gather(*(chats(first.id).send(f"m{n}") for n in range(5)))
    gate.release()

    receipts.sort(key=lambda receipt: receipt.after_seq)
    assert [admission(receipt) for receipt in receipts] == ["STARTED"] + ["QUEUED"] * 4
    assert turns(await first.settled()) == [[receipt.request_id] for receipt in receipts]


async def test_a_steer_joins_after_the_round_s_results(chat, model, tools):
    model.add(tools.call("work"))
    await chat.send("first")
    run = await tools.started()
    await chat.steer("go left")
    run.finish()

    assert turns(await chat.settled()) == [["first", "go left"]]
    blocks = model.requests[1].messages[-1]["content"]
    assert [block["type"] for block in blocks] == ["tool_result", "text"]


async def test_steers_left_at_the_end_start_the_next_turn_together_ahead_of_the_queue(chat, model):
    gate = await held_turn(chat, model)
    await chat.queue("queued")
    await chat.steer("a")
    await chat.steer("b")
    assert [each.message_id for each in (await chat.get()).waiting] == ["queued", "a", "b"]
    gate.release()

    log = await chat.settled()
    assert turns(log) == [["first"], ["a", "b"], ["queued"]]
    ends = [event.state for event in log if kind(event) == "turn_ended"]
    assert ends[0] == ends[1] == log[0].state != ends[2]


@pytest.mark.parametrize(
    ("text", "policy", "dropped", "expected"),
    [
        ("now", "UNSPECIFIED", ["a1", "a2"], [["b2", "now"], ["b1"]]),
        ("now", "DROP_OWN", ["a1", "a2"], [["b2", "now"], ["b1"]]),
        ("now", "KEEP", [], [["a2", "b2", "now"], ["a1"], ["b1"]]),
        ("now", "DROP_ALL", ["a1", "b1", "a2", "b2"], [["now"]]),
        (None, "UNSPECIFIED", [], [["a2", "b2"], ["a1"], ["b1"]]),
        (None, "DROP_OWN", ["b1", "b2"], [["a2"], ["a1"]]),
        (None, "DROP_ALL", ["a1", "b1", "a2", "b2"], []),
    ],
)
async def test_what_an_interrupt_does_with_waiting_messages(
    chat, model, text, policy, dropped, expected
):
    await held_turn(chat, model)
    own = {"message": {"sender": "a"}}
    await chat.queue("a1", **own)
    await chat.queue("b1")
    await chat.steer("a2", **own)
    await chat.steer("b2")

    receipt = await chat.interrupt(
        text, queue_policy=f"QUEUE_POLICY_{policy}", **(own if text else {})
    )

    log = await chat.settled()
    assert receipt.dropped_message_ids == dropped
    assert [each.message_id for each in of_kind(log, "message_dropped")] == dropped
    assert turns(log) == [["first"], *expected]
    assert not [name for name in dropped if name in model.requests[-1].transcript]


async def test_an_interrupt_for_another_turn_is_too_late(chat, model):
    await chat.ask("first")
    await held_turn(chat, model, "second")
    with refused("TOO_LATE"):
        await chat.interrupt("stale", turn=1)
    assert (await chat.interrupt(turn=2)).ended_turn == 2


async def test_a_repeated_interrupt_never_hits_a_later_turn(chat, model):
    await chat.ask("first")
    first = await chat.interrupt(request_id="halt")
    await held_turn(chat, model, "second")

    again = await chat.interrupt(request_id="halt")

    assert (again.duplicate, again.ended_turn, again.after_seq) == (True, 0, first.after_seq)
    assert await chat.state() == "RUNNING"


async def test_a_repeat_gets_the_first_answer_and_other_content_is_refused(chat, model):
    metadata = {"metadata": {"a": "1", "b": "2"}}
    first = await chat.send("hello", message=metadata)
    outcome = await chat.ask("hello", message=metadata)
    await chat.ask("second")
    traced = {**metadata, "traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}

    again = await chat.send("hello", message=traced)

    first.duplicate = True
    assert again == first
    assert await chat.ask("hello", message=metadata) == outcome
    assert (outcome.turn, dict(outcome.metadata)) == (1, metadata["metadata"])
    assert len(model.requests) == 2
    with refused("ID_REUSED"):
        await chat.send("other words", request_id="hello")
    with refused("ID_REUSED"):
        await chat.queue("hello", message=metadata)


async def test_an_id_that_the_service_chose_can_be_repeated(chat, model):
    chosen = (await chat.send("hello", request_id="")).request_id

    assert (await chat.ask("hello", request_id=chosen)).turn == 1

    assert len(model.requests) == 1
    with refused("ID_REUSED"):
        await chat.send("other words", request_id=chosen)


async def test_a_refused_command_stores_nothing_so_its_id_stays_free(chat, model):
    gate = await held_turn(chat, model)
    with refused("BUSY"):
        await chat.send("again", when_busy=api.WHEN_BUSY_REJECT)
    gate.release()
    await chat.settled()
    assert not (await chat.send("again", when_busy=api.WHEN_BUSY_REJECT)).duplicate


async def test_a_withdrawn_message_tells_its_ask_and_never_reaches_the_model(chat, model):
    gate = await held_turn(chat, model)
    asking = asyncio.create_task(chat.ask("regret"))
    await chat.until("message_accepted", 2)

    receipt = (await chat.call("Withdraw", message_id="regret")).receipt

    assert receipt.dropped_message_ids == ["regret"]
    outcome = await asking
    assert (outcome.turn, outcome.dropped.reason) == (0, event_pb2.DROP_REASON_WITHDRAWN)
    assert await chat.ask("regret") == outcome
    for message_id, why in [("regret", "TOO_LATE"), ("first", "TOO_LATE"), ("typo", "NOT_FOUND")]:
        with refused(why):
            await chat.call("Withdraw", message_id=message_id)
    gate.release()
    assert turns(await chat.settled()) == [["first"]]


async def test_an_ask_that_only_waits_finds_any_message_and_creates_nothing(chat, model):
    async def wait_for(message_id):
        return (await chat.call("Ask", request_id=message_id, wait_only=True)).outcome

    gate = await held_turn(chat, model)
    await chat.queue("queued", message={"metadata": {"k": "v"}})
    waiting = asyncio.create_task(wait_for("queued"))
    gate.release()
    outcome = await waiting
    await chat.stop(request_id="halt")

    assert (outcome.turn, dict(outcome.metadata)) == (2, {"k": "v"})
    assert await wait_for("queued") == outcome
    for message_id in ("halt", "typo"):
        with refused("NOT_FOUND"):
            await wait_for(message_id)
    await chat.call("DeleteSession")
    for call in (wait_for("queued"), chat.get()):
        with refused("NOT_FOUND"):
            await call


async def test_a_cancelled_ask_does_not_end_the_turn(chat, model):
    gate = Gate()
    model.add(Reply(gate, "Still here."))
    asking = asyncio.create_task(chat.ask("first"))
    await gate.reached
    asking.cancel()
    assert await chat.state() == "RUNNING"
    gate.release()
    assert (await chat.ask("first")).ended.text == "Still here."


async def test_the_agent_s_when_busy_is_the_default_but_an_agent_s_call_is_refused(chat, model):
    await held_turn(chat, model, options={"agent": "trusting"})
    assert admission(await chat.send("plain")) == "STEERED"
    assert admission(await chat.send("same", options={"agent": "trusting"})) == "STEERED"
    assert admission(await chat.send("changes", options={"instructions": "Rhyme."})) == "QUEUED"
    with refused("BUSY"):
        await chat.send("called", message={"caller": {"session_id": "other", "hops": 1}})


async def test_sessions_are_listed_newest_first_in_pages(chats):
    made = [chats() for _ in range(3)]
    for chat in made:
        await chat.ask("hello")
    stub = made[0].stub

    first = await stub.ListSessions(api.ListSessionsRequest(page_size=2))
    second = await stub.ListSessions(
        api.ListSessionsRequest(page_size=1, page_token=first.next_page_token)
    )

    assert [*first.sessions, *second.sessions] == [await chat.get() for chat in reversed(made)]
    with refused("INVALID", "page_token"):
        await stub.ListSessions(api.ListSessionsRequest(page_token="²"))
