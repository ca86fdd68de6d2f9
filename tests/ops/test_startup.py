"""A mistake in flags, files or surroundings is told in one line."""

import socket

import pytest

from tests.ops.commands import only_line, turnkeeper
from turnkeeper.errors import SetupError
from turnkeeper.limits import Limits
from turnkeeper.security import Security, Tls, parse_secrets, parse_tokens
from turnkeeper.serving import Listener
from turnkeeper.testing import Service
from turnkeeper_cli.service_flags import read_security

NO_AGENT = ["--agent", "unix:no-agent"]
SESSION_SERVICE = ["session-service", *NO_AGENT, "--listen", "127.0.0.1:0"]


def listen(address, tls=None):
    return Listener(address, Security(tls=tls), Limits(), guarded=False)


def test_a_taken_port_and_a_locked_store_fail_while_the_first_service_goes_on(tmp_path):
    store = tmp_path / "first.db"
    with Service.session("unix:no-agent", store) as first:
        taken = turnkeeper(*SESSION_SERVICE, "--listen", first.address, cwd=tmp_path)
        locked = turnkeeper(*SESSION_SERVICE, "--store", store, cwd=tmp_path)

        assert f"{first.address}: Address already in use" in only_line(taken)
        assert "first.db" in only_line(locked)
        assert turnkeeper("health", "--server", first.address, cwd=tmp_path).stdout == "serving\n"
        assert first.terminate() == 0
        down = turnkeeper("health", "--server", first.address, cwd=tmp_path)
        assert "does not answer" in only_line(down)


def test_a_mistyped_key_is_named(tmp_path):
    (tmp_path / "turnkeeper.toml").write_text('[agents.default]\nmodle = "x"')
    line = only_line(turnkeeper(*SESSION_SERVICE, cwd=tmp_path))
    assert "agents.default.modle: unknown key" in line


def test_an_endless_time_limit_is_refused_with_the_longest_that_works(tmp_path):
    (tmp_path / "turnkeeper.toml").write_text("[limits]\napproval_seconds = inf")
    line = only_line(turnkeeper(*SESSION_SERVICE, cwd=tmp_path))
    assert "limits.approval_seconds" in line and "1000000000" in line


def test_tokens_without_a_secret_are_refused(tmp_path):
    result = turnkeeper(*SESSION_SERVICE, cwd=tmp_path, env={"TURNKEEPER_TOKENS": "a:one"})
    assert "TURNKEEPER_SECRET" in only_line(result)


def test_a_secret_alone_does_not_let_a_session_service_listen_beyond_loopback(tmp_path):
    env = {"TURNKEEPER_SECRET": "s", "TURNKEEPER_LISTEN": "0.0.0.0:0"}
    result = turnkeeper("session-service", *NO_AGENT, cwd=tmp_path, env=env)
    assert "beyond loopback" in only_line(result)


def test_an_agent_service_needs_a_secret_to_listen_beyond_loopback(tmp_path, model_env):
    result = turnkeeper("agent-service", "--listen", "0.0.0.0:0", cwd=tmp_path, env=model_env)
    assert "beyond loopback" in only_line(result)


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", "0:0", "[::ffff:0.0.0.0]:0"])
async def test_every_spelling_of_all_interfaces_needs_a_token(address):
    with pytest.raises(SetupError, match="beyond loopback"):
        listen(address)


@pytest.mark.parametrize("address", ["7451", ":7451", "localhost", "127.0.0.1:65536", "a:b"])
async def test_a_malformed_address_is_answered_with_the_right_form(address):
    with pytest.raises(SetupError, match="HOST:PORT"):
        listen(address)


async def test_a_name_for_loopback_needs_no_token_and_port_zero_becomes_a_real_one():
    listener = listen("localhost:0")
    host, port = listener.address.split(":")
    await listener.server.start()
    socket.create_connection((host, int(port))).close()
    await listener.stop(None)


async def test_a_name_is_taken_if_any_of_its_addresses_is():
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(SetupError, match="in use"):
        listen(f"localhost:{other.getsockname()[1]}")


async def test_a_socket_file_needs_no_token_and_is_not_taken_from_a_live_server(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    first = listen("unix:service.sock")
    await first.server.start()
    with pytest.raises(SetupError, match="in use"):
        listen("unix:service.sock")
    await first.stop(None)


async def test_tls_files_that_cannot_serve_are_explained(tmp_path):
    text = tmp_path / "notes.txt"
    text.write_text("not a certificate")
    for tls, words in [
        (Tls(cert=tmp_path / "gone.pem"), "cannot read .*gone.pem"),
        (Tls(cert=text, key=text), "notes.txt holds no certificate"),
        (Tls(server_name="a"), "both --tls-cert and --tls-key"),
    ]:
        with pytest.raises(SetupError, match=words):
            listen("127.0.0.1:0", tls)


def test_a_tokens_file_may_have_a_byte_order_mark_windows_line_ends_and_comments(tmp_path):
    path = tmp_path / "tokens"
    path.write_bytes(b"\xef\xbb\xbfshop:old # until May\r\n\r\nshop:bmV3==, lab:x\r\n")
    security = read_security({"tokens_file": path, "secret_file": None})
    assert security.tokens == {"old": "shop", "bmV3==": "shop", "x": "lab"}


def test_an_empty_tokens_file_does_not_leave_the_service_open(tmp_path):
    (tmp_path / "tokens").write_text("# nobody\n")
    with pytest.raises(SetupError, match="holds no tokens"):
        read_security({"tokens_file": tmp_path / "tokens", "secret_file": None})


def test_a_token_cannot_be_the_secret(monkeypatch):
    monkeypatch.setenv("TURNKEEPER_TOKENS", "shop:same")
    monkeypatch.setenv("TURNKEEPER_SECRET", "other,same")
    with pytest.raises(SetupError, match="must differ"):
        read_security({"tokens_file": None, "secret_file": None})


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (parse_tokens, "hunter2"),
        (parse_tokens, "a:hunter2 b:"),
        (parse_tokens, ":hunter2"),
        (parse_tokens, "a:hunter2é"),
        (parse_tokens, "a:hunter2 b:hunter2"),
        (parse_secrets, '"hunter2"'),
    ],
)
def test_faulty_credentials_are_refused_without_being_shown(parse, text):
    with pytest.raises(SetupError) as raised:
        parse(text)
    assert "hunter2" not in str(raised.value)


def test_credentials_stay_out_of_a_repr():
    assert "hunter" not in repr(Security({"hunter1": "a"}, "hunter2", None, ("hunter3",)))
