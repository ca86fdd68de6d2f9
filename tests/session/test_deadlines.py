"""The limits on time and rounds, set low."""

import pytest

from tests.session.rig import CLIENT_TOOL, new_pair, of_kind, reason, statuses
from turnkeeper.testing import Call, Gate, Reply

LIMITS = """
[limits]
rounds = 4
approval_seconds = 0.2
client_tool_seconds = 0.2
no_progress_seconds = 2
agent_wait_seconds = 2
"""


@pytest.fixture(scope="module")
def shared_pair():
    with new_pair(config=LIMITS) as pair:
        yield pair


async def test_an_expired_approval_is_a_denial_and_a_silent_client_times_out(chat, model, tools):
    model.add(Reply(tools.call("risky"), Call("pick", {})))
    outcome = await chat.ask("first", options=CLIENT_TOOL)
    assert (statuses(await chat.log()), reason(outcome.ended)) == (
        ["DENIED", "TIMED_OUT"],
        "COMPLETED",
    )
    assert not tools.starts


async def test_a_turn_without_progress_fails_but_a_silent_tool_goes_on(chat, chats, model, tools):
    model.on("first", tools.call("work"))
    model.on("stalls", Reply(Gate(ping_every=0.05)))
    await chat.send("first")
    run = await tools.started()

    stalled = (await chats().ask("stalls")).ended

    assert reason(stalled) == "FAILED" and "no progress" in stalled.detail
    run.finish()
    assert statuses(await chat.settled()) == ["OK"]


async def test_a_turn_ends_at_its_limit_of_rounds_and_the_session_goes_on(chat, model):
    model.add(*[Call("flood", {"size": 1})] * 4)
    assert reason((await chat.ask("first")).ended) == "LIMIT"
    assert len(model.requests) == 4
    assert reason((await chat.ask("second")).ended) == "COMPLETED"


async def test_tasks_cannot_wake_a_session_for_ever(chat, model):
    def one_task_for_each_message(request):
        newest = request.messages[-1]["content"][-1]
        return "Waiting." if newest["type"] == "tool_result" else Call("quick_job", {})

    model.add(one_task_for_each_message)
    await chat.send("first")
    while (await chat.get()).background_call_ids or await chat.state() != "IDLE":
        await chat.settled()

    log = await chat.log()
    assert statuses(log).count("BACKGROUND") <= 4
    assert not (await chat.get()).waiting


async def test_a_turn_that_no_agent_takes_fails_with_the_remedy(pair, chat):
    pair.agent.kill()
    await chat.send("first")
    (ended,) = of_kind(await chat.settled(), "turn_ended")
    assert reason(ended) == "FAILED" and "--agent" in ended.detail
