"""The agent service on its own, as a session service drives it."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.ops.test_exporting import Collector
from turnkeeper.agent.v1.agent_service_pb2 import RunTaskRequest, RunTurnRequest, TurnContext
from turnkeeper.agent.v1.agent_service_pb2_grpc import AgentServiceStub
from turnkeeper.testing import Call, Gate, HttpError, Reply, Service, Stall
from turnkeeper.v1.event_pb2 import END_REASON_FAILED, TOOL_STATUS_ERROR

SECRET = "a-secret-of-ample-length-0123456789"
BEARER = (("authorization", f"Bearer {SECRET}"),)
TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"
CONFIG = """
    [agents.default]
    tools = ["kit:add", "kit:stubborn"]
    [limits]
    concurrent_turns = 2
    no_progress_seconds = 0.2
"""
KIT = '''
import asyncio, contextlib

async def add(a: int, b: int) -> int:
    """Add."""
    return a + b

async def stubborn() -> str:
    """Ignore a cancel."""
    print("stubborn began", flush=True)
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.Event().wait()
    print("stubborn was cancelled", flush=True)
    await asyncio.sleep(3600)
    return ""
'''


@pytest.fixture(scope="module")
def new_agent(module_simulated_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    (folder / "kit.py").write_text(KIT)
    (folder / "turnkeeper.toml").write_text(CONFIG)
    return lambda **env: Service.agent(
        module_simulated_model.url,
        config=folder / "turnkeeper.toml",
        env={"TURNKEEPER_SECRET": SECRET, **env},
    )


@pytest.fixture(scope="module")
def agent(new_agent):
    with new_agent() as agent:
        yield agent


@pytest.fixture
async def stub(agent, simulated_model):
    async with grpc.aio.insecure_channel(agent.address) as channel:
        yield AgentServiceStub(channel)


async def begin(stub, agent="", **fields):
    context = TurnContext(session_id="s", options={"agent": agent}, traceparent=TRACEPARENT)
    entry = {"seq": 1, "place": 2, "message": {"message": {"text": "private question"}}}
    stream = stub.RunTurn(metadata=BEARER)
    await stream.write(RunTurnRequest(start=context, entries=[entry], **fields))
    return stream


async def until(stream, field):
    responses = [await stream.read()]
    while field not in {each.name for each, _ in responses[-1].ListFields()}:
        responses.append(await stream.read())
    return responses


async def half_close(stream):
    await stream.done_writing()
    while await stream.read() is not grpc.aio.EOF:
        pass
    assert await stream.code() == grpc.StatusCode.OK


def addition(number):
    return {"call_id": f"c{number}", "name": "add", "input_json": f'{{"a": {number}, "b": 1}}'}


async def test_the_first_delta_goes_at_once_and_a_timer_flushes_the_next(stub, simulated_model):
    first, second = Gate(), Gate()
    simulated_model.add(Reply("One", first, " two", second, " three"))
    stream = await begin(stub, go_ahead=True)
    assert (await until(stream, "text_delta"))[-1].text_delta == "One"
    first.release()
    assert (await until(stream, "text_delta"))[-1].text_delta == " two"
    second.release()
    assert (await until(stream, "end"))[-1].reply.message.text == "One two three"
    await half_close(stream)


async def test_paced_deltas_are_joined_and_none_is_lost(stub, simulated_model):
    words = "".join(f"w{number} " for number in range(200))
    simulated_model.add(Reply(words, pace=0.002))
    start = time.monotonic()
    stream = await begin(stub, go_ahead=True)
    responses = await until(stream, "end")
    assert "".join(response.text_delta for response in responses) == words
    # A slower machine only allows more.
    assert len(responses) <= 2 + (time.monotonic() - start) / 0.045
    await half_close(stream)


async def test_streaming_tool_input_gives_signs_of_life(stub, simulated_model):
    gate = Gate()
    pause = Stall(0.5, ping_every=0.02)
    simulated_model.add(Reply(Call("add", {"a": 1, "b": 2}, in_input=pause), gate))
    stream = await begin(stub, go_ahead=True)
    assert (await stream.read()).ByteSize() == 0
    gate.release()
    (plan,) = (await until(stream, "reply"))[-1].reply.calls
    assert json.loads(plan.call.input_json) == {"a": 1, "b": 2}
    await half_close(stream)


async def test_a_retry_waits_for_the_go_ahead_and_its_backoff_can_be_ended(stub, simulated_model):
    simulated_model.add(HttpError(529), HttpError(429, headers={"retry-after": "600"}))
    stream = await begin(stub, go_ahead=True)
    assert "529" in (await stream.read()).retrying.detail
    assert (await stream.read()).ready
    assert len(simulated_model.requests) == 1
    await stream.write(RunTurnRequest(go_ahead=True))
    assert "in 60.0 s" in (await stream.read()).retrying.detail
    await half_close(stream)


async def test_results_that_finish_together_share_a_message(stub):
    stream = await begin(stub, run=[addition(number) for number in range(100)])
    results, messages = {}, 0
    while len(results) < 100:
        results |= {result.call_id: result.output.text for result in (await stream.read()).results}
        messages += 1
    assert results == {f"c{number}": str(number + 1) for number in range(100)}
    assert messages < 10
    await half_close(stream)


async def test_half_closing_does_not_wait_for_a_tool_that_ignores_its_cancel(stub, agent):
    stream = await begin(stub, run=[{"call_id": "c", "name": "stubborn", "input_json": "{}"}])
    await asyncio.to_thread(agent.wait_for_log, "stubborn began")
    await half_close(stream)
    await asyncio.to_thread(agent.wait_for_log, "stubborn was cancelled")


async def test_half_closing_straight_after_the_first_response_ends_ok(stub):
    async def many():
        for _ in range(150):
            stream = await begin(stub, roll_call=True)
            assert (await stream.read()).ready
            await half_close(stream)

    await asyncio.gather(many(), many())


async def test_an_unknown_agent_fails_the_turn_or_the_task_in_words(stub):
    stream = await begin(stub, agent="ghost", go_ahead=True)
    end = (await stream.read()).end
    assert end.reason == END_REASON_FAILED
    assert "'ghost'" in end.detail
    await half_close(stream)

    task = RunTaskRequest(context={"options": {"agent": "ghost"}}, call=addition(1))
    assert (await stub.RunTask(task, metadata=BEARER)).result.status == TOOL_STATUS_ERROR


async def test_an_internal_error_fails_the_turn_and_not_the_service(stub):
    broken = {
        "seq": 3,
        "place": 3,
        "reply": {},
        "opaque": b'{"blocks":[{"type":"text","chars":""}]}',
    }
    stream = await begin(stub)
    await stream.write(RunTurnRequest(entries=[broken], go_ahead=True))
    assert "TypeError" in (await stream.read()).end.detail
    await half_close(stream)


async def test_calls_without_the_secret_are_refused(stub):
    assert await stub.RunTurn().code() == grpc.StatusCode.UNAUTHENTICATED
    assert await stub.RunTask(RunTaskRequest()).code() == grpc.StatusCode.UNAUTHENTICATED


async def test_a_full_agent_refuses_turns_but_runs_tasks(stub):
    streams = [await begin(stub, roll_call=True) for _ in range(2)]
    for stream in streams:
        assert (await stream.read()).ready
    assert await stub.RunTurn(metadata=BEARER).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    response = await stub.RunTask(RunTaskRequest(call=addition(2)), metadata=BEARER)
    assert response.result.output.text == "3"
    for stream in streams:
        await half_close(stream)


async def test_on_sigterm_it_announces_refuses_and_obeys_until_its_streams_end(new_agent):
    with new_agent() as agent:
        async with grpc.aio.insecure_channel(agent.address) as channel:
            stub = AgentServiceStub(channel)
            stream = await begin(stub, roll_call=True)
            await stream.read()
            agent.terminate(wait=False)
            assert (await stream.read()).draining
            health = await health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest()
            )
            assert health.status == health.NOT_SERVING
            assert await stub.RunTurn(metadata=BEARER).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
            await stream.write(RunTurnRequest(run=[addition(1)]))
            assert (await stream.read()).results[0].output.text == "2"
            await half_close(stream)
        assert agent.wait() == 0


def test_without_credentials_it_says_what_to_set(new_agent, tmp_path):
    agent = new_agent(ANTHROPIC_API_KEY="", HOME=str(tmp_path), XDG_CONFIG_HOME="")
    agent.start(wait=False)
    assert agent.wait() == 1
    (line,) = agent.log.splitlines()
    assert "ANTHROPIC_API_KEY" in line and "turnkeeper demo" in line
    agent.close()


def attributes_of(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


@pytest.mark.parametrize("capture", ["NO_CONTENT", "SPAN_ONLY"])
async def test_each_request_is_a_chat_span_that_ends(new_agent, simulated_model, capture):
    simulated_model.add(HttpError(529, "private error"), "private answer", Reply("Hi", Stall()))
    collector = Collector()
    server = grpc.server(ThreadPoolExecutor(2), [collector])
    url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": url,
        # One batch, sent on exit.
        "OTEL_BSP_SCHEDULE_DELAY": "600000",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": capture,
    }
    with new_agent(**env) as agent:
        async with grpc.aio.insecure_channel(agent.address) as channel:
            stream = await begin(AgentServiceStub(channel))
            for awaited in ("ready", "end", "text_delta"):
                await stream.write(RunTurnRequest(go_ahead=True))
                await until(stream, awaited)
            await half_close(stream)
        agent.terminate()
    server.stop(None)

    traces = collector.received["TraceService/Export"]
    spans = ExportTraceServiceRequest.FromString(traces).resource_spans[0].scope_spans[0].spans
    spans = sorted((s for s in spans if "chat" in s.name), key=lambda s: s.start_time_unix_nano)
    assert [(s.name, s.parent_span_id.hex(), s.status.code) for s in spans] == [
        ("chat claude-sonnet-5-6", "b" * 16, code) for code in (2, 0, 0)
    ]
    failed, answered, _ = map(attributes_of, spans)
    assert failed["error.type"] == "unavailable"
    assert answered["gen_ai.conversation.id"] == "s"
    assert answered["gen_ai.usage.input_tokens"] > 0
    for words in (b"private question", b"private answer", b"private error"):
        assert (words in traces) == (capture == "SPAN_ONLY")
    metrics = ExportMetricsServiceRequest.FromString(collector.received["MetricsService/Export"])
    names = {metric.name for metric in metrics.resource_metrics[0].scope_metrics[0].metrics}
    assert {"duration", "time_to_first_chunk", "usage.output_tokens"} <= {
        name.removeprefix("gen_ai.client.inference.") for name in names
    }
