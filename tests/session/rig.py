"""A client on the bare stubs, and the other end of the tools in held_tools.py."""

import asyncio
import contextlib
import uuid
from collections import Counter, defaultdict
from pathlib import Path

import grpc
import pytest

from turnkeeper.testing import Call, Pair
from turnkeeper.transport import open_channel
from turnkeeper.v1 import event_pb2, session_pb2
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.session_service_pb2_grpc import SessionServiceStub

TOOLS = [
    f"held_tools:{name}"
    for name in ("work", "look", "risky", "job", "quick_job", "stubborn", "flood")
]
AGENTS = f"""
[agents.default]
tools = {TOOLS}
delegates = ["helper"]

[agents.helper]
system = "You are the helper."
tools = {TOOLS}
delegates = ["helper"]

[agents.trusting]
system = "You are trusting."
allow_auto = true
when_busy = "steer"
tools = {TOOLS}
delegates = ["helper"]
"""
CLIENT_TOOL = {"client_tools": {"tools": [{"name": "pick", "description": "Picks."}]}}


def new_store():
    """None is a new SQLite file. --on-postgres replaces this function."""


def new_pair(store=None, config="", env=None):
    store = store or new_store()
    tools = Path(__file__).with_name("held_tools.py")
    return Pair(config=AGENTS + config, files={tools.name: tools.read_text()}, store=store, env=env)


def name_of(enum, value):
    """IDLE for SESSION_STATE_IDLE, and so on."""
    return enum.Name(value).removeprefix(enum.Name(0).removesuffix("UNSPECIFIED"))


def kind(event):
    return event.WhichOneof("kind")


def of_kind(events, wanted):
    return [getattr(event, wanted) for event in events if kind(event) == wanted]


def reason(ended):
    return name_of(event_pb2.EndReason, ended.reason)


def statuses(events):
    return [name_of(event_pb2.ToolStatus, each.status) for each in of_kind(events, "tool_finished")]


def turns(events):
    """Each turn's messages. Fails if turns overlap, or the log has a gap."""
    assert [event.seq for event in events] == list(range(events[0].seq, events[-1].seq + 1))
    edges = [(kind(e), e.turn) for e in events if kind(e) in ("turn_started", "turn_ended")]
    count = len(edges) // 2
    assert edges == [(k, n + 1) for n in range(count) for k in ("turn_started", "turn_ended")]
    return [list(ended.message_ids) for ended in of_kind(events, "turn_ended")]


@contextlib.contextmanager
def refused(why, match=None):
    with pytest.raises(grpc.aio.AioRpcError, match=match) as caught:
        yield caught
    assert caught.value.trailing_metadata().get("turnkeeper-reason") == why


class Chat:
    """One session. A message's request id is its text, unless another is given."""

    def __init__(self, address, session_id=None):
        self.address = address
        self.id = session_id or f"s-{uuid.uuid4().hex[:12]}"
        # As small a limit on what it receives as any default client's.
        self.channel = open_channel(
            address, extra_options=[("grpc.max_receive_message_length", 4 << 20)]
        )
        self.stub = SessionServiceStub(self.channel)

    async def call(self, method, **fields):
        request = getattr(api, f"{method}Request")(**{"session_id": self.id, **fields})
        return await getattr(self.stub, method)(request, wait_for_ready=True, timeout=60)

    async def _say(self, method, text, message=None, **fields):
        message = {"text": text, **(message or {})}
        return await self.call(method, **{"request_id": text[:60], "message": message, **fields})

    async def send(self, text, **fields):
        return (await self._say("Send", text, **fields)).receipt

    async def ask(self, text, **fields):
        return (await self._say("Ask", text, **fields)).outcome

    async def queue(self, text, **fields):
        return (await self._say("Queue", text, **fields)).receipt

    async def steer(self, text, **fields):
        return (await self._say("Steer", text, **fields)).receipt

    async def interrupt(self, text=None, **fields):
        if text is None:
            return (await self.call("Interrupt", **fields)).receipt
        return (await self._say("Interrupt", text, **fields)).receipt

    async def stop(self, **fields):
        return (await self.call("Stop", **fields)).receipt

    async def resolve(self, waiting, **fields):
        return (await self.call("ResolveTool", call_id=waiting.call.call_id, **fields)).receipt

    async def get(self):
        return (await self.call("GetSession")).session

    async def state(self):
        return name_of(session_pb2.SessionState, (await self.get()).state)

    async def log(self):
        events, more = [], True
        while more:
            page = await self.call("ListEvents", after_seq=events[-1].seq if events else 0)
            events += page.events
            more = page.has_more
        return events

    def watch(self, after_seq=0):
        request = api.WatchRequest(session_id=self.id, after_seq=after_seq)
        return self.stub.Watch(request, wait_for_ready=True, timeout=60)

    async def until(self, wanted, count=1):
        """The count-th event of that kind: from the log's start, or live from now on."""
        call = self.watch()
        try:
            async for response in call:
                count -= kind(response.event) == wanted
                if not count:
                    return getattr(response.event, wanted)
        finally:
            call.cancel()
        raise AssertionError("the stream ended")

    def converse(self, *commands, after_seq=None):
        """Attach, send the commands, and half-close."""
        attach = {"attach": {"session_id": self.id, "after_seq": after_seq}}
        requests = [api.ConverseRequest(**command) for command in (attach, *commands)]
        return self.stub.Converse(iter(requests), wait_for_ready=True, timeout=60)

    async def settled(self):
        """The log, once no turn is under way."""
        async for _ in self.converse():
            pass
        return await self.log()


class Run:
    def __init__(self, reader, writer):
        self._reader, self._writer = reader, writer

    def finish(self, result="done"):
        self._writer.write(f"{result}\n".encode())

    async def ended(self):
        with contextlib.suppress(ConnectionError):
            await self._reader.read()


class Tools:
    def __init__(self):
        self.starts = Counter()
        self.writers = []
        self._runs = defaultdict(asyncio.Queue)
        self.port = 0

    def call(self, tool, name="it"):
        return Call(tool, {"port": self.port, "name": name})

    async def started(self, name="it"):
        return await asyncio.wait_for(self._runs[name].get(), 60)

    async def connected(self, reader, writer):
        self.writers.append(writer)
        name = (await reader.readline()).decode().strip()
        self.starts[name] += 1
        self._runs[name].put_nowait(Run(reader, writer))
