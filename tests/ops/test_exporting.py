"""Where telemetry goes, by the OTEL_* variables. What is in it is tested with each service."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from turnkeeper import telemetry

TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"
SERVICE = f"""
import sys
from opentelemetry import trace
from turnkeeper import logs, serving, telemetry

async def main():
    for _ in range(int(sys.argv[1])):
        trace.get_tracer("test").start_span("work", telemetry.context_of("{TRACEPARENT}")).end()
    telemetry.meter.create_counter("jobs").add(1)

logs.configure_logs("example")
serving.run_service("example", main())
print("opentelemetry.sdk" in sys.modules)
"""


def run_service(spans=1, **variables):
    command = [sys.executable, "-c", SERVICE, str(spans)]
    env = os.environ | variables
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


class Collector(grpc.GenericRpcHandler):
    def __init__(self):
        self.received = {}

    def service(self, details):
        def export(request, _):
            self.received[details.method.split(".")[-1]] = request
            return b""

        return grpc.unary_unary_rpc_method_handler(export)


@pytest.fixture
def collector():
    collector = Collector()
    server = grpc.server(ThreadPoolExecutor(2), [collector])
    collector.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield collector
    server.stop(None)


def only_span(request):
    (batch,) = ExportTraceServiceRequest.FromString(request).resource_spans
    resource = {each.key: each.value.string_value for each in batch.resource.attributes}
    (span,) = batch.scope_spans[0].spans
    return resource["service.name"], span.trace_id.hex()


def test_without_an_endpoint_the_sdk_is_not_even_loaded():
    assert run_service().stdout == "False\n"


def test_an_endpoint_alone_gets_spans_and_metrics_over_grpc_before_the_process_ends(collector):
    run_service(OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
    assert only_span(collector.received["TraceService/Export"]) == ("example", "a" * 32)
    assert b"jobs" in collector.received["MetricsService/Export"]


def test_the_sdk_can_be_switched_off(collector):
    result = run_service(OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, OTEL_SDK_DISABLED="true")
    assert (result.stdout, collector.received) == ("False\n", {})


def test_the_protocol_the_service_name_and_a_signals_own_endpoint_are_followed():
    received = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received[self.path] = self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server, ThreadPoolExecutor(1) as pool:
        server.timeout = 60
        pool.submit(server.handle_request)
        run_service(
            OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"http://127.0.0.1:{server.server_port}/spans",
            OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
            OTEL_SERVICE_NAME="renamed",
        )
    assert only_span(received["/spans"]) == ("renamed", "a" * 32)


def test_a_collector_that_never_answers_neither_holds_the_exit_nor_floods_the_log():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        result = run_service(
            spans=5000,
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{silent.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_TIMEOUT="600000",
        )
    assert result.returncode == 0
    assert len(result.stderr.splitlines()) <= 3


@pytest.mark.parametrize("traceparent", ["", "nonsense", f"00-{'0' * 32}-{'b' * 16}-01"])
def test_a_malformed_traceparent_names_no_parent(traceparent):
    assert telemetry.context_of(traceparent) == {}
