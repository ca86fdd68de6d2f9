import asyncio
import datetime
import json
import os
import sys
import threading
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from turnkeeper import Attachment, ToolContext, ToolOutput, tool
from turnkeeper.tools import FunctionTool
from turnkeeper.v1.event_pb2 import TOOL_STATUS_ERROR, TOOL_STATUS_OK, TOOL_STATUS_TIMED_OUT

NOTE = Attachment(name="note.txt", data=b"note")


class Order(BaseModel):
    number: int
    due: datetime.date


@dataclass
class Point:
    x: int


@tool(read_only=True)
def search(
    query: str,
    context: ToolContext,
    /,
    copy: Annotated[int, Field(ge=1)] = 10,
    *,
    _sort: Literal["new", "old"] = "new",
):
    """Search the orders.

    Args:
        query: Words to look for.
    """
    return [query, context.call_id, copy, _sort]


def test_the_definition_comes_from_the_signature_and_docstring():
    definition = FunctionTool(search).definition
    assert (definition.name, definition.description) == ("search", "Search the orders.")
    assert json.loads(definition.input_schema_json) == {
        "type": "object",
        "additionalProperties": False,
        "required": ["query"],
        "properties": {
            "query": {"type": "string", "description": "Words to look for."},
            "copy": {"type": "integer", "minimum": 1, "default": 10},
            "_sort": {"type": "string", "enum": ["new", "old"], "default": "new"},
        },
    }


async def test_a_tool_takes_the_same_arguments_from_the_model_and_from_python():
    context = ToolContext(call_id="c1")
    result = await FunctionTool(search).invoke('{"query": "tea", "_sort": "old"}', context)
    assert json.loads(result.output.text) == ["tea", "c1", 10, "old"]
    assert search("tea", context, _sort="old") == ["tea", "c1", 10, "old"]


async def test_input_becomes_the_annotated_types_of_a_method_and_integers_stay_exact():
    class Shop:
        @tool
        async def reschedule(self, order: Order):
            return f"{order.number} {order.due:%A}"

    given = '{"order": {"number": 9007199254740993, "due": "2027-01-02"}}'
    result = await FunctionTool(Shop().reschedule).invoke(given)
    assert result.output.text == "9007199254740993 Saturday"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("{}", "query: Field required"),
        ('{"query": "a", "copy": 0}', "copy: Input should be greater"),
        ('{"query": "a", "context": 1}', "context: unknown key"),
        ('{"query": "a', "Invalid JSON"),
        ("[]", "should be an object"),
    ],
)
async def test_bad_input_is_an_error_that_names_the_argument(given, words):
    result = await FunctionTool(search).invoke(given)
    assert result.status == TOOL_STATUS_ERROR
    assert words in result.output.text


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("text", ToolOutput(text="text")),
        (None, ToolOutput()),
        (0, ToolOutput(text="0")),
        ([], ToolOutput(text="[]")),
        (b"ls \xff", ToolOutput(text="ls \ufffd")),
        ({os.fsdecode(b"\xff"): ["\ud83d"]}, ToolOutput(text='{"\ufffd": ["\ufffd"]}')),
        ({os.fsdecode(b"\xff")}, ToolOutput(text='["\ufffd"]')),
        ({datetime.date(2027, 1, 2): Point(1)}, ToolOutput(text='{"2027-01-02": {"x": 1}}')),
        (Order(number=1, due="2027-01-02"), ToolOutput(text='{"number": 1, "due": "2027-01-02"}')),
        (NOTE, ToolOutput(attachments=[NOTE])),
        (["See:", NOTE], ToolOutput(text="See:", attachments=[NOTE])),
        (ToolOutput(text="No.", is_error=True), ToolOutput(text="No.", is_error=True)),
    ],
)
async def test_what_a_tool_returns_becomes_its_output(value, expected):
    def give():
        return value

    result = await FunctionTool(give).invoke("{}")
    assert result.output == expected
    assert result.status == (TOOL_STATUS_ERROR if expected.is_error else TOOL_STATUS_OK)


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (ValueError("no such \udcff"), "ValueError: no such \ufffd"),
        (ValueError(), "ValueError"),
        (TimeoutError("of its own"), "TimeoutError: of its own"),
        (SystemExit(3), "SystemExit: 3"),
        (KeyboardInterrupt(), "KeyboardInterrupt"),
        (asyncio.CancelledError(), "CancelledError"),
        (StopIteration(), "StopIteration"),
        (ExceptionGroup("group", [KeyError("inner")]), "KeyError: 'inner'"),
    ],
)
async def test_whatever_a_tool_raises_is_an_error_result(error, words):
    def plain():
        raise error

    async def coroutine():
        raise error

    for function in (plain, coroutine):
        result = await FunctionTool(function).invoke("{}")
        assert (result.status, result.output.is_error) == (TOOL_STATUS_ERROR, True)
        assert words in result.output.text


async def test_a_tool_that_swallows_its_cancellation_still_times_out():
    cancelled, release = asyncio.Event(), asyncio.Event()

    @tool(timeout=0.01)
    async def stubborn():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            cancelled.set()
            await release.wait()

    result = await FunctionTool(stubborn).invoke("{}")
    assert result.status == TOOL_STATUS_TIMED_OUT
    await cancelled.wait()
    release.set()


async def test_a_plain_tool_can_see_that_it_was_cancelled():
    started, saw = threading.Event(), threading.Event()

    def patient(context: ToolContext):
        started.set()
        context.cancelled.wait()
        saw.set()

    call = asyncio.create_task(FunctionTool(patient).invoke("{}", ToolContext()))
    await asyncio.to_thread(started.wait)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert await asyncio.to_thread(saw.wait, 30)


async def test_a_hundred_plain_tools_run_at_once_beside_a_hundred_hung_ones():
    release, everyone = threading.Event(), threading.Barrier(100)

    @tool(timeout=0.01)
    def hang():
        release.wait()

    def meet():
        everyone.wait(60)

    for function, status in ((hang, TOOL_STATUS_TIMED_OUT), (meet, TOOL_STATUS_OK)):
        invoke = FunctionTool(function).invoke
        results = await asyncio.gather(*(invoke("{}") for _ in range(100)))
        assert {result.status for result in results} == {status}
    release.set()


def yields():
    yield 1


def takes_anything(**options): ...


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (yields, "not yield"),
        (takes_anything, "name each parameter"),
        (lambda: None, "tool name '<lambda>'"),
        (sys, "must be a function"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused(function, words):
    with pytest.raises((TypeError, ValueError), match=words):
        FunctionTool(function)


@pytest.mark.parametrize("timeout", [0, -1, float("nan")])
def test_a_timeout_must_be_positive(timeout):
    with pytest.raises(ValueError, match="positive"):
        tool(timeout=timeout)
