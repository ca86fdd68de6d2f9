"""Approvals, tool modes, client tools and background tasks."""

import pytest

from tests.session.rig import CLIENT_TOOL, kind, of_kind, reason, refused, statuses, turns
from turnkeeper.testing import Call, Gate, Reply
from turnkeeper.v1 import message_pb2

YES = {"approval": {"approved": True}}


async def test_an_approved_call_runs_and_resolving_is_never_refused_as_busy(chat, model, tools):
    model.add(tools.call("risky"))
    await chat.send("first")
    waiting = await chat.until("tool_waiting")
    assert await chat.state() == "NEEDS_INPUT"
    assert (await chat.get()).waiting_tools == [waiting]
    assert not tools.starts
    with refused("INVALID", "approval"):
        await chat.resolve(waiting, output={"text": "forged"})

    await chat.resolve(waiting, request_id="yes", **YES)

    run = await tools.started()
    assert (await chat.resolve(waiting, request_id="yes", **YES)).duplicate
    with refused("TOO_LATE"):
        await chat.resolve(waiting, approval={"approved": False})
    with refused("NOT_FOUND"):
        await chat.call("ResolveTool", call_id="typo", **YES)
    run.finish()
    story = [kind(event) for event in await chat.settled() if kind(event).startswith("tool")]
    assert story == ["tool_waiting", "tool_approved", "tool_started", "tool_finished"]


async def test_a_denial_tells_the_model_why(chat, model, tools):
    model.add(tools.call("risky"))
    await chat.send("first")
    await chat.resolve(await chat.until("tool_waiting"), approval={"reason": "Too dear."})

    assert statuses(await chat.settled()) == ["DENIED"]
    assert "Too dear." in model.requests[1].tool_results[0].text
    assert not tools.starts


async def test_read_only_mode_denies_all_but_read_only_tools(chat, model, tools):
    denied = [tools.call(name, name) for name in ("work", "risky", "job")]
    model.add(Reply(*denied, tools.call("look", "look")))
    await chat.send("first", options={"tool_mode": "TOOL_MODE_READ_ONLY"})
    (await tools.started("look")).finish()

    assert statuses(await chat.settled()) == ["DENIED"] * 3 + ["OK"]
    assert tools.starts == {"look": 1}


async def test_auto_mode_asks_for_no_approval(chat, model, tools):
    model.add(tools.call("risky"))
    await chat.send("first", options={"agent": "trusting", "tool_mode": "TOOL_MODE_AUTO"})
    (await tools.started()).finish()
    assert not of_kind(await chat.settled(), "tool_waiting")


@pytest.mark.parametrize(
    ("output", "status"), [({"text": "red"}, "OK"), ({"is_error": True}, "ERROR")]
)
async def test_a_client_answers_its_own_tool(chat, model, output, status):
    model.add(Call("pick", {"from": 2**63}))
    await chat.send("first", options=CLIENT_TOOL)
    waiting = await chat.until("tool_waiting")
    assert str(2**63) in waiting.call.input_json
    with refused("INVALID", "output"):
        await chat.resolve(waiting, **YES)

    await chat.resolve(waiting, output=output)

    assert statuses(await chat.settled()) == [status]
    assert output.get("text", "") in model.requests[1].tool_results[0].text


async def test_an_interrupted_client_call_counts_as_started(chat, model):
    model.add(Call("pick", {}))
    await chat.send("first", options=CLIENT_TOOL)
    waiting = await chat.until("tool_waiting")
    await chat.interrupt()
    with refused("TOO_LATE"):
        await chat.resolve(waiting, output={"text": "late"})
    assert statuses(await chat.log()) == ["INTERRUPTED"]


async def test_call_ids_are_unique_though_the_model_reuses_them(chat, model):
    model.add(*[Call("flood", {"size": 1}, id="same")] * 2)
    await chat.ask("first")
    assert len({each.call_id for each in of_kind(await chat.log(), "tool_finished")}) == 2


async def test_five_tasks_that_finish_together_wake_the_session_without_overlap(chat, model, tools):
    model.add(Reply(*(tools.call("job", f"j{n}") for n in range(5))))
    await chat.ask("first", message={"metadata": {"thread": "7"}})
    runs = [await tools.started(f"j{n}") for n in range(5)]
    assert await chat.state() == "IDLE"
    assert len((await chat.get()).background_call_ids) == 5

    for number, run in enumerate(runs):
        run.finish(f"result{number}")
    await chat.until("message_accepted", 6)

    log = await chat.settled()
    results = of_kind(log, "message_accepted")[1:]
    assert statuses(log) == ["BACKGROUND"] * 5
    assert [m for turn in turns(log)[1:] for m in turn] == [each.message_id for each in results]
    assert {(each.origin, each.message.metadata["thread"]) for each in results} == {
        (message_pb2.ORIGIN_TASK, "7")
    }
    assert all(model.requests[-1].transcript.count(f"result{n}") == 1 for n in range(5))


async def test_a_task_and_its_result_outlive_any_interrupt(chat, model, tools):
    first, second = Gate(), Gate()
    model.add(tools.call("job"), Reply(first), Reply(second))
    await chat.send("first")
    await first.reached
    await chat.interrupt("second", queue_policy="QUEUE_POLICY_DROP_ALL")
    await second.reached
    (await tools.started()).finish("built")
    result = await chat.until("message_accepted", 3)
    with refused("INVALID"):
        await chat.call("Withdraw", message_id=result.message_id)
    with refused("ID_REUSED"):
        await chat.queue("clash", request_id=result.message_id)

    receipt = await chat.interrupt(queue_policy="QUEUE_POLICY_DROP_ALL")

    assert not receipt.dropped_message_ids
    assert reason(of_kind(await chat.settled(), "turn_ended")[2]) == "COMPLETED"
    assert "built" in model.requests[-1].last_text
