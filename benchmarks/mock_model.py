"""A Messages API that costs next to nothing: it parses no JSON, and its replies are pre-encoded."""

import asyncio
import gc
import itertools
import json
import re
from functools import partial
from typing import Any, NamedTuple

import uvloop

from benchmarks import workloads
from benchmarks.workloads import CRAMPED_BYTES, MARK, PACE_SECONDS, WORKLOADS, Call, Paced

_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_LAST_CHUNK = b"0\r\n\r\n"
# Replaced in each reply, because the API's ids never repeat.
_SERIAL = b"#" * 12
_BY_NAME = {workload.name.encode(): workload for workload in WORKLOADS}
_PACE_MS = round(PACE_SECONDS * 1000)
_serials = itertools.count()


def _event(kind: str, **fields: Any) -> bytes:
    data = json.dumps({"type": kind, **fields}, separators=(",", ":"))
    return f"event: {kind}\ndata: {data}\n\n".encode()


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def _text_delta(text: str) -> bytes:
    return _event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})


def _opening() -> bytes:
    message: dict[str, Any] = {
        "id": f"msg_{_SERIAL.decode()}",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-5-6",
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": 10, "output_tokens": 1},
    }
    block = _event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    return _event("message_start", message=message) + block


def _closing(calls: tuple[Call, ...] = ()) -> bytes:
    events = [_event("content_block_stop", index=0)]
    for index, (name, pieces) in enumerate(calls, 1):
        call_id = f"toolu_{_SERIAL.decode()}_{index}"
        call = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        events.append(_event("content_block_start", index=index, content_block=call))
        for piece in pieces:
            delta = {"type": "input_json_delta", "partial_json": piece}
            events.append(_event("content_block_delta", index=index, delta=delta))
        events.append(_event("content_block_stop", index=index))
    ending = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    events.append(_event("message_delta", delta=ending, usage={"output_tokens": 200}))
    return b"".join([*events, _event("message_stop")])


def _whole_reply(deltas: tuple[str, ...], calls: tuple[Call, ...]) -> bytes:
    events = b"".join([_opening(), *map(_text_delta, deltas), _closing(calls)])
    return _HEAD + _chunk(events) + _LAST_CHUNK


def _numbered(reply: bytes) -> bytes:
    return reply.replace(_SERIAL, b"%012d" % next(_serials))


_UNPACED = {
    workload.name: [
        _whole_reply(deltas, workload.calls if number < len(workload.rounds) else ())
        for number, deltas in enumerate(workload.rounds, 1)
    ]
    for workload in WORKLOADS
    if not isinstance(workload, Paced)
}
_BLANK = "_" * workloads.STAMP_CHARS
_PACED_OPENING = _HEAD + _chunk(_opening())
_PACED_DELTA = _chunk(_text_delta(_BLANK)).replace(_BLANK.encode(), b"%b")
_PACED_CLOSING = _chunk(_closing()) + _LAST_CHUNK


class Stream(NamedTuple):
    transport: asyncio.Transport
    deltas: int
    began_ms: int


class Pacer:
    """Streams that begin in the same millisecond of the pace share a timer, which costs less."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._groups: dict[int, list[Stream]] = {}

    def add(self, transport: asyncio.Transport, deltas: int) -> None:
        now = round(self._loop.time() * 1000)
        if now % _PACE_MS not in self._groups:
            self._groups[now % _PACE_MS] = []
            self._wake_after(now)
        self._groups[now % _PACE_MS].append(Stream(transport, deltas, now))

    def _wake_after(self, now: int) -> None:
        self._loop.call_at((now + _PACE_MS) / 1000, self._tick, now + _PACE_MS)

    def _tick(self, now: int) -> None:
        going = []
        for stream in self._groups.pop(now % _PACE_MS):
            transport, deltas, began = stream
            index = (now - began) // _PACE_MS
            if transport.is_closing():
                continue
            if index == deltas:
                transport.write(_PACED_CLOSING)
                continue
            if index > 0:
                transport.write(_PACED_DELTA % workloads.stamp(index))
            going.append(stream)
        if going:
            self._groups[now % _PACE_MS] = going
            self._wake_after(now)


class Connection(asyncio.Protocol):
    def __init__(self, pacer: Pacer) -> None:
        self._pacer = pacer
        self._received = bytearray()

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport

    def data_received(self, data: bytes) -> None:
        received = self._received
        received += data
        head_end = received.find(b"\r\n\r\n")
        if head_end < 0:
            return
        length = _LENGTH.search(received, 0, head_end + 2)
        if not length:
            self._refuse("a request needs a content-length")
        elif len(received) >= head_end + 4 + int(length[1]):
            self._received = bytearray()
            self._answer(received)

    def _answer(self, request: bytearray) -> None:
        at = request.rfind(MARK.encode()) + len(MARK)
        workload = _BY_NAME.get(bytes(request[at : request.find(b" ", at)]))
        if workload is None and workloads.UNMARKED.encode() in request:
            workload = workloads.HELLO
        history_bytes = workloads.HISTORY_MESSAGES * workloads.MESSAGE_BYTES
        if workload is None:
            self._refuse("the request names no workload")
        elif workload is workloads.ENDLESS:
            self._transport.write(_numbered(_PACED_OPENING) + _PACED_DELTA % workloads.stamp(0))
        elif isinstance(workload, Paced):
            self._transport.write(_numbered(_PACED_OPENING) + _PACED_DELTA % workloads.stamp(0))
            self._pacer.add(self._transport, workload.deltas)
        elif workload is workloads.LONG and len(request) < history_bytes:
            self._refuse("the long history is missing")
        elif workload is workloads.CRAMPED and len(request) > CRAMPED_BYTES:
            self._refuse(f"prompt is too long: {len(request)} tokens > {CRAMPED_BYTES} maximum")
        elif (result := request.find(b'"tool_result"', at)) < 0:
            self._transport.write(_numbered(_UNPACED[workload.name][0]))
        elif request.count(workload.result.encode(), result) < len(workload.calls):
            self._refuse("the tool's result is wrong")
        else:
            self._transport.write(_numbered(_UNPACED[workload.name][1]))

    def _refuse(self, why: str) -> None:
        body = json.dumps(
            {"type": "error", "error": {"type": "invalid_request_error", "message": why}}
        )
        head = "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close"
        self._transport.write(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
        self._transport.close()


async def main() -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(partial(Connection, Pacer()), "127.0.0.1", 0, backlog=4096)
    gc.freeze()
    print(f"listening on 127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
