import asyncio
import sys
from types import SimpleNamespace

import pytest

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
    written = []
    monkeypatch.setattr(telemetry, "tracing", lambda: True)
    monkeypatch.setattr("turnkeeper.telemetry.spans.sink", SimpleNamespace(write=written.append))
    return written


@pytest.fixture
async def work(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "traced.py").write_text(SOURCE)
    toolbox = await toolboxes_in(tmp_path, '[agents.default]\ntools = ["traced:work"]').offer("")
    return lambda how: toolbox.run(ToolCall(name="work", input_json=f'{{"how": "{how}"}}'), TURN)


async def test_a_call_s_span_is_the_turn_s_child_and_the_parent_of_the_tool_s_work(spans, work):
    result = await work("well")
    [span] = spans
    assert (span.name, span.parent) == ("execute_tool work", TURN.traceparent)
    assert result.output.text == span.traceparent != TURN.traceparent


async def test_failed_and_cancelled_calls_end_their_spans_without_content(spans, work):
    hanging = asyncio.create_task(work("hang"))
    await work("private failure")
    hanging.cancel()
    await asyncio.wait([hanging])
    assert [span.error_type for span in spans] == ["tool_error", ""]
    assert "private" not in repr(spans)
