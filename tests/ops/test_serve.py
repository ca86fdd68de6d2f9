"""`serve` and `demo`, and the processes that they must not leave behind."""

import asyncio
import os
import signal
import subprocess
from contextlib import contextmanager

import grpc
import psutil
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from tests.ops.commands import only_line, turnkeeper
from turnkeeper import Client
from turnkeeper.processes import TURNKEEPER, ServiceProcess
from turnkeeper.testing import Gate, Reply

SERVE = ["serve", "--listen", "127.0.0.1:0", "--agent-listen", "127.0.0.1:0"]


@contextmanager
def leaving_nothing_behind(pid):
    """Gives the process's descendants, and checks afterwards that they have ended."""
    descendants = psutil.Process(pid).children(recursive=True)
    assert len(descendants) >= 2
    yield descendants
    for process in descendants:
        while not has_ended(process):
            psutil.wait_procs([process], 0.05)


def has_ended(process):
    # An orphan stays a zombie where nothing reaps it, as in some containers.
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def serve(tmp_path, model_env):
    process = ServiceProcess(SERVE, os.environ | model_env, tmp_path)
    try:
        process.address = process.wait_for_output(r"session-service: listening on (\S+)", 60)[1]
        yield process
    finally:
        process.stop()


def test_serve_without_a_key_says_what_to_set_and_points_to_the_demo(tmp_path, simulated_model):
    line = only_line(
        turnkeeper(*SERVE, cwd=tmp_path, env={"ANTHROPIC_BASE_URL": simulated_model.url})
    )
    assert "ANTHROPIC_API_KEY" in line
    assert "turnkeeper demo" in line


def test_a_tool_that_will_not_import_is_one_line_from_serve(tmp_path, model_env):
    (tmp_path / "turnkeeper.toml").write_text('[agents.default]\ntools = ["shop:find"]')
    (tmp_path / "shop.py").write_text("import no_such_package")
    line = only_line(turnkeeper(*SERVE, cwd=tmp_path, env=model_env))
    assert "shop" in line
    assert "no_such_package" in line


async def test_ctrl_c_reports_not_serving_lets_the_turn_finish_and_leaves_nothing(
    serve, simulated_model, tmp_path
):
    gate = Gate()
    simulated_model.add(Reply("Half", gate, " and whole."))
    async with Client(serve.address) as client, grpc.aio.insecure_channel(serve.address) as channel:
        asking = asyncio.create_task(final_text(client.stream("drained", "Go.")))
        await gate.reached
        health = HealthStub(channel).Watch(HealthCheckRequest())
        assert (await health.read()).status == HealthCheckResponse.SERVING
        with leaving_nothing_behind(serve.process.pid):
            os.killpg(serve.process.pid, signal.SIGINT)
            assert (await health.read()).status == HealthCheckResponse.NOT_SERVING
            health.cancel()
            gate.release()
            assert await asking == "Half and whole."
            assert await asyncio.to_thread(serve.wait) == 0
    assert (tmp_path / "turnkeeper.db").exists()


async def final_text(events):
    return [event async for event in events][-1].turn_ended.text


async def test_a_second_signal_does_not_wait_for_the_turn(serve, simulated_model):
    gate = Gate()
    simulated_model.add(Reply("Half", gate))
    async with Client(serve.address) as client:
        await client.send("hurried", "Go.")
    await gate.reached
    with leaving_nothing_behind(serve.process.pid):
        serve.send_signal(signal.SIGTERM)
        serve.wait_for_output("session-service: stopping")
        serve.send_signal(signal.SIGTERM)
        assert serve.wait(20) == 0
    assert "Traceback" not in serve.output


def test_when_one_service_dies_the_other_ends_and_serve_says_which(serve):
    with leaving_nothing_behind(serve.process.pid) as descendants:
        (agent,) = (each for each in descendants if "agent-service" in each.cmdline())
        agent.kill()
        assert serve.wait() == 1
    assert serve.output.splitlines()[-1] == "Error: agent-service ended by signal 9"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["SIGINT", "SIGKILL"])
def test_the_demo_answers_on_its_own_model_and_no_signal_leaves_a_process(
    tmp_path, model_env, simulated_model, number
):
    # None of the user's settings may reach it: not the API, the store, nor a broken file.
    (tmp_path / "turnkeeper.toml").write_text("not toml")
    (temporary := tmp_path / "tmp").mkdir()
    env = os.environ | model_env | {"TURNKEEPER_STORE": "mine.db", "TMPDIR": str(temporary)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*TURNKEEPER, "demo"], cwd=tmp_path, env=env, text=True, **pipes) as demo:
        assert "simulated" in demo.stdout.readline()
        demo.stdin.write("Three short words\n")
        demo.stdin.flush()
        assert any("words: 3" in line for line in demo.stdout)
        with leaving_nothing_behind(demo.pid):
            demo.send_signal(number)
            demo.wait()
    assert not simulated_model.requests
    assert not (tmp_path / "mine.db").exists()
    assert number == signal.SIGKILL or not list(temporary.iterdir())
