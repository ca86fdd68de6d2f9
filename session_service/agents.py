"""The connections to the agent services."""

from collections import deque

import grpc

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
]

TurnCall = grpc.aio.StreamStreamCall[bytes, RunTurnResponse]
TaskCall = grpc.aio.UnaryUnaryCall[RunTaskRequest, RunTaskResponse]


class Target:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.channel = channel
        self.run_turn: grpc.aio.StreamStreamMultiCallable[bytes, RunTurnResponse] = (
            channel.stream_stream(f"{SERVICE}/RunTurn", None, RunTurnResponse.FromString)
        )
        self.run_task = channel.unary_unary(
            f"{SERVICE}/RunTask", RunTaskRequest.SerializeToString, RunTaskResponse.FromString
        )


class Agents:
    def __init__(self, targets: str, security: Security, limits: Limits) -> None:
        self.metadata = security.peer_metadata()
        # gRPC's own ipv4: and ipv6: targets hold commas.
        names = [targets] if targets.startswith(("ipv4:", "ipv6:")) else targets.split(",")
        self._targets = deque(
            Target(open_channel(name.strip(), security.tls, limits.dead_peer_seconds, OPTIONS))
            for name in names
            if name.strip()
        )
        if not self._targets:
            raise SetupError("--agent is empty: give HOST:PORT, or several with commas between")
        for target in self._targets:
            target.channel.get_state(try_to_connect=True)

    def pick(self) -> Target:
        """The next target that is connected, or simply the next if none is."""
        targets = self._targets
        targets.rotate()
        for _ in range(len(targets) if len(targets) > 1 else 0):
            if targets[0].channel.get_state(try_to_connect=True) == grpc.ChannelConnectivity.READY:
                break
            targets.rotate()
        return targets[0]

    async def close(self) -> None:
        for target in self._targets:
            await target.channel.close()


def was_turned_away(error: grpc.aio.AioRpcError) -> bool:
    """Whether the agent is known to have done nothing for the call."""
    if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return ("turnkeeper-reason", "BUSY") in tuple(error.trailing_metadata() or ())
    return error.code() in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.UNIMPLEMENTED)


def describe(error: grpc.aio.AioRpcError) -> str:
    """For clients, who should not learn internal addresses from gRPC's own words."""
    if was_turned_away(error) and error.code() != grpc.StatusCode.UNIMPLEMENTED:
        return error.details() or error.code().name
    return error.code().name
