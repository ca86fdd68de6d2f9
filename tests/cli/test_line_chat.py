from subprocess import PIPE

from tests.cli.running import HOSTILE, Command, Terminal, assert_harmless, run
from turnkeeper import BlockingClient
from turnkeeper.testing import Call, Gate, Reply


def test_queue_steer_withdraw_interrupt_and_stop(shop, session_id):
    shop.model.add(Reply("First half", Gate()), Reply("Redirected", Gate()), "Back again.")
    with Command(shop.address, "chat", "--session", session_id, stdin=PIPE) as chat:
        chat.type("begin")
        chat.wait_for("First half")
        for line in ("/queue later", "/steer aside", "/withdraw 2", "/interrupt this instead"):
            chat.type(line)
        chat.wait_for("Redirected")
        code, out, _ = chat.finish(b"/stop\r\n/nonsense\n/approve\n\n//stop\n")
    assert code == 0
    for words in (
        "[#1 queued: later]",
        "[#2 withdrawn: aside]",
        "[#1 dropped by an interrupt: later]",
        "[turn 1 interrupted",
        "[turn 2 stopped",
        "/nonsense is no command",
        "nothing waits for approval",
        "Back again.",
    ):
        assert words in out
    assert [request.last_text.splitlines()[-1] for request in shop.model.requests] == [
        "begin",
        "this instead",
        "/stop",
    ]


def test_a_script_can_approve_and_what_it_leaves_unanswered_is_denied(shop):
    shop.model.add(Call("refund", {"order": 1}), Call("refund", {"order": 2}), "Finished.")
    code, out, _ = run(shop.address, "chat", given=b"refund both\n/approve\n")
    assert code == 0
    assert "[refund done: order 1 refunded]" in out
    assert out.endswith("[refund denied]\nFinished.\n")


def test_the_end_of_input_leaves_another_clients_approval_alone(shop, session_id):
    shop.model.add(Call("refund", {"order": 1}))
    with BlockingClient(shop.address) as other:
        events = other.stream(session_id, "refund it")
        call = next(event.tool_waiting.call for event in events if event.HasField("tool_waiting"))
        with Command(shop.address, "chat", "--session", session_id, stdin=PIPE) as chat:
            chat.type("my question")
            chat.process.stdin.close()
            chat.wait_for("#1 queued")
            other.ask(f"{session_id}-aside", "aside")  # Time for a wrong denial to arrive.
            other.approve(session_id, call.call_id)
            chat.wait_for("refund done")
            assert chat.process.wait() == 0


def test_it_outlives_a_restart_and_shows_another_client(shop, session_id):
    with (
        Command(shop.address, "chat", "--session", session_id, stdin=PIPE) as chat,
        BlockingClient(shop.address) as other,
    ):
        chat.wait_for(session_id)
        shop.session.kill()
        chat.wait_for("[reconnecting]")
        chat.type("typed meanwhile")
        shop.session.start()
        chat.wait_for("Simulated reply to: typed meanwhile")
        other.ask(session_id, HOSTILE, sender="Ada")
        chat.wait_for("[Ada: ")
        code, out, _ = chat.finish()
    assert (code, out.count("typed meanwhile")) == (0, 1)
    assert_harmless(out)


def test_at_a_terminal_ctrl_c_interrupts_the_turn_and_then_leaves(shop):
    shop.model.add(Reply("Working", Gate()))
    with Terminal(shop.address, "chat", "--plain") as terminal:
        terminal.type("go\n")
        terminal.wait_for("Working")
        terminal.type("\x03")
        terminal.wait_for("turn 1 interrupted")
        terminal.type("\x03")
        terminal.wait_for("To resume: turnkeeper chat --session chat-")
        assert terminal.process.wait() == 130
