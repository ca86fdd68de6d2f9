"""The connections to the agent services."""

import asyncio
import ipaddress
from collections import deque
from contextlib import suppress

import grpc

from session_service.waiting_line import WaitingLine
from turnkeeper.agent.v1.agent_service_pb2 import RunTaskRequest, RunTaskResponse, RunTurnResponse
from turnkeeper.errors import SetupError
from turnkeeper.limits import Limits
from turnkeeper.security import Security
from turnkeeper.transport import open_channel

SERVICE = "/turnkeeper.agent.v1.AgentService"
# With a DNS name, calls take turns over all its addresses.
OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.enable_retries", 0),
    # A name's next channel takes over the connections of its last.
    ("grpc.use_local_subchannel_pool", 0),
]
READY = grpc.ChannelConnectivity.READY
LONGEST_WAIT_SECONDS = 5
OPENING_AT_ONCE = 8
# A channel that has been replaced stays for as long as any call on it may run.
RETIRED_SECONDS = 10**8

TurnCall = grpc.aio.StreamStreamCall[bytes, RunTurnResponse]


class Target:
    def __init__(self, name: str, channel: grpc.aio.Channel) -> None:
        self.name, self.channel = name, channel
        self.run_turn: grpc.aio.StreamStreamMultiCallable[bytes, RunTurnResponse] = (
            channel.stream_stream(f"{SERVICE}/RunTurn", None, RunTurnResponse.FromString)
        )
        self.run_task = channel.unary_unary(
            f"{SERVICE}/RunTask", RunTaskRequest.SerializeToString, RunTaskResponse.FromString
        )


class Agents:
    def __init__(self, targets: str, security: Security, limits: Limits) -> None:
        self.metadata = security.peer_metadata()
        # gRPC reports all that happens through one queue. Under overload, turns wait here and
        # not in that, where an Interrupt would be behind them.
        self.opening = asyncio.Semaphore(OPENING_AT_ONCE)
        # An agent counts the two kinds of call apart.
        self.waiting_turns, self.waiting_tasks = WaitingLine(), WaitingLine()
        # A turn that waits in line must still notice its limits, and tell its clients.
        self.longest_wait = min(
            LONGEST_WAIT_SECONDS, limits.agent_wait_seconds / 2, limits.no_progress_seconds / 2
        )
        self._tls, self._dead_peer_seconds = security.tls, limits.dead_peer_seconds
        # gRPC's own ipv4: and ipv6: targets hold commas.
        names = [targets] if targets.startswith(("ipv4:", "ipv6:")) else targets.split(",")
        self._targets = deque(self._open(name.strip()) for name in names if name.strip())
        if not self._targets:
            raise SetupError("--agent is empty: give HOST:PORT, or several with commas between")
        self._tasks = {
            asyncio.create_task(self._follow_name(target))
            for target in self._targets
            if _is_dns_name(target.name)
        }

    def pick(self) -> Target:
        """The next target that is connected, or simply the next if none is."""
        targets = self._targets
        targets.rotate()
        for _ in range(len(targets) if len(targets) > 1 else 0):
            if targets[0].channel.get_state(try_to_connect=True) == READY:
                break
            targets.rotate()
        return targets[0]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for target in self._targets:
            await target.channel.close()

    def _open(self, name: str) -> Target:
        channel = open_channel(name, self._tls, self._dead_peer_seconds, OPTIONS)
        channel.get_state(try_to_connect=True)
        return Target(name, channel)

    async def _follow_name(self, target: Target) -> None:
        """gRPC looks a name up again only when a connection ends, but a new channel always does."""
        seconds = self._dead_peer_seconds / 2
        while True:
            await asyncio.sleep(seconds)
            retired = fresh = self._open(target.name)
            # While the name leads nowhere, its old addresses may still serve.
            with suppress(TimeoutError):
                await asyncio.wait_for(fresh.channel.channel_ready(), seconds)
                self._targets[self._targets.index(target)] = fresh
                retired, target = target, fresh
            closing = asyncio.create_task(retired.channel.close(RETIRED_SECONDS))
            self._tasks.add(closing)
            closing.add_done_callback(self._tasks.discard)


def _is_dns_name(target: str) -> bool:
    if target.startswith(("ipv4:", "ipv6:", "unix:", "unix-abstract:")):
        return False
    host = target.rpartition("/")[2].rpartition(":")[0].strip("[]")
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host != "localhost"
    return False


def is_full(error: grpc.aio.AioRpcError) -> bool:
    busy = ("turnkeeper-reason", "BUSY") in tuple(error.trailing_metadata() or ())
    return busy and error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def was_turned_away(error: grpc.aio.AioRpcError) -> bool:
    """Whether the agent is known to have done nothing for the call."""
    refusals = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.UNIMPLEMENTED)
    return is_full(error) or error.code() in refusals


def describe(error: grpc.aio.AioRpcError) -> str:
    """For clients, who should not learn internal addresses from gRPC's own words."""
    if was_turned_away(error) and error.code() != grpc.StatusCode.UNIMPLEMENTED:
        return error.details() or error.code().name
    return error.code().name
