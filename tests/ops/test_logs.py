"""What logs show, and what they keep back."""

import json
import logging

import pytest

from turnkeeper import BlockingClient
from turnkeeper.logs import configure_logs
from turnkeeper.testing import API_KEY, Call, HttpError

TOOLS = '''
from turnkeeper import tool

@tool
async def fail(words: str) -> str:
    """Fail."""
    raise ValueError(words)
'''
ours = logging.getLogger("session_service.example")


@pytest.fixture
def logged(capsys):
    """Configures this process's logging for one test, and gives what it has printed."""
    root = logging.getLogger()
    handlers = root.handlers[:]
    yield lambda: capsys.readouterr().err
    root.handlers[:] = handlers
    logging.captureWarnings(False)


@pytest.fixture(scope="module")
def turnkeeper_config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    (folder / "failing.py").write_text(TOOLS)
    (folder / "turnkeeper.toml").write_text('[agents.default]\ntools = ["failing:fail"]')
    return folder / "turnkeeper.toml"


@pytest.fixture(scope="module")
def turnkeeper_env():
    return {
        "TURNKEEPER_LOG_LEVEL": "debug",
        "TURNKEEPER_LOG_FORMAT": "json",
        "TURNKEEPER_TOKENS": "shop:marker-token",
        "TURNKEEPER_SECRET": "marker-secret",
        "ANTHROPIC_LOG": "debug",
    }


def test_debug_logs_of_a_failing_turn_are_json_with_ids_and_without_keys_or_content(
    turnkeeper_pair, session_id
):
    pair = turnkeeper_pair
    pair.model.add(Call("fail", {"words": "marker-input"}), "marker-reply")
    pair.model.add(HttpError(403, "may not say marker-echo"))
    with BlockingClient(pair.address, token="marker-token") as client:
        client.ask(session_id, "marker-message")
        assert "marker-echo" in client.ask(session_id, "marker-echo").ended.detail
    assert pair.session.terminate() == pair.agent.terminate() == 0

    lines = [json.loads(line) for line in (pair.session.log + pair.agent.log).splitlines()]
    assert any(line.get("session") == session_id and line.get("turn") == "2" for line in lines)
    assert "marker" not in pair.log
    assert API_KEY not in pair.log


def test_a_users_text_cannot_start_a_line_or_reach_the_terminal(logged):
    configure_logs("test")
    ours.info("agent %s", "a\nINFO forged\x1b[2J\x9b\u202e", extra={"session": 'é" turn="9\r'})
    (line,) = logged().splitlines()
    assert line.endswith(r'agent a\nINFO forged\x1b[2J\x9b\u202e session="é\" turn=\"9\r"')


def raise_in_layers(text):
    try:
        raise ExceptionGroup(text, [KeyError(text)])
    except ExceptionGroup as group:
        raise ValueError(text) from group


@pytest.mark.parametrize("unredacted", [False, True])
def test_an_exceptions_kind_and_place_are_logged_and_its_text_only_on_request(logged, unredacted):
    configure_logs("test", unredacted=unredacted)
    try:
        raise_in_layers("private".upper())
    except ValueError:
        ours.exception("failed")
        logging.getLogger("asyncio").exception("in callback %s", "private".upper())
    output = logged()
    assert all(word in output for word in ("ValueError", "KeyError", "raise_in_layers", "asyncio"))
    assert ("PRIVATE" in output) == unredacted


def test_a_librarys_repeated_complaint_is_logged_once(logged):
    configure_logs("test")
    for number in range(100):
        logging.getLogger("opentelemetry.exporter").warning("export %d failed", number)
    assert len(logged().splitlines()) == 1


def test_the_address_is_logged_at_any_level_because_serve_waits_for_it(logged):
    configure_logs("test", "error")
    ours.warning("unwanted")
    ours.info("listening on there", extra={"always": True})
    (line,) = logged().splitlines()
    assert line.endswith("listening on there")
