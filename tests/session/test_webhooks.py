"""Reply routes."""

import asyncio
import base64
from collections import defaultdict

import pytest
import standardwebhooks
from aiohttp import web
from google.protobuf.json_format import Parse

from tests.session.rig import new_pair, reason, refused
from turnkeeper.testing import Gate, Reply
from turnkeeper.testing.service import claim_port
from turnkeeper.v1.event_pb2 import Outcome

SECRET = "whsec_" + base64.b64encode(b"a secret for the tests alone").decode()


@pytest.fixture(scope="module")
def port():
    with claim_port() as claim:
        yield claim.getsockname()[1]


@pytest.fixture(scope="module")
def shared_pair(port):
    routes = "".join(
        f'[routes.{name}]\nurl = "http://127.0.0.1:{port}/{name}"\nsecret_env = "HOOK_SECRET"\n'
        for name in ("one", "two")
    )
    with new_pair(config=routes, env={"HOOK_SECRET": SECRET}) as pair:
        yield pair


class Receiver:
    def __init__(self):
        self.posts = defaultdict(asyncio.Queue)
        self.status = {"one": 200, "two": 200}
        self.released = asyncio.Event()

    async def handle(self, request):
        route, body = request.path[1:], await request.read()
        standardwebhooks.Webhook(SECRET).verify(body, dict(request.headers))
        outcome, status = Parse(body, Outcome()), self.status[route]
        self.posts[route, outcome.session_id].put_nowait((request.headers["webhook-id"], outcome))
        if status is None:
            await self.released.wait()
        return web.Response(status=status or 200)

    async def next(self, route, chat):
        return await asyncio.wait_for(self.posts[route, chat.id].get(), 60)


@pytest.fixture
async def receiver(port):
    receiver = Receiver()
    runner = web.ServerRunner(web.Server(receiver.handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    yield receiver
    receiver.released.set()
    await runner.cleanup()


async def test_each_caller_gets_its_own_signed_outcome(chat, model, receiver):
    gate = Gate()
    model.add(Reply(gate, "For the first, in ünïcode."))
    first = {"reply_to": "one", "metadata": {"ticket": "1"}}
    await chat.send("first", message=first)
    with refused("BUSY"):
        await chat.send("refused", message={"reply_to": "two"}, when_busy="WHEN_BUSY_REJECT")
    await chat.queue("withdrawn", message={"reply_to": "two"})
    await chat.call("Withdraw", message_id="withdrawn")
    _, dropped = await receiver.next("two", chat)
    await chat.queue("second", message={"reply_to": "two"})
    gate.release()

    assert (dropped.message_id, dropped.WhichOneof("result")) == ("withdrawn", "dropped")
    assert (await receiver.next("one", chat))[1] == await chat.ask("first", message=first)
    _, second = await receiver.next("two", chat)
    assert (second.message_id, second.turn) == ("second", 2)


async def test_a_post_is_retried_under_one_id_across_a_restart(pair, chat, receiver):
    receiver.status["one"] = 500
    await chat.send("first", message={"reply_to": "one"})
    tries = [await receiver.next("one", chat), await receiver.next("one", chat)]

    pair.session.kill()
    receiver.status["one"] = 200
    await asyncio.to_thread(pair.session.start)

    assert await receiver.next("one", chat) == tries[0] == tries[1]


async def test_a_hanging_receiver_delays_no_turn_and_no_other_route(chat, receiver):
    receiver.status["one"] = None
    for number in range(110):
        outcome = await chat.ask(f"m{number}", message={"reply_to": "one"})
    await chat.send("other", message={"reply_to": "two"})

    assert reason(outcome.ended) == "COMPLETED"
    assert (await receiver.next("two", chat))[1].message_id == "other"


async def test_a_task_s_outcome_goes_to_the_route_that_began_it(chat, model, tools, receiver):
    model.add(tools.call("job"), "Started.", "Unrelated.", "It is built.")
    await chat.ask("first", message={"reply_to": "one", "metadata": {"ticket": "1"}})
    await receiver.next("one", chat)
    await chat.ask("second", message={"reply_to": "two"})

    (await tools.started()).finish()

    _, outcome = await receiver.next("one", chat)
    assert (outcome.ended.text, dict(outcome.metadata)) == ("It is built.", {"ticket": "1"})
