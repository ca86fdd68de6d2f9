"""The demo's tour, through the real services and tools, but without its pauses."""

import pytest

from turnkeeper import Client
from turnkeeper.testing import Call, Gate, Reply, Request, Text
from turnkeeper.testing.demo import DEMO_CONFIG, demo_script, script, words
from turnkeeper.v1.event_pb2 import TOOL_STATUS_OK


@pytest.fixture(scope="module")
def turnkeeper_config():
    return DEMO_CONFIG


@pytest.fixture
async def client(turnkeeper_pair, monkeypatch):
    monkeypatch.setattr(script, "SLOW_JOB_SECONDS", 0)
    monkeypatch.setattr(script, "TIMER_SECONDS", 0)
    async with Client(turnkeeper_pair.address) as client:
        yield client


def unpaced(gates):
    """The demo's script, held at the end of each passage that has a gate."""

    def answer(request):
        reply = demo_script(request, pace=0)
        for text in (part for part in reply.parts if isinstance(part, Text)):
            text.pieces += [gate for passage, gate in gates.items() if passage in text.pieces[0]]
        return reply

    return answer


async def until(events, kind, holding=""):
    async for event in events:
        if event.HasField(kind) and holding in str(getattr(event, kind)):
            return getattr(event, kind)
    raise AssertionError(f"no {kind} came")


async def test_the_tour_acknowledges_each_thing_it_teaches(client, simulated_model, session_id):
    gates = {passage: Gate() for passage in (words.QUEUE, words.STEER, words.INTERRUPT)}
    simulated_model.add(unpaced(gates))
    await client.send(session_id, "two words")
    events = client.watch(session_id, after_seq=0)
    assert (await until(events, "tool_finished")).output.text == "words: 2, characters: 9"

    await gates[words.QUEUE].reached
    await client.queue(session_id, "next please")
    gates[words.QUEUE].release()
    await gates[words.STEER].reached
    await client.steer(session_id, "be brief")
    gates[words.STEER].release()
    await until(events, "text_delta", "try again")
    await client.interrupt(session_id, "that will do")
    steered = await until(events, "turn_ended", "INTERRUPTED")
    assert "**Your steer arrived** in the middle of this turn: `be brief`" in steered.text
    cut_off = (await until(events, "turn_ended")).text
    assert "**You cut me off**" in cut_off and "`that will do`" in cut_off
    assert words.OFFER_APPROVAL in cut_off

    await client.send(session_id, "save")
    await client.approve(session_id, (await until(events, "tool_waiting")).call.call_id)
    assert (await until(events, "tool_finished")).status == TOOL_STATUS_OK
    await until(events, "assistant_message", "**Approved**")
    last = await until(events, "assistant_message", "The background task reported back")
    assert "rang at" in last.text and words.MENU in last.text
    await events.aclose()


async def test_a_denial_is_acknowledged_and_the_tour_goes_on(client, simulated_model, session_id):
    simulated_model.add(unpaced({}))
    await client.ask(session_id, "hello")
    events = client.stream(session_id, "Save!")
    await client.deny(session_id, (await until(events, "tool_waiting")).call.call_id)
    reply = await until(events, "assistant_message")
    await events.aclose()
    await client.stop(session_id)
    assert "**Not approved**" in reply.text
    assert [call.name for call in reply.tool_calls] == ["timer"]


def answer(typed, tools=()) -> Reply:
    messages = [{"role": "user", "content": typed}]
    return demo_script(Request({"messages": messages, "tools": [{"name": name} for name in tools]}))


def calls(reply):
    return [part.name for part in reply.parts if isinstance(part, Call)]


def test_only_tools_that_are_offered_are_called():
    assert calls(answer("What time is it?")) == []
    assert calls(answer("What time is it?", ["count_words"])) == ["count_words"]
    assert calls(answer("What time is it?", ["local_time"])) == ["local_time"]


def test_what_the_user_typed_is_quoted_on_one_short_line_as_code():
    said = answer("`a`\n# b" + " c" * 1000).parts[0].pieces[0].splitlines()[0]
    assert said.startswith("You said `'a' # b c") and said.endswith("...`.") and len(said) < 100
