"""`health`: a gRPC health check, for containers and scripts."""

from typing import Any

import click

from turnkeeper.errors import SetupError
from turnkeeper_cli.client_flags import client_flags, run, tls_of

_PATIENCE_SECONDS = 3


@click.command()
@client_flags
def health(**flags: Any) -> None:
    """Exit with 0 if the service at --server is serving."""
    run(_check(flags))
    click.echo("serving")


async def _check(flags: dict[str, Any]) -> None:
    import grpc
    from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
    from grpc_health.v1.health_pb2_grpc import HealthStub

    from turnkeeper.transport import open_channel

    async with open_channel(flags["server"], tls_of(flags)) as channel:
        stub: Any = HealthStub(channel)
        try:
            answer = await stub.Check(HealthCheckRequest(), timeout=_PATIENCE_SECONDS)
        except grpc.aio.AioRpcError as error:
            raise SetupError(f"{flags['server']} does not answer: {error.details()}") from None
    if answer.status != HealthCheckResponse.SERVING:
        raise SetupError(f"{flags['server']} is not serving: it is draining, or its store is down")
