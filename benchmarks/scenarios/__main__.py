"""`python -m benchmarks.scenarios`: one Markdown table for each scenario."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator, Callable

import click
import uvloop

from benchmarks import report
from benchmarks.rig import Rig, open_rig
from benchmarks.scenarios import floods, growth, interfaces, memory, overload, paths, stored
from benchmarks.scenarios.driving import Row
from turnkeeper.errors import SetupError

STUCK_SECONDS = 600

SCENARIOS: dict[str, Callable[[Rig], AsyncIterator[Row]]] = {
    "growth": growth.growth,
    "long-session": stored.long_session,
    "many-sessions": stored.many_sessions,
    "memory": memory.memory,
    "floods": floods.floods,
    "overload": overload.overload,
    "interfaces": interfaces.interfaces,
    "paths": paths.paths,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)))
def main(names: tuple[str, ...]) -> None:
    """Measure Turnkeeper alone. By default: in every scenario. A wrong result fails the run."""
    # A collection in the driver would show as the services' delay.
    gc.freeze()
    gc.set_threshold(1_000_000)
    try:
        with open_rig() as rig:
            for name in names or SCENARIOS:
                began = time.monotonic()
                click.echo(f"### {name}\n")
                uvloop.run(asyncio.wait_for(_print(SCENARIOS[name](rig)), STUCK_SECONDS))
                click.echo(f"{name} took {time.monotonic() - began:.0f} s", err=True)
                click.echo()
    except SetupError as error:
        raise click.ClickException(str(error)) from None


async def _print(rows: AsyncIterator[Row]) -> None:
    is_first = True
    async for row in rows:
        lines = [list(row), ["---", *["---:"] * (len(row) - 1)]] if is_first else []
        lines.append(
            [cell if isinstance(cell, str) else report.number(cell) for cell in row.values()]
        )
        is_first = False
        for line in lines:
            click.echo(f"| {' | '.join(line)} |")


if __name__ == "__main__":
    main()
