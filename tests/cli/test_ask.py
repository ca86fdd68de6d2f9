import io
import json
import signal

import pytest
from PIL import Image

from tests.cli.running import HOSTILE, Command, Terminal, assert_harmless, run
from turnkeeper import BlockingClient
from turnkeeper.testing import Call, Gate, HttpError, Reply, StreamError
from turnkeeper.v1.event_pb2 import END_REASON_INTERRUPTED
from turnkeeper.v1.session_pb2 import SESSION_STATE_RUNNING


def repeat_result(request):
    return request.tool_results[0].text


def test_the_reply_streams_and_a_retry_is_marked_on_standard_error(shop):
    shop.model.add(Reply("Wrong start", gate := Gate(), StreamError()), "Right.")
    with Command(shop.address, "ask", "go") as ask:
        ask.wait_for("Wrong start")
        gate.release()
        code, out, err = ask.finish()
    assert (code, out) == (0, "Wrong start\nRight.\n")
    assert "disregard the reply above" in err


def test_final_prints_only_the_last_reply_and_piped_utf16_is_read(shop):
    shop.model.add(Reply("Let me see.", Call("echo", {"text": "x"})), "The answer.")
    code, out, _ = run(shop.address, "ask", "--final", "Read:", given="Größe 7".encode("utf-16"))
    assert (code, out) == (0, "The answer.\n")
    assert shop.model.requests[0].last_text == "Read:\n\nGröße 7"


def test_a_piped_image_is_attached_and_json_is_exact(shop):
    Image.new("RGB", (8, 8)).save(image := io.BytesIO(), "PNG")
    shop.model.add(HOSTILE)
    code, out, _ = run(shop.address, "ask", "--json", "What is it?", given=image.getvalue())
    assert code == 0
    assert out.isascii() and out.rstrip("\n").isprintable()
    assert json.loads(out)["ended"]["text"] == HOSTILE
    assert len(shop.model.requests[0].blocks("image")) == 1


@pytest.mark.parametrize(
    ("step", "code", "words"),
    [
        (HttpError(401), 3, "turn failed"),
        (Reply("No.", stop_reason="refusal"), 5, "refused by the model"),
    ],
)
def test_the_exit_code_tells_the_outcome(shop, step, code, words):
    shop.model.add(lambda _: step)
    ended, _, err = run(shop.address, "ask", "go")
    assert ended == code
    assert words in err


def test_ctrl_c_takes_back_only_what_is_its_own(shop, session_id):
    shop.model.add(Reply("Working", Gate()))
    arguments = (shop.address, "ask", "--session", session_id)
    with Command(*arguments, "one") as first, BlockingClient(shop.address) as client:
        first.wait_for("Working")
        with Command(*arguments, "two") as second:
            second.wait_for("waiting", "stderr")
            second.process.send_signal(signal.SIGINT)
            assert second.finish()[0] == 130
        session = client.session(session_id)
        assert (session.state, list(session.waiting)) == (SESSION_STATE_RUNNING, [])

        first.process.send_signal(signal.SIGINT)
        assert first.finish() == (130, "Working\n", "[turn interrupted]\n")
        assert list(client.events(session_id))[-1].turn_ended.reason == END_REASON_INTERRUPTED


def test_a_stop_from_another_command_ends_it_with_6(shop, session_id):
    shop.model.add(Reply("Working", Gate()))
    with Command(shop.address, "ask", "--session", session_id, "go") as ask:
        ask.wait_for("Working")
        assert run(shop.address, "stop", session_id) == (0, "stopped; ended turn 1\n", "")
        assert ask.finish() == (6, "Working\n", "[turn stopped]\n")


def test_without_a_terminal_an_approval_is_denied(shop):
    shop.model.add(Call("refund", {"order": 7}), "Sorry.")
    code, out, err = run(shop.address, "ask", "refund it")
    assert (code, out) == (0, "Sorry.\n")
    assert "--on-approval" in err
    assert shop.model.requests[1].tool_results[0].is_error


def test_a_childs_approval_is_asked_at_the_terminal(shop):
    delegate = Call("ask_agent", {"agent": "clerk", "message": "Refund it."})
    shop.model.add(delegate, Call("refund", {"order": 7}), repeat_result)
    with Terminal(shop.address, "ask", "go") as terminal:
        terminal.wait_for("Allow it?")
        assert b'refund {"order": 7}' in terminal.shown
        terminal.type("y\n")
        terminal.wait_for("ask_agent done: order 7 refunded")
        assert terminal.process.wait() == 0


def test_wait_prints_the_command_that_approves(shop):
    shop.model.add(Call("refund", {"order": 7}), repeat_result)
    with Command(shop.address, "ask", "--on-approval", "wait", "go") as ask:
        lines = (line.decode().strip("[]\n") for line in ask.process.stderr)
        command = next(line for line in lines if "turnkeeper approve" in line).split()[3:]
        assert run(shop.address, *command)[0] == 0
        assert ask.finish()[:2] == (0, "order 7 refunded\n")


def test_no_text_reaches_the_terminal_as_codes(shop, session_id):
    shop.model.add(Reply(HOSTILE, Call("echo", {"text": HOSTILE})), "Done.")
    _, out, err = run(shop.address, "ask", "--session", session_id, HOSTILE)
    assert_harmless(out)
    assert_harmless(err)
    assert_harmless(run(shop.address, "log", session_id)[1])
