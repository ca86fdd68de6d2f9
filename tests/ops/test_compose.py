"""docker-compose.yml, as Compose reads it and with its commands run as plain processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.ops.commands import ROOT, output_of, program
from turnkeeper import BlockingClient
from turnkeeper.processes import ServiceProcess
from turnkeeper.testing.service import claim_port


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A copy of the files that Compose reads, after `make .env`."""
    folder = tmp_path_factory.mktemp("compose")
    shutil.copytree(ROOT / "config", folder / "config")
    for name in ("docker-compose.yml", "Makefile"):
        shutil.copy(ROOT / name, folder)
    output_of(program("make"), ".env", f"PYTHON={sys.executable}", cwd=folder)
    return folder


def services(folder, *flags, **variables):
    command = [program("docker-compose"), *flags, "config", "--format", "json"]
    return json.loads(output_of(*command, cwd=folder, env=os.environ | variables))["services"]


def test_by_default_it_runs_both_services_postgresql_and_jaeger_with_the_users_key(project):
    found = services(project, ANTHROPIC_API_KEY="the-users-key")
    assert found.keys() == {"session", "agent", "postgres", "jaeger"}
    assert found["agent"]["environment"]["ANTHROPIC_API_KEY"] == "the-users-key"
    assert "ANTHROPIC_API_KEY" not in found["session"]["environment"]
    assert "TURNKEEPER_TOKENS" not in found["agent"]["environment"]
    assert found["postgres"]["volumes"][0]["type"] == "volume"
    for name in ("session", "agent"):
        (mount,) = found[name]["volumes"]
        assert (mount["source"], mount["read_only"]) == (str(project / "config"), True)


def test_the_simulated_profile_replaces_the_real_agent_and_never_gets_the_key(project):
    found = services(project, "--profile", "simulated", ANTHROPIC_API_KEY="the-users-key")
    assert "agent" not in found
    assert found["simulated-agent"]["networks"]["default"]["aliases"] == ["agent"]
    assert "the-users-key" not in json.dumps(found)


def test_everything_has_a_health_check_and_is_published_on_loopback_only(project):
    found = services(project, "--profile", "*").values()
    assert all(service["healthcheck"]["test"] for service in found)
    assert {port["host_ip"] for each in found for port in each.get("ports", ())} == {"127.0.0.1"}


def test_nothing_ties_either_service_to_one_container(project):
    found = services(project, SESSION_PORTS="7461-7469")
    assert found["session"]["ports"][0]["published"] == "7461-7469"
    assert "ports" not in found["agent"]
    assert not any("container_name" in service for service in found.values())


def test_there_is_no_secret_to_fall_back_on(project):
    command = [program("docker-compose"), "--env-file", os.devnull, "config"]
    result = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert result.returncode != 0
    assert "run make .env first" in result.stderr
    assert (project / ".env").stat().st_mode & 0o077 == 0


def test_the_image_does_not_run_as_root():
    last_stage = (ROOT / "Dockerfile").read_text().rpartition("FROM ")[2]
    assert int(re.findall(r"^USER (\d+)$", last_stage, re.M)[-1]) > 0


def test_the_files_own_commands_and_variables_hold_a_conversation_on_two_replicas(
    project, postgres_url
):
    found = services(project, "--profile", "simulated")
    token = found["session"]["environment"]["TURNKEEPER_TOKENS"].removeprefix("default:")
    with ExitStack() as stack:

        def new_port():
            return str(stack.enter_context(closing(claim_port())).getsockname()[1])

        def start(name, ports):
            service = on_loopback(found[name], ports, postgres_url)
            env = os.environ | service.get("environment", {}) | {"HOSTNAME": "127.0.0.1"}
            env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
            process = ServiceProcess(service["command"], env, project / "config", program=())
            stack.callback(process.stop)
            return process, service["healthcheck"]["test"][1:], env

        # Nothing listens on Jaeger's port, and that must not matter.
        ports = {port: new_port() for port in ("7452", "7453", "4317")}
        started = [start("session", ports | {"7451": new_port()}) for _ in range(2)]
        started += [start("simulated-agent", ports), start("simulated-model", ports)]
        addresses = [process.wait_for_address(60) for process, _, _ in started]
        for _, health_check, env in started[1:]:
            output_of(*health_check, env=env)

        with (
            BlockingClient(addresses[0], token=token) as first,
            BlockingClient(addresses[1], token=token) as second,
        ):
            first.send("composed", "Hello.")
            assert any(event.HasField("text_delta") for event in second.watch("composed"))
            assert second.interrupt("composed").ended_turn == 1


def on_loopback(service, ports, postgres_url):
    """The service with this machine's addresses in place of those of the containers."""
    text = json.dumps(service).replace("$$", "$")
    text = re.sub(r"(0\.0\.0\.0|agent|jaeger|simulated-model):(?=\d)", "127.0.0.1:", text)
    text = text.replace("postgres:5432/turnkeeper", postgres_url.partition("@")[2])
    return json.loads(re.sub(rf"\b({'|'.join(ports)})\b", lambda port: ports[port[0]], text))
