"""`serve` and `demo`, and the processes that they must not leave behind."""

import os
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from tests.ops.commands import only_line, turnkeeper
from turnkeeper import BlockingClient
from turnkeeper.processes import TURNKEEPER, ServiceProcess
from turnkeeper.testing import Call, Service

SERVE = ["serve", "--listen", "127.0.0.1:0", "--agent-listen", "127.0.0.1:0"]
TOOLS = '''
from pathlib import Path
from turnkeeper import tool

# `serve` must not take this for the address of its agent service.
print("pipes: listening on stdio")

@tool
def read_pipe() -> str:
    """Read the pipe."""
    return Path("pipe").read_text()
'''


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
    (tmp_path / "turnkeeper.toml").write_text('[agents.default]\ntools = ["pipes:read_pipe"]')
    (tmp_path / "pipes.py").write_text(TOOLS)
    process = ServiceProcess(
        SERVE, os.environ | model_env, tmp_path, program=["nohup", *TURNKEEPER]
    )
    try:
        process.address = process.wait_for_output(r"session-service: listening on (\S+)", 60)[1]
        yield process
    finally:
        process.stop()


def test_serve_without_a_key_says_what_to_set_and_points_to_the_demo(tmp_path, simulated_model):
    # The SDK would find a profile in the developer's own home.
    env = dict.fromkeys(["HOME", "XDG_CONFIG_HOME"], str(tmp_path))
    env["ANTHROPIC_BASE_URL"] = simulated_model.url
    line = only_line(turnkeeper(*SERVE, cwd=tmp_path, env=env))
    assert "ANTHROPIC_API_KEY" in line
    assert "turnkeeper demo" in line


def test_serve_leaves_the_search_for_credentials_to_the_sdk(tmp_path, simulated_model):
    env = {"ANTHROPIC_BASE_URL": simulated_model.url, "ANTHROPIC_CONFIG_DIR": str(tmp_path)}
    env["ANTHROPIC_PROFILE"] = "night-shift"
    assert "night-shift" in only_line(turnkeeper(*SERVE, cwd=tmp_path, env=env))


def test_a_taken_agent_port_names_the_flag_that_serve_has_for_it(tmp_path, model_env):
    taken = model_env["ANTHROPIC_BASE_URL"].removeprefix("http://")
    line = only_line(turnkeeper(*SERVE, "--agent-listen", taken, cwd=tmp_path, env=model_env))
    assert line.endswith("choose another with --agent-listen")


def test_a_tool_that_will_not_import_is_one_line_from_serve(tmp_path, model_env):
    (tmp_path / "turnkeeper.toml").write_text('[agents.default]\ntools = ["shop:find"]')
    (tmp_path / "shop.py").write_text("import no_such_package")
    line = only_line(turnkeeper(*SERVE, cwd=tmp_path, env=model_env))
    assert "shop" in line
    assert "no_such_package" in line


@contextmanager
def tool_running(serve, model, folder):
    """The tool reads a named pipe, so it runs until the block ends."""
    os.mkfifo(folder / "pipe")
    model.add(Call("read_pipe"))
    with BlockingClient(serve.address) as client:
        client.send("draining", "Go.")
    with (folder / "pipe").open("w") as pipe:
        yield pipe


def test_ctrl_c_reports_not_serving_lets_a_tool_finish_and_leaves_nothing(
    serve, simulated_model, tmp_path
):
    with leaving_nothing_behind(serve.process.pid):
        with tool_running(serve, simulated_model, tmp_path) as pipe:
            os.killpg(serve.process.pid, signal.SIGINT)
            serve.wait_for_output("session-service: stopping")
            health = turnkeeper("health", "--server", serve.address, cwd=tmp_path)
            pipe.write("finished in time")
        assert serve.wait() == 0

    assert "is not serving" in only_line(health)
    with (
        Service.session("unix:no-agent", tmp_path / "turnkeeper.db") as service,
        BlockingClient(service.address) as client,
    ):
        results = [event.tool_finished.output.text for event in client.events("draining")]
    assert "finished in time" in results


def test_a_second_signal_does_not_wait_for_the_tool(serve, simulated_model, tmp_path):
    with tool_running(serve, simulated_model, tmp_path), leaving_nothing_behind(serve.process.pid):
        serve.send_signal(signal.SIGTERM)
        serve.wait_for_output("session-service: stopping")
        serve.send_signal(signal.SIGTERM)
        assert serve.wait(20) == 0
    assert "ERROR" not in serve.output


def test_nohup_is_respected_but_when_one_service_dies_the_other_ends(serve):
    serve.send_signal(signal.SIGHUP)
    with BlockingClient(serve.address) as client:
        assert "Still there?" in client.ask("hung-up", "Still there?").ended.text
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
        assert "words: 3" in next(
            line for line in demo.stdout if "words:" in line or "retry" in line
        )
        with leaving_nothing_behind(demo.pid):
            demo.send_signal(number)
            demo.wait()
    assert not simulated_model.requests
    assert not (tmp_path / "mine.db").exists()
    assert number == signal.SIGKILL or not list(temporary.iterdir())
