"""The soak as a command. It exits with 1 if the audit finds anything."""

import asyncio
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from tests.soak import memory
from tests.soak.audit import audit
from tests.soak.deployment import Plan
from tests.soak.report import report
from tests.soak.run import soak
from turnkeeper.testing.postgres import running_postgres

POSITIVE = click.IntRange(1)


@click.command(context_settings={"show_default": True})
@click.option(
    "--store",
    type=click.Choice(["sqlite", "postgres"]),
    default="sqlite",
    help="Either is new, and is thrown away.",
)
@click.option("--replicas", type=POSITIVE, default=Plan.replicas, help="Session services.")
@click.option("--agents", type=POSITIVE, default=Plan.agents, help="Agent services.")
@click.option("--faults", type=POSITIVE, default=Plan.faults, help="Eight in ten are kills.")
@click.option("--users", type=POSITIVE, default=Plan.users, help="Sessions in use at once.")
@click.option("--dead-peer", default=10.0, help="The services' limits.dead_peer_seconds.")
@click.option("--seed", default=Plan.seed, help="Picks commands and victims, but not timing.")
@click.option(
    "--memory",
    "sessions",
    type=click.IntRange(memory.READINGS),
    help="In place of faults, show the services' memory over this many sessions.",
)
def main(store, sessions, **choices):
    if store == "sqlite" and choices["replicas"] > 1:
        raise click.UsageError("Several replicas need --store postgres.")
    with ExitStack() as stack:
        url = stack.enter_context(running_postgres()).new_database() if store == "postgres" else ""
        check = _check_memory(sessions, url) if sessions else _check_faults(Plan(url, **choices))
        sys.exit(0 if asyncio.run(check) else 1)


async def _check_faults(plan):
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    print(f"Running in {folder}, which is kept with the services' logs if anything is wrong.")
    evidence = await soak(plan, folder)
    findings = audit(evidence)
    print(*report(plan, evidence, findings), sep="\n")
    if any(findings.values()):
        return False
    shutil.rmtree(folder)
    return True


async def _check_memory(sessions, url):
    print("sessions  session service  agent service")
    readings = []
    async for reading in memory.measure(sessions, url):
        print("{:>8}  {:>11.1f} MiB  {:>9.1f} MiB".format(*reading), flush=True)
        readings.append(reading)
    grown, settled = memory.growth(readings), readings[memory.SETTLED - 1][0]
    print(f"Growth after session {settled}: {grown:.1f} MiB. Flat is under {memory.ALLOWED_MIB}.")
    return grown < memory.ALLOWED_MIB


main()
