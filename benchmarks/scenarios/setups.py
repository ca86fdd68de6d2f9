"""The services with one thing changed: the store, tracing or TLS."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

import click

from benchmarks.rig import Rig
from benchmarks.systems.turnkeeper import Turnkeeper, start_turnkeeper
from benchmarks.tracing import ENDPOINT, collector
from tests.ops.certificates import Authority
from turnkeeper.errors import SetupError
from turnkeeper.security import Tls
from turnkeeper.testing.postgres import running_postgres

HOST = "turnkeeper.test"


@asynccontextmanager
async def on_postgres(rig: Rig) -> AsyncIterator[Turnkeeper | None]:
    with ExitStack() as stack:
        try:
            with rig.on_server_core():
                postgres = stack.enter_context(running_postgres(durable=True))
        except SetupError as reason:
            click.echo(f"Not measured: {reason}", err=True)
            yield None
            return
        async with start_turnkeeper(rig, store=postgres.new_database()) as system:
            yield system


@asynccontextmanager
async def with_tracing(rig: Rig) -> AsyncIterator[Turnkeeper | None]:
    with collector() as url:
        async with start_turnkeeper(rig, env={ENDPOINT: url}) as system:
            yield system


@asynccontextmanager
async def with_tls(rig: Rig) -> AsyncIterator[Turnkeeper | None]:
    authority = Authority(rig.folder, "authority")
    cert, key = authority.issue(HOST)
    values = {"CERT": cert, "KEY": key, "CA": authority.path, "SERVER_NAME": HOST}
    env = {f"TURNKEEPER_TLS_{name}": str(value) for name, value in values.items()}
    tls = Tls(ca=authority.path, server_name=HOST)
    async with start_turnkeeper(rig, env=env, tls=tls) as system:
        yield system


SETUPS = {
    "on PostgreSQL": on_postgres,
    "with traces and metrics": with_tracing,
    "with TLS on both hops": with_tls,
}
