import json
import random

import pytest

from agent_service.history.record import Record
from agent_service.history.replies import fill_reply
from agent_service.model.faults import Cause, Fault
from agent_service.model.stream_parser import Completion, StreamParser
from turnkeeper.agent.v1.agent_service_pb2 import CallPlan, Reply
from turnkeeper.v1.message_pb2 import ToolCall

BIG = 123456789012345678901234567890


def start(index, kind, **fields):
    return {
        "type": "content_block_start",
        "index": index,
        "content_block": {"type": kind, **fields},
    }


def delta(index, kind, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}}


def stop(index):
    return {"type": "content_block_stop", "index": index}


def stream(*events, reason="end_turn", newline="\n", ascii_only=True):
    opening = {"id": "msg_1", "model": "m", "usage": {"input_tokens": 7, "output_tokens": 1}}
    usage = {"input_tokens": None, "output_tokens": 9}
    events = [
        {"type": "message_start", "message": opening},
        *events,
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]
    lines = (
        f"event: {e['type']}\ndata: {json.dumps(e, ensure_ascii=ascii_only)}\n\n" for e in events
    )
    return "".join(lines).replace("\n", newline).encode()


def text_block(*pieces):
    return [start(0, "text", text=""), *(delta(0, "text_delta", text=p) for p in pieces), stop(0)]


def parse(data, size=lambda: 1 << 30):
    parser, position, shown = StreamParser(), 0, ""
    while position < len(data):
        chunk = data[position : position + size()]
        position += len(chunk)
        parser.feed(chunk)
        shown += parser.take_deltas()[1]
    return parser.finish(), shown + parser.take_deltas()[1]


def reply_of(completion):
    reply = Reply()
    fill_reply(
        reply, completion, Record(), lambda n, i: CallPlan(call=ToolCall(name=n, input_json=i))
    )
    return reply


RICH = [
    start(0, "thinking", thinking="", signature=""),
    delta(0, "thinking_delta", thinking="Hm"),
    {"type": "ping"},
    delta(0, "signature_delta", signature="c2ln"),
    stop(0),
    {"type": "an_event_of_the_future"},
    start(1, "text", text=""),
    delta(1, "text_delta", text="Grüße 😀\n"),
    delta(1, "citations_delta", citation={"type": "char_location"}),
    delta(1, "text_delta", text="\ndata: {\u2028"),
    stop(1),
    start(2, "tool_use", id="toolu_1", name="add", input={}),
    delta(2, "input_json_delta", partial_json='{"a": '),
    delta(2, "input_json_delta", partial_json=f"{BIG}}}"),
    stop(2),
]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_reply_reads_the_same_however_it_is_chunked(newline):
    data = stream(*RICH, reason="tool_use", newline=newline, ascii_only=False)
    words = "Grüße 😀\n\ndata: {\u2028"
    for size in (1, 2, 3, 7, 100, len(data)):
        completion, shown = parse(data, lambda size=size: size)
        assert shown == words
        assert completion.usage == {"input_tokens": 7, "output_tokens": 9}
        assert completion.blocks == [
            {"type": "thinking", "thinking": "Hm", "signature": "c2ln"},
            {"type": "text", "text": words, "citations": [{"type": "char_location"}]},
            {"type": "tool_use", "id": "toolu_1", "name": "add", "input": f'{{"a": {BIG}}}'},
        ]


def test_a_stream_cut_anywhere_before_its_stop_is_a_fault():
    data = stream(*RICH, reason="tool_use")
    for end in range(0, len(data) - 2, 5):
        assert parse(data[:end])[0].cause == Cause.UNAVAILABLE


def test_a_stop_without_a_reason_is_a_fault():
    assert "stop reason" in parse(stream(*text_block("Hi"), reason=None))[0].words


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("overloaded_error", Cause.UNAVAILABLE), ("authentication_error", Cause.CREDENTIALS)],
)
def test_an_error_event_is_sorted_by_its_type(kind, cause):
    event = {"type": "error", "error": {"type": kind, "message": "No"}}
    assert parse(stream(*text_block("Hi"), event))[0].cause == cause


def test_surrogate_pairs_are_joined_across_deltas_and_lone_halves_replaced():
    data = stream(*text_block("a\ud83d", "\ude00b", "\udc00", "c\ud83d"))
    completion, shown = parse(data, lambda: 1)
    assert shown == completion.blocks[0]["text"] == "a😀b\ufffdc\ufffd"


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        (f'{{"n": {BIG}, "s": "\\ud83d"}}', f'{{"n": {BIG}, "s": "\ufffd"}}'),
        ('{"a": 1, "path": "/tm', None),
        ('{"a": NaN}', None),
        ("[1]", None),
        ('{"a": ' + "[" * 100_000, None),
    ],
    ids=["half a pair", "cut", "NaN", "no object", "deep"],
)
def test_tool_input_is_mended_or_never_run(sent, kept):
    events = start(0, "tool_use", id="t", name="f"), delta(0, "input_json_delta", partial_json=sent)
    (plan,) = reply_of(parse(stream(*events, stop(0), reason="tool_use"))[0]).calls
    assert (plan.call.input_json, bool(plan.error)) == (kept or "{}", kept is None)


def test_input_that_comes_whole_in_the_start_event_stays_exact():
    data = stream(start(0, "tool_use", id="t", name="f", input={"n": BIG}), stop(0))
    assert json.loads(parse(data)[0].blocks[0]["input"]) == {"n": BIG}


def test_overlapping_blocks_and_unsigned_thinking_as_llama_cpp_sends_them():
    data = stream(
        start(0, "thinking", thinking=""),
        delta(0, "thinking_delta", thinking="Hm"),
        start(1, "tool_use", id="jWXt", name="now"),
        delta(0, "signature_delta", signature=""),
        stop(0),
        stop(1),
        reason="tool_use",
    )
    reply = reply_of(parse(data)[0])
    assert reply.calls[0].call == ToolCall(name="now", input_json="{}")
    assert b"thinking" not in reply.opaque


def test_a_mebibyte_of_text_and_of_input_in_small_chunks():
    megabyte = "x" * 2**20
    pieces = (delta(1, "input_json_delta", partial_json="y" * 64) for _ in range(2**14))
    events = *text_block(megabyte), start(1, "tool_use", id="t", name="f"), *pieces, stop(1)
    completion, shown = parse(stream(*events), lambda: 64)
    assert shown == megabyte
    assert completion.blocks[1]["input"] == "y" * 2**20


def mutate(value, rng):
    if isinstance(value, dict) and value and rng.random() < 0.8:
        key = rng.choice(list(value))
        if rng.random() < 0.2:
            return {k: v for k, v in value.items() if k != key}
        return value | {key: mutate(value[key], rng)}
    return rng.choice(
        [None, -1, 1, BIG, 1.5, True, "", "\ud800", "text", [], [1], {}, {"a": "\udc00"}]
    )


def test_fuzzed_streams_give_a_storable_reply_or_a_fault():
    outcomes = {Completion: 0, Fault: 0}
    for seed in range(3000):
        rng = random.Random(seed)
        lines = stream(*RICH, reason="tool_use").split(b"\n")
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(1, len(lines), 3)
            line, kind = lines[index], rng.random()
            if kind < 0.7 and line.startswith(b'data: {"') and line.endswith(b"}"):
                try:
                    line = b"data: " + json.dumps(mutate(json.loads(line[6:]), rng)).encode()
                except ValueError:
                    continue
            elif kind < 0.85:
                cut = rng.randrange(len(line) + 1)
                line = line[:cut] + rng.randbytes(2).replace(b"\n", b"") + line[cut + 1 :]
            else:
                line = rng.choice(lines)
            lines[index] = line
        data = b"\n".join(lines)
        outcome, shown = parse(data, lambda rng=rng: rng.randint(1, 400))
        outcomes[type(outcome)] += 1
        assert (outcome, shown) == parse(data), seed
        if isinstance(outcome, Completion):
            assert reply_of(outcome).SerializeToString(), seed
        else:
            assert outcome.words.encode(), seed
    assert min(outcomes.values()) > 500
