"""Converse and Watch: order, replay by cursor, bad commands and slow readers."""

import grpc
import psutil
import pytest

from tests.session.rig import kind, name_of, of_kind, reason
from turnkeeper.testing import Gate, HttpError, Reply, StreamError
from turnkeeper.v1 import session_service_pb2 as api


def story(responses):
    return [kind(r.event) or r.WhichOneof("item") for r in responses]


def send(text, **fields):
    return {"send": {"request_id": text, "message": {"text": text}, **fields}}


def text_of(responses):
    return "".join(response.event.text_delta.text for response in responses)


async def test_a_turn_on_a_stream_that_ends_after_its_half_close(chat, model):
    model.add(Reply("One ", "two ", "three."))

    responses = [response async for response in chat.converse(send("hello"))]

    assert list(dict.fromkeys(story(responses))) == [
        "attached",
        "receipt",
        "message_accepted",
        "turn_started",
        "text_delta",
        "assistant_message",
        "turn_ended",
    ]
    assert text_of(responses) == responses[-1].event.turn_ended.text == "One two three."
    assert [r.event for r in responses if r.event.seq] == await chat.log()


async def test_commands_are_answered_in_order_each_before_its_events(chat):
    responses = [r async for r in chat.converse(*(send(f"m{n}") for n in range(30)))]

    answered = []
    for response in responses:
        if response.HasField("receipt"):
            answered.append(response.receipt.request_id)
        if kind(response.event) == "message_accepted":
            assert response.event.message_accepted.message_id in answered
    assert answered == [f"m{n}" for n in range(30)]


async def test_bad_commands_are_refused_and_the_stream_and_session_go_on(chat):
    def encoded(command):
        return api.ConverseRequest(**command).SerializeToString()

    attach = {"attach": {"session_id": chat.id}}
    bad = [{}, send(" \n\t"), send("x", session_id="other"), send("x", when_busy=99), attach]
    requests = [
        encoded(send("early")),
        encoded({"attach": {}}),
        encoded(attach),
        *map(encoded, bad),
        encoded(send("ab")).replace(b"ab", b"\xff\xfe"),
        encoded(send("fine")),
    ]
    converse = chat.channel.stream_stream(
        "/turnkeeper.v1.SessionService/Converse", None, api.ConverseResponse.FromString
    )

    responses = [response async for response in converse(iter(requests))]

    refusals = [r.refusal for r in responses if r.HasField("refusal")]
    assert [name_of(api.RefusalReason, each.reason) for each in refusals] == ["INVALID"] * 8
    assert refusals[0].request_id == "early" and all(each.detail for each in refusals)
    assert reason(responses[-1].event.turn_ended) == "COMPLETED"
    assert len(of_kind(await chat.log(), "message_accepted")) == 1


async def test_every_cursor_replays_exactly_what_follows_it(chat):
    await chat.ask("first")
    await chat.ask("second")
    log = await chat.log()

    for cursor in range(len(log) + 1):
        attached, *replayed = [r async for r in chat.converse(after_seq=cursor)]
        assert attached.attached.last_seq == len(log)
        assert [response.event for response in replayed] == log[cursor:]
    assert story([r async for r in chat.converse()]) == ["attached"]
    with pytest.raises(grpc.aio.AioRpcError, match="OUT_OF_RANGE"):
        await chat.watch(len(log) + 1).read()


async def test_a_watch_may_begin_before_its_session_does(chat):
    watch = chat.watch()
    assert (await watch.read()).attached.last_seq == 0
    await chat.send("hello")
    assert (await watch.read()).event.seq == 1


async def test_a_late_subscriber_gets_the_reply_from_its_start_and_no_void_text(chat, model):
    gate = Gate()
    model.add(Reply("Void.", StreamError()), Reply("Early", gate, " and late."))
    await chat.send("hello")
    await gate.reached
    async for response in chat.watch():
        if response.event.text_delta.text == "Early":
            break

    stream = chat.converse(after_seq=0)
    responses = [await stream.read() for _ in range(4)]
    gate.release()
    while (response := await stream.read()) is not grpc.aio.EOF:
        responses.append(response)

    assert story(responses[:4]) == ["attached", "message_accepted", "turn_started", "text_delta"]
    assert text_of(responses) == "Early and late."


async def test_a_subscriber_that_stops_reading_delays_nobody_and_misses_nothing(chats):
    chat = chats()
    slow = chats(chat.id).watch()
    await slow.read()
    metadata = {"metadata": {"padding": "x" * 60_000}}

    for number in range(250):
        await chat.interrupt(f"m{number}", message=metadata) if number else await chat.send("m0")

    log, seen = await chat.settled(), []
    while len(seen) < len(log):
        event = (await slow.read()).event
        seen += [event] if event.seq else []
    assert seen == log


async def test_live_events_say_when_they_happened(chat, model):
    model.add(HttpError(529), "Fine.")
    events = [r.event async for r in chat.converse(send("hello")) if r.HasField("event")]

    first, last = events[0].time.ToDatetime(), events[-1].time.ToDatetime()
    live = [event for event in events if not event.seq]
    assert [kind(event) for event in live] == ["retrying", "text_delta"]
    assert all(first <= event.time.ToDatetime() <= last for event in live)


async def test_cancelled_streams_leave_no_memory_behind(chats, pair):
    chat = chats()

    async def open_and_cancel(name):
        chat.id = name
        calls = [chat.watch(), chat.stub.Converse()]
        await calls[1].write(api.ConverseRequest(attach={"session_id": name}))
        for call in calls:
            await call.read()
            call.cancel()

    async def memory_after(numbers):
        for number in numbers:
            await open_and_cancel(f"cancelled-{number}")
        return psutil.Process(pair.session.pid).memory_info().rss

    settled = await memory_after(range(100))
    assert await memory_after(range(100, 700)) - settled < 2_000_000
