"""ask_agent: a child session for each call."""

from tests.session.rig import of_kind, reason, refused, statuses
from turnkeeper.testing import Call, Gate, HttpError, Reply
from turnkeeper.v1 import message_pb2


def ask_helper(message):
    return Call("ask_agent", {"agent": "helper", "message": message})


async def child_of(chat, chats, count=1):
    return chats((await chat.until("tool_waiting", count)).child_session_id)


async def test_children_run_in_parallel_and_a_failure_is_an_error_result(chat, chats, model):
    gate = Gate()
    model.add(Reply(ask_helper("slow"), ask_helper("doomed")))
    model.on("slow", Reply(gate, "Slow answer."))
    model.on("doomed", HttpError(403))
    await chat.send("first")
    await gate.reached
    await chat.until("tool_finished")
    assert await chat.state() == "RUNNING"
    gate.release()

    assert statuses(await chat.settled()) == ["ERROR", "OK"]
    slow, doomed = model.requests[-1].tool_results
    assert (slow.text, doomed.is_error) == ("Slow answer.", True)
    child = await child_of(chat, chats)
    await child.until("session_stopped")
    session, asked = await child.get(), await child.until("message_accepted")
    assert (session.agent, session.parent_session_id) == ("helper", chat.id)
    assert (asked.origin, asked.message.caller.hops) == (message_pb2.ORIGIN_PARENT, 1)


async def test_ending_the_parent_s_turn_stops_the_child_and_its_tool(chat, chats, model, tools):
    model.add(ask_helper("dig"), tools.call("work"))
    await chat.send("first")
    run = await tools.started()

    await chat.interrupt()

    await run.ended()
    child = await child_of(chat, chats)
    assert reason(await child.until("turn_ended")) == "STOPPED"
    assert statuses(await chat.log()) == ["INTERRUPTED"]


async def test_a_child_has_its_parent_s_tool_mode(chat, chats, model, tools):
    model.add(ask_helper("dig"), tools.call("work"))
    await chat.ask("first", options={"tool_mode": "TOOL_MODE_READ_ONLY"})
    assert statuses(await (await child_of(chat, chats)).log()) == ["DENIED"]


async def test_a_child_s_approval_is_given_in_the_child(chat, chats, model, tools):
    model.add(ask_helper("dig"), tools.call("risky"))
    await chat.send("first")
    child = await child_of(chat, chats)
    with refused("INVALID", "child"):
        await chat.resolve(await chat.until("tool_waiting"), output={"text": "forged"})

    await child.resolve(await child.until("tool_waiting"), approval={"approved": True})

    (await tools.started()).finish()
    assert statuses(await chat.settled()) == ["OK"]


async def test_a_chain_of_children_stops_at_the_hop_limit(chat, model):
    model.add(lambda r: r.tool_results[0].text if r.tool_results else ask_helper("deeper"))
    assert "limit of 8 hops" in (await chat.ask("first")).ended.text
    assert len(model.requests) == 2 * 9


async def test_a_deleted_child_answers_its_parent_with_an_error(chat, chats, model):
    gate = Gate()
    model.add(ask_helper("dig"), Reply(gate))
    await chat.send("first")
    await gate.reached
    await (await child_of(chat, chats)).call("DeleteSession")

    log = await chat.settled()
    assert statuses(log) == ["ERROR"]
    assert reason(of_kind(log, "turn_ended")[0]) == "COMPLETED"


async def test_a_blank_question_is_an_error_result(chat, model):
    model.add(ask_helper(" "))
    await chat.ask("first")
    assert statuses(await chat.log()) == ["ERROR"]
