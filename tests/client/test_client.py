import asyncio
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from turnkeeper import BlockingClient, Client
from turnkeeper import client as errors
from turnkeeper.client.errors import BY_REASON
from turnkeeper.testing import Gate, Reply, StreamError
from turnkeeper.v1 import event_pb2 as events
from turnkeeper.v1.message_pb2 import Caller
from turnkeeper.v1.session_service_pb2 import RefusalReason


async def test_ask_carries_files_options_and_metadata(shop, shop_client, session_id, tmp_path):
    (tmp_path / "notes.txt").write_text("Größe 7", encoding="utf-16")
    shop.model.add("Noted.")
    outcome = await shop_client.ask(
        session_id,
        "Half a pair: \ud83d",
        attachments=[tmp_path / "notes.txt"],
        instructions="Be kind.",
        metadata={"ticket": "9"},
    )
    assert (outcome.ended.text, dict(outcome.metadata)) == ("Noted.", {"ticket": "9"})
    [request] = shop.model.requests
    assert "Be kind." in request.system
    assert "Half a pair: \ufffd" in request.transcript
    assert "Größe 7" in str(request.messages)


async def test_concurrent_asks_keep_their_order_and_their_own_answers(
    shop, shop_client, session_id
):
    texts = [f"number {n}" for n in range(8)]
    outcomes = await asyncio.gather(*(shop_client.ask(session_id, text) for text in texts))
    assert [outcome.turn for outcome in outcomes] == list(range(1, 9))
    assert all(text in each.ended.text for text, each in zip(texts, outcomes, strict=True))


async def test_a_queued_message_is_followed_without_the_turn_before_it(
    shop, shop_client, session_id
):
    shop.model.add(Reply("First", gate := Gate(), " reply."), "Second reply.")
    await shop_client.send(session_id, "one")
    await gate.reached
    receipt = await shop_client.queue(session_id, "two")
    gate.release()
    seen = [event async for event in shop_client.follow(receipt)]
    assert "".join(event.text_delta.text for event in seen) == "Second reply."
    assert seen[0].message_accepted.message.text == "two"
    assert seen[-1].turn_ended.message_ids == [receipt.request_id]


async def test_a_withdrawn_message_ends_its_stream_as_dropped(shop, shop_client, session_id):
    shop.model.add(Reply("Working", gate := Gate()))
    await shop_client.send(session_id, "one")
    await gate.reached
    async for event in shop_client.stream(session_id, "two"):
        if message_id := event.message_accepted.message_id:
            await shop_client.withdraw(session_id, message_id)
    assert event.message_dropped.reason == events.DROP_REASON_WITHDRAWN
    await shop_client.stop(session_id)


async def test_a_retried_reply_is_announced_between_its_two_previews(shop, shop_client, session_id):
    shop.model.add(Reply("Wrong", gate := Gate(), StreamError()), "Right.")
    shown = []
    async for event in shop_client.stream(session_id, "go"):
        if event.HasField("text_delta"):
            gate.release()
        shown.append("|" if event.HasField("retrying") else event.text_delta.text)
    assert "".join(shown) == "Wrong|Right."


async def test_each_refusal_raises_its_own_exception(shop, shop_client, session_id):
    client = shop_client
    shop.model.add(Reply("Working", gate := Gate()))
    with pytest.raises(errors.NotFound):
        await client.queue(session_id, "too early")
    first = await client.send(session_id, "one")
    await gate.reached
    with pytest.raises(errors.Invalid):
        await client.send(session_id, "  ")
    with pytest.raises(errors.Busy):
        await client.ask(session_id, "two", when_busy="reject")
    with pytest.raises(errors.TooLate):
        await client.withdraw(session_id, first.request_id)
    with pytest.raises(errors.IdReused):
        await client.send(session_id, "other words", request_id=first.request_id)
    with pytest.raises(errors.QueueFull):
        for _ in range(31):
            await client.queue(session_id, "more")
    with pytest.raises(errors.CursorLost):
        await anext(client.watch(session_id, 10_000))
    await client.stop(session_id)
    with pytest.raises(errors.Stopped):
        await client.steer(session_id, "too late")
    async with Client(shop.address, caller=Caller(session_id="far", turn=1, hops=99)) as far:
        with pytest.raises(errors.TooManyHops):
            await far.send(session_id, "round and round")


async def test_a_stream_ends_by_itself_or_is_cancelled_at_once(shop, shop_client, session_id):
    calls, stub = [], shop_client._link.stub
    converse = stub.Converse
    stub.Converse = lambda *args, **kwargs: calls.append(converse(*args, **kwargs)) or calls[-1]
    shop.model.add("Whole.", Reply("Half", Gate()))
    async for _ in shop_client.stream(session_id, "one"):
        pass
    abandoned = shop_client.stream(session_id, "two")
    await anext(abandoned)
    await abandoned.aclose()
    assert [(call.done(), call.cancelled()) for call in calls] == [(True, False), (True, True)]
    await shop_client.stop(session_id)


def test_no_refusal_reason_lacks_an_exception():
    reasons = {
        name.removeprefix("REFUSAL_REASON_") for name, value in RefusalReason.items() if value
    }
    assert reasons == BY_REASON.keys()


async def test_mistyped_arguments_are_refused_before_anything_is_sent(shop_client, session_id):
    with pytest.raises(errors.Invalid, match="queue, steer, reject"):
        await shop_client.send(session_id, "hi", when_busy="later")
    with pytest.raises(errors.Invalid, match=r"cannot read missing\.png"):
        await shop_client.send(session_id, "hi", attachments=["missing.png"])
    with pytest.raises(TypeError, match="modle"):
        await shop_client.send(session_id, "hi", modle="x")
    with pytest.raises(errors.NotFound):
        await shop_client.session(session_id)


async def test_fork_list_and_delete(shop_client, session_id):
    await shop_client.ask(session_id, "one")
    await shop_client.ask(session_id, "two")
    copy = await shop_client.fork(session_id, 1)
    said = [e.message_accepted.message.text async for e in shop_client.events(copy.session_id)]
    assert list(filter(None, said)) == ["one"]
    watching = shop_client.watch(session_id, 0)
    await anext(watching)
    await shop_client.delete(session_id)
    with pytest.raises(errors.NotFound):
        async for _ in watching:
            pass
    listed = [session.session_id async for session in shop_client.sessions()]
    assert copy.session_id in listed
    assert session_id not in listed


async def test_an_address_without_a_server_is_named_in_the_error():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        async with Client(address, patience=0.1) as client:
            with pytest.raises(errors.Unavailable, match=f"{address}.*turnkeeper serve") as caught:
                await client.send("any", "hello", request_id="mine")
    assert caught.value.request_id == "mine"


def test_threads_share_a_blocking_client(shop, session_id):
    with BlockingClient(shop.address) as client, ThreadPoolExecutor(4) as pool:

        def talk(n):
            stream = client.stream(f"{session_id}-{n}", f"thread {n}")
            return "".join(event.text_delta.text for event in stream)

        assert list(pool.map(talk, range(4))) == [
            f"Simulated reply to: thread {n}" for n in range(4)
        ]
        with pytest.raises(errors.NotFound):
            list(client.events(session_id))


def test_leaving_a_stream_early_leaves_the_turn_running(shop, session_id):
    shop.model.add(Reply("Half", gate := Gate(), " and half."))
    with BlockingClient(shop.address) as client:
        for event in client.stream(session_id, "go", request_id="once"):
            if event.HasField("text_delta"):
                break
        gate.release()
        assert client.ask(session_id, "go", request_id="once").ended.text == "Half and half."


def test_the_blocking_client_has_every_method():
    def public(kind):
        return {name for name in vars(kind) if not name.startswith("_")}

    assert public(BlockingClient) == public(Client)


def test_importing_the_client_loads_no_service():
    code = "import sys; from turnkeeper import Client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "turnkeeper.client" in loaded
    assert not loaded & {"session_service", "agent_service", "anthropic", "pydantic", "textual"}
