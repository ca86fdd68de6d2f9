"""`python -m benchmarks.tracing`: what exporting traces and metrics costs."""

import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from typing import Any, cast

import click
import grpc
import uvloop

from benchmarks.measures import throughput
from benchmarks.measures.run import Figure, Run
from benchmarks.rig import Rig, open_rig
from benchmarks.systems.turnkeeper import start_turnkeeper
from turnkeeper.testing.service import claim_port

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"


class Discard(grpc.GenericRpcHandler):
    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        return grpc.unary_unary_rpc_method_handler(lambda request, context: b"")


@contextmanager
def collector() -> Iterator[str]:
    server = grpc.server(ThreadPoolExecutor(1), [Discard()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.stop(None)


@click.command()
@click.option("--measure", "-m", type=click.Choice(["chat", "tool"]), default="chat")
@click.option("--rounds", default=5, help="How often each setup is measured, in turn.")
@click.option("--quick", is_flag=True, help="Take shorter, rougher measurements.")
def main(measure: str, rounds: int, quick: bool) -> None:
    """Compare Turnkeeper with and without telemetry. Each figure is a median over the rounds."""
    with open_rig() as rig, collector() as url, claim_port() as unused:
        setups = {
            "off": {},
            "traces": {ENDPOINT: url, "OTEL_METRICS_EXPORTER": "none"},
            "traces and metrics": {ENDPOINT: url},
            "collector down": {ENDPOINT: f"http://127.0.0.1:{unused.getsockname()[1]}"},
        }
        figures = uvloop.run(_measure(rig, setups, measure, rounds, quick))
    click.echo("| Setup | Turns/s | Change | CPU ms per turn | Change |\n|---|---|---|---|---|")
    for name, own in figures.items():
        speed = _cells([each.value for each in own], [each.value for each in figures["off"]])
        cpu = _cells([*map(_cpu, own)], [*map(_cpu, figures["off"])])
        click.echo(f"| {name} | {speed} | {cpu} |")


async def _measure(
    rig: Rig, setups: dict[str, dict[str, str]], measure: str, rounds: int, quick: bool
) -> dict[str, list[Figure]]:
    figures: dict[str, list[Figure]] = {name: [] for name in setups}
    async with AsyncExitStack() as stack:
        systems = {
            name: await stack.enter_async_context(start_turnkeeper(rig, env=env))
            for name, env in setups.items()
        }
        for _ in range(rounds):
            for name, system in systems.items():
                figures[name].append(await getattr(throughput, measure)(Run(rig, system, quick)))
    return figures


def _cpu(figure: Figure) -> float:
    return cast(float, figure.details["cpu_ms_per_turn"])


def _cells(values: list[float], baseline: list[float]) -> str:
    change = statistics.median(a / b - 1 for a, b in zip(values, baseline, strict=True))
    return f"{statistics.median(values):.3g} | {change:+.1%}"


if __name__ == "__main__":
    main()
