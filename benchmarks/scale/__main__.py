"""Runs the measures on a PostgreSQL of its own, and works the estimate out from them."""

from contextlib import ExitStack

import click
import uvloop

from benchmarks import report
from benchmarks.measures.run import AT_ONCE
from benchmarks.rig import Rig, open_rig
from benchmarks.scale import costs
from benchmarks.scale.costs import Figures
from benchmarks.scale.moves import moves
from benchmarks.scale.replicas import start_replicas
from benchmarks.workloads import PACED
from turnkeeper.errors import SetupError
from turnkeeper.testing.postgres import Postgres, running_postgres

PARTS = ("turns", "writes", "forwarding", "moves")
STREAMS = 100_000


@click.command()
@click.option("--part", "-p", "parts", multiple=True, type=click.Choice(PARTS))
@click.option("--quick", is_flag=True, help="Take shorter, rougher measurements.")
def main(parts: tuple[str, ...], quick: bool) -> None:
    """Measure replicas on PostgreSQL. By default: every part."""
    try:
        with open_rig() as rig, ExitStack() as stack:
            # SQLite's work is done on the services' core, so PostgreSQL's is too.
            with rig.on_server_core():
                server = stack.enter_context(running_postgres(durable=True))
            uvloop.run(_measure(rig, server, parts or PARTS, quick))
    except SetupError as error:
        raise click.ClickException(str(error)) from None


async def _measure(rig: Rig, server: Postgres, parts: tuple[str, ...], quick: bool) -> None:
    figures: Figures = {}

    def show(more: Figures) -> None:
        figures.update(more)
        for name, value in more.items():
            click.echo(f"{name}: {report.number(value)}")

    if "turns" in parts:
        show(await costs.turns_per_second(rig, server, quick))
    async with start_replicas(rig, server.new_database()) as replicas:
        if "writes" in parts:
            show(await costs.per_turn(replicas, server, 1, 16 if quick else 64))
            show(await costs.per_turn(replicas, server, AT_ONCE, 64 if quick else 512))
        if "forwarding" in parts:
            show(await costs.first_token(replicas, quick))
            show(await costs.paced_cpu(replicas, quick))
        if "moves" in parts:
            show(await moves(replicas, quick))
    if "writes" in parts and "forwarding" in parts:
        show({f"estimate, {name}": value for name, value in _estimate(figures).items()})


def _estimate(figures: Figures) -> Figures:
    """For so many streams, each of one paced turn after another, and all of them forwarded."""
    turns = STREAMS / PACED.seconds

    def total(name: str) -> float:
        return turns * figures[f"{name} per turn, {AT_ONCE} at once"]

    service_ms = figures["services' CPU ms per paced turn, forwarded"]
    return {
        "turns per second": turns,
        "cores for the services": turns * service_ms / 1000,
        "commits per second, ungrouped": turns * figures["commits per turn, 1 at once"],
        "commits per second, grouped": total("commits"),
        "cores for PostgreSQL, ungrouped": (
            turns * figures["PostgreSQL's CPU ms per turn, 1 at once"] / 1000
        ),
        "cores for PostgreSQL, grouped": total("PostgreSQL's CPU ms") / 1000,
        "MB of WAL per second": total("bytes of WAL") / 1e6,
        "TB stored per day": total("bytes stored") * 86_400 / 1e12,
    }


if __name__ == "__main__":
    main()
