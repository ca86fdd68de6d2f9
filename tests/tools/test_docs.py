"""Runs the snippets of docs/tools.md."""

import base64
import os
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from agent_service.tools.mcp.config import servers_in_use
from tests.docs.snippets import snippets
from tests.tools.samples import portrait_photo
from turnkeeper import BlockingClient
from turnkeeper.settings import load_settings
from turnkeeper.testing import Call, Pair, Signal

BLOCKS = [s.code for kind in ("python", "toml", "json") for s in snippets("docs/tools.md", kind)]
SECRET = "whsec_" + base64.b64encode(b"a secret of twenty-four b").decode()


def snippet(words):
    [block] = [block for block in BLOCKS if words in block]
    return block


@pytest.fixture(scope="module")
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            self.send_response(204)
            self.end_headers()
            server.delivery.set((body, dict(self.headers)))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.delivery = Signal("a webhook")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def shop(receiver, tmp_path_factory):
    program = tmp_path_factory.mktemp("bin") / "notes-server"
    command = [sys.executable, str(Path(__file__).with_name("stdio_server.py"))]
    program.write_text(f"#!/bin/sh\nexec {shlex.join(command)}\n")
    program.chmod(0o755)
    with Pair(
        config=snippet("[routes.billing]").replace(":8080", f":{receiver.server_port}"),
        files={"shop_tools.py": "\n".join(b for b in BLOCKS if b.startswith("# shop_tools.py"))},
        env={"BILLING_WEBHOOK_SECRET": SECRET, "PATH": f"{program.parent}:{os.environ['PATH']}"},
    ) as pair:
        yield pair


@pytest.fixture
def model(shop):
    shop.model.reset()
    yield shop.model
    shop.model.check()


@pytest.fixture
def client(shop):
    with BlockingClient(shop.address) as client:
        yield client


def repeat_result(request):
    return request.tool_results[0].text


def test_a_python_tool(client, model, session_id):
    model.add(Call("find_order", {"number": 7}), repeat_result)
    assert client.ask(session_id, "Go.").ended.text == '{"number": 7, "status": "shipped"}'


def test_an_approval(client, model):
    model.add(Call("refund", {"number": 7}), "Done.")
    exec(snippet("client.approve"), {"client": client})
    assert model.requests[1].tool_results[0].text == "Refunded order 7."


def test_a_background_tool(client, model, session_id):
    counted = Signal("the count")

    def listen(request):
        if "turnkeeper.toml" in request.last_text:
            counted.set(request.last_text)
        return "Noted."

    model.add(Call("count_lines", {}), listen)
    client.send(session_id, "Go.")
    lines = snippet("[routes.billing]").count("\n")
    assert f"{lines} turnkeeper.toml" in counted.wait()


def test_a_client_tool(client, model):
    model.add(Call("open_page", {}), repeat_result)
    exec(snippet("def open_page"), names := {"client": client})
    assert names["outcome"].ended.text == "/orders/7"


def test_a_delegate_with_an_mcp_server(client, model, session_id):
    echo = Call("notes__echo", {"content": [{"type": "text", "text": "Found."}]})
    model.add(Call("ask_agent", {"agent": "researcher", "message": "Look."}), echo, repeat_result)
    assert client.ask(session_id, "Go.").ended.text == "Found."


def test_a_json_file_of_servers(tmp_path, monkeypatch):
    monkeypatch.setenv("TICKETS_TOKEN", "abc")
    (tmp_path / "turnkeeper.toml").write_text(snippet("mcp_servers_file"))
    (tmp_path / "mcp.json").write_text(snippet('"mcpServers"'))
    [server] = servers_in_use(load_settings(tmp_path / "turnkeeper.toml")).values()
    assert server.headers == {"Authorization": "Bearer abc"}
    assert server.auto_approve == ["add_comment"]


def test_asking_another_session(client, model, session_id):
    model.add(Call("ask_billing", {"question": "Paid?"}), "It is paid.", repeat_result)
    assert client.ask(session_id, "Go.").ended.text == "It is paid."


def test_a_reply_route(client, model, receiver):
    model.add("Yes.")
    exec(snippet('reply_to="billing"'), {"client": client})
    exec(snippet("# receiver.py"), names := {})
    assert names["read_outcome"](SECRET, *receiver.delivery.wait()) == ("A-12", "Yes.")


def test_an_attachment(client, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photo.jpg").write_bytes(portrait_photo((64, 48)))
    exec(snippet("photo.jpg"), {"client": client})
    assert len(model.requests[0].blocks("image")) == 1
