"""ForkSession and DeleteSession."""

import asyncio
import random
from pathlib import Path

import grpc
import pytest

from tests.session.rig import of_kind, refused, turns
from tests.session.test_children import ask_helper, child_of
from turnkeeper.testing import Call, Gate, Reply, Thinking


async def fork(chat, new, turn):
    return (await chat.call("ForkSession", turn=turn, new_session_id=new.id)).session


async def test_a_fork_is_cut_where_turns_took_their_messages(chat, chats, model):
    gate, new = Gate(), chats()
    model.add(Reply(Thinking("Hm"), gate, Call("flood", {"size": 1})), "One.")
    await chat.send("first", options={"instructions": "Rhyme."})
    await chat.send("queued", options={"instructions": "Shout."})
    await gate.reached
    with refused("INVALID", "has not ended"):
        await fork(chat, new, 1)
    gate.release()
    source = await chat.settled()

    session = await fork(chat, new, 1)

    assert (session.turn, list(session.waiting), await new.state()) == (1, [], "IDLE")
    assert await fork(chat, new, 1) == session
    await new.ask("edited")
    assert turns(await new.log()) == [["first"], ["edited"]]
    request = model.requests[-1]
    assert "One." in request.transcript and "queued" not in request.transcript
    assert "Rhyme." in request.system and request.blocks("thinking")
    assert await chat.log() == source
    with refused("ID_REUSED"):
        await fork(chat, new, 2)
    with refused("ID_REUSED"):
        await new.send("first")


async def test_a_fork_at_turn_0_has_the_options_and_no_history(chat, chats, model):
    new = chats()
    with refused("NOT_FOUND"):
        await fork(chat, new, 0)
    await chat.ask("first", options={"agent": "helper"})

    assert (await fork(chat, new, 0)).agent == "helper"

    assert (await new.queue("anew")).started_turn == 1
    assert "first" not in (await model.request(1)).transcript


async def test_a_fork_of_a_summarised_session_goes_on_from_the_summary(chat, chats, model):
    model.context_window, new = 3000, chats()
    await chat.send("turn 0")
    await chat.stop()
    for number in range(1, 9):
        await chat.ask(f"turn {number} " + "word " * 400)
    assert of_kind(await chat.log(), "history_edited")
    await fork(chat, new, 9)

    await chat.ask("next")
    expected = model.requests[-1].messages
    await new.ask("next")

    assert model.requests[-1].messages == expected
    assert model.take_rejections()


async def test_delete_ends_streams_and_asks_and_takes_the_children(chat, chats, model, tools):
    model.add(ask_helper("dig"), tools.call("work"))
    asking = asyncio.create_task(chat.ask("first"))
    run = await tools.started()
    child, watch = await child_of(chat, chats), chat.watch(None)
    await watch.read()

    await chat.call("DeleteSession")

    await run.ended()
    for call in (asking, watch.read(), chat.get(), child.get(), chat.call("DeleteSession")):
        with refused("NOT_FOUND"):
            await call


async def test_a_new_session_under_a_deleted_id_refuses_every_old_cursor(chat, model):
    await chat.ask("old words")
    await chat.stop()
    last = (await chat.get()).last_seq
    await chat.call("DeleteSession")

    receipt = await chat.send("new words", request_id="old words")

    log = await chat.settled()
    assert (receipt.started_turn, receipt.duplicate) == (1, False)
    assert log[0].seq == receipt.after_seq + 1 > last
    assert "old words" not in model.requests[-1].transcript
    assert [r.event async for r in chat.converse(after_seq=receipt.after_seq)][1:] == log
    for cursor in (1, last):
        with pytest.raises(grpc.aio.AioRpcError, match="OUT_OF_RANGE"):
            await chat.watch(cursor).read()


async def test_deleted_content_and_ids_are_gone_from_the_store_s_files(pair, chats):
    if not isinstance(pair.store, Path):
        pytest.skip("only SQLite's files are scrubbed")
    dice = random.Random(1)
    made = [chats(f"id-{dice.getrandbits(64):x}") for _ in range(40)]

    async def talk(chat):
        for number in range(5):
            await chat.ask(f"{number} " + f"secret-{chat.id} " * dice.choice([1, 5, 20, 400]))

    def traces():
        data = b"".join(path.read_bytes() for path in pair.store.parent.glob("turnkeeper.db*"))
        return [chat.id for chat in made if chat.id.encode() in data]

    await asyncio.gather(*map(talk, made))
    assert len(traces()) == len(made)
    for index, chat in enumerate(made):
        await chat.call("DeleteSession")
        assert traces() == [other.id for other in made[index + 1 :]]
