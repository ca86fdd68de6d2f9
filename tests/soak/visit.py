"""One session's life under load: two senders, a subscriber that answers calls, and the end."""

import asyncio
import itertools
from contextlib import suppress

from tests.soak.audit import own_events
from tests.soak.balancer import Refused
from turnkeeper.v1 import session_pb2
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.message_pb2 import ToolOutput, UserMessage

COMMANDS = {"send": 6, "ask": 2, "queue": 2, "steer": 3, "interrupt": 2, "withdraw": 1, "stop": 0.4}
COMMANDS_PER_SENDER = 5
# Long enough for the faults that come meanwhile.
PATIENCE_SECONDS = 180
AT_REST = (session_pb2.SESSION_STATE_IDLE, session_pb2.SESSION_STATE_STOPPED)
_serials = itertools.count()


class Visit:
    def __init__(self, id, balancer, evidence, random, is_over):
        self._id, self._balancer, self._evidence, self._random = id, balancer, evidence, random
        self._file = evidence.sessions[id]
        self._file.watched = []
        self._errands = set()
        self._is_over = is_over

    async def run(self, source=None):
        """Begins as a fork of the source, if there is one. Says whether the session is left."""
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._live(source)
        except TimeoutError:
            self._evidence.stuck.append(f"{self._id} did not settle in {PATIENCE_SECONDS} s")
            return False
        if self._random.random() < 0.15:
            await self._delete()
        return not self._file.is_deleted

    async def _live(self, source):
        if source is not None:
            fork = api.ForkSessionRequest(session_id=source, turn=1, new_session_id=self._id)
            self._file.copied_through = (await self._balancer.call(fork)).session.last_seq
            self._evidence.commands["ForkSession"] += 1
        async with asyncio.TaskGroup() as self._group:
            watching = self._group.create_task(self._balancer.repeat(self._watch))
            mode = self._random.choice([0, 0, 0, *session_pb2.ToolMode.values()])
            options = {"tool_mode": mode, "client_tools": {"tools": [{"name": "locate"}]}}
            await self._command(api.SendRequest(message=self._message("ann"), options=options))
            await asyncio.gather(self._talk("ann"), self._talk("bo"))
            await self._collect(self._id, AT_REST)
            while len(self._file.watched) < len(self._file.log) or self._errands:
                await asyncio.sleep(0.05)
            watching.cancel()

    async def _talk(self, sender):
        for name in self._random.choices(list(COMMANDS), COMMANDS.values(), k=COMMANDS_PER_SENDER):
            if self._is_over():
                return
            await asyncio.sleep(self._random.uniform(0, 1.2))
            request = self._request(name, self._message(sender))
            if await self._command(request) and name == "ask":
                self._errand(self._ask(api.AskRequest.FromString(request.SerializeToString())))

    def _request(self, name, message):
        pick = self._random.choice
        if name in ("send", "ask"):
            return api.SendRequest(message=message, when_busy=pick(api.WhenBusy.values()))
        if name == "interrupt":
            policy = pick(api.QueuePolicy.values())
            return api.InterruptRequest(message=pick([message, None]), queue_policy=policy)
        if name == "withdraw":
            return api.WithdrawRequest(message_id=self._file.receipts[-1].request_id)
        if name == "stop":
            return api.StopRequest()
        return (api.QueueRequest if name == "queue" else api.SteerRequest)(message=message)

    def _message(self, sender):
        route = self._random.choice(["hook", "", "", ""])
        return UserMessage(text=f"<m{next(_serials)}> Go on.", sender=sender, reply_to=route)

    async def _command(self, request):
        """Says whether it was obeyed. One in five is then sent again."""
        request.session_id, request.request_id = self._id, f"r{next(_serials)}"
        for _ in range(self._random.choice([1, 1, 1, 1, 2])):
            try:
                if self._random.random() < 0.2:
                    receipt = await self._balancer.converse(request)
                else:
                    receipt = (await self._balancer.call(request)).receipt
            except Refused:
                return False
            self._file.receipts.append(receipt)
            self._evidence.commands[request.DESCRIPTOR.name.removesuffix("Request")] += 1
        return True

    async def _ask(self, request):
        self._file.outcomes.append((await self._balancer.call(request)).outcome)
        self._evidence.commands["Ask"] += 1

    async def _watch(self, stub):
        watched = self._file.watched
        self._evidence.resubscriptions += bool(watched)
        after_seq = watched[-1].seq if watched else 0
        async for response in stub.Watch(
            api.WatchRequest(session_id=self._id, after_seq=after_seq)
        ):
            event = response.event
            if event.seq:
                watched.append(event)
            if event.HasField("tool_waiting") and event.seq > self._file.copied_through:
                self._errand(self._resolve(event.tool_waiting))

    async def _resolve(self, waiting):
        request = api.ResolveToolRequest(call_id=waiting.call.call_id)
        if waiting.waiting_on == session_pb2.WAITING_ON_AGENT:
            return
        if waiting.waiting_on == session_pb2.WAITING_ON_CLIENT:
            request.output.CopyFrom(ToolOutput(text="Here."))
        else:
            request.approval.approved = self._random.random() < 0.8
        await asyncio.sleep(self._random.uniform(0, 0.4))
        await self._command(request)

    def _errand(self, work):
        task = self._group.create_task(work)
        self._errands.add(task)
        task.add_done_callback(self._errands.discard)

    async def _collect(self, id, states):
        """Read the logs of a session and its children, once each is at rest by itself."""
        while not (view := await self._balancer.view(id)) or (
            view.state not in states or view.background_call_ids
        ):
            await asyncio.sleep(0.3)
        file = self._evidence.sessions[id]
        file.log = await self._balancer.log(id)
        for child in self._children(file):
            await self._collect(child, [session_pb2.SESSION_STATE_STOPPED])

    def _children(self, file):
        waits = own_events(file, "tool_waiting")
        return [waiting.child_session_id for waiting in waits if waiting.child_session_id]

    async def _delete(self):
        self._file.is_deleted = True
        # A repeat of a Delete that was in doubt finds nothing.
        with suppress(Refused):
            await self._balancer.call(api.DeleteSessionRequest(session_id=self._id))
        self._evidence.commands["DeleteSession"] += 1
        for id in [self._id, *self._children(self._file)]:
            if await self._balancer.view(id):
                self._evidence.stuck.append(f"{id} is still there after a Delete")
