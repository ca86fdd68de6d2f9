"""Session options: when they apply, and when they go away."""

import pytest

from tests.session.rig import CLIENT_TOOL, of_kind, reason, refused
from turnkeeper.testing import Gate, Reply


async def test_options_apply_from_their_own_turn_and_stay_until_emptied(chat, model):
    gate = Gate()
    model.add(Reply(gate, "One."))
    await chat.send("first", options={"agent": "helper"})
    options = {"model": "claude-haiku-5-5", "system_prompt": "Be terse.", "instructions": "Rhyme."}
    await chat.send("second", options=options)
    gate.release()
    await chat.ask("third")
    await chat.ask("fourth", options={"model": "", "system_prompt": ""})

    seen = [(request.model, request.system.split()) for request in model.requests]
    assert seen == [
        ("claude-sonnet-5-6", ["You", "are", "the", "helper."]),
        ("claude-haiku-5-5", ["Be", "terse.", "Rhyme."]),
        ("claude-haiku-5-5", ["Be", "terse.", "Rhyme."]),
        ("claude-sonnet-5-6", ["You", "are", "the", "helper.", "Rhyme."]),
    ]
    started = of_kind(await chat.log(), "turn_started")
    assert [each.HasField("options") for each in started] == [True, True, False, True]
    assert (await chat.get()).agent == "helper"


async def test_options_vanish_with_a_dropped_message(chat, model):
    model.add(Reply(Gate()))
    await chat.send("first")
    await model.request(0)
    await chat.send("dropped", options={"instructions": "Rhyme."})
    await chat.interrupt("instead")
    await chat.settled()
    assert "Rhyme" not in model.requests[-1].system


async def test_a_model_that_the_api_faults_is_undone_even_after_an_interrupt(chat, model):
    await chat.ask("first", options={"model": "claude-haiku-5-5"})
    bad = {"model": "no-such-model", "tool_mode": "TOOL_MODE_READ_ONLY"}
    await chat.send("second", options=bad)
    await chat.interrupt("third")
    await chat.settled()

    assert reason((await chat.ask("fourth")).ended) == "COMPLETED"
    assert model.requests[-1].model == "claude-haiku-5-5"
    assert model.take_rejections()


def client_tools(*tools):
    return {"client_tools": {"tools": tools}}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"agent": "nobody"}, "no agent 'nobody'"),
        ({"tool_mode": "TOOL_MODE_AUTO"}, "allow_auto"),
        ({"tool_mode": 9}, "tool_mode"),
        (client_tools({"name": "has space"}), "has space"),
        (client_tools({"name": "work"}), "has a tool 'work'"),
        (client_tools({"name": "ask_agent"}), "ask_agent"),
        (client_tools({"name": "a"}, {"name": "a"}), "Two client tools"),
        (client_tools({"name": "a", "input_schema_json": "{"}), "schema"),
        (client_tools({"name": "a", "input_schema_json": '{"type": "string"}'}), "object"),
    ],
)
async def test_bad_options_are_refused_and_create_no_session(chat, options, words):
    with refused("INVALID", words):
        await chat.send("hello", options=options)
    with refused("NOT_FOUND"):
        await chat.get()


async def test_auto_cannot_be_carried_to_an_agent_that_forbids_it(chat):
    await chat.ask("first", options={"agent": "trusting", "tool_mode": "TOOL_MODE_AUTO"})
    with refused("INVALID", "allow_auto"):
        await chat.send("second", options={"agent": "default"})


async def test_adding_a_tool_leaves_earlier_thinking_out_for_good(chat, model):
    model.thinks = True
    await chat.ask("first")
    await chat.ask("second", options=CLIENT_TOOL)
    await chat.ask("third", options=client_tools())
    await chat.ask("fourth")
    assert [len(request.blocks("thinking")) for request in model.requests] == [0, 0, 0, 1]
