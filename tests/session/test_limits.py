"""The default limits on sizes and counts, with the session service under a cap on memory."""

import resource

import psutil
import pytest

from tests.session.rig import CLIENT_TOOL, of_kind, reason, refused, statuses
from turnkeeper.testing import Call, Gate, Reply

MIB = 1024 * 1024


@pytest.fixture(autouse=True)
def memory_cap(pair):
    pid = pair.session.pid
    cap = psutil.Process(pid).memory_info().data + 400 * MIB
    resource.prlimit(pid, resource.RLIMIT_DATA, (cap, resource.RLIM_INFINITY))
    yield
    resource.prlimit(pid, resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)


def file(size, media_type="text/plain"):
    return {"media_type": media_type, "name": "file", "data": b"x" * size}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"session_id": ""}, "session_id is empty"),
        ({"session_id": "é" * 129}, "id_bytes"),
        ({"session_id": "a\0b"}, "control"),
        ({"request_id": "r" * 257}, "id_bytes"),
        ({"message": {"sender": "s" * 257}}, "id_bytes"),
        ({"message": {"sender": "a\nb"}}, "control"),
        ({"message": {"text": "é" * (MIB // 2 + 1)}}, "text_bytes"),
        ({"message": {"attachments": [file(20 * MIB)]}}, "message_bytes"),
        ({"message": {"attachments": [file(20 * MIB, "image/png")]}}, "message_bytes"),
        ({"message": {"attachments": [file(1)] * 101}}, "attachments"),
        ({"message": {"metadata": {"k": "v" * 70_000}}}, "metadata_bytes"),
        ({"message": {"reply_to": "nowhere"}}, "reply_to"),
        ({"options": {"system_prompt": "p" * (2 * MIB + 1)}}, "options_bytes"),
    ],
)
async def test_input_past_a_limit_is_refused_by_name(chat, fields, words):
    with refused("INVALID", words):
        await chat.send("hello", **fields)


async def test_input_at_the_limits_is_taken_and_ids_stay_text(chats):
    chat = chats("'; DROP TABLE events; -- ../%s 👩\u200d🚀".ljust(248, "x"))
    assert len(chat.id.encode()) == 256
    outcome = await chat.ask("x" * MIB, request_id="é" * 128, message={"sender": "s" * 256})
    assert (outcome.session_id, reason(outcome.ended)) == (chat.id, "COMPLETED")


async def test_a_text_file_larger_than_an_event_reaches_the_model_whole(chat, model):
    model.context_window = 2_000_000
    await chat.ask("hello", message={"attachments": [file(5 * MIB)]})

    (shown,) = of_kind(await chat.log(), "message_accepted")[0].message.attachments
    assert (shown.name, shown.data) == ("file", b"")
    assert "x" * (5 * MIB) in model.requests[0].transcript


async def test_a_text_file_larger_than_the_context_is_set_aside_alone(chat, model):
    model.context_window = 200_000
    await chat.ask("earlier")

    ended = (await chat.ask("hello", message={"attachments": [file(19 * MIB)]})).ended

    assert (reason(ended), len(model.take_rejections())) == ("COMPLETED", 1)
    assert "Set aside the attachments" in ended.detail
    assert {"earlier", "hello"} <= set(model.requests[-1].texts("user"))


async def test_a_message_past_the_hop_limit_is_refused(chat):
    await chat.ask("eighth", message={"caller": {"hops": 8}})
    with refused("TOO_MANY_HOPS"):
        await chat.send("ninth", message={"caller": {"hops": 9}})


@pytest.mark.parametrize(
    ("size", "count", "limit"), [(10, 1000, "waiting_messages"), (MIB - 100, 64, "waiting_bytes")]
)
async def test_a_full_queue_refuses_more_but_never_an_interrupt(chat, model, size, count, limit):
    model.add(lambda _: Reply(Gate()))
    await chat.send("first")
    for number in range(count):
        await chat.queue(f"{number:<{size}}")

    with refused("QUEUE_FULL", limit):
        await chat.steer("x" * size)

    assert len((await chat.get()).waiting) == count
    assert len((await chat.interrupt("instead")).dropped_message_ids) == count


async def test_a_huge_reply_fits_a_default_client_and_reaches_the_model_whole(chat, model):
    model.context_window = 10 * MIB
    text = "é" * 3 * MIB
    model.add(text)
    stream = chat.converse({"send": {"request_id": "first", "message": {"text": "first"}}})

    events = [response.event async for response in stream]

    assert "".join(delta.text for delta in of_kind(events, "text_delta")) == text
    assert "left out" in of_kind(await chat.log(), "assistant_message")[0].text[-100:]
    assert (await chat.ask("first")).ended.text.startswith("é" * MIB)
    await chat.ask("second")
    assert model.requests[1].texts("assistant") == [text]


async def test_large_calls_fit_a_default_client_and_one_too_large_to_show_fails(chat, model):
    model.context_window = 10 * MIB
    model.add(Reply(*(Call("pick", {"text": "x" * size * MIB}) for size in (2, 2, 5))))
    await chat.send("first", options=CLIENT_TOOL)

    waiting = await chat.until("tool_waiting", 2)

    assert len(waiting.call.input_json) > 2 * MIB
    assert len((await chat.get()).waiting_tools) == 2
    assert statuses(await chat.log()) == ["ERROR"]


async def test_results_are_capped_each_and_together(chat, model):
    model.add(Reply(*[Call("flood", {"size": 300_000})] * 20))
    await chat.ask("first")

    texts = [result.text for result in model.requests[1].tool_results]
    assert 99_000 < max(map(len, texts)) <= 100_000
    assert sum(map(len, texts)) <= 500_000
    assert all(text[0] + text[-1] == "<>" for text in texts)
