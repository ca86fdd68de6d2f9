"""`python -m benchmarks`: the side-by-side run."""

import asyncio
import gc
import time
from pathlib import Path

import click
import uvloop

from benchmarks import report
from benchmarks.comparison import MEASURES, SYSTEMS, Results
from benchmarks.measures.run import Run
from benchmarks.rig import RESULTS, Rig, open_rig
from turnkeeper.errors import SetupError

STUCK_SECONDS = 600


@click.command()
@click.option("--system", "-s", "systems", multiple=True, type=click.Choice(list(SYSTEMS)))
@click.option("--measure", "-m", "measures", multiple=True, type=click.Choice(list(MEASURES)))
@click.option("--quick", is_flag=True, help="Take shorter, rougher measurements.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default=RESULTS)
def main(systems: tuple[str, ...], measures: tuple[str, ...], quick: bool, out: Path) -> None:
    """Measure Turnkeeper beside its peers. By default: every system, and every measure."""
    names = [name for name in MEASURES if name in measures or not measures]
    results: Results = {}
    try:
        with open_rig() as rig:
            for system in systems or SYSTEMS:
                uvloop.run(_measure(rig, system, names, quick, results))
                report.save(results, out, quick=quick)
    except SetupError as error:
        raise click.ClickException(str(error)) from None
    click.echo(report.table(results))
    for warning in report.warnings(results):
        click.echo(f"Warning: {warning}", err=True)
    click.echo(f"results.json, table.md and chart.svg are in {out}", err=True)


async def _measure(rig: Rig, name: str, measures: list[str], quick: bool, results: Results) -> None:
    async with SYSTEMS[name](rig) as system:
        run = Run(rig, system, quick)
        results[name] = run.figures
        click.echo(f"{name}: processes {', '.join(map(str, system.pids))}", err=True)
        for measure in measures:
            # A collection in the driver would show as the system's lag, so it runs only here.
            gc.collect()
            gc.disable()
            began = time.monotonic()
            if figure := await asyncio.wait_for(MEASURES[measure].take(run), STUCK_SECONDS):
                run.figures[measure] = figure
                details = [
                    f"{key} {report.number(value)}"
                    for key, value in figure.details.items()
                    if isinstance(value, int | float)
                ]
                details.append(f"took {time.monotonic() - began:.0f} s")
                value = report.number(figure.value)
                click.echo(f"  {measure}: {value} ({', '.join(details)})", err=True)


if __name__ == "__main__":
    main()
