"""The metrics of both services, with no traces exported."""

from pathlib import Path

import grpc
import pytest

from tests.telemetry import shop
from tests.telemetry.shop import until
from turnkeeper.client import Busy, Invalid
from turnkeeper.testing import Call, Gate, HttpError, Pair, Reply
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.session_service_pb2_grpc import SessionServiceStub


@pytest.fixture(scope="module")
def module_turnkeeper_pair(module_simulated_model, collector):
    env = collector.env | {"OTEL_TRACES_EXPORTER": "none"}
    with Pair(module_simulated_model, config=shop.CONFIG, files=shop.FILES, env=env) as pair:
        yield pair


async def test_the_metrics_follow_a_session_and_no_label_is_the_clients(
    client, model, collector, session_id, turnkeeper_pair, tmp_path, caller
):
    def chosen_tool() -> str:
        """A client's."""

    gate, expect = Gate(), collector.expect
    export = Call("export_ledger", {"after_file": str(tmp_path / "never")})
    model.add(
        HttpError(529, headers={"retry-after-ms": "10"}),
        Reply("One moment.", Call("find_order", {"number": 7}), Call("refund"), export),
        Reply("Half", gate),
        "Second.",
    )
    await client.send(session_id, "Go.", sender="chosen-sender", traceparent=caller.traceparent)
    waiting = (await until(client, session_id, "tool_waiting")).tool_waiting
    await client.steer(session_id, "Also.")
    await client.queue(session_id, "Next.")
    unwanted = await client.queue(session_id, "Never.")
    expect(1, "turnkeeper.turns.active", "default")
    expect(1, "turnkeeper.turns.needing_input")
    expect(3, "turnkeeper.messages.waiting")
    expect(1, "turnkeeper.tasks.active")

    with pytest.raises(Busy):
        await client.send(session_id, "Now.", when_busy="reject")
    with pytest.raises(Invalid):
        await client.send(session_id, "Hi.", agent="chosen-agent")
    async with grpc.aio.insecure_channel(turnkeeper_pair.address) as channel:
        await SessionServiceStub(channel).Converse(iter([api.ConverseRequest(stop={})])).read()
    await client.withdraw(session_id, unwanted.request_id)
    await client.approve(session_id, waiting.call.call_id)
    await gate.reached
    await client.interrupt(session_id)
    await client.ask(session_id, "Fail.", model="chosen-model", tools=[chosen_tool])
    assert len(model.take_rejections()) == 1
    await client.stop(session_id)
    usage = (await client.session(session_id)).usage

    for level in ("turns.active", "turns.needing_input", "messages.waiting", "tasks.active"):
        expect(0, f"turnkeeper.{level}")
    for reason in ("interrupted", "completed", "failed"):
        expect(1, "turnkeeper.turns.ended", reason)
    expect(1, "turnkeeper.refusals", "busy")
    expect(2, "turnkeeper.refusals", "invalid")
    expect(5, "turnkeeper.messages.accepted", "client")
    expect(1, "turnkeeper.messages.dropped", "withdrawn")
    expect(1, "turnkeeper.message.queue_time", "steered")
    expect(1, "turnkeeper.recoveries", "model_retry")
    expect(1, "turnkeeper.tool.wait_time", "approval")
    expect(2, "turnkeeper.turn.time_to_first_token")
    expect(3, "gen_ai.invoke_agent.duration")
    expect(5, "gen_ai.client.inference.duration")
    expect(1, "gen_ai.client.inference.duration", "unavailable")
    expect(1, "gen_ai.execute_tool.duration", "find_order")
    tokens = collector.value("gen_ai.client.inference.usage.output_tokens")
    assert tokens >= usage.output_tokens > 0
    points = list(collector.points())
    assert sum(p.sum for name, _, p in points if name == "gen_ai.invoke_agent.tool_calls") == 3
    labels = str([labels for _, labels, _ in points])
    assert session_id not in labels
    assert "chosen" not in labels

    assert collector.spans == []
    assert (await until(client, session_id, "turn_started")).turn_started.trace_id == ""
    page = (Path(__file__).parents[2] / "docs" / "observability.md").read_text()
    for name in {name for name, _, _ in points}:
        assert name.removeprefix("gen_ai.client.inference") + "`" in page
