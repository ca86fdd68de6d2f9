import json
import socket
import subprocess
import sys
import zipfile

from click.testing import CliRunner
from hatchling.builders.wheel import WheelBuilder

from agent_service.tools import Toolboxes
from tests.cli.running import Command, run
from tests.docs.snippets import ROOT
from tests.ops.certificates import Authority
from turnkeeper import BlockingClient
from turnkeeper.security import Security
from turnkeeper.settings import load_settings
from turnkeeper.testing import Gate, Reply, Service
from turnkeeper_cli.main import main


def error_of(result):
    code, out, err = result
    assert (code, out) == (1, "")
    [line] = err.splitlines()
    return line


def test_errors_are_one_line(shop, tmp_path):
    assert "no such session" in error_of(run(shop.address, "log", "nowhere"))
    missing = tmp_path / "missing.pdf"
    assert f"cannot read {missing}" in error_of(run(shop.address, "ask", "--attach", missing, "x"))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        line = error_of(run(f"127.0.0.1:{unused.getsockname()[1]}", "chat"))
    assert "turnkeeper serve" in line


def test_a_token_and_mutual_tls_come_from_variables(shop, tmp_path):
    authority = Authority(tmp_path, "authority")
    cert, key = authority.issue("turnkeeper.test")
    tls = {"CERT": cert, "KEY": key, "CA": authority.path, "SERVER_NAME": "turnkeeper.test"}
    env = {f"TURNKEEPER_TLS_{name}": str(value) for name, value in tls.items()}
    guards = {
        "TURNKEEPER_TOKENS": "shop:a-token-of-the-shop",
        "TURNKEEPER_SECRET": "a-secret-of-the-services",
        "TURNKEEPER_TLS_CLIENT_CA": str(authority.path),
    }
    with Service.session(shop.agent.address, tmp_path / "store.db", env=env | guards) as server:
        assert "TURNKEEPER_TOKEN" in error_of(run(server.address, "sessions", **env))
        listed = run(server.address, "sessions", TURNKEEPER_TOKEN="a-token-of-the-shop", **env)
    assert listed == (0, "", "[no sessions yet]\n")


def test_log_follows_and_fork_takes_the_last_turn_that_ended(shop, session_id):
    shop.model.add("First.", Reply("Second", gate := Gate()))
    with BlockingClient(shop.address) as client:
        client.ask(session_id, "one")
        with Command(shop.address, "log", "--follow", "--json", session_id) as log:
            log.wait_for("turnEnded")
            client.send(session_id, "two")
            gate.reached.wait()
            copy = run(shop.address, "fork", session_id)[1].strip()
            assert client.session(copy).turn == 1
            assert run(shop.address, "interrupt", session_id)[1] == "ended turn 2\n"
            log.wait_for("END_REASON_INTERRUPTED")
            client.delete(session_id)
            code, out, _ = log.finish()
    seqs = [json.loads(line)["seq"] for line in out.splitlines()]
    assert (code, seqs) == (1, list(range(1, len(seqs) + 1)))


def test_help_imports_nothing_slow():
    code = "import sys; from turnkeeper_cli.main import main; main(['--help'], standalone_mode=0)"
    printed = subprocess.check_output([sys.executable, "-c", f"{code}; print(*sys.modules)"])
    loaded = set(printed.decode().split())
    assert "turnkeeper_cli.chat" in loaded
    assert not loaded & {"grpc", "google.protobuf", "pydantic", "textual", "asyncio", "anthropic"}


async def test_init_writes_a_working_agent_and_overwrites_nothing(tmp_path):

    assert CliRunner().invoke(main, ["init", str(tmp_path)]).exit_code == 0
    async with Toolboxes(load_settings(tmp_path / "turnkeeper.toml"), Security()) as toolboxes:
        toolbox = await toolboxes.offer("default", [], [])
    assert {each["name"] for each in toolbox.definitions} == {"find_order", "cancel_order"}

    (tmp_path / "turnkeeper.toml").unlink()
    (tmp_path / "my_tools.py").write_text("mine")
    again = CliRunner().invoke(main, ["init", str(tmp_path)])
    assert again.exit_code == 1
    assert (tmp_path / "my_tools.py").read_text() == "mine"
    assert not (tmp_path / "turnkeeper.toml").exists()


def test_a_wheel_carries_the_protos_and_the_starter_files(tmp_path):

    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(installed := tmp_path / "installed")
    for command in ("protos", "init"):
        arguments = [sys.executable, "-m", "turnkeeper_cli", command, tmp_path / command]
        subprocess.run(arguments, cwd=installed, check=True)

    def protos(folder):
        return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.proto")}

    assert protos(tmp_path / "protos") == protos(ROOT / "protos") != {}
    assert (installed / "turnkeeper_cli/chat/chat.tcss").exists()
