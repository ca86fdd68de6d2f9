"""Turns spread over the agent services, and wait when all are full."""

import asyncio
import contextlib
import itertools
import time

import pytest

from session_service.waiting_line import TICK_SECONDS, WaitingLine
from tests.scale.name_server import NameServer
from tests.session.rig import reason, statuses
from turnkeeper.testing import Call, Gate, Reply, Service, SimulatedModel

CONFIG = """
[agents.default]
tools = ["job:job"]

[limits]
concurrent_turns = 2
dead_peer_seconds = 2
agent_wait_seconds = 1
"""
JOB = '''
import asyncio
from turnkeeper import tool

@tool(background=True)
async def job() -> str:
    """Outlasts limits.agent_wait_seconds."""
    await asyncio.sleep(1.5)
    return "job done"
'''


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    """Two agent services on one port of two loopback addresses, each with a model of its own."""
    config = tmp_path_factory.mktemp("agents") / "turnkeeper.toml"
    config.write_text(CONFIG)
    config.with_name("job.py").write_text(JOB)
    with contextlib.ExitStack() as stack:
        models = [stack.enter_context(SimulatedModel()) for _ in range(2)]
        first, second = (Service.agent(model.url, config=config) for model in models)
        port = first.address.rpartition(":")[2]
        second.address = second.command[2] = f"127.0.0.2:{port}"
        for service in (first, second):
            stack.callback(service.close)
            service.start(wait=False)
        first.wait_ready()
        second.wait_ready()
        yield config, port, models


@pytest.fixture
def models(agents):
    for model in agents[2]:
        model.reset()
    return agents[2]


@pytest.fixture
def session_service(agents, cluster, tmp_path):
    config, port, _ = agents
    return lambda target: cluster.replica(
        tmp_path / "store.db", agent=target.format(port=port), config=config
    )


async def test_a_new_agent_behind_the_name_gets_work_and_running_turns_go_on(
    cluster, session_service, models
):
    with NameServer("127.0.0.1") as names:
        replica = session_service(f"dns://127.0.0.1:{names.port}/agents.test.:{{port}}")
        long, chat, gate = cluster.chat(replica), cluster.chat(replica), Gate()
        models[0].on("long", Reply(gate, "Unbroken."))
        await long.send("long")
        await gate.reached
        texts = (f"m{number}" for number in itertools.count())

        names.addresses = ["127.0.0.1", "127.0.0.2"]
        async with asyncio.timeout(60):
            while not models[1].requests:
                await chat.ask(next(texts))
                await asyncio.sleep(0.1)
        before = len(models[1].requests)
        for _ in range(20):
            await chat.ask(next(texts))
        assert 5 <= len(models[1].requests) - before <= 15

        gate.release()
        assert (await long.until("turn_ended")).text == "Unbroken."


async def test_past_the_limit_a_turn_goes_elsewhere_or_waits_for_as_long_as_it_takes(
    cluster, session_service, models
):
    replica = session_service("127.0.0.1:{port}, 127.0.0.2:{port}")
    gate = Gate()
    for model in models:
        model.add(lambda _: Reply(gate, "Done."))
    chats = [cluster.chat(replica) for _ in range(12)]
    asking = asyncio.gather(*(chat.ask("hello") for chat in chats[:4]))
    for model in models:
        await model.request(1)
    waiting = asyncio.gather(*(chat.ask("hello") for chat in chats[4:]))
    assert "full" in (await chats[-1].until("retrying")).detail
    # Longer than limits.agent_wait_seconds, which is for agents that cannot be reached.
    await asyncio.sleep(2)
    assert [len(model.requests) for model in models] == [2, 2]

    gate.release()
    outcomes = await asking + await waiting
    assert {reason(outcome.ended) for outcome in outcomes} == {"COMPLETED"}
    assert sum(len(model.requests) for model in models) == 12


async def test_background_tasks_past_the_limit_wait_and_all_run(cluster, session_service, models):
    chat = cluster.chat(session_service("127.0.0.1:{port}"))
    models[0].add(Reply(*(Call("job", {}) for _ in range(3))), lambda _: "Noted.")
    await chat.send("first")
    await chat.until("message_accepted", 4)
    assert statuses(await chat.settled()) == ["BACKGROUND"] * 3
    assert models[0].requests[-1].transcript.count("job done") == 3


async def test_thousands_that_wait_make_one_try_a_tick_and_the_oldest_goes_first():
    line, tries, began = WaitingLine(), [], time.monotonic()
    enough = asyncio.Event()

    async def wait(since):
        while await line.wait(since, 60):
            tries.append(since)
            line.refused("full", full=True)
            if len(tries) == 6:
                enough.set()

    waiters = [asyncio.create_task(wait(since)) for since in range(3000, 0, -1)]
    await enough.wait()
    assert len(tries) <= 2 + (time.monotonic() - began) / TICK_SECONDS
    assert set(tries[1:]) == {1}
    for waiter in waiters:
        waiter.cancel()
    await asyncio.gather(*waiters, return_exceptions=True)
    assert not line
