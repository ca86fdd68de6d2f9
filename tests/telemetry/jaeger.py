"""A real Jaeger on loopback, and a turn that is worth looking at in it.

`python -m tests.telemetry.jaeger` takes the picture for the docs. It needs Chromium too.
"""

import asyncio
import json
import os
import shutil
import subprocess
import tempfile
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tenacity

from tests.telemetry import shop
from turnkeeper import Client
from turnkeeper.testing import Call, HttpError, Pair, Reply, Stall
from turnkeeper.testing.service import claim_port

PROGRAM = shutil.which("jaeger-all-in-one")
PICTURE = Path(__file__).parents[2] / "docs" / "images" / "trace.png"
# Any that is left out would listen on every interface.
LISTENERS = [
    "collector.zipkin.host-port",
    "query.http-server.host-port",
    "query.grpc-server.host-port",
    "admin.http.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.zipkin-compact.server-host-port",
]
patiently = tenacity.retry(
    wait=tenacity.wait_fixed(0.05), stop=tenacity.stop_after_delay(30), reraise=True
)


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return json.load(response)


@contextmanager
def jaeger():
    """Its page's URL, and the variables that export to it. Jaeger 1.31 has no OTLP port."""
    with ExitStack() as stack:
        ports = {name: stack.enter_context(claim_port()).getsockname()[1] for name in LISTENERS[:7]}
        # The rest are UDP, and nothing sends to them.
        addresses = {name: f"127.0.0.1:{ports.get(name, 0)}" for name in LISTENERS}
        addresses["reporter.grpc.host-port"] = addresses["collector.grpc-server.host-port"]
        command = [PROGRAM, *(f"--{name}={address}" for name, address in addresses.items())]
        process = subprocess.Popen(
            command, env={"JAEGER_DISABLED": "true"}, stderr=subprocess.DEVNULL
        )
        stack.callback(process.wait)
        stack.callback(process.kill)
        page = f"http://{addresses['query.http-server.host-port']}"
        patiently(get)(f"{page}/api/services")
        zipkin = f"http://{addresses['collector.zipkin.host-port']}/api/v2/spans"
        yield page, {"OTEL_TRACES_EXPORTER": "zipkin_json", "OTEL_EXPORTER_ZIPKIN_ENDPOINT": zipkin}


async def refund_an_order(pair, pace=0.0):
    """A retry, a child agent, an approval, a steer and a task. Gives the trace's id."""

    def reply(*parts):
        return Reply(Stall(2 * pace), *parts)

    done = pair.folder / "ledger"
    pair.model.on(
        "Refund order 7",
        HttpError(529, headers={"retry-after-ms": "10"}),
        reply(
            Call("find_order", {"number": 7, "seconds": 2 * pace}),
            Call("ask_agent", {"agent": "researcher", "message": "Check the policy."}),
        ),
        reply(Call("refund", {"seconds": 2 * pace})),
        reply(Call("export_ledger", {"after_file": str(done)})),
        reply("It is refunded."),
        reply("The ledger is exported."),
    )
    pair.model.on("Check the policy", reply("Refunds are fine for 30 days."))
    async with Client(pair.address) as client:
        await client.send("order-7", "Refund order 7.")
        async for event in client.watch("order-7", 0):
            if event.HasField("turn_started"):
                trace_id = event.turn_started.trace_id
            elif event.tool_waiting.call.name == "refund":
                await asyncio.sleep(3 * pace)
                await client.steer("order-7", "Then export the ledger.")
                await client.approve("order-7", event.tool_waiting.call.call_id)
            elif event.HasField("turn_ended") and event.turn == 1:
                await asyncio.sleep(2 * pace)
                done.touch()
            elif event.HasField("turn_ended"):
                break
    return trace_id


@patiently
def spans_in(page, trace_id, count):
    (trace,) = get(f"{page}/api/traces/{trace_id}")["data"]
    assert len(trace["spans"]) >= count, [span["operationName"] for span in trace["spans"]]
    return trace


@contextmanager
def traced_refund(pace=0.0):
    """Jaeger's URL, and the whole trace as its API gives it."""
    with jaeger() as (page, env), Pair(config=shop.CONFIG, files=shop.FILES, env=env) as pair:
        yield page, spans_in(page, asyncio.run(refund_an_order(pair, pace)), 21)


def take_picture():
    with traced_refund(pace=0.15) as (page, trace), tempfile.TemporaryDirectory() as profile:
        quiet = ("background-networking", "component-update", "sync", "gpu", "quic")
        command = ["chromium", "--headless", "--no-first-run", f"--user-data-dir={profile}"]
        command += [f"--disable-{feature}" for feature in quiet]
        command += ["--no-sandbox"] if os.geteuid() == 0 else []
        command += ["--window-size=1800,860", "--virtual-time-budget=5000", "--hide-scrollbars"]
        command += [f"--screenshot={PICTURE}", f"{page}/trace/{trace['traceID']}?uiEmbed=v0"]
        subprocess.run(command, check=True, capture_output=True)


if __name__ == "__main__":
    take_picture()
