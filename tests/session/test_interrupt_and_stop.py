"""Ending a turn from outside, at each point of it."""

import asyncio

import pytest

from tests.session.rig import kind, of_kind, reason, statuses, turns
from turnkeeper.testing import Gate, HttpError, Reply, Stall, StreamError


async def test_an_interrupt_mid_text_keeps_the_partial_reply_for_the_next_request(chat, model):
    model.add(Reply("The first half", Gate(), " is never finished."))
    await chat.send("first")
    await chat.until("text_delta")
    await chat.queue("queued")

    receipt = await chat.interrupt("what did you say?")

    log = await chat.settled()
    partial = of_kind(log, "assistant_message")[0]
    assert (partial.text, partial.partial) == ("The first half", True)
    assert (receipt.ended_turn, receipt.dropped_message_ids) == (1, ["queued"])
    assert [reason(ended) for ended in of_kind(log, "turn_ended")] == ["INTERRUPTED", "COMPLETED"]
    assert "The first half" in model.requests[1].texts("assistant")[0]
    assert "what did you say?" in model.requests[1].last_text
    await model.requests[0].hung_up


async def test_a_blank_partial_reply_is_not_stored(chat, model):
    model.add(Reply(" \n", Gate()))
    await chat.send("first")
    await chat.until("text_delta")
    await chat.interrupt()
    assert not of_kind(await chat.log(), "assistant_message")
    assert reason((await chat.ask("second")).ended) == "COMPLETED"


async def test_an_interrupt_mid_round_gives_each_call_one_result_and_waits_for_none(
    chat, model, tools
):
    calls = [tools.call("work", "x"), tools.call("stubborn", "y"), tools.call("risky", "z")]
    gate = Gate()
    model.add(Reply(*calls), Reply(gate, "Moving on."))
    await chat.send("first")
    (await tools.started("x")).finish("x's value")
    late = await tools.started("y")
    await chat.until("tool_finished")

    await chat.interrupt("instead", message={"sender": "ops"})
    await gate.reached
    late.finish("y's late value")
    await late.ended()
    gate.release()

    log = await chat.settled()
    assert statuses(log) == ["OK", "INTERRUPTED", "NOT_STARTED"]
    x, y, z = (result.text for result in model.requests[1].tool_results)
    assert x == "x's value"
    assert "'ops' interrupted" in y and "may have had effects" in y
    assert "'ops' interrupted" in z and "never ran" in z
    assert tools.starts == {"x": 1, "y": 1}


async def test_an_interrupt_cancels_the_running_tool(chat, model, tools):
    model.add(tools.call("work"))
    await chat.send("first")
    run = await tools.started()
    await chat.interrupt()
    await run.ended()
    assert statuses(await chat.log()) == ["INTERRUPTED"]


async def test_interrupts_racing_the_ends_of_turns_never_close_the_wrong_turn(chat):
    await chat.send("m0")
    receipts = [await chat.interrupt(f"m{n}") for n in range(1, 40)]

    log = await chat.settled()
    assert turns(log) == [[f"m{n}"] for n in range(40)]
    cut = [e.turn for e in log if kind(e) == "turn_ended" and reason(e.turn_ended) != "COMPLETED"]
    assert cut == [receipt.ended_turn for receipt in receipts if receipt.ended_turn]


async def test_stop_ends_everything_reports_totals_and_a_later_send_carries_on(chat, model, tools):
    model.add("Noted: teal.", Reply(tools.call("job", "task"), tools.call("work", "tool")))
    await chat.ask("my colour")
    await chat.send("second")
    runs = [await tools.started("task"), await tools.started("tool")]
    await chat.queue("queued")
    await chat.steer("steered")

    receipt = await chat.stop()

    for run in runs:
        await run.ended()
    log, session = await chat.log(), await chat.get()
    assert (receipt.ended_turn, receipt.dropped_message_ids) == (2, ["queued", "steered"])
    assert reason(of_kind(log, "turn_ended")[1]) == "STOPPED"
    spent = sum(reply.usage.output_tokens for reply in of_kind(log, "assistant_message"))
    assert log[-1].session_stopped.usage.output_tokens == session.usage.output_tokens == spent > 0
    assert not session.waiting and not session.background_call_ids

    assert (await chat.ask("again")).turn == 3
    assert "Noted: teal." in model.requests[-1].transcript
    assert "queued" not in model.requests[-1].transcript


@pytest.mark.parametrize(
    "error",
    [StreamError(), StreamError("invalid_request_error", "messages.0.content.0: No")],
    ids=["overloaded", "content set aside"],
)
async def test_an_interrupt_keeps_no_text_of_a_reply_that_failed(chat, model, error):
    gate = Gate()
    model.add(Reply("Void", gate, error), Reply(Gate()), "Fine.")
    await chat.send("first")
    await chat.until("text_delta")
    gate.release()
    await model.request(1)

    await chat.interrupt("second")

    assert [each.text for each in of_kind(await chat.settled(), "assistant_message")] == ["Fine."]


async def test_an_interrupt_cuts_a_backoff_short(chat, model):
    model.add(HttpError(429, headers={"retry-after": "60"}), "Fine.")
    await chat.send("first")
    assert "in 60.0 s" in (await chat.until("retrying")).detail

    await chat.interrupt("second")

    ends = of_kind(await chat.settled(), "turn_ended")
    assert [(reason(e), e.text) for e in ends] == [("INTERRUPTED", ""), ("COMPLETED", "Fine.")]


@pytest.mark.parametrize("ping_every", [None, 0.01], ids=["silence", "pings"])
async def test_an_interrupt_cuts_a_stalled_reply_and_answers_its_ask(chat, model, ping_every):
    model.add(Reply("Half", Stall(ping_every=ping_every)))
    asking = asyncio.create_task(chat.ask("first"))
    await chat.until("text_delta")

    await chat.interrupt()

    ended = (await asking).ended
    assert (reason(ended), ended.text) == ("INTERRUPTED", "Half")
    await model.requests[0].hung_up
