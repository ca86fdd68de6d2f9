import base64
import queue
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.telemetry import shop
from tests.telemetry.collector import Collector
from turnkeeper import Client
from turnkeeper.testing import Pair

JSON_LOGS = ("--log-format", "json", "--log-level", "debug")


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def webhooks():
    """A reply route that fails every other post, and a queue of the posts' headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            server.count += 1
            self.send_response(503 if server.count % 2 else 200)
            self.end_headers()
            server.posts.put(self.headers)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.count = queue.Queue(), 0
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def module_turnkeeper_pair(module_simulated_model, collector, webhooks):
    route = f'[routes.crm]\nurl = "http://127.0.0.1:{webhooks.server_port}"\nsecret_env = "CRM"'
    with Pair(
        module_simulated_model,
        config=shop.CONFIG + route,
        files=shop.FILES,
        env=collector.env | {"CRM": "whsec_" + base64.b64encode(b"k" * 32).decode()},
        session_flags=JSON_LOGS,
        agent_flags=JSON_LOGS,
    ) as pair:
        yield pair


@pytest.fixture
def model(simulated_model):
    return simulated_model


@pytest.fixture
async def client(turnkeeper_pair):
    async with Client(turnkeeper_pair.address) as client:
        yield client


@pytest.fixture
def caller():
    return shop.Caller()
