import asyncio
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.tools.toolboxes import toolboxes_in
from turnkeeper import telemetry
from turnkeeper.agent.v1.agent_service_pb2 import TurnContext
from turnkeeper.v1.message_pb2 import ToolCall

TURN = TurnContext(session_id="s", traceparent=f"00-{'a' * 32}-{'b' * 16}-01")
SOURCE = """
import asyncio
from turnkeeper import ToolContext

async def work(how: str, context: ToolContext):
    if how == "private failure":
        raise ValueError(how)
    if how == "hang":
        await asyncio.Event().wait()
    return context.traceparent
"""


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(telemetry, "tracing", lambda: True)
    monkeypatch.setattr(telemetry, "tracer", provider.get_tracer("test"))
    return exporter.get_finished_spans


@pytest.fixture
async def work(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "traced.py").write_text(SOURCE)
    toolbox = await toolboxes_in(tmp_path, '[agents.default]\ntools = ["traced:work"]').offer("")
    return lambda how: toolbox.run(ToolCall(name="work", input_json=f'{{"how": "{how}"}}'), TURN)


async def test_a_call_s_span_is_the_turn_s_child_and_the_parent_of_the_tool_s_work(spans, work):
    result = await work("well")
    [span] = spans()
    assert (span.name, f"{span.parent.span_id:x}") == ("execute_tool work", "b" * 16)
    assert result.output.text == f"00-{'a' * 32}-{span.context.span_id:016x}-01"


async def test_failed_and_cancelled_calls_end_their_spans_without_content(spans, work):
    hanging = asyncio.create_task(work("hang"))
    await work("private failure")
    hanging.cancel()
    await asyncio.wait([hanging])
    assert [span.attributes["error.type"] for span in spans()] == ["tool_error", "cancelled"]
    assert "private" not in spans()[0].to_json()
