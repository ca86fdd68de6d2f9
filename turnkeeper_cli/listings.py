"""What `sessions` and `log` print."""

import sys
from datetime import datetime

from google.protobuf.timestamp_pb2 import Timestamp

from turnkeeper.client import Client
from turnkeeper.v1 import message_pb2 as messages
from turnkeeper.v1.event_pb2 import MessageAccepted, SessionEvent
from turnkeeper.v1.session_pb2 import Session
from turnkeeper_cli import wording
from turnkeeper_cli.terminal import one_line, safe

# The id comes last and whole, so that rows can be printed as they arrive.
_ROW = "{:<11}  {:>5}  {:>7}  {:<19}  {:<10}  {}"
_ORIGINS = {messages.ORIGIN_TASK: "task", messages.ORIGIN_PARENT: "parent"}
_ADMISSIONS = {messages.ADMISSION_QUEUED: "queued", messages.ADMISSION_STEERED: "steer"}


async def print_sessions(client: Client, limit: int, as_json: bool) -> None:
    count = 0
    async for session in client.sessions():
        if count == limit > 0:
            print(f"[these are the newest {limit}; --limit 0 lists all]", file=sys.stderr)
            return
        if not count and not as_json:
            print(_ROW.format("STATE", "TURNS", "WAITING", "UPDATED", "AGENT", "SESSION"))
        print(wording.as_json(session) if as_json else _row(session))
        count += 1
    if not count:
        print("[no sessions yet]", file=sys.stderr)


def _row(session: Session) -> str:
    return _ROW.format(
        wording.STATES.get(session.state, "unknown"),
        session.turn,
        len(session.waiting),
        f"{_local(session.update_time):%Y-%m-%d %H:%M:%S}",
        one_line(session.agent),
        safe(session.session_id),
    )


def _local(time: Timestamp) -> datetime:
    return datetime.fromtimestamp(time.seconds)


async def print_log(
    client: Client, session_id: str, after: int, follow: bool, as_json: bool
) -> None:
    log = _Log()
    async for event in (client.watch if follow else client.events)(session_id, after):
        if event.seq:
            print(wording.as_json(event) if as_json else log.entry(event), flush=follow)


class _Log:
    def __init__(self) -> None:
        self._tools: dict[str, str] = {}
        self._previews: dict[str, str] = {}

    def entry(self, event: SessionEvent) -> str:
        label, text = self._describe(event)
        head = f"{event.seq:>4}  {_local(event.time):%H:%M:%S}  {label:<9}  "
        # Indented, so that no line of a message can pass for an entry.
        return head + safe(text).rstrip().replace("\n", "\n" + " " * len(head))

    def _describe(self, event: SessionEvent) -> tuple[str, str]:
        match kind := event.WhichOneof("kind"):
            case "message_accepted":
                return self._accepted(event.message_accepted)
            case "message_dropped":
                dropped = event.message_dropped
                return "message", f"{wording.drop(dropped)}: {self._taken(dropped.message_id)}"
            case "turn_started":
                taken = "; ".join(map(self._taken, event.turn_started.message_ids))
                day = f"{_local(event.time):%Y-%m-%d}"
                return f"turn {event.turn}", f"started on {day}: {taken}"
            case "turn_steered":
                taken = "; ".join(map(self._taken, event.turn_steered.message_ids))
                return f"turn {event.turn}", f"steered: {taken}"
            case "assistant_message":
                reply = event.assistant_message
                self._tools.update({call.call_id: call.name for call in reply.tool_calls})
                lines = [reply.text + " [cut short]" * reply.partial]
                lines += [f"calls {wording.tool_call(call)}" for call in reply.tool_calls]
                return "assistant", "\n".join(filter(None, lines))
            case "tool_waiting":
                waiting = event.tool_waiting
                wait = wording.WAITS.get(waiting.waiting_on, "waits")
                which = waiting.child_session_id or waiting.call.call_id
                return "tool", f"{waiting.call.name} {wait} ({which})"
            case "tool_approved" | "tool_started":
                call_id = event.tool_approved.call_id or event.tool_started.call_id
                return "tool", f"{self._tools.get(call_id, call_id)} {kind.removeprefix('tool_')}"
            case "tool_finished":
                call_id = event.tool_finished.call_id
                name = self._tools.pop(call_id, call_id)
                return "tool", f"{name} {wording.tool_result(event.tool_finished)}"
            case "history_edited":
                return "history", wording.edit(event.history_edited)
            case "turn_ended":
                ended = event.turn_ended
                usage = wording.tokens(ended.usage)
                return f"turn {event.turn}", f"{wording.ending(ended)} ({usage})"
            case "session_stopped":
                return "session", f"stopped ({wording.tokens(event.session_stopped.usage)} in all)"
        return "event", "of a kind that this version does not know"

    def _accepted(self, accepted: MessageAccepted) -> tuple[str, str]:
        text = wording.message_text(accepted.message)
        self._previews[accepted.message_id] = one_line(text, 40)
        marks = filter(None, [accepted.message.sender, _ADMISSIONS.get(accepted.admission)])
        return _ORIGINS.get(accepted.origin, "user"), "".join(f"({m}) " for m in marks) + text

    def _taken(self, message_id: str) -> str:
        return self._previews.pop(message_id, message_id)
