"""The model misbehaves, through both services."""

import pytest

from agent_service.history import render
from turnkeeper import Client
from turnkeeper.testing import (
    Call,
    Drop,
    EndEarly,
    Gate,
    HttpError,
    Reply,
    Stall,
    StreamError,
    Text,
    Thinking,
)
from turnkeeper.v1.event_pb2 import (
    END_REASON_COMPLETED,
    END_REASON_FAILED,
    END_REASON_LIMIT,
    END_REASON_MODEL_REFUSED,
)


@pytest.fixture(scope="module")
def turnkeeper_config():
    return """
        [agents.default]
        thinking_display = "summarized"
        effort = "low"
        [limits]
        model_retries = 2
        model_backoff_seconds = 0.01
        model_silence_seconds = 1.5
        model_stall_seconds = 2
    """


@pytest.fixture
async def client(turnkeeper_pair):
    async with Client(turnkeeper_pair.address) as client:
        yield client


@pytest.fixture
def model(simulated_model):
    return simulated_model


@pytest.fixture
def turn(client, session_id):
    """Runs a turn, and gives its ending and its events by kind."""

    async def run(text, **fields):
        kinds = {}
        async for event in client.stream(session_id, text, **fields):
            kind = event.WhichOneof("kind")
            kinds.setdefault(kind, []).append(getattr(event, kind))
        return kinds["turn_ended"][0], kinds

    return run


async def test_thinking_and_text_stream_and_the_second_turn_reads_the_cache(model, turn):
    model.add(Reply(Thinking("Let me see."), Stall(0.1), "Hello", pace=0.01))
    ended, kinds = await turn("word " * 5000)
    assert "".join(delta.text for delta in kinds["thinking_delta"]) == "Let me see."
    assert (ended.text, ended.usage.cache_read_tokens) == ("Hello", 0)

    ended, _ = await turn("Again")
    assert ended.usage.cache_read_tokens > 5000
    assert model.requests[1].blocks("thinking")
    assert model.requests[1].body["output_config"] == {"effort": "low"}


@pytest.mark.parametrize(
    "fault",
    [
        HttpError(429, headers={"retry-after": "86400"}),
        HttpError(529),
        Reply("Void", StreamError()),
        Reply("Void", EndEarly()),
        Reply("Void", Drop()),
        Reply(Call("write", {"a": 1}, in_input=EndEarly())),
        Reply("Void", stop_reason="schema_enforcement_failed"),
        Reply("Void", Stall()),
        Reply("Void", Stall(ping_every=0.1)),
    ],
    ids=[
        "429",
        "529",
        "error event",
        "early end",
        "drop",
        "cut input",
        "schema",
        "silence",
        "pings",
    ],
)
async def test_a_failed_request_is_visibly_retried_and_leaves_no_trace(model, turn, fault):
    model.add(fault, "Fine.")
    ended, kinds = await turn("Hi")
    assert (ended.reason, len(kinds["retrying"])) == (END_REASON_COMPLETED, 1)
    assert [message.text for message in kinds["assistant_message"]] == ["Fine."]
    assert model.requests[1].body == model.requests[0].body


async def test_pings_through_long_thinking_are_not_silence(model, turn):
    long_pause = Stall(0.9, ping_every=0.1)
    model.add(Reply(Thinking("a", long_pause, "b", long_pause, "c", long_pause), "Done."))
    ended, kinds = await turn("Think")
    assert (ended.text, "retrying" in kinds) == ("Done.", False)


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        ([HttpError(529)] * 3, "again later"),
        ([HttpError(401)], "ANTHROPIC_API_KEY"),
        ([HttpError(429, error_code="enforced_spend_limit_reached")], "Raise the limit"),
    ],
)
async def test_a_failed_turn_says_what_to_do_and_the_session_goes_on(model, turn, faults, words):
    model.add(*faults, "Fine.")
    ended, _ = await turn("First")
    assert ended.reason == END_REASON_FAILED
    assert words in ended.detail
    assert (await turn("Second"))[0].text == "Fine."
    assert model.requests[-1].texts("user") == ["First", "Second"]


async def test_a_model_name_that_the_api_faults_is_undone(model, turn):
    ended, _ = await turn("Hi", model="claude-nope")
    assert ended.reason == END_REASON_FAILED
    assert [rejection.status for rejection in model.take_rejections()] == [404]
    assert (await turn("Again"))[0].reason == END_REASON_COMPLETED


async def test_a_model_that_is_cut_off_again_and_again_reaches_a_limit(model, turn):
    model.add(lambda _: Reply("So", Call("write", '{"path": "/tm'), stop_reason="max_tokens"))
    ended, kinds = await turn("Write")
    assert (ended.reason, len(model.requests)) == (END_REASON_LIMIT, 3)
    assert "tool_finished" not in kinds


async def test_a_reply_without_content_ends_the_turn_and_is_never_sent_back(model, turn):
    model.add(Reply(), "Fine.")
    ended, _ = await turn("First")
    assert (ended.reason, ended.text) == (END_REASON_COMPLETED, "")
    assert (await turn("Second"))[0].text == "Fine."
    assert [message["role"] for message in model.requests[1].messages] == ["user"]


async def test_a_paused_reply_is_sent_back_as_it_is(model, turn):
    model.add(Reply("So far", stop_reason="pause_turn"), "Done.", "Next.")
    assert (await turn("Go"))[0].text == "Done."
    assert model.requests[1].messages[-1]["role"] == "assistant"
    assert (await turn("On"))[0].text == "Next."


async def test_a_refused_message_is_set_aside_and_the_session_goes_on(model, turn):
    model.add(Reply("I", stop_reason="refusal", stop_details={"explanation": "Policy."}), "Fine.")
    ended, kinds = await turn("Something bad")
    assert (ended.reason, len(kinds["history_edited"])) == (END_REASON_MODEL_REFUSED, 1)
    assert "Policy." in ended.detail and "Set aside" in ended.detail
    assert (await turn("Something good"))[0].text == "Fine."
    assert "bad" not in model.requests[1].transcript


async def test_rejected_content_is_set_aside_for_good_and_the_sender_is_told(model, turn):
    model.add(lambda request: HttpError(400, "No") if "poison" in request.transcript else "Fine.")
    await turn("Harmless")
    ended, _ = await turn("poison")
    assert ended.reason == END_REASON_COMPLETED
    assert "Set aside the message" in ended.detail
    _, kinds = await turn("Next")
    assert "retrying" not in kinds
    assert model.requests[-1].texts("user") == ["Harmless", render.SET_ASIDE, "Next"]


async def test_a_full_context_is_summarised_unseen_and_the_session_goes_on(model, turn):
    model.context_window, model.thinks = 2000, True
    model.add(lambda request: "The gist." if "<transcript>" in request.transcript else "Noted.")
    summaries = 0
    for number in range(20):
        ended, kinds = await turn(f"Fact {number} " + "word " * 200)
        assert "".join(delta.text for delta in kinds["text_delta"]) == ended.text == "Noted."
        summaries += len(kinds.get("history_edited", ()))
    assert len(model.take_rejections()) == summaries >= 2
    assert "The gist." in model.requests[-1].transcript


async def test_changing_the_system_prompt_after_thinking_is_accepted(model, turn):
    model.thinks = True
    await turn("One")
    await turn("Two", system_prompt="Be brief.")
    await turn("Three")
    assert [len(request.blocks("thinking")) for request in model.requests] == [0, 0, 1]


@pytest.mark.parametrize(
    "reply",
    [
        lambda gate: Reply("Hi", before_headers=gate),
        lambda gate: Reply(gate, "Hi"),
        lambda gate: Reply(Thinking("Let me", gate, " see"), "Hi"),
        lambda gate: Reply(Thinking("Hm", in_signature=gate), "Hi"),
        lambda gate: Reply(Thinking("Hm"), Text("Half"), gate),
        lambda gate: Reply(Call("write", {"path": "a.txt"}, in_input=gate)),
    ],
    ids=["headers", "first block", "thinking", "signature", "text", "tool input"],
)
async def test_an_interrupt_anywhere_hangs_up_and_leaves_a_valid_history(
    model, client, session_id, reply
):
    gate = Gate()
    model.add(reply(gate), "Fine.")
    await client.send(session_id, "One")
    await gate.reached
    events = [event async for event in client.follow(await client.interrupt(session_id, "Two"))]
    assert events[-1].turn_ended.text == "Fine."
    await model.requests[0].hung_up
    assert not model.requests[1].blocks("tool_use") + model.requests[1].blocks("thinking")


async def test_a_mebibyte_reply_arrives_whole_and_keeps_content_out_of_the_log(
    model, turn, turnkeeper_pair
):
    model.add(HttpError(500, "secretword"), Reply(*["secretword 678é\n"] * 2**12, "x" * 2**20))
    ended, kinds = await turn("secretword")
    assert len(ended.text) == 2**16 + 2**20
    assert "".join(delta.text for delta in kinds["text_delta"]) == ended.text
    assert "secretword" not in turnkeeper_pair.log
