"""The full-screen chat, through its keys and buttons and by what its screen shows."""

import asyncio
import random
from contextlib import asynccontextmanager

import pytest

from tests.cli.running import HOSTILE, Terminal, assert_harmless
from turnkeeper import Client
from turnkeeper.testing import Call, Gate, Reply, StreamError, Thinking
from turnkeeper_cli.chat.app import ChatApp
from turnkeeper_cli.chat.conversation import Conversation
from turnkeeper_cli.chat.pieces import PIECE_CHARS, cut
from turnkeeper_cli.chat.rows import Piece


class User:
    def __init__(self, pilot):
        self.pilot = pilot
        self.input = pilot.app.query_one("Composer")

    @property
    def screen(self):
        screen = self.pilot.app.screen
        return "\n".join(line.text for line in screen._compositor.render_strips())

    async def sees(self, *words, without=()):
        try:
            async with asyncio.timeout(30):
                while not (
                    all(each in self.screen for each in words)
                    and not any(each in self.screen for each in without)
                ):
                    await asyncio.sleep(0.05)
        except TimeoutError:
            pytest.fail(f"wanted {words} without {without}:\n{self.screen}")

    async def types(self, text, key="enter"):
        self.input.insert(text)
        await self.pilot.press(key)

    async def clicks(self, label):
        """The first place on the screen that has these words."""
        await self.sees(label)
        y, line = next(each for each in enumerate(self.screen.splitlines()) if label in each[1])
        await self.pilot.click(offset=(line.index(label) + 1, y))


@asynccontextmanager
async def chat(shop, session_id, size=(80, 24)):
    async with Client(shop.address) as client:
        async with ChatApp(Conversation(client, session_id)).run_test(size=size) as pilot:
            user = User(pilot)
            await user.sees("Help F1")
            yield user
        await client.stop(session_id)


async def test_a_turn_is_one_block_with_its_steer_and_then_the_queue_runs(shop, session_id):
    thought, gate = Gate(), Gate()
    first = Reply(
        Thinking("Pondering", thought), "Some **bold** text", gate, Call("echo", {"text": "ping"})
    )
    shop.model.add(first, "Steered.", "Queued answer.")
    async with chat(shop, session_id) as user:
        await user.types("begin")
        await user.sees("Pondering")
        thought.release()
        await user.sees("Some bold text", "Queue Enter", without=["Pondering"])
        await user.types("for later")
        await user.types("be brief", "ctrl+t")
        await user.sees("#1 queued  for later", "#2 steer   be brief")
        gate.release()
        await user.sees("Queued answer.", "● idle", "Send Enter", without=["#1"])
        order = ["Turn 1", "✓ echo", "└ ping", "steer  be brief", "Steered.", "Completed", "Turn 2"]
        places = [user.screen.index(words) for words in order]
        assert places == sorted(places)


async def test_waiting_messages_can_be_edited_and_dropped_ones_come_back(shop, session_id):
    shop.model.add(Reply("Half a reply", Gate()), Reply("New course", Gate()))
    async with chat(shop, session_id) as user:
        await user.types("begin")
        await user.sees("Half a reply")
        for text in ("unwanted", "kept", "with a typo"):
            await user.types(text)
        await user.sees("#3 queued")
        await user.clicks("Withdraw")
        await user.sees(without=["#1 queued"])
        await user.pilot.press("up")
        await user.sees("│ with a typo", without=["#3 queued"])
        await user.types(" mended", "escape")
        await user.sees("Half a reply", "Interrupted", "New course", "↩ dropped by an interrupt")
        assert shop.model.requests[1].last_text.endswith("with a typo mended")

        await user.clicks("Edit ↑")
        await user.sees("│ kept", without=["Discard"])
        await user.clicks("Stop ^X")
        await user.sees("● stopped")
        assert user.input.text == "kept"


async def test_a_refused_message_is_offered_back(shop, shop_client, session_id):
    shop.model.add(Reply("Working", Gate()))
    await shop_client.send(session_id, "begin")
    for n in range(30):
        await shop_client.queue(session_id, f"filler {n}", sender="Ada")
    async with chat(shop, session_id) as user:
        await user.sees("Working", "26 more", "#30 queued  Ada: filler 29")
        await user.pilot.press("up")  # Ada's messages are not the user's to take back by a key.
        await user.types("one too many")
        await user.sees("↩ not sent  one too many", "! ")
        await user.pilot.press("up")
        await user.sees("│ one too many")


async def test_approvals_a_childs_too_and_a_background_result(shop, session_id):
    delegate = Call("ask_agent", {"agent": "clerk", "message": "Refund it."})
    child = Reply("The clerk is on it.", Call("refund", {"order": 2}))
    shop.model.add(Call("refund", {"order": 1}), delegate, child, "Clerk done.", Call("restock"))
    async with chat(shop, session_id, size=(100, 40)) as user:
        await user.types("begin")
        await user.sees('{"order": 1}', "Approve ^Y", "● needs approval")
        await user.pilot.press("ctrl+n")
        await user.sees("denied", "The clerk is on it.", "child agent wants to run refund")
        await user.clicks("Approve")
        await user.sees("Clerk done.", "background  ", "shelves filled", "reported back", "● idle")
    assert shop.model.requests[3].tool_results[0].text == "order 2 refunded"


async def test_it_resumes_reconnects_and_discards_what_is_retried(shop, shop_client, session_id):
    broken = Reply("Overloaded start", gate := Gate(), StreamError())
    shop.model.add("Old answer.", broken, Reply("Lost start", Gate()), "Whole answer.")
    await shop_client.ask(session_id, "old question")
    async with chat(shop, session_id, size=(80, 30)) as user:
        await user.sees("old question", "Old answer.")
        await shop_client.send(session_id, "from outside")
        await user.sees("another client  from outside", "Overloaded start")
        gate.release()
        await user.sees("Lost start", without=["Overloaded start"])
        shop.session.kill()
        await user.types("typed meanwhile")
        await user.sees("● reconnecting", "sending  typed meanwhile")
        await asyncio.to_thread(shop.session.start)
        await user.sees("Whole answer.", "reply to: typed meanwhile", without=["Lost start"])
        assert user.screen.count("old question") == 1


async def test_no_text_is_run_as_codes_or_markup(shop, shop_client, session_id):
    text = f"{HOSTILE} &#13;&#x202e; List<T></kbd> [here](http://elsewhere.test)"
    shop.model.add(Reply(text, Call("echo", {"text": HOSTILE})), Reply(Gate()))
    async with chat(shop, session_id, size=(140, 24)) as user:
        await shop_client.send(session_id, HOSTILE, sender="[/x]")
        await shop_client.queue(session_id, HOSTILE)
        await user.sees("✓ echo", "#1 queued", "List<T></kbd>", "here (http://elsewhere.test)")
        assert_harmless(user.screen)
        await user.pilot.press("up")
        await user.sees(without=["#1 queued"])
        assert_harmless(user.screen)


async def test_of_a_huge_reply_only_what_is_on_screen_is_drawn(shop, session_id, monkeypatch):
    drawn, draw = [], Piece._draw
    monkeypatch.setattr(Piece, "_draw", lambda self, width: drawn.append(1) or draw(self, width))
    paragraphs = [f"Paragraph {n}. " + "word " * 100 for n in range(2000)]
    shop.model.add("\n\n".join(paragraphs))
    async with chat(shop, session_id) as user:
        await user.types("write a lot")
        await user.sees("Paragraph 1999.", "Completed")
        await user.pilot.press("pageup")
        await user.sees("Paragraph 1996.", "more below", without=["Completed"])
        await user.pilot.press("ctrl+home")
        await user.sees("write a lot", "Paragraph 0.")
    assert len(drawn) < 60


def test_the_keys_work_in_an_ordinary_terminal_and_a_draft_is_not_lost(shop):
    shop.model.add(Reply("Underway", Gate()), Reply("Redirected", Gate()))
    with Terminal(shop.address, "chat") as terminal:
        for awaited, keys in [
            ("Help", "begin\r"),
            ("Underway", "two\nlines\x14"),
            ("#1 steer", "instead\x1b"),
            ("Redirected", "a draft\x18"),
            ("Session stopped", "\x11"),
        ]:
            terminal.wait_for(awaited)
            terminal.type(keys)
        terminal.wait_for("To resume")
        assert terminal.process.wait() == 0
    assert b"Not sent: two\r\nlines\r\nNot sent: a draft" in terminal.shown


def test_pieces_lose_no_text_however_it_arrives():
    chance = random.Random(1)
    parts = ["word ", "x" * 4000, "\n", "\n\n", "- item\n", "  indented\n"]
    text = "".join(chance.choices(parts, [200, 1, 10, 2, 10, 5], k=20_000))
    pieces, position = [""], 0
    while position < len(text):
        step = chance.choice([1, 50, 10_000])
        pieces[-1:] = [piece for piece, _ in cut(pieces[-1] + text[position : position + step])]
        position += step
    assert "".join(pieces) == text
    assert max(map(len, pieces)) <= PIECE_CHARS


@pytest.mark.parametrize(
    ("opening", "line"), [("```python\n", "x = 1\n\n"), ("| a | b |\n|---|---|\n", "| 1 | 2 |\n")]
)
def test_a_long_code_block_or_table_is_reopened_in_each_piece(opening, line):
    pieces = [piece for piece, _ in cut(opening + line * 2000)]
    assert len(pieces) > 1
    assert all(piece.startswith(opening) for piece in pieces)
    assert "".join(piece.removeprefix(opening) for piece in pieces) == line * 2000
