"""A session's events as rows: one block per turn, edited in place while the turn is open."""

from turnkeeper.v1 import event_pb2 as events
from turnkeeper.v1.event_pb2 import MessageAccepted, SessionEvent
from turnkeeper.v1.message_pb2 import ORIGIN_PARENT, ORIGIN_TASK
from turnkeeper.v1.session_pb2 import WAITING_ON_AGENT
from turnkeeper_cli import wording
from turnkeeper_cli.chat import look
from turnkeeper_cli.chat.pieces import cut
from turnkeeper_cli.chat.rows import Block, Foot, Gap, Head, Label, Piece, Row, Said, Tool
from turnkeeper_cli.family import Approval
from turnkeeper_cli.terminal import one_line

THINKING_CHARS = 200

_ENDING_COLOURS = {
    events.END_REASON_COMPLETED: look.GREEN,
    events.END_REASON_INTERRUPTED: look.YELLOW,
    events.END_REASON_STOPPED: look.YELLOW,
}


class Transcript:
    def __init__(self, greeting: str) -> None:
        self.rows: list[Row] = [Gap(), Piece(greeting)]
        # The open turn's last row. The reply in progress lies just before it.
        self.foot: Foot | None = None
        self.background: dict[str, Tool] = {}
        self._preview: list[Row] = []
        self._tools: dict[str, Tool] = {}
        self._messages: dict[str, tuple[MessageAccepted, bool]] = {}
        self._started = 0.0

    def apply(self, event: SessionEvent, from_elsewhere: bool = False) -> None:
        match event.WhichOneof("kind"):
            case "text_delta":
                self._write(event.text_delta.text)
            case "thinking_delta":
                self._think(event.thinking_delta.text)
            case "retrying":
                self._discard_preview()
                self._show_preview(Label(event.retrying.detail, look.YELLOW, "↻"))
            case "message_accepted":
                accepted = event.message_accepted
                self._messages[accepted.message_id] = accepted, from_elsewhere
                self._end_task(accepted.call_id, "reported back")
            case "message_dropped":
                known = self._messages.pop(event.message_dropped.message_id, None)
                if known and event.message_dropped.reason != events.DROP_REASON_WITHDRAWN:
                    why, text = wording.drop(event.message_dropped), known[0].message.text
                    self._add(Label(f"{why}: {one_line(text, 400)}", mark="↩"))
            case "turn_started":
                self._open(event)
            case "turn_steered":
                self._discard_preview()
                self._add_messages(list(event.turn_steered.message_ids), steer=True)
            case "assistant_message":
                self._settle_reply(event.assistant_message)
            case "tool_waiting" | "tool_approved" | "tool_started" | "tool_finished":
                self._update_tool(event)
            case "history_edited":
                self._add(Label(wording.edit(event.history_edited), mark="≡"))
            case "turn_ended":
                self._close(event)
            case "session_stopped":
                for call_id in list(self.background):
                    self._end_task(call_id, "stopped")
                usage = wording.tokens(event.session_stopped.usage)
                self._add(Gap(), Label(f"Session stopped · {usage} in all", look.YELLOW, "■"))

    def apply_child(self, call_id: str, event: SessionEvent) -> None:
        if tool := self._tools.get(call_id):
            tool.see_child(event)

    def show_approvals(self, approvals: list[Approval]) -> None:
        by_call: dict[str, list[Approval]] = {}
        for approval in approvals:
            by_call.setdefault(approval.path[0], []).append(approval)
        for call_id, tool in self._tools.items():
            own = by_call.get(call_id, [])
            keyed = approvals[0] if approvals and approvals[0] in own else None
            if (tool.approvals, tool.keyed) != (own, keyed):
                tool.approvals, tool.keyed = own, keyed
                tool.changed()

    def _add(self, *rows: Row) -> None:
        self._insert(len(self._preview), rows)

    def _show_preview(self, *rows: Row) -> None:
        self._preview += self._insert(0, rows)

    def _insert(self, from_end: int, rows: tuple[Row, ...]) -> tuple[Row, ...]:
        place = len(self.rows) - bool(self.foot) - from_end
        # Within a turn, a blank line sets rows of one kind off from those of another.
        if rows and self.foot and type(self.rows[place - 1]) not in (Head, type(rows[0])):
            rows = (Gap(), *rows)
        for row in rows:
            row.block = self.foot.block if self.foot else None
        self.rows[place:place] = rows
        return rows

    def _discard_preview(self) -> None:
        end = len(self.rows) - bool(self.foot)
        del self.rows[end - len(self._preview) : end]
        self._preview = []

    def _open(self, event: SessionEvent) -> None:
        self._discard_preview()
        self._started = event.time.ToMilliseconds() / 1000
        head, foot = Head(f"Turn {event.turn}"), Foot("", look.BLUE)
        head.block = foot.block = Block()
        self.rows += [Gap(), head, foot]
        self.foot = foot
        self._add_messages(list(event.turn_started.message_ids), steer=False)

    def _close(self, event: SessionEvent) -> None:
        self._discard_preview()
        foot, ended = self.foot, event.turn_ended
        if not foot or not foot.block:
            return
        colour = _ENDING_COLOURS.get(ended.reason, look.RED)
        if ended.detail:
            self._add(Label(ended.detail, colour, "!"))
        seconds = event.time.ToMilliseconds() / 1000 - self._started
        reason = wording.ENDINGS.get(ended.reason, "ended").capitalize()
        usage = f" · {wording.tokens(ended.usage)}" if ended.usage.ByteSize() else ""
        foot.text = f"{reason} · {seconds:.1f} s{usage}"
        completed = ended.reason == events.END_REASON_COMPLETED
        foot.style = look.MUTED if completed else colour
        foot.block.colour = look.FAINT if completed else colour
        foot.changed()
        self.foot = None

    def _add_messages(self, message_ids: list[str], steer: bool) -> None:
        taken = (self._messages.pop(each, None) for each in message_ids)
        for accepted, from_elsewhere in filter(None, taken):
            text = wording.message_text(accepted.message)
            who = accepted.message.sender or "another client" * from_elsewhere
            if accepted.origin == ORIGIN_TASK:
                self._add(Said("◆", look.VIOLET, "background", text))
            elif steer:
                self._add(Said("↳", look.CYAN, f"steer from {who}" if who else "steer", text))
            else:
                who = "parent agent" if accepted.origin == ORIGIN_PARENT else who
                self._add(Said("❯", look.BLUE, who, text))  # noqa: RUF001

    def _last_piece(self) -> Piece | None:
        last = self._preview[-1] if self._preview else None
        return last if isinstance(last, Piece) else None

    def _think(self, text: str) -> None:
        if self._last_piece():
            return
        last = self._preview[-1] if self._preview else None
        so_far = last.text if isinstance(last, Label) and last.mark == "…" else ""
        self._discard_preview()
        tail = (so_far + text)[-THINKING_CHARS:].replace("\n", " ")
        self._show_preview(Label(tail, f"italic {look.MUTED}", "…"))

    def _write(self, text: str) -> None:
        last = self._last_piece()
        if last is None:
            self._discard_preview()
            self._show_preview(last := Piece())
        first, *rest = cut(last.text + text)
        pieces = [last, *(Piece() for _ in rest)]
        for piece, part in zip(pieces, [first, *rest], strict=True):
            piece.text, piece.ends_block = part
        last.changed()
        self._show_preview(*pieces[1:])

    def _settle_reply(self, reply: events.AssistantMessage) -> None:
        self._discard_preview()
        if reply.text.strip():
            self._write(reply.text)
            self._preview = []
        for call in reply.tool_calls:
            self._tools[call.call_id] = Tool(call)
            self._add(self._tools[call.call_id])

    def _update_tool(self, event: SessionEvent) -> None:
        self._discard_preview()
        call_id = (
            event.tool_waiting.call.call_id
            or event.tool_approved.call_id
            or event.tool_started.call_id
            or event.tool_finished.call_id
        )
        tool = self._tools.get(call_id)
        if tool is None:
            return
        tool.changed()
        if event.HasField("tool_finished"):
            tool.finished, tool.approvals = event.tool_finished, []
            del self._tools[call_id]
            if tool.finished.status == events.TOOL_STATUS_BACKGROUND:
                self.background[call_id] = tool
        elif event.tool_waiting.waiting_on == WAITING_ON_AGENT:
            tool.status = "agent at work"
        elif event.HasField("tool_waiting"):
            tool.status = wording.WAITS.get(event.tool_waiting.waiting_on, "waiting")
        else:
            tool.status = "running" if event.HasField("tool_started") else "approved"

    def _end_task(self, call_id: str, words: str) -> None:
        if tool := self.background.pop(call_id, None):
            tool.task_ending = words
            tool.changed()
