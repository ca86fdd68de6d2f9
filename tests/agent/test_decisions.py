import json

import pytest

from agent_service.decisions import Decider
from agent_service.history import render
from agent_service.history.summary import INSTRUCTIONS
from agent_service.history.view import last_prompt
from agent_service.model.faults import Cause, Fault, api_fault
from tests.agent.conversation import (
    ADD,
    Conversation,
    blocks_of,
    call,
    error,
    pdf,
    png,
    text,
    thinking,
)
from turnkeeper.limits import Limits
from turnkeeper.v1.event_pb2 import (
    END_REASON_COMPLETED,
    END_REASON_FAILED,
    END_REASON_LIMIT,
    END_REASON_MODEL_REFUSED,
)
from turnkeeper.v1.message_pb2 import Attachment


def talked(turns=2, size=5, **options):
    talk = Conversation(**options)
    for number in range(turns):
        talk.say(f"Question {number} " + "q" * size)
        talk.answer(thinking(), text(f"Answer {number} " + "a" * size))
    return talk


def objects_to(word, fault=None):
    return lambda body: (fault or error("Invalid request")) if word in json.dumps(body) else None


def is_summary(body):
    return INSTRUCTIONS in body["messages"][0]["content"][0].get("text", "")


def waits_after(fault):
    talk = Conversation()
    decider = Decider(talk.prompt, talk.options, None, Limits(), jitter=lambda: 0)
    decider.next_request([])
    waits = []
    while not (decision := decider.decide(fault)).response.HasField("end"):
        assert decision.response.ready == (decision.wait == 0)
        waits.append(decision.wait)
    return waits


@pytest.mark.parametrize(
    ("fault", "waits"),
    [
        (error("Overloaded", 529), [0.5, 1, 2, 4, 8, 16, 32, 60]),
        (api_fault(502, "<html>"), [0.5, 1, 2, 4, 8, 16, 32, 60]),
        (api_fault(429, {}, retry_after=3), [3, 3, 3, 4, 8, 16, 32, 60]),
        (api_fault(429, {}, retry_after=10**9), [60] * 8),
        (Fault(Cause.CONNECTION, "reset"), [0, 1, 2, 4, 8, 16, 32, 60]),
        (Fault(Cause.STALL, "silence"), [0.5, 1]),
    ],
)
def test_passing_faults_back_off_and_then_end_the_turn(fault, waits):
    assert waits_after(fault) == waits


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        (error("invalid key", 401), "ANTHROPIC_API_KEY"),
        (error("no", 403), "Anthropic Console"),
        (error("pay", 402), "add credit"),
        (error("Your credit balance is too low"), "add credit"),
        (error("You have reached your specified API usage limits"), "Raise the limit"),
        (error("no", 429, details={"error_code": "enforced_spend_limit_reached"}), "Raise the"),
        (error("max_tokens: 32000 > 8192"), "max_tokens"),
    ],
)
def test_a_fault_of_the_account_ends_the_turn_at_once_and_leaves_history_alone(fault, remedy):
    talk = talked()
    talk.say("More")
    end = talk.answer(objection=lambda _: fault).end
    assert (end.reason, len(talk.requests), talk.edits) == (END_REASON_FAILED, 3, [])
    assert remedy in end.detail


@pytest.mark.parametrize(
    ("fault", "undone"),
    [
        (error("model: nope", 404), ["model"]),
        (error("system.0.text: not allowed"), ["instructions"]),
        (error("tools.0.custom.input_schema: invalid"), ["client_tools"]),
        (error("Something else"), ["instructions", "client_tools"]),
        (error("invalid key", 401), []),
    ],
)
def test_only_the_options_that_were_faulted_are_undone(fault, undone):
    talk = talked()
    talk.options.model, talk.options.instructions = "claude-opus-5-6", "Rhyme."
    talk.options.client_tools.tools.add(name="mine")
    talk.say("More")
    assert talk.answer(objection=lambda _: fault).end.rejected_options == undone
    assert not talk.edits


def test_cut_off_calls_never_run_and_the_third_cut_is_a_limit():
    talk = talked(0)
    talk.say("Write")
    cut = text("Here"), call(input_json='{"a": 1}'), call(input_json='{"path": "/tm')
    responses = [talk.answer(*cut, stop="max_tokens") for _ in range(3)]
    assert [response.end.reason for response in responses] == [0, 0, END_REASON_LIMIT]
    assert not any(response.reply.calls for response in responses)
    assert blocks_of(talk.requests[1])[-1] == ("user", text(render.CUT_OFF))
    talk.say("Less, then")
    assert not talk.answer(text("Here"), stop="max_tokens").HasField("end")
    assert not talk.rejections


def test_a_reply_that_fills_the_context_is_followed_by_a_summary_but_not_for_ever():
    talk = talked(4, size=500)
    talk.say("Write")
    ends = [talk.answer(text("Her"), stop="model_context_window_exceeded").end for _ in range(3)]
    assert [end.reason for end in ends] == [0, 0, END_REASON_LIMIT]
    assert talk.edits[0].summary == "The gist."


@pytest.mark.parametrize("stop", ["end_turn", "stop_sequence", "a_reason_of_the_future"])
def test_calls_run_only_when_the_model_stopped_for_them(stop):
    talk = talked(0)
    talk.say("Go")
    response = talk.answer(text("Done"), call(), stop=stop)
    assert (response.end.reason, len(response.reply.calls)) == (END_REASON_COMPLETED, 0)


def test_a_bad_signature_costs_the_earlier_thinking_once_and_nothing_else():
    talk = talked()
    talk.entries[1].opaque = talk.entries[1].opaque.replace(b'"signature":"', b'"signature":"AAAA')
    for _ in range(2):
        talk.say("More")
        talk.answer(thinking("new"), text("Fine"))
    assert (len(talk.rejections), talk.edits) == (1, [])
    assert [block["thinking"] for _, block in blocks_of(talk.requests[-1], "thinking")] == ["new"]


def test_an_attachment_that_the_error_names_is_set_aside_and_its_text_stays():
    talk = talked()
    seq = talk.say("Look", attachments=[Attachment(media_type="image/png", data=b"damaged")])
    talk.say("And this", attachments=[png()])
    assert talk.answer(text("Seen")).end.reason == END_REASON_COMPLETED
    assert [edit.set_aside_seqs for edit in talk.edits] == [[seq]]
    assert ("user", text("Look")) in blocks_of(talk.requests[-1])
    assert len(blocks_of(talk.requests[-1], "image")) == 1


def test_unnamed_content_is_set_aside_with_the_reply_that_proves_it_guilty():
    talk = talked()
    talk.say("Fetch")
    talk.answer(call())
    talk.finish_calls("poison")
    response = talk.answer(thinking(), text("Oh"), objection=objects_to("poison"))
    assert response.edit.edited.set_aside_seqs == [7]
    assert "tool result at event 7" in response.edit.detail
    talk.say("Next")
    assert len(blocks_of(talk.rendered(), "thinking")) == 1


def test_older_content_is_found_by_trying_ever_more():
    talk = talked(6)
    talk.say("More")
    response = talk.answer(text("Oh"), objection=objects_to("Answer 4"))
    assert response.edit.edited.set_aside_seqs == [10, 11, 12, 13]


def test_a_rejection_that_no_content_explains_leaves_history_alone():
    talk = talked()
    talk.say("More", attachments=[png()])
    end = talk.answer(objection=lambda _: error("Computer says no")).end
    assert (end.reason, talk.edits) == (END_REASON_FAILED, [])
    assert "Computer says no" in end.detail


def test_refusals_set_aside_the_unanswered_and_reach_further_back_if_they_go_on():
    talk = talked()
    for _ in range(3):
        talk.say("Bad")
        response = talk.answer(text("I ca"), call(), stop="refusal")
        assert response.end.reason == END_REASON_MODEL_REFUSED
        assert not response.HasField("reply")
    assert [edit.set_aside_seqs for edit in talk.edits] == [[5], [7], [1, 2, 3, 4, 9]]


@pytest.mark.parametrize("words", ["Invalid request", "messages.0.content.0: invalid"])
def test_a_summary_that_the_api_rejects_is_set_aside_like_any_content(words):
    talk = talked()
    seq = talk.append(edit={"summarized_through_seq": 2, "summary": "Poison"})
    talk.say("Go on")
    response = talk.answer(text("Yes"), objection=objects_to("Poison", error(words)))
    assert response.end.reason == END_REASON_COMPLETED
    assert seq in talk.edits[-1].set_aside_seqs


def test_the_notes_for_many_refused_messages_do_not_fill_the_context():
    talk = Conversation(context_window=700)
    for _ in range(100):
        talk.say("Bad")
    talk.answer(stop="refusal")
    talk.say("Good")
    assert talk.answer(text("Yes")).end.reason == END_REASON_COMPLETED


def test_refusals_that_go_on_reach_the_summary():
    talk = talked(1)
    talk.append(edit={"summarized_through_seq": 2, "summary": "Poison"})
    for _ in range(3):
        talk.say("Go on")
        talk.answer(stop="refusal")
    assert "Poison" not in json.dumps(talk.rendered())


def test_a_long_conversation_is_summarised_again_and_again_and_keeps_its_newest_turns():
    talk = talked(60, size=400, context_window=3000)
    assert len(talk.edits) >= 3
    assert all("too long" in words for words in talk.rejections)
    assert len(talk.rejections) == len(talk.edits)
    shown = json.dumps(talk.rendered())
    assert "The gist." in shown and "Answer 59" in shown and "Question 0" not in shown


def test_one_long_turn_is_summarised_between_whole_rounds():
    talk = talked(0, context_window=3000)
    talk.say("Work")
    for _ in range(30):
        assert talk.answer(thinking(), call("a"), call("b")).reply.calls
        talk.finish_calls("r" * 600)
    assert len(talk.edits) >= 2
    for edit in talk.edits:
        assert not talk.entries[edit.summarized_through_seq].HasField("result")
    assert all("too long" in words for words in talk.rejections)


def test_what_a_summary_replaced_need_not_be_loaded():
    talk = talked(20, size=400, context_window=3000)
    whole = talk.rendered()
    through = talk.edits[-1].summarized_through_seq
    talk.entries = [entry for entry in talk.entries if entry.place > through]
    assert talk.rendered() == whole
    assert last_prompt(talk.entries).tools == [ADD]


def test_a_result_larger_than_the_context_is_summarised_in_part():
    talk = talked(0, context_window=3000)
    talk.say("Work")
    talk.answer(call())
    talk.finish_calls("r" * 100_000)
    assert talk.answer(text("Done")).end.reason == END_REASON_COMPLETED
    assert [edit.summary for edit in talk.edits] == ["The gist."]


@pytest.mark.parametrize("fault", [error("prompt is too long"), error("No")])
def test_the_last_resort_needs_no_model(fault):
    talk = talked(20, size=400)
    talk.context_window = 3000
    talk.say("More")
    response = talk.answer(text("Fine"), objection=lambda body: is_summary(body) and fault)
    assert response.end.reason == END_REASON_COMPLETED
    assert "Question 0" in talk.edits[-1].summary


@pytest.mark.parametrize(
    "content", [{"words": "m" * 50_000}, {"words": "Read", "attachments": [pdf(20)]}]
)
def test_a_message_that_can_never_fit_is_set_aside_and_costs_no_history(content):
    talk = talked(context_window=3000)
    seq = talk.say(**content)
    assert "does not fit" in talk.answer(text("Too long")).edit.detail
    assert [(edit.set_aside_seqs, edit.summary) for edit in talk.edits] == [([seq], "")]


def test_a_system_prompt_that_can_never_fit_is_undone_and_costs_no_history():
    talk = talked(context_window=3000)
    talk.options.system_prompt = "s" * 50_000
    talk.say("More")
    end = talk.answer(text("Never")).end
    assert (end.rejected_options, talk.edits) == (["system_prompt"], [])


def test_an_overflow_that_nothing_cures_stops():
    talk = talked(20, size=400)
    talk.say("More")
    end = talk.answer(objection=lambda _: error("Request too large", 413)).end
    assert end.reason == END_REASON_FAILED
    assert not any(edit.set_aside_seqs for edit in talk.edits)
