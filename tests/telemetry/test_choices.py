"""Content on spans, and a sampler that takes only the traces that callers have begun."""

import json

import pytest

from tests.telemetry import shop
from tests.telemetry.shop import until
from turnkeeper.testing import Call, HttpError, Pair


@pytest.fixture(scope="module")
def module_turnkeeper_pair(module_simulated_model, collector):
    env = collector.env | {
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
        "OTEL_TRACES_SAMPLER": "parentbased_always_off",
    }
    with Pair(module_simulated_model, config=shop.CONFIG, files=shop.FILES, env=env) as pair:
        yield pair


async def test_content_is_on_the_spans_of_those_who_opt_in(
    client, model, collector, session_id, caller
):
    model.add(Call("find_order", {"number": 7}), HttpError(401, "private error"))
    await client.ask(session_id, "private question", traceparent=caller.traceparent)
    trace = collector.trace(caller.trace, "invoke_agent", "chat", "chat")
    first, tool = trace.all("chat")[0], trace.one("execute_tool")
    (question,) = json.loads(first["gen_ai.input.messages"])
    assert question["parts"][-1] == {"type": "text", "content": "private question"}
    assert json.loads(first["gen_ai.output.messages"])[0]["parts"][-1]["name"] == "find_order"
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"number": 7}
    assert tool["gen_ai.tool.call.result"] == "private result"
    assert "private error" in trace.one("invoke_agent")["turnkeeper.detail"]


async def test_of_a_long_history_only_the_end_is_captured(client, collector, session_id, caller):
    for number in range(6):
        traceparent = caller.traceparent if number == 5 else ""
        await client.ask(session_id, f"{'x' * 20_000} number {number}", traceparent=traceparent)
    captured = collector.trace(caller.trace, "chat").one("chat")["gen_ai.input.messages"]
    assert len(captured) < 31_000
    assert json.loads(captured)[-1]["parts"][-1]["content"].endswith("number 5")


async def test_the_sampler_decides_once_for_both_services(
    client, model, collector, session_id, caller
):
    model.add(Call("find_order", {"number": 7}))
    await client.ask(session_id, "Hi")
    await client.ask(session_id, "Hi", traceparent=caller.traceparent)
    collector.trace(caller.trace, "invoke_agent", "chat")
    unsampled = (await until(client, session_id, "turn_started")).turn_started.trace_id
    assert unsampled
    assert collector.trace(unsampled) == []
