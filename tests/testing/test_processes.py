import json
import os
import socket
import subprocess
import sys
import urllib.request

import anthropic
import psutil
import pytest

from tests.testing.bodies import HI, user
from turnkeeper import BlockingClient
from turnkeeper.processes import ServiceProcess
from turnkeeper.testing import API_KEY, Service

FREEZING_PARENT = """
import sys
from turnkeeper.testing import Service
service = Service.agent(sys.argv[1]).start(wait=False)
service.freeze()
print(service.pid, flush=True)
input()
"""

USERS_TESTS = """
import json, urllib.error, urllib.request
import pytest

def ask(model, text):
    messages = [{"role": "user", "content": text}]
    body = {"model": "claude-sonnet-5-6", "max_tokens": 9, "messages": messages}
    headers = {"x-api-key": model.api_key, "anthropic-version": "2026-10-21"}
    request = urllib.request.Request(model.url + "/v1/messages", json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))["content"][0]["text"]

def test_unexpected(simulated_model):
    simulated_model.add("Left over")
    with pytest.raises(urllib.error.HTTPError):
        ask(simulated_model, " ")

def test_expected(simulated_model):
    with pytest.raises(urllib.error.HTTPError):
        ask(simulated_model, " ")
    assert len(simulated_model.take_rejections()) == 1
    assert ask(simulated_model, "Hi") == "Simulated reply to: Hi"
"""


def model_process(*arguments):
    program = [sys.executable, "-m", "turnkeeper.testing"]
    return ServiceProcess(arguments, os.environ, program=program)


def test_a_pair_survives_freezing_and_restarts_on_its_ports(turnkeeper_pair, session_id):
    pair = turnkeeper_pair
    with BlockingClient(pair.address) as client:
        assert client.ask(session_id, "One").ended.text == "Simulated reply to: One"
        before = pair.session.pid
        pair.session.freeze()
        assert os.waitid(os.P_PID, before, os.WSTOPPED | os.WNOWAIT).si_code == os.CLD_STOPPED
        pair.session.thaw()
        assert client.session(session_id).turn == 1
        assert pair.session.terminate() == 0
        pair.start()
        client.ask(session_id, "Two")
    assert pair.session.pid != before
    assert pair.session.log.count(f"listening on {pair.address}") == 2
    assert pair.model.requests[-1].texts("user") == ["One", "Two"]


def test_a_service_sees_nothing_that_leads_to_a_real_api(monkeypatch, simulated_model):
    real = ["ANTHROPIC_AUTH_TOKEN", "TURNKEEPER_STORE", "OTEL_SERVICE_NAME", "https_proxy"]
    for name in [*real, "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "OTHER"]:
        monkeypatch.setenv(name, "theirs")
    service = Service.agent(simulated_model.url, env={"TURNKEEPER_SECRET": "ours"})
    service.close()
    assert [name for name, value in service.env.items() if value == "theirs"] == ["OTHER"]
    assert service.env["ANTHROPIC_BASE_URL"] == simulated_model.url
    assert (service.env["ANTHROPIC_API_KEY"], service.env["TURNKEEPER_SECRET"]) == (API_KEY, "ours")


def test_a_service_that_cannot_start_says_why_at_once(simulated_model):
    service = Service.agent(simulated_model.url, flags=["--nonesuch"])
    with pytest.raises(RuntimeError, match=r"(?s)exited with 2.*--nonesuch"), service:
        pass


def test_even_a_frozen_service_ends_with_its_killed_parent(tmp_path, simulated_model):
    command = [sys.executable, "-c", FREEZING_PARENT, simulated_model.url]
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
    ) as parent:
        service = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    service.wait(30)
    assert not service.is_running()


def test_the_plugin_fails_only_the_test_whose_rejection_was_unexpected(pytester):
    pytester.makepyfile(USERS_TESTS)
    outcome = pytester.runpytest_subprocess("-p", "no:asyncio", "-p", "no:hypothesispytest")
    outcome.assert_outcomes(passed=2, errors=1)
    outcome.stdout.fnmatch_lines(["*teardown of test_unexpected*", "*400*non-whitespace text*"])


def test_the_plugin_loads_no_heavy_library():
    code = "import sys, turnkeeper.testing.plugin; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"aiohttp", "anthropic", "grpc", "pydantic", "msgspec", "google.protobuf"}


def test_the_model_runs_as_a_process_and_reports_its_rejections():
    model = model_process("--listen", "127.0.0.1:0", "--script", "turnkeeper.testing.scripts:echo")
    try:
        url = f"http://{model.wait_for_address()}"
        with anthropic.Anthropic(base_url=url, api_key="any") as sdk:
            fields = {"model": "claude-sonnet-5-6", "max_tokens": 9}
            reply = sdk.messages.create(messages=[HI], **fields)
            with pytest.raises(anthropic.BadRequestError):
                sdk.messages.create(messages=[user("")], **fields)
        with urllib.request.urlopen(url) as response:
            status = json.load(response)
        model.process.terminate()
        assert model.wait(30) == 0
    finally:
        model.kill()
    assert reply.content[0].text == "Simulated reply to: Hi"
    assert (status["simulated"], status["accepted"], len(status["rejections"])) == (True, 1, 1)


def test_the_model_process_names_a_taken_port_in_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        model = model_process("--listen", address)
        assert model.wait(30) == 1
    assert model.output.startswith(f"Error: cannot listen on {address}")
    assert model.output.count("\n") == 1
