import pytest

from tests.testing.bodies import HI, assistant, cached, result, tool, user
from turnkeeper.testing import Call, RedactedThinking, Reply, Thinking

ELSEWHERE = "bound to a different conversation"
SHOWN = {"type": "adaptive", "display": "summarized"}


@pytest.fixture
def converse(simulated_model, create):
    """Holds a conversation of these replies, and gives it, ready for one more."""

    def converse(*replies, history=(HI,), **fields):
        history = list(history)
        for reply in replies:
            simulated_model.add(reply)
            blocks = [b.to_dict() for b in create(*history, **fields).content]
            results = [result(b["id"], content="3") for b in blocks if b["type"] == "tool_use"]
            history += [assistant(*blocks), user(*results or ["More"])]
        return history

    return converse


def thoughtful(count):
    return [Reply(Thinking(f"Thought {n}"), f"Answer {n}") for n in range(count)]


def without_thinking(history, *replies):
    return [
        assistant(*message["content"][1:]) if index % 2 and index // 2 in replies else message
        for index, message in enumerate(history)
    ]


def test_thinking_has_only_its_signature_unless_display_is_asked_for(converse):
    hidden = converse(*thoughtful(1))[1]["content"][0]
    shown = converse(*thoughtful(1), thinking=SHOWN)[1]["content"][0]
    assert (hidden["thinking"], shown["thinking"]) == ("", "Thought 0")
    assert hidden["signature"] and shown["signature"]


def test_a_changed_prompt_tool_or_earlier_block_unbinds_thinking(converse, create, rejected):
    fields = {"system": "Be kind", "tools": [tool(description="Adds")]}
    history = converse(Call("add", {"a": 2**70}), *thoughtful(1), **fields)
    assert create(*history, **fields).content
    assert ELSEWHERE in rejected(*history, **{**fields, "system": "Be curt"})
    assert ELSEWHERE in rejected(*history, **{**fields, "tools": [tool(description="Sums")]})
    assert ELSEWHERE in rejected(user("Hello"), *history[1:], **fields)
    history[2]["content"][0]["content"] = "4"
    assert ELSEWHERE in rejected(*history, **fields)


def test_form_cache_markers_and_other_parameters_do_not_unbind_thinking(converse, create):
    history = converse(*thoughtful(2), system="Be kind", tools=[tool()])
    reordered = dict(reversed(tool().items()))
    assert create(
        {"role": "user", "content": "Hi"},
        *history[1:],
        system=[cached("Be kind")],
        tools=[reordered, tool("later", defer_loading=True)],
        model="claude-opus-5-6",
        tool_choice={"type": "none"},
    ).content


@pytest.mark.parametrize("left_out", [(0,), (0, 1), (2,), (0, 2), (0, 1, 2)])
def test_the_oldest_the_newest_or_all_thinking_may_be_left_out(converse, create, left_out):
    assert create(*without_thinking(converse(*thoughtful(3)), *left_out)).content


def test_a_gap_in_the_thinking_is_rejected(converse, rejected):
    assert ELSEWHERE in rejected(*without_thinking(converse(*thoughtful(3)), 1))


def test_thinking_that_was_left_out_cannot_be_put_back(converse, rejected):
    original = converse(*thoughtful(1))
    later = converse(*thoughtful(1), history=without_thinking(original, 0))
    assert ELSEWHERE in rejected(*original, *later[3:])


@pytest.mark.parametrize("kept", [(0, 2), (1, 2), (1, 0, 2)])
def test_adjacent_thinking_stays_together_and_in_order(converse, create, rejected, kept):
    history = converse(Reply(Thinking("One"), RedactedThinking(), "Answer"), "Plain")
    assert create(*history).content
    history[1] = assistant(*(history[1]["content"][index] for index in kept))
    assert "cannot be modified" in rejected(*history[:3])
    assert ELSEWHERE in rejected(*history)


def test_the_latest_thinking_cannot_be_edited_or_filtered(converse, rejected):
    first, reply, last = converse(Reply(Thinking("One"), "A", Thinking("Two"), "B"), thinking=SHOWN)
    one, *rest = reply["content"]
    assert "cannot be modified" in rejected(first, assistant(*rest), last)
    assert "cannot be modified" in rejected(first, assistant(one | {"thinking": "1"}, *rest), last)


@pytest.mark.parametrize("damage", [lambda s: s[:20], lambda s: "", lambda s: "é" + s[1:]])
def test_a_corrupt_signature_is_an_error_of_its_own(converse, rejected, damage):
    history = converse(*thoughtful(1))
    block = history[1]["content"][0]
    block["signature"] = damage(block["signature"])
    assert rejected(*history) == "messages.1.content.0: Invalid `signature` in `thinking` block"


def test_older_models_and_the_binding_beta_let_unbound_thinking_pass(converse, create, rejected):
    history = converse(*thoughtful(1))
    dropping = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    beta = "thinking-binding-controls-2026-08-01"
    assert create(*history, system="New", model="claude-opus-5").content
    assert create(*history, system="New", thinking=dropping, betas=beta).content
    assert beta in rejected(*history, system="New", thinking=dropping)
