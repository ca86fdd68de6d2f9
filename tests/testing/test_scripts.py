import asyncio

import anthropic
import pytest

from tests.testing.bodies import HI, assistant, call, result, user
from turnkeeper.testing import (
    Call,
    Drop,
    EndEarly,
    Gate,
    HttpError,
    Reply,
    SimulatedModel,
    Stall,
    StreamError,
    Text,
    Thinking,
    ToolResult,
)

REQUEST = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": [HI]}


@pytest.fixture
def say(create):
    return lambda *messages: create(*messages).content[-1].text


@pytest.fixture
def events(sdk):
    """Opens a stream, and gives the name of each event or delta, pings included."""

    def events():
        shown = {"type": "adaptive", "display": "summarized"}
        create = sdk.messages.with_streaming_response.create
        with create(**REQUEST, stream=True, thinking=shown) as response:
            for event in anthropic.Stream.raw_events(response.http_response):
                yield event.json().get("delta", {}).get("type", event.event)

    return events


def test_steps_are_used_in_order_and_then_the_model_says_it_is_simulated(simulated_model, say):
    simulated_model.add("One", lambda request: request.last_text * 2, "Three")
    assert [say(HI) for _ in range(4)] == ["One", "HiHi", "Three", "Simulated reply to: Hi"]


def test_a_function_in_the_last_place_answers_for_ever(simulated_model, say):
    simulated_model.add(lambda request: request.last_text.upper())
    assert [say(user(word)) for word in ("a", "b")] == ["A", "B"]


def test_the_key_mentioned_last_as_a_whole_word_picks_the_script(simulated_model, say):
    cats = simulated_model.on("cat", "Purr", "Hiss")
    dogs = simulated_model.on("dog", "Woof")
    both = user("A cat and a dog")
    assert [say(user("A catalogue")), say(both), say(both)] == [
        "Simulated reply to: A catalogue",
        "Woof",
        "Purr",
    ]
    assert (len(cats.requests), len(dogs.requests), len(simulated_model.requests)) == (2, 2, 3)


def test_a_request_shows_its_newest_text_and_results(simulated_model, say):
    say(HI, assistant(call()), user(result(content="No", is_error=True)), user("Try again"))
    request = simulated_model.next_request().wait()
    assert request.tool_results == [ToolResult("a", "add", "No", is_error=True)]
    assert (request.last_text, request.transcript) == ("Try again", "Hi\nNo\nTry again")


def test_calls_keep_exact_input_and_may_reuse_an_id(simulated_model, create):
    simulated_model.add(Reply("Adding", Call("add", {"a": 2**70}, id="x"), Call("now", id="x")))
    reply = create(HI)
    assert [(b.id, b.input) for b in reply.content[1:]] == [("x", {"a": 2**70}), ("x", {})]
    assert reply.stop_reason == "tool_use"


def test_any_stop_reason_and_usage_can_be_scripted_also_without_streaming(simulated_model, sdk):
    details = {"type": "refusal", "explanation": "No"}
    simulated_model.add(
        Reply(stop_reason="refusal", stop_details=details, usage={"input_tokens": 7})
    )
    reply = sdk.messages.create(**REQUEST)
    assert (reply.content, reply.stop_reason, reply.usage.input_tokens) == ([], "refusal", 7)
    assert reply.stop_details.explanation == "No"


def test_a_paced_reply_comes_word_by_word(simulated_model, sdk):
    simulated_model.add(Reply("One two\nthree ", pace=0.001))
    with sdk.messages.stream(**REQUEST) as stream:
        assert list(stream.text_stream) == ["One", " two", "\nthree", " "]


def test_the_cache_is_read_only_while_each_request_extends_the_last(create):
    def usage(*messages, **fields):
        used = create(*messages, cache_control={"type": "ephemeral"}, **fields).usage
        return used.input_tokens, used.cache_read_input_tokens, used.cache_creation_input_tokens

    long = user("x" * 3999)
    assert usage(HI) == (1, 0, 0)
    assert usage(long) == (0, 0, 1000)
    assert usage(long, assistant("Ok"), HI) == (0, 1000, 2)
    assert usage(long, assistant("Ok"), HI, system="New") == (0, 0, 1003)
    assert usage(long, assistant("Ok"), HI, *[HI] * 21) == (0, 0, 1023)


def test_an_http_error_has_its_type_code_and_headers(simulated_model, create):
    error = HttpError(429, "Slow", error_code="ramp_limit_exceeded", headers={"retry-after": "3"})
    simulated_model.add(error)
    with pytest.raises(anthropic.RateLimitError) as caught:
        create(HI)
    assert (caught.value.type, caught.value.error_code) == ("rate_limit_error", error.error_code)
    assert caught.value.response.headers["retry-after"] == "3"


def test_an_error_event_comes_under_status_200(simulated_model, create):
    simulated_model.add(Reply("Half", StreamError()))
    with pytest.raises(anthropic.APIStatusError) as caught:
        create(HI)
    assert (caught.value.status_code, caught.value.type) == (200, "overloaded_error")


def test_an_early_end_is_clean_and_lacks_message_stop(simulated_model, events):
    simulated_model.add(Reply("Half", EndEarly(), " more"))
    assert list(events()) == ["message_start", "content_block_start", "text_delta"]


@pytest.mark.parametrize("reply", [Reply("Half", Drop()), Reply(before_headers=Drop())])
def test_a_drop_is_a_connection_error_and_no_hang_up(simulated_model, create, reply):
    simulated_model.add(reply)
    with pytest.raises(anthropic.APIConnectionError):
        create(HI)
    assert not simulated_model.requests[0].hung_up


def test_a_stall_pings_until_the_client_hangs_up(simulated_model, events):
    simulated_model.add(Reply(Stall(ping_every=0.001)))
    stream = events()
    assert [next(stream) for _ in range(3)] == ["message_start", "ping", "ping"]
    stream.close()
    simulated_model.requests[0].hung_up.wait()
    assert not simulated_model.requests[0].answered


PLACES = {
    "before the first block": (
        lambda gate: Reply(gate, "A"),
        "message_start",
        "content_block_start",
    ),
    "in text": (lambda gate: Reply("A", gate, "B"), "text_delta", "text_delta"),
    "after a block": (lambda gate: Reply(Text("A"), gate), "content_block_stop", "message_delta"),
    "in thinking": (lambda gate: Thinking("A", gate), "thinking_delta", "signature_delta"),
    "in a signature": (
        lambda gate: Thinking(in_signature=gate),
        "signature_delta",
        "content_block_stop",
    ),
    "in a call": (
        lambda gate: Call("add", {"a": 1}, in_input=gate),
        "input_json_delta",
        "input_json_delta",
    ),
}


@pytest.mark.parametrize(("reply", "before", "after"), PLACES.values(), ids=PLACES)
def test_a_gate_holds_the_stream_at_its_place(simulated_model, events, reply, before, after):
    gate = Gate(ping_every=0.001)
    simulated_model.add(reply(gate))
    stream = events()
    assert list(iter(stream.__next__, "ping"))[-1] == before
    assert gate.reached
    gate.release()
    rest = [event for event in stream if event != "ping"]
    assert (rest[0], rest[-1]) == (after, "message_stop")


async def test_async_tests_can_await_a_request_a_gate_and_a_hang_up(simulated_model):
    model, gate = simulated_model, Gate()
    model.add(Reply("Never", before_headers=gate))
    async with anthropic.AsyncAnthropic(base_url=model.url, api_key=model.api_key) as sdk:
        asking = asyncio.create_task(sdk.messages.create(**REQUEST, stream=True))
        request = await model.next_request()
        await gate.reached
        assert not asking.done() and not request.hung_up
        asking.cancel()
        await request.hung_up
    with pytest.raises(TimeoutError, match="model request 1"):
        await model.next_request().within(0)


def test_a_script_that_raises_fails_the_check(simulated_model, create):
    simulated_model.add(lambda request: request.tool_results[0].text)
    with pytest.raises(anthropic.BadRequestError, match="script raised"):
        create(HI)
    with pytest.raises(AssertionError, match="IndexError"):
        simulated_model.check()


def test_stopping_cuts_held_streams_and_the_port_can_open_again():
    with (
        SimulatedModel(Reply("Half", Stall()), "Back") as model,
        anthropic.Anthropic(base_url=model.url, api_key=model.api_key) as sdk,
    ):
        stream = sdk.messages.create(**REQUEST, stream=True)
        model.stop()
        with pytest.raises(anthropic.APIConnectionError):
            list(stream)
        model.start()
        assert sdk.messages.create(**REQUEST).content[0].text == "Back"
