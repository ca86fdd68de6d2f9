"""The chat in plain lines, for pipes, scripts and screen readers."""

import asyncio
import signal
import sys
from contextlib import suppress

from turnkeeper.client import ClientError, Refused
from turnkeeper.v1.event_pb2 import END_REASON_COMPLETED, MessageAccepted, SessionEvent
from turnkeeper.v1.message_pb2 import ADMISSION_QUEUED, ADMISSION_STARTED, ORIGIN_TASK
from turnkeeper_cli import wording
from turnkeeper_cli.chat import slash
from turnkeeper_cli.chat.conversation import Conversation
from turnkeeper_cli.client_flags import INTERRUPTED_BY_USER
from turnkeeper_cli.family import Approval
from turnkeeper_cli.narrator import Narrator
from turnkeeper_cli.terminal import Printer, one_line, read_lines


class LineChat:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._printer = Printer(sys.stdout)
        self._narrator = Narrator(self._printer)
        self._typed = sys.stdin.isatty()
        conversation.open(self)

    async def run(self, greeting: str) -> int:
        await self._conversation.reach()
        self._printer.write(greeting)
        self._printer.end_line()
        jobs = [self._conversation.follow(), self._take_input(), self._take_ctrl_c()]
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*done)
            return INTERRUPTED_BY_USER if tasks[-1] in done else 0
        finally:
            for task in tasks:
                task.cancel()
            self._printer.end_line()

    def show(self, event: SessionEvent) -> None:
        if not self._conversation.live:
            self._narrator.pass_over(event)
            return
        self._narrator.show(event)
        match event.WhichOneof("kind"):
            case "message_accepted":
                self._show_accepted(event.message_accepted)
            case "turn_started" | "turn_steered":
                verb = "starts" if event.HasField("turn_started") else "joins"
                for taken in (*event.turn_started.message_ids, *event.turn_steered.message_ids):
                    if waiting := self._conversation.waiting.get(taken):
                        self._printer.note(f"#{waiting.number} {verb} turn {event.turn}")
            case "message_dropped":
                if waiting := self._conversation.waiting.get(event.message_dropped.message_id):
                    why, text = wording.drop(event.message_dropped), waiting.accepted.message.text
                    self._printer.note(f"#{waiting.number} {why}: {text}")
            case "turn_ended":
                ended = event.turn_ended
                if ended.reason != END_REASON_COMPLETED or ended.detail or self._typed:
                    self._printer.note(f"turn {event.turn} {wording.ending(ended)}")
            case "session_stopped":
                usage = wording.tokens(event.session_stopped.usage)
                self._printer.note(f"session stopped; {usage}")

    def show_child(self, call_id: str, event: SessionEvent) -> None:
        self._narrator.show_child(event)

    def show_approval(self, approval: Approval) -> None:
        call, lead = approval.call, "child agent: " * approval.of_child
        self._printer.note(f"{lead}needs approval: {call.name} {wording.arguments(call)}")
        self._printer.note("type /approve or /deny")

    def show_connection(self) -> None:
        conversation = self._conversation
        if conversation.live:
            self._printer.note("reconnected" if conversation.connected else "reconnecting")
            return
        past = f", at turn {conversation.turn}" if conversation.turn else ""
        self._printer.note(f"session {conversation.session_id}{past}; /help lists commands")
        for waiting in conversation.waiting.values():
            text = one_line(wording.message_text(waiting.accepted.message))
            self._printer.note(f"#{waiting.number} waits: {text}")

    def _show_accepted(self, accepted: MessageAccepted) -> None:
        text = one_line(wording.message_text(accepted.message))
        own = accepted.message_id in self._conversation.outstanding
        if accepted.origin == ORIGIN_TASK:
            text = f"background result: {text}"
        elif not own:
            text = f"{accepted.message.sender or 'another client'}: {text}"
        if accepted.admission != ADMISSION_STARTED:
            how = "queued" if accepted.admission == ADMISSION_QUEUED else "will steer"
            self._printer.note(f"#{self._conversation.next_number} {how}: {text}")
        elif not own:
            self._printer.note(text)

    async def _take_input(self) -> None:
        conversation = self._conversation
        await conversation.until(lambda: conversation.live)
        async for line in read_lines(0):
            name, text = slash.parse(line)
            if name == "quit":
                return
            if name == "help":
                for usage, meaning in slash.COMMANDS.items():
                    self._printer.end_line()
                    self._printer.write(f"{usage:<18} {meaning}\n")
            elif line.strip():
                await self._perform(name, text)
        await self._see_turns_out()

    async def _see_turns_out(self) -> None:
        """Nobody is left to approve what they ask, and they could wait a day for it."""
        conversation = self._conversation

        def stuck() -> bool:
            own_turn = conversation.outstanding - conversation.waiting.keys()
            return bool(conversation.family.approvals and own_turn)

        while conversation.outstanding:
            await conversation.until(lambda: not conversation.outstanding or stuck())
            if stuck():
                self._printer.note("denied, as the input has ended")
                await self._perform("deny", "Nobody was there to approve it.")

    async def _perform(self, name: str, text: str) -> None:
        conversation = self._conversation
        if name in ("approve", "deny") and not self._typed:
            # A script cannot wait for the question by itself.
            await conversation.until(
                lambda: conversation.family.approvals or not conversation.running
            )
        try:
            await slash.perform(conversation, name, text)
        except (Refused, slash.Mistake) as refusal:
            self._printer.note(f"refused: {one_line(str(refusal), 500)}")
            if text and name in ("", "queue", "steer", "interrupt"):
                self._printer.note(f"not sent: {one_line(text, 2000)}")
        # The next line may depend on what this one did.
        await conversation.catch_up()

    async def _take_ctrl_c(self) -> None:
        """At a terminal it interrupts a turn. Otherwise it ends the chat."""
        conversation, pressed = self._conversation, asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, pressed.set)
        while await pressed.wait():
            pressed.clear()
            if not (self._typed and conversation.running and conversation.connected):
                return
            with suppress(ClientError, TimeoutError):
                await asyncio.wait_for(conversation.interrupt(), 3)
