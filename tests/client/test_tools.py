import asyncio
import threading

import pytest

from turnkeeper import BlockingClient, ToolOutput, tool
from turnkeeper.client import Invalid
from turnkeeper.testing import Call, Reply
from turnkeeper.v1.event_pb2 import END_REASON_INTERRUPTED


def test_calls_of_one_round_run_side_by_side_and_faults_become_results(shop, session_id):
    both = threading.Barrier(2, timeout=30)

    def divide(a: int, b: int) -> float:
        """Divide."""
        both.wait()
        return a / b

    inputs = [{"a": 6, "b": 3}, {"a": 1, "b": 0}, {"a": "six"}]
    shop.model.add(Reply(*(Call("divide", each) for each in inputs)), "Done.")
    with BlockingClient(shop.address) as client:
        assert client.ask(session_id, "divide", tools=[divide]).ended.text == "Done."
    good, raised, invalid = shop.model.requests[1].tool_results
    assert (good.text, good.is_error) == ("2.0", False)
    assert raised.is_error and "ZeroDivisionError" in raised.text
    assert invalid.is_error and "invalid" in invalid.text


async def test_an_interrupt_cancels_the_tool(shop, shop_client, session_id):
    cancelled = asyncio.Event()

    async def linger() -> None:
        """Take for ever."""
        try:
            await asyncio.shield(shop_client.interrupt(session_id))
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    shop.model.add(Call("linger"))
    outcome = await shop_client.ask(session_id, "go", tools=[linger])
    assert outcome.ended.reason == END_REASON_INTERRUPTED
    await cancelled.wait()


async def test_a_replay_does_not_run_a_call_that_has_its_result(shop, shop_client, session_id):
    runs = []

    async def ring() -> None:
        """Ring the bell."""
        runs.append(1)

    shop.model.add(Call("ring"), "Rung.")
    receipt = await shop_client.send(session_id, "ring", tools=[ring])
    async for event in shop_client.follow(receipt):
        if call_id := event.tool_waiting.call.call_id:
            await shop_client.answer(session_id, call_id, ToolOutput(text="by hand"))
    async for _ in shop_client.follow(receipt, tools=[ring]):
        await asyncio.sleep(0)  # A call that had been started would get to run here.
    assert shop.model.requests[1].tool_results[0].text == "by hand"
    assert not runs


async def test_a_client_tool_that_asks_for_approval_is_refused(shop_client, session_id):
    @tool(needs_approval=True)
    def wipe() -> None:
        """Wipe the disk."""

    with pytest.raises(Invalid, match="wipe"):
        await shop_client.ask(session_id, "go", tools=[wipe])
