"""Killing, freezing and draining either service."""

import asyncio
import resource
from pathlib import Path

import grpc
import pytest

from tests.session.rig import CLIENT_TOOL, kind, new_pair, of_kind, reason, statuses, turns
from tests.session.test_children import ask_helper
from turnkeeper.testing import Call, Gate, Reply
from turnkeeper.v1.session_service_pb2 import WatchRequest
from turnkeeper.v1.session_service_pb2_grpc import SessionServiceStub

either = pytest.mark.parametrize("victim", ["session", "agent"])


@pytest.fixture(scope="module")
def shared_pair():
    with new_pair(config="[limits]\ndead_peer_seconds = 3") as pair:
        yield pair


@either
async def test_a_kill_mid_round_loses_nothing_and_runs_no_tool_twice(pair, chats, tools, victim):
    model, chat, writer = pair.model, chats(), chats()
    names = ("work", "look", "job", "risky")
    calls = [tools.call(name, name) for name in names]
    model.on("first", Reply(*calls, Call("pick", {}), ask_helper("dig")))
    digging = Gate()
    model.on("dig", Reply(digging), "Dug.")
    model.on("story", Reply("Void text", Gate()), "Whole text.")
    await chat.send("first", options=CLIENT_TOOL)
    await writer.send("story")
    for name in names[:3]:
        await tools.started(name)
    await digging.reached
    await writer.until("text_delta")
    await chat.steer("steer-b")
    await chat.steer("steer-c")
    await chat.queue("queued")

    await asyncio.to_thread(getattr(pair, victim).restart)

    (await tools.started("look")).finish("looked again")
    await chat.resolve(await chat.until("tool_waiting"), approval={"approved": True})
    await chat.resolve(await chat.until("tool_waiting", 2), output={"text": "picked"})
    (await tools.started("risky")).finish()
    log = await chat.settled()
    lost = of_kind(log, "message_accepted")[-1]
    assert tools.starts == {"work": 1, "look": 2, "job": 1, "risky": 1}
    assert sorted(statuses(log)) == ["BACKGROUND", "OK", "OK", "OK", "OK", "UNKNOWN"]
    assert turns(log) == [["first", "steer-b", "steer-c", lost.message_id], ["queued"]]
    seen = str([each for each in model.requests[-1].messages if each["role"] == "user"])
    assert [seen.count(words) for words in ("steer-b", "steer-c", "was lost", "Dug.")] == [1] * 4
    replies = of_kind(await writer.settled(), "assistant_message")
    assert [reply.text for reply in replies] == ["Whole text."]


async def test_a_restart_of_both_keeps_history_receipts_cursors_and_the_cache(pair, chat, model):
    model.add(Call("flood", {"size": 1}))
    outcome = await chat.ask("first", options={"instructions": "Rhyme."})
    log, session = await chat.log(), await chat.get()

    await asyncio.to_thread(pair.restart)

    assert (await chat.log(), await chat.get()) == (log, session)
    assert await chat.ask("first", options={"instructions": "Rhyme."}) == outcome
    assert (await chat.ask("second")).turn == 2
    before, after = model.requests[1:]
    assert after.messages[: len(before.messages)] == before.messages
    assert (after.system, after.body["tools"]) == (before.system, before.body["tools"])


async def test_without_an_agent_a_turn_waits_and_can_be_interrupted(pair, chat, model):
    pair.agent.kill()
    await chat.send("first")
    assert "Waiting for an agent" in (await chat.until("retrying")).detail
    assert (await chat.interrupt("second")).ended_turn == 1

    await asyncio.to_thread(pair.agent.start)

    ends = of_kind(await chat.settled(), "turn_ended")
    assert [reason(ended) for ended in ends] == ["INTERRUPTED", "COMPLETED"]


async def test_three_broken_attempts_fail_the_turn_and_the_queue_goes_on(pair, chat, model, tools):
    model.add(tools.call("look"))
    await chat.send("first")
    await chat.queue("second")
    for _ in range(3):
        await tools.started()
        await asyncio.to_thread(pair.agent.restart)

    log = await chat.settled()
    assert [reason(ended) for ended in of_kind(log, "turn_ended")] == ["FAILED", "COMPLETED"]
    assert (statuses(log), tools.starts) == (["UNKNOWN"], {"it": 3})


async def test_a_frozen_agent_is_given_up_and_starts_nothing_when_it_wakes(pair, chat, tools):
    gate = Gate()
    pair.model.add(Reply("Going to", gate, tools.call("work")), "Second try.")
    await chat.send("first")
    await chat.until("text_delta")

    pair.agent.freeze()
    gate.release()
    await chat.until("retrying")
    pair.agent.thaw()

    replies = of_kind(await chat.settled(), "assistant_message")
    assert [reply.text for reply in replies] == ["Second try."]
    assert not tools.starts


@either
async def test_sigterm_lets_a_running_tool_finish_and_the_turn_move_on(pair, chat, tools, victim):
    service = getattr(pair, victim)
    pair.model.add(Reply(tools.call("work"), tools.call("job", "job")))
    await chat.send("first")
    runs = [await tools.started(), await tools.started("job")]

    service.terminate(wait=False)
    await asyncio.to_thread(service.wait_for_log, "stopping")
    for run in runs:
        run.finish("in time")
    assert await asyncio.to_thread(service.wait) == 0
    await asyncio.to_thread(service.start)

    log = await chat.settled()
    assert statuses(log) == ["BACKGROUND", "OK"]
    assert pair.model.requests[-1].transcript.count("in time") == 2
    assert reason(of_kind(log, "turn_ended")[0]) == "COMPLETED"


async def test_a_full_disk_fails_commands_clearly_and_corrupts_nothing(pair, chat, chats, model):
    if not isinstance(pair.store, Path):
        pytest.skip("the limit is on the session service's own files")
    gate, other = Gate(), chats()
    model.on("first", Reply(gate, "Lost."), "Kept.")
    await chat.send("first")
    await gate.reached

    resource.prlimit(pair.session.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    for command in (chat.queue("queued"), other.send("hello")):
        with pytest.raises(grpc.aio.AioRpcError, match="store cannot be written") as caught:
            await command
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
    assert kind((await chat.log())[-1]) == "turn_started"
    resource.prlimit(pair.session.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    await model.request(1)
    assert not (await chat.queue("queued")).duplicate
    assert turns(await chat.settled()) == [["first"], ["queued"]]
    assert (await other.ask("hello")).turn == 1


async def test_a_client_that_pings_through_a_silent_tool_keeps_its_stream(pair, chat, tools):
    pair.model.add(tools.call("work"))
    await chat.send("first")
    run = await tools.started()
    pinging = [("grpc.keepalive_time_ms", 700), ("grpc.http2.max_pings_without_data", 0)]
    async with grpc.aio.insecure_channel(pair.address, pinging) as channel:
        watch = SessionServiceStub(channel).Watch(WatchRequest(session_id=chat.id))
        await watch.read()
        # A server with gRPC's own settings hangs up at the fourth ping.
        await asyncio.sleep(5)
        run.finish()
        assert kind((await watch.read()).event) == "tool_finished"
    assert statuses(await chat.settled()) == ["OK"]
