import asyncio
import random

import pytest

from turnkeeper import Client
from turnkeeper.client import Unavailable
from turnkeeper.client.preview import Preview
from turnkeeper.testing import Call, Gate, Reply
from turnkeeper.v1.event_pb2 import AssistantMessage, SessionEvent, TextDelta


def on_screen(events):
    """What a reader shows who follows the one rule."""
    kept = preview = ""
    for event in events:
        preview += event.text_delta.text
        if event.HasField("assistant_message"):
            kept, preview = kept + preview, ""
        elif event.HasField("retrying") or event.HasField("turn_ended"):
            preview = ""
    return kept + preview


async def test_a_killed_session_service_costs_no_event_and_no_command(
    shop, shop_client, session_id
):
    shop.model.add(Reply("A first try", Gate()), "The second try.")
    seen = []
    watching = shop_client.watch(session_id, 0)
    asked = asyncio.create_task(shop_client.ask(session_id, "begin"))
    while on_screen(seen) != "A first try":
        seen.append(await anext(watching))

    shop.session.kill()
    async with Client(shop.address, patience=0.1) as impatient:
        with pytest.raises(Unavailable):
            await impatient.session(session_id)
    texts = [f"while away {n}" for n in range(5)]
    queued = asyncio.gather(*(shop_client.queue(session_id, text) for text in texts))
    await asyncio.to_thread(shop.session.start)

    while not (seen[-1].HasField("turn_ended") and seen[-1].turn == 6):
        seen.append(await anext(watching))
    await queued
    assert (await asked).ended.text == "The second try."
    stored = [event async for event in shop_client.events(session_id)]
    assert [event for event in seen if event.seq] == stored
    said = [event.message_accepted.message.text for event in stored]
    assert list(filter(None, said)) == ["begin", *texts]
    assert on_screen(seen) == "".join(event.assistant_message.text for event in stored)


async def test_a_client_tool_runs_once_across_a_restart(shop, shop_client, session_id):
    runs, began, finish = [], asyncio.Event(), asyncio.Event()

    async def count() -> str:
        """Count the stock."""
        runs.append(1)
        began.set()
        await finish.wait()
        return "twelve"

    shop.model.add(Call("count"), lambda request: request.tool_results[0].text)
    attached = asyncio.Semaphore(0)

    async def serve():
        events = shop_client.watch(
            session_id, 0, tools=[count], on_attach=lambda _: attached.release()
        )
        return await anext(event async for event in events if event.HasField("turn_ended"))

    serving = asyncio.create_task(serve())
    await attached.acquire()
    asked = asyncio.create_task(shop_client.ask(session_id, "count", tools=[count]))
    await began.wait()
    await asyncio.to_thread(shop.session.restart)
    await attached.acquire()
    finish.set()
    assert (await asked).ended.text == (await serving).turn_ended.text == "twelve"
    assert runs == [1]


@pytest.mark.parametrize("seed", range(3))
def test_deltas_add_up_to_the_reply_however_the_connection_breaks(seed):
    chance = random.Random(seed)
    for _ in range(300):
        preview, seen, restarts = Preview(), [], 0
        text = "".join(chance.choices("ab", k=12))
        for connection in range(chance.randint(1, 4)):
            if connection and chance.random() < 0.3:
                text = text[: chance.randint(0, 12)] + "".join(chance.choices("ab", k=6))
                restarts += 1
            seen += preview.reconnected(1)
            cuts = sorted(chance.sample(range(1, len(text) + 1), chance.randint(0, 4)))
            for start, end in zip([0, *cuts], cuts, strict=False):
                seen += preview.feed(SessionEvent(text_delta=TextDelta(text=text[start:end])))
        seen += preview.feed(SessionEvent(seq=1, assistant_message=AssistantMessage(text=text)))
        assert on_screen(seen) == text
        assert sum(event.HasField("retrying") for event in seen) <= restarts
