"""Work that comes by the thousand holds bounded memory, and lets other work through."""

import asyncio

import grpc
import psutil
import pytest

from session_service import codec, reading
from session_service.core.rules import decide
from session_service.journal import Journal, in_slices
from session_service.store.interface import PAGE_ROWS, Key
from session_service.store.locations import open_store
from tests.session.rig import new_pair, refused, turns
from tests.session.test_fork_and_delete import fork
from turnkeeper.settings import Settings
from turnkeeper.testing import Call, Gate, Reply
from turnkeeper.turnstile import Turnstile

LARGE = "x" * 100_000


@pytest.fixture(scope="module")
def shared_pair():
    with new_pair(config="[limits]\nwaiting_bytes = 250_000\nmessage_bytes = 200_000") as pair:
        yield pair


async def test_a_turnstile_lets_a_few_through_in_each_pass_in_their_order():
    turnstile, through = Turnstile(3), []

    async def enter(number):
        await turnstile.enter()
        through.append(number)

    tasks = [asyncio.create_task(enter(number)) for number in range(20)]
    tasks.pop(7).cancel()
    while (before := len(through)) < 19:
        await asyncio.sleep(0)
        assert len(through) - before <= 3
    assert through == [number for number in range(20) if number != 7]


async def test_open_calls_hold_only_so_many_bytes_and_small_commands_still_pass(chat, chats, model):
    gate = Gate()
    model.add(Reply(gate, "Late."))
    await chat.send(LARGE)
    await gate.reached
    asks = [asyncio.create_task(chat.ask(LARGE)) for _ in range(6)]

    (turned_away,), held = await asyncio.wait(asks, return_when=asyncio.FIRST_COMPLETED)

    # Its message was taken, so it must not be told that it was refused.
    assert turned_away.exception().code() == grpc.StatusCode.UNAVAILABLE
    with refused("QUEUE_FULL", "open calls"):
        await chat.queue(LARGE, request_id="another")
    await chats().ask(LARGE)
    assert (await chat.interrupt()).ended_turn == 1
    assert [outcome.turn for outcome in await asyncio.gather(*held)] == [1] * 5
    assert (await chat.ask(LARGE, request_id="another")).turn == 2


async def test_a_refused_call_lets_go_of_its_request_at_once(chat, pair):
    async def refuse(count):
        for _ in range(count):
            with refused("INVALID", "message_bytes"):
                await chat.send("x" * 2_000_000)
        return psutil.Process(pair.session.pid).memory_info().rss

    settled = await refuse(10)
    assert await refuse(50) - settled < 40_000_000


async def test_a_long_fork_that_a_crash_cuts_short_is_erased_and_can_be_repeated(chats, pair):
    chat, new = chats(), chats()
    pair.model.add(Reply(*[Call("missing", {}) for _ in range(PAGE_ROWS)]), "Done.")
    await chat.ask("first")
    pair.session.kill()
    store, key = await open_store(str(pair.store), pair.address, 1), Key("default", new.id)
    order = await reading.fork_order(store, Key("default", chat.id), 1)
    stored = await store.claim(key)
    step = decide(codec.state_of(key, stored), order, Settings(), 1.0)
    *parts, _ = in_slices(Journal(key, stored).write_of(step, b""), step.state)
    assert len(parts) > 2
    for part in parts:
        await store.commit(part)
    store.release(key, True)
    await store.close()
    pair.start()

    with refused("NOT_FOUND"):
        await new.get()
    while True:
        try:
            await fork(chat, new, 1)
            break
        except grpc.aio.AioRpcError as error:
            assert error.code() == grpc.StatusCode.UNAVAILABLE
    await new.ask("second")
    log = await new.log()
    assert turns(log) == [["first"], ["second"]]
    assert len(log) == len(await chat.log()) + 4
    await new.call("DeleteSession")
    with refused("NOT_FOUND"):
        await new.get()
