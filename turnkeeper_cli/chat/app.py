"""The full-screen chat: its keys, and what they do."""

import asyncio
import signal
import sys
import time
from collections.abc import Coroutine
from functools import partial
from typing import Any, ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widgets import Static

from turnkeeper.client import ClientError
from turnkeeper.v1.event_pb2 import SessionEvent
from turnkeeper.v1.session_pb2 import SESSION_STATE_STOPPED
from turnkeeper_cli import wording
from turnkeeper_cli.chat import look, slash
from turnkeeper_cli.chat.controls import Choice, ChoiceButton, Composer, KeyHelp, TrayLine
from turnkeeper_cli.chat.conversation import Conversation, Returned, Waiting
from turnkeeper_cli.chat.transcript import Transcript
from turnkeeper_cli.chat.transcript_view import TranscriptView
from turnkeeper_cli.chat.tray import Tray
from turnkeeper_cli.family import Approval
from turnkeeper_cli.terminal import one_line, safe

FRAME_SECONDS = 1 / 30
NOTICE_SECONDS = 8
GREETING = "Type a message. You can go on typing while the agent works."
SPINNER = "◐◓◑◒"

ACTIONS = {
    "enter": "submit",
    "ctrl+t": "steer",
    "escape": "interrupt",
    "ctrl+x": "command('stop')",
    "ctrl+y": "command('approve')",
    "ctrl+n": "command('deny')",
    "up": "edit_last",
    "ctrl+r": "remove_last",
    "pageup": "page(-1)",
    "pagedown": "page(1)",
    "ctrl+home": "jump(0)",
    "ctrl+end": "jump(1)",
    "f1": "command('help')",
    "ctrl+c": "back_out",
    "ctrl+q": "quit",
}


class ChatApp(App[None]):
    CSS_PATH = "chat.tcss"
    TITLE = "Turnkeeper"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "Composer"
    # Textual's own binding has priority, and so would overtake text that is still being typed.
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+q", "quit")]

    def __init__(self, conversation: Conversation, greeting: str = "") -> None:
        super().__init__()
        self.register_theme(look.THEME)
        self.theme = look.THEME.name
        self.conversation = conversation
        self.failure: ClientError | None = None
        self._transcript = Transcript(greeting or GREETING)
        self._keys = KeyHelp()
        self._window = TranscriptView(self._transcript.rows)
        self._composer = Composer(ACTIONS)
        self._tray = Tray(conversation, self.edit, self.remove, self.answer)
        self._notice = TrayLine("notice")
        self._notice_until = 0.0
        self._status = Static(id="status")
        self._status_words = Text()
        names = ("send", "steer", "interrupt", "stop", "help", "quit")
        self._buttons = {name: ChoiceButton(name) for name in names}
        self._stale = True
        conversation.open(self)

    @property
    def draft(self) -> str:
        return self._composer.text

    def compose(self) -> ComposeResult:
        name = one_line(self.conversation.session_id)
        *actions, help_button, quit_button = self._buttons.values()
        with Vertical(id="chat"):
            with Horizontal(id="title"):
                title = Text.assemble(("Turnkeeper  ", f"bold {look.BLUE}"), (name, look.MUTED))
                yield Static(title, id="name")
                yield self._status
            yield self._window
            yield self._keys
            yield self._tray
            yield self._notice
            yield self._composer
            yield Horizontal(*actions, Static(id="spacer"), help_button, quit_button, id="buttons")

    def on_mount(self) -> None:
        self.run_worker(self._follow())
        self.set_interval(FRAME_SECONDS, self._draw)

    def show(self, event: SessionEvent) -> None:
        own = event.message_accepted.message_id in self.conversation.outstanding
        self._transcript.apply(event, from_elsewhere=self.conversation.live and not own)
        self._stale = True

    def show_child(self, call_id: str, event: SessionEvent) -> None:
        self._transcript.apply_child(call_id, event)
        self._stale = True

    def show_approval(self, approval: Approval) -> None:
        self._stale = True

    def show_connection(self) -> None:
        self._stale = True

    def on_transcript_view_moved(self) -> None:
        self._stale = True

    def on_transcript_view_answered(self, answered: TranscriptView.Answered) -> None:
        if approval := self.conversation.family.approvals.get(answered.path):
            self.answer(approval, answered.approved)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "edit_last" or not self._composer.text  # Otherwise Up moves the cursor.

    def action_submit(self) -> None:
        if line := self._take():
            name, text = slash.parse(line)
            self.action_command(name or "queue", text, typed=line)

    def action_steer(self) -> None:
        if text := self._take():
            self.action_command("steer", text)
        else:
            self._tell("Type what to add to the turn, then steer.")

    def action_interrupt(self) -> None:
        if self._keys.display:
            self._keys.display = False
        elif self.conversation.running:
            self.action_command("interrupt", self._take())

    def action_command(self, name: str, text: str = "", typed: str = "") -> None:
        self._keys.display = name == "help" and not self._keys.display
        if name == "quit":
            self.exit()
        elif name != "help":
            self._attempt(self._perform(name, text, typed))
            self.action_jump(1)

    def action_edit_last(self) -> None:
        if last := self._tray.last():
            self.edit(last)

    def action_remove_last(self) -> None:
        if last := self._tray.last():
            self.remove(last)

    def action_page(self, direction: int) -> None:
        self._window.move(direction * max(1, self._window.size.height - 2))

    def action_jump(self, fraction: int) -> None:
        self._window.jump(fraction)

    def action_back_out(self) -> None:
        """Ctrl-C interrupts a turn, and with no turn to interrupt it leaves."""
        if self.conversation.running and self.conversation.connected:
            self.action_command("interrupt")
        else:
            self.exit()

    def edit(self, item: Waiting | Returned) -> None:
        self._attempt(self._take_back(item, to_edit=True))

    def remove(self, item: Waiting | Returned) -> None:
        self._attempt(self._take_back(item, to_edit=False))

    def answer(self, approval: Approval, approved: bool) -> None:
        self._attempt(self.conversation.family.resolve(approval, approved))

    def _take(self) -> str:
        return self._composer.take() if self._composer.text.strip() else ""

    async def _perform(self, name: str, text: str, typed: str) -> None:
        try:
            if name == "edit":
                self.edit(slash.waiting_message(self.conversation, text))
            else:
                await slash.perform(self.conversation, name, text)
        except slash.Mistake:
            if typed:
                self._composer.put_back(typed)
            raise

    async def _take_back(self, item: Waiting | Returned, to_edit: bool) -> None:
        if isinstance(item, Waiting):
            await self.conversation.withdraw(item)
        elif item in self.conversation.returned:
            self.conversation.returned.remove(item)
        else:
            return
        if to_edit:
            text = item.accepted.message.text if isinstance(item, Waiting) else item.text
            self._composer.put_back(text)

    def _attempt(self, work: Coroutine[Any, Any, None]) -> None:
        async def attempt() -> None:
            try:
                await work
            except ClientError as error:
                self._tell(str(error))
            self._stale = True

        self._notice_until = 0
        self._stale = True
        self.run_worker(attempt())

    def _tell(self, words: str) -> None:
        self._notice.show(Text(f"! {one_line(words, 400)}", look.YELLOW))
        self._notice_until = time.monotonic() + NOTICE_SECONDS

    async def _follow(self) -> None:
        try:
            await self.conversation.follow()
        except ClientError as error:
            self.failure = error
            self.exit()

    def _draw(self) -> None:
        """Events only mark the screen stale, so a flood of them costs one frame at a time."""
        conversation, now = self.conversation, time.monotonic()
        if now > self._notice_until:
            self._notice.show(None)
        state, colour = self._state()
        if foot := self._transcript.foot:
            busy = colour == look.BLUE
            waiting = "Waiting for you" if conversation.connected else "Reconnecting"
            words = f"{SPINNER[int(now * 4) % 4]} Working" if busy else waiting
            if foot.text != words:
                foot.text, foot.style = words, colour
                foot.changed()
                self._stale = True
        self._draw_status(state, colour)
        if self._stale and conversation.live:
            self._stale = bool(conversation.sending)  # The tray shows those that take long.
            self._transcript.show_approvals(list(conversation.family.approvals.values()))
            self._window.redraw()
            self._tray.redraw(self._window.shows_buttons_of)
            self._draw_buttons()

    def _state(self) -> tuple[str, str]:
        conversation = self.conversation
        if not conversation.connected:
            return ("reconnecting", look.RED) if conversation.live else ("loading", look.MUTED)
        if conversation.family.approvals:
            return "needs approval", look.YELLOW
        if conversation.running:
            return wording.STATES[conversation.state], look.BLUE
        stopped = conversation.state == SESSION_STATE_STOPPED
        return ("stopped", look.YELLOW) if stopped else ("idle", look.GREEN)

    def _draw_status(self, state: str, colour: str) -> None:
        tasks = len(self._transcript.background)
        words = Text.assemble(
            ("" if self._window.following else "↓ more below   ", look.MUTED),
            (f"◇ {tasks} in background   " if tasks else "", look.VIOLET),
            (f"● {state}", colour),
        )
        if words != self._status_words:
            self._status_words = words
            self._status.update(words)

    def _draw_buttons(self) -> None:
        running, run = self.conversation.running, self.action_command
        stoppable = running or self._transcript.background
        choices = {
            "send": Choice("Queue" if running else "Send", "Enter", self.action_submit, "main"),
            "steer": running and Choice("Steer", "^T", self.action_steer, "steer"),
            "interrupt": running and Choice("Interrupt", "Esc", self.action_interrupt, "interrupt"),
            "stop": stoppable and Choice("Stop", "^X", partial(run, "stop"), "stop"),
            "help": Choice("Help", "F1", partial(run, "help"), "quiet"),
            "quit": Choice("Quit", "^Q", self.exit, "quiet"),
        }
        for name, choice in choices.items():
            self._buttons[name].offer(choice if isinstance(choice, Choice) else None)
        self._composer.placeholder = (
            "Keep typing: queue it, steer with it, or interrupt with it" if running else "Message"
        )


async def run_app(conversation: Conversation, greeting: str) -> int:
    await conversation.reach()
    app = ChatApp(conversation, greeting)
    # Dying on the spot would leave the terminal on the chat's screen, with the mouse captured.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, app.exit)
    try:
        await app.run_async()
    finally:
        # The screen is gone, and with it all that the user wrote but the server does not have.
        unsent = [*(each.text for each in conversation.returned), app.draft]
        for label, texts in (("Not sent", unsent), ("Unconfirmed", conversation.unconfirmed())):
            for text in filter(str.strip, texts):
                print(f"{label}: {safe(text)}", file=sys.stderr)
    if app.failure:
        raise app.failure
    return app.return_code or 0
