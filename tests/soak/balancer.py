"""Calls that go to any replica, and are repeated until they get a definite answer."""

import asyncio
import random
from contextlib import suppress

import grpc

from turnkeeper.transport import open_channel
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.session_service_pb2_grpc import SessionServiceStub

Code = grpc.StatusCode
# grpc.aio reports a connection that is lost during a write as INTERNAL.
IN_DOUBT = (Code.UNAVAILABLE, Code.CANCELLED, Code.INTERNAL)
FIELDS = {field.message_type.name: field.name for field in api.ConverseRequest.DESCRIPTOR.fields}


class Refused(Exception):
    pass


class Balancer:
    def __init__(self, replicas, dead_peer):
        self._channels = [open_channel(each.address, None, dead_peer) for each in replicas]
        self.stubs = [SessionServiceStub(channel) for channel in self._channels]

    async def aclose(self):
        for channel in self._channels:
            await channel.close()

    async def repeat(self, attempt, stub=None):
        while True:
            try:
                return await attempt(stub or random.choice(self.stubs))
            except grpc.aio.AioRpcError as error:
                if error.code() not in IN_DOUBT:
                    reason = dict(tuple(error.trailing_metadata())).get("turnkeeper-reason")
                    if reason is None:
                        raise
                    raise Refused(reason) from None
            await asyncio.sleep(0.1)

    async def call(self, request, stub=None):
        name = request.DESCRIPTOR.name.removesuffix("Request")
        return await self.repeat(lambda stub: getattr(stub, name)(request), stub)

    async def converse(self, request):
        """The receipt of a command that is sent on a stream."""
        attach = api.ConverseRequest(attach=api.Attach(session_id=request.session_id))
        command = api.ConverseRequest(**{FIELDS[request.DESCRIPTOR.name]: request})

        async def attempt(stub):
            stream = stub.Converse(iter([attach, command]))
            try:
                async for response in stream:
                    if response.HasField("refusal"):
                        raise Refused(api.RefusalReason.Name(response.refusal.reason))
                    if response.HasField("receipt"):
                        return response.receipt
            finally:
                stream.cancel()
            raise AssertionError("a stream ended with OK and left a command unanswered")

        return await self.repeat(attempt)

    async def view(self, id):
        """The session, or None if there is none."""
        with suppress(Refused):
            return (await self.call(api.GetSessionRequest(session_id=id))).session
        return None

    async def log(self, id):
        events, has_more = [], True
        while has_more:
            page = await self.call(api.ListEventsRequest(session_id=id, after_seq=len(events)))
            events, has_more = [*events, *page.events], page.has_more
        return events
