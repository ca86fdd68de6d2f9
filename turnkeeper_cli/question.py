"""One message, followed to its outcome on behalf of `ask`."""

import asyncio
import shlex
import sys
from contextlib import suppress

from turnkeeper.client import Client, ClientError, TooLate
from turnkeeper.client.messages import SendFields
from turnkeeper.v1 import event_pb2 as events
from turnkeeper.v1.event_pb2 import Outcome, SessionEvent
from turnkeeper.v1.message_pb2 import ADMISSION_STARTED
from turnkeeper_cli import wording
from turnkeeper_cli.family import Approval, Family
from turnkeeper_cli.narrator import Narrator
from turnkeeper_cli.terminal import Printer, read_lines

CUT_SHORT = 6
EXIT_CODES = {
    events.END_REASON_COMPLETED: 0,
    events.END_REASON_FAILED: 3,
    events.END_REASON_LIMIT: 4,
    events.END_REASON_MODEL_REFUSED: 5,
}
TAKE_BACK_SECONDS = 3


class Question:
    def __init__(self, client: Client, session_id: str, output: str, on_approval: str) -> None:
        self._client = client
        self._session_id = session_id
        self._output = output
        self._on_approval = on_approval
        self._printer = Printer(sys.stderr)
        self._narrator = Narrator(self._printer, replies=output == "stream")
        self._approvals: asyncio.Queue[Approval] = asyncio.Queue()
        self._family = Family(
            client, self._approvals.put_nowait, lambda _, event: self._narrator.show_child(event)
        )
        self._typed = read_lines("/dev/tty")
        self._own_turn = 0

    async def ask(self, text: str, fields: SendFields) -> int:
        """Print the reply, and return the exit code."""
        answering = asyncio.create_task(self._answer_approvals())
        try:
            last = await self._follow(text, fields)
        except asyncio.CancelledError:
            await self._take_back(fields["request_id"])
            raise
        finally:
            answering.cancel()
            self._family.close()
        outcome = Outcome(
            session_id=self._session_id, message_id=fields["request_id"], turn=last.turn
        )
        if last.HasField("turn_ended"):
            outcome.ended.CopyFrom(last.turn_ended)
        else:
            outcome.turn = 0
            outcome.dropped.CopyFrom(last.message_dropped)
        return self._report(outcome)

    async def _follow(self, text: str, fields: SendFields) -> SessionEvent:
        receipt = await self._client.send(self._session_id, text, **fields)
        self._own_turn = receipt.started_turn
        if receipt.admission != ADMISSION_STARTED and not receipt.duplicate:
            self._printer.note("waiting for the turn that is under way")
        last = SessionEvent()
        async for last in self._client.follow(receipt):
            if last.HasField("turn_started"):
                self._own_turn = last.turn
            self._narrator.show(last)
            self._family.see(self._session_id, last)
        return last

    def _report(self, outcome: Outcome) -> int:
        if self._output == "json":
            print(wording.as_json(outcome))
        elif self._output == "final":
            self._printer.write(outcome.ended.text)
            self._printer.end_line()
        code = EXIT_CODES.get(outcome.ended.reason, CUT_SHORT)
        if outcome.HasField("dropped"):
            self._printer.note(f"message {wording.drop(outcome.dropped)}")
        elif code or outcome.ended.detail:
            self._printer.note(f"turn {wording.ending(outcome.ended)}")
        return code

    async def _take_back(self, message_id: str) -> None:
        """Undo what this command began, and nothing that belongs to another client."""
        try:
            async with asyncio.timeout(TAKE_BACK_SECONDS):
                if not self._own_turn:
                    with suppress(TooLate):
                        await self._client.withdraw(self._session_id, message_id)
                        self._printer.note("message withdrawn")
                        return
                if self._own_turn:
                    await self._client.interrupt(self._session_id, turn=self._own_turn)
                    self._printer.note("turn interrupted")
                    return
        except (ClientError, TimeoutError):
            pass
        self._printer.note(f"the turn may go on in session {self._session_id}")

    async def _answer_approvals(self) -> None:
        while True:
            approval = await self._approvals.get()
            if approval.path not in self._family.approvals:
                continue
            # Another client may answer first, and a lost server ends the main stream too.
            with suppress(ClientError):
                await self._answer(approval)

    async def _answer(self, approval: Approval) -> None:
        call = approval.call
        self._printer.note(f"needs approval: {call.name} {wording.arguments(call)}")
        if self._on_approval == "wait":
            command = shlex.join(["turnkeeper", "approve", approval.session_id, call.call_id])
            self._printer.note(f"waiting for: {command}")
        elif self._on_approval != "ask":
            await self._family.resolve(approval, self._on_approval == "approve")
        elif sys.stderr.isatty():
            print("Allow it? [y/N] ", end="", file=sys.stderr, flush=True)
            answer = await anext(self._typed, "")
            await self._family.resolve(approval, answer.strip().lower() in ("y", "yes"))
        else:
            self._printer.note("denied, as there is no terminal to ask at: see --on-approval")
            await self._family.resolve(approval, False, "Nobody was there to approve it.")
