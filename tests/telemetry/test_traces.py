"""What one trace shows, with both services exporting to a receiver."""

import asyncio
import json

import grpc
import pytest

from tests.telemetry.shop import Caller, until
from turnkeeper import Client
from turnkeeper.client import Busy
from turnkeeper.telemetry.spans import checked
from turnkeeper.testing import Call, Gate, HttpError, Reply, Service, Stall
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.message_pb2 import ToolOutput
from turnkeeper.v1.session_service_pb2_grpc import SessionServiceStub

CHAT = "chat claude-sonnet-5-6"
TURN = "invoke_agent default"


@pytest.fixture
def send(client, session_id, caller):
    async def send(**fields):
        fields = {"traceparent": caller.traceparent} | fields
        return await client.send(session_id, "private question", **fields)

    return send


async def trace_of_turn(client, session_id, turn=1):
    return (await until(client, session_id, "turn_started", turn)).turn_started.trace_id


async def exists(path):
    while not path.exists():
        await asyncio.sleep(0.01)


def logged(service, session_id):
    lines = [json.loads(line) for line in service.log.splitlines()]
    return [line for line in lines if line.get("session") == session_id]


async def test_a_turn_is_one_trace_across_both_services_under_its_caller(
    client, model, collector, session_id, caller
):
    model.add(Call("find_order", {"number": 7}), "private answer")
    outcome = await client.ask(session_id, "private question", traceparent=caller.traceparent)

    trace = collector.trace(caller.trace, "admit", TURN, CHAT, CHAT)
    assert trace.outline(caller.span) == [
        "admit send",
        f"  {TURN}",
        f"    {CHAT}",
        "    execute_tool find_order",
        "      SELECT orders",
        f"    {CHAT}",
    ]
    assert await trace_of_turn(client, session_id) == caller.trace
    turn, tool, chats = trace.one(TURN), trace.one("execute_tool"), trace.all(CHAT)
    assert (turn.service, tool.service) == ("turnkeeper-session", "turnkeeper-agent")
    assert all(turn.start <= span.start <= span.end <= turn.end for span in [tool, *chats])
    assert turn.attributes == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "default",
        "gen_ai.conversation.id": session_id,
        "gen_ai.request.model": "claude-sonnet-5-6",
        "gen_ai.usage.input_tokens": sum(chat["gen_ai.usage.input_tokens"] for chat in chats),
        "gen_ai.usage.output_tokens": outcome.ended.usage.output_tokens,
        "turnkeeper.turn": 1,
        "turnkeeper.end_reason": "completed",
    }
    assert tool["gen_ai.operation.name"] == "execute_tool"
    assert tool["gen_ai.tool.name"] == "find_order"
    assert chats[0]["gen_ai.provider.name"] == "anthropic"
    assert chats[0]["gen_ai.response.finish_reasons"] == ["tool_use"]
    assert b"private" not in collector.raw


async def test_the_header_is_the_parent_unless_the_message_has_a_good_one(
    turnkeeper_pair, session_id, caller
):
    own = Caller()
    header = [("traceparent", caller.traceparent)]
    async with Client(turnkeeper_pair.address, metadata=header) as client:
        for traceparent in ("", own.traceparent, "nonsense"):
            await client.ask(session_id, "Hi", traceparent=traceparent)
        traces = [await trace_of_turn(client, session_id, turn) for turn in (1, 2, 3)]
    assert traces == [caller.trace, own.trace, caller.trace]


async def test_turns_on_one_stream_without_a_parent_get_a_trace_each(
    turnkeeper_pair, collector, session_id
):
    requests = [api.ConverseRequest(attach={"session_id": session_id})]
    requests += [api.ConverseRequest(send={"message": {"text": "Hi"}})] * 2
    async with grpc.aio.insecure_channel(turnkeeper_pair.address) as channel:
        stream = SessionServiceStub(channel).Converse(iter(requests))
        ids = {each.event.turn_started.trace_id async for each in stream} - {""}
    assert len(ids) == 2
    for trace_id in ids:
        outline = collector.trace(trace_id, "admit", TURN, CHAT).outline()
        assert (outline[0], outline[-1]) == ("admit send", f"    {CHAT}")


async def test_a_caller_that_is_not_sampled_gets_no_spans(client, model, collector, session_id):
    unsampled, sampled = Caller("00"), Caller()
    model.add(Call("find_order", {"number": 7}))
    for each in (unsampled, sampled):
        await client.ask(session_id, "Hi", traceparent=each.traceparent)
    collector.trace(sampled.trace, TURN, CHAT)
    assert collector.trace(unsampled.trace) == []


async def test_queued_steered_and_withdrawn_messages_keep_their_own_traces(
    send, client, model, collector, session_id, caller
):
    queued, steered, withdrawn, gate = Caller(), Caller(), Caller(), Gate()
    model.add(Reply(gate, Call("find_order", {"number": 7})))
    await send()
    await gate.reached
    await client.queue(session_id, "Later.", traceparent=queued.traceparent)
    await client.steer(session_id, "Also this.", traceparent=steered.traceparent)
    receipt = await client.queue(session_id, "Never.", traceparent=withdrawn.traceparent)
    await client.withdraw(session_id, receipt.request_id)
    gate.release()

    later = collector.trace(queued.trace, TURN, CHAT)
    assert later.outline(queued.span) == [
        "admit queue",
        "  wait_in_queue",
        f"  {TURN}",
        f"    {CHAT}",
    ]
    first, steer = collector.trace(caller.trace, TURN), collector.trace(steered.trace, "wait")
    assert later.one("wait").start < first.one(TURN).end <= later.one("wait").end
    assert first.one(TURN).links == first.one("steer").links == {steer.one("admit").id: "steer"}
    assert steer.one("wait").links == {first.one(TURN).id: "turn"}
    dropped = collector.trace(withdrawn.trace, "wait").one("wait")
    assert dropped["turnkeeper.outcome"] == "withdrawn"


@pytest.mark.parametrize("during", [CHAT, "execute_tool hang"])
async def test_an_interrupt_ends_every_span_is_linked_and_is_no_error(
    send, client, model, collector, session_id, caller, tmp_path, turnkeeper_pair, during
):
    gate, mark, other = Gate(), tmp_path / "mark", Caller()
    model.add(Reply("Half", gate) if during == CHAT else Call("hang", {"mark": str(mark)}))
    await send()
    await (gate.reached if during == CHAT else exists(mark))
    await client.interrupt(session_id, "No, this.", traceparent=other.traceparent)

    cut, after = collector.trace(caller.trace, TURN, during), collector.trace(other.trace, TURN)
    assert not any(span.failed or "error.type" in span.attributes for span in cut)
    assert cut.one(TURN)["turnkeeper.end_reason"] == "interrupted"
    assert cut.one(TURN).links == {after.one("admit interrupt").id: "interrupted_by"}
    assert after.one(TURN).links == {cut.one(TURN).id: "interrupted_turn"}
    for service in (turnkeeper_pair.session, turnkeeper_pair.agent):
        levels = {json.loads(line)["level"] for line in service.log.splitlines()}
        assert "error" not in levels


async def test_a_refusal_is_shown_with_its_reason(send, client, model, collector, session_id):
    refused = Caller()
    model.add(Reply(Stall()))
    await send()
    await model.request(0)
    with pytest.raises(Busy):
        await send(when_busy="reject", traceparent=refused.traceparent)
    await client.stop(session_id)
    (span,) = collector.trace(refused.trace, "admit")
    assert (span["turnkeeper.refusal"], span.parent, span.failed) == ("busy", refused.span, False)


async def test_retries_and_failures_are_errors_and_logged_with_their_ids(
    send, model, collector, session_id, caller, turnkeeper_pair
):
    overloaded = HttpError(529, "private error", headers={"retry-after-ms": "10"})
    model.add(overloaded, Reply(Call("explode"), Call("absent")), HttpError(401, "private error"))
    await send()

    trace = collector.trace(caller.trace, TURN, CHAT, CHAT, CHAT)
    assert trace.outline(trace.one("admit").id) == [
        f"{TURN} !",
        f"  {CHAT} !",
        "  wait_to_retry",
        f"  {CHAT}",
        "  tool_not_run absent !",
        "  execute_tool explode !",
        f"  {CHAT} !",
    ]
    errors = [span["error.type"] for span in trace if span.failed]
    assert errors == ["failed", "unavailable", "tool_error", "tool_error", "credentials"]
    assert trace.all(CHAT)[0]["http.response.status_code"] == 529
    assert b"private" not in collector.raw
    turnkeeper_pair.session.wait_for_log(f'ended as failed", "session": "{session_id}"')
    turnkeeper_pair.agent.wait_for_log(f'attempt ended", "session": "{session_id}"')
    ours, agents = (logged(s, session_id) for s in (turnkeeper_pair.session, turnkeeper_pair.agent))
    assert [(line["level"], line["message"]) for line in ours] == [
        ("debug", "the turn started"),
        ("info", "the model request is tried again"),
        ("warning", "the turn ended as failed"),
    ]
    assert "model request failed: unavailable" in [line["message"] for line in agents]
    assert {(line["turn"], line["trace"]) for line in ours + agents} == {("1", caller.trace)}


async def test_waits_show_while_they_last_and_then_with_how_they_ended(
    send, client, model, collector, session_id, caller
):
    def locate() -> str:
        """Say where the user is."""

    model.add(Reply(Call("refund"), Call("refund"), Call("locate")))
    await send(tools=[locate])
    running = collector.trace(
        caller.trace, CHAT, "request_approval refund", "request_result locate"
    )
    assert not running.all(TURN)
    approved, denied, located = (span["gen_ai.tool.call.id"] for span in running.all("request_"))
    await client.approve(session_id, approved)
    await client.deny(session_id, denied)
    await client.answer(session_id, located, ToolOutput(text="Oslo"))

    trace = collector.trace(caller.trace, TURN, "execute_tool refund")
    waits = trace.all("wait_for_approval refund")
    assert {span["gen_ai.tool.call.id"]: span["turnkeeper.outcome"] for span in waits} == {
        approved: "approved",
        denied: "denied",
    }
    tool = trace.one("execute_tool locate")
    assert (tool["turnkeeper.tool.runner"], tool.start) == (
        "client",
        trace.one("request_result").start,
    )
    assert {span.parent for span in [tool, *waits]} == {trace.one(TURN).id}
    assert not any(span.failed for span in trace)


async def test_a_child_agent_is_under_its_call(send, model, collector, caller):
    model.add(Call("ask_agent", {"agent": "researcher", "message": "Look."}))
    await send()
    trace = collector.trace(caller.trace, TURN, CHAT, CHAT, CHAT)
    assert trace.outline(trace.one(TURN).id) == [
        CHAT,
        "execute_tool ask_agent",
        "  invoke_agent researcher",
        f"    {CHAT}",
        CHAT,
    ]
    child = trace.one("invoke_agent researcher")["gen_ai.conversation.id"]
    assert trace.one("execute_tool")["turnkeeper.child_session.id"] == child


async def test_a_background_task_holds_its_tool_and_the_turn_that_it_wakes(
    send, client, model, collector, session_id, caller, tmp_path
):
    model.add(Call("export_ledger", {"after_file": str(tmp_path / "go")}))
    await send()
    await until(client, session_id, "turn_ended")
    (tmp_path / "go").touch()
    trace = collector.trace(caller.trace, TURN, TURN, CHAT, CHAT, CHAT)
    task = trace.one("background_task export_ledger")
    assert task.parent == trace.all(TURN)[0].id
    assert trace.outline(task.id) == ["execute_tool export_ledger", TURN, f"  {CHAT}"]


async def test_a_stop_ends_the_spans_of_tasks_and_waits(
    send, client, model, collector, session_id, caller, tmp_path
):
    model.add(Reply(Call("export_ledger", {"after_file": str(tmp_path / "no")}), Call("refund")))
    await send()
    await until(client, session_id, "tool_finished")
    await client.stop(session_id)
    trace = collector.trace(caller.trace, TURN, "background_task")
    assert trace.one("background_task")["turnkeeper.tool.status"] == "interrupted"
    assert trace.one("wait_for_approval")["turnkeeper.outcome"] == "turn_ended"
    assert trace.one(TURN)["turnkeeper.end_reason"] == "stopped"
    assert not any(span.failed for span in trace)


async def test_each_post_of_a_webhook_is_a_span_that_its_receiver_can_continue(
    send, collector, caller, webhooks
):
    await send(reply_to="crm")
    trace = collector.trace(caller.trace, "post_webhook crm", "post_webhook crm")
    posts = trace.all("post_webhook")
    assert [(span.failed, span.parent) for span in posts] == [
        (failed, trace.one("admit").id) for failed in (True, False)
    ]
    for span in posts:
        assert webhooks.posts.get(timeout=30)["traceparent"] == f"00-{span.trace}-{span.id}-01"


async def test_turns_go_on_while_the_collector_hangs(client, collector, session_id, caller):
    with collector.frozen():
        for _ in range(20):
            await client.ask(session_id, "Hi", traceparent=caller.traceparent)
    assert len(collector.trace(caller.trace, *[TURN, CHAT] * 20).all("admit")) == 20


async def test_a_fork_does_not_repeat_the_spans_of_its_source(
    send, client, collector, session_id, caller
):
    await send()
    await until(client, session_id, "turn_ended")
    fork, later = await client.fork(session_id, 1), Caller()
    await client.ask(fork.session_id, "Go on.", traceparent=later.traceparent)
    assert collector.trace(later.trace, TURN).one(TURN)["turnkeeper.turn"] == 2
    assert len(collector.trace(caller.trace).all(TURN)) == 1


async def test_a_turn_and_its_queue_keep_their_traces_when_the_session_service_is_killed(
    send, client, model, collector, session_id, caller, turnkeeper_pair
):
    queued, gate = Caller(), Gate()
    model.add(Call("find_order", {"number": 7}), Reply(gate))
    await send()
    await gate.reached
    await client.queue(session_id, "Later.", traceparent=queued.traceparent)
    admitted = collector.trace(queued.trace, "admit").one("admit")
    turnkeeper_pair.session.restart()

    later = collector.trace(queued.trace, TURN, CHAT)
    assert later.outline(admitted.id) == ["wait_in_queue", TURN, f"  {CHAT}"]
    assert later.one("wait").start <= admitted.end
    trace = collector.trace(caller.trace, TURN, CHAT, CHAT, CHAT)
    turn = trace.one(TURN)
    assert turn.parent == trace.one("admit").id
    assert {span.parent for span in [*trace.all(CHAT), trace.one("recover")]} == {turn.id}
    assert turn.start <= trace.all(CHAT)[0].start
    resumed = turnkeeper_pair.session.wait_for_log("taken up from the store")
    assert caller.trace in resumed
    collector.expect(1, "turnkeeper.recoveries", "session_resumed")


async def test_a_killed_agent_shows_as_a_broken_attempt_a_lost_tool_and_a_wait(
    send, model, collector, caller, turnkeeper_pair, tmp_path
):
    model.add(Call("hang", {"mark": str(tmp_path / "mark")}))
    await send()
    await exists(tmp_path / "mark")
    turnkeeper_pair.agent.restart()

    trace = collector.trace(caller.trace, TURN)
    ours = [span for span in trace if span.service == "turnkeeper-session"]
    assert [(span.name, span.failed) for span in ours if span.parent == trace.one(TURN).id] == [
        ("attempt_broken", True),
        ("tool_lost hang", True),
        ("wait_for_agent", False),
    ]
    assert not trace.one(TURN).failed
    collector.expect(1, "turnkeeper.recoveries", "agent_failed")


async def test_a_forwarded_call_and_a_turn_that_moves_to_another_replica_keep_their_traces(
    model, collector, session_id, caller, turnkeeper_pair, postgres_url, tmp_path
):
    config, queued, gate = tmp_path / "turnkeeper.toml", Caller(), Gate()
    config.write_text("[limits]\ndead_peer_seconds = 2.0")
    owner, other = (
        Service.session(
            turnkeeper_pair.agent.address, postgres_url, config=config, env=collector.env
        )
        for _ in range(2)
    )
    model.add(Reply(gate))
    with owner, other:
        async with Client(owner.address) as client:
            await client.send(session_id, "First.", traceparent=caller.traceparent)
        await gate.reached
        async with Client(other.address, metadata=[("traceparent", queued.traceparent)]) as client:
            await client.queue(session_id, "Second.")
        collector.trace(queued.trace, "admit")
        owner.kill()
        later = collector.trace(queued.trace, TURN, CHAT)

    assert later.outline(queued.span)[:3] == ["admit queue", "  wait_in_queue", f"  {TURN}"]
    trace = collector.trace(caller.trace, TURN, CHAT, CHAT)
    assert sorted(trace.outline(trace.one(TURN).id)) == [CHAT, CHAT, "recover"]


GOOD = f"00-{'a' * 32}-{'b' * 16}-01"


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (f" {GOOD} ", GOOD),
        (f"01{GOOD[2:]}-more", GOOD),
        (f"{GOOD}-more", ""),
        (f"ff{GOOD[2:]}", ""),
        (GOOD.upper(), ""),
        (GOOD.replace("a", "0"), ""),
        (GOOD.replace("b", "0"), ""),
    ],
)
def test_a_traceparent_is_read_as_the_w3c_lays_down(given, kept):
    assert checked(given) == kept
