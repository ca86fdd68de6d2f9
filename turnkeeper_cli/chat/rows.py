"""The parts of a transcript, and how each looks. A row is drawn only when it comes on screen."""

from collections import deque
from dataclasses import dataclass, field

from rich.console import Group, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.table import Table
from rich.text import Text
from textual.strip import Strip

from turnkeeper.v1 import event_pb2 as events
from turnkeeper.v1.event_pb2 import SessionEvent, ToolFinished
from turnkeeper.v1.message_pb2 import ToolCall
from turnkeeper_cli import wording
from turnkeeper_cli.chat import look
from turnkeeper_cli.family import Approval
from turnkeeper_cli.terminal import one_line, safe

# Past these, text is clipped with a note. `turnkeeper log` has all of it.
MESSAGE_CHARS = 4000
APPROVAL_CHARS = 20_000
CHILD_LINES = 4

_TOOL_MARKS = {
    events.TOOL_STATUS_OK: ("✓", look.GREEN),
    events.TOOL_STATUS_ERROR: ("✗", look.RED),
    events.TOOL_STATUS_TIMED_OUT: ("✗", look.RED),
    events.TOOL_STATUS_DENIED: ("✗", look.YELLOW),
    events.TOOL_STATUS_BACKGROUND: ("◇", look.VIOLET),
}


@dataclass(eq=False)
class Block:
    """One turn's frame."""

    colour: str = look.BLUE


class Row:
    block: Block | None = None
    edge = "│ "
    _drawn: tuple[int, list[Strip]] | None = None

    def content(self) -> RenderableType:
        return ""

    def changed(self) -> None:
        self._drawn = None

    def lines(self, width: int) -> list[Strip]:
        inner = max(width - len(self.edge), 8)
        if self._drawn is None or self._drawn[0] != inner:
            self._drawn = inner, self._draw(inner)
        edge = Segment(self.edge, Style(color=self.block.colour)) if self.block else Segment("  ")
        return [Strip([edge, *line]) for line in self._drawn[1]]

    def _draw(self, width: int) -> list[Strip]:
        options = look.CONSOLE.options.update(width=width)
        # Made safe once more, since Markdown can spell a control code as an entity.
        return [
            Strip([Segment(safe(text), style) for text, style, _ in line])
            for line in look.CONSOLE.render_lines(self.content(), options, pad=False)
        ]


class Gap(Row):
    pass


class Label(Row):
    def __init__(self, text: str, style: str = look.MUTED, mark: str = "") -> None:
        self.text, self.style, self.mark = text, style, mark

    def content(self) -> RenderableType:
        text = Text(_clipped(self.text, MESSAGE_CHARS), self.style)
        return _marked(Text(self.mark, self.style), text) if self.mark else text


class Head(Label):
    edge = "╭ "


class Foot(Label):
    edge = "╰ "

    def lines(self, width: int) -> list[Strip]:
        first, *rest = super().lines(width)
        return [first, *(Strip([Segment("  "), *list(line)[1:]]) for line in rest)]


class Said(Row):
    """A message to the model: a user's, a steer, or a background task's result."""

    def __init__(self, mark: str, colour: str, who: str, text: str) -> None:
        self._mark, self._colour, self._who, self._text = mark, colour, who, text

    def content(self) -> RenderableType:
        who = f"{one_line(self._who, 60)}  " if self._who else ""
        text = Text.assemble((who, self._colour), _clipped(self._text, MESSAGE_CHARS))
        return _marked(Text(self._mark, f"bold {self._colour}"), text, f"on {look.PANEL}")


class Piece(Row):
    """Part of a reply."""

    def __init__(self, text: str = "") -> None:
        self.text = text
        self.ends_block = False

    def content(self) -> RenderableType:
        return look.Prose(safe(self.text))

    def _draw(self, width: int) -> list[Strip]:
        # Rich pads lists and tables with blank lines, which would show where a piece was cut.
        lines: list[Strip] = []
        for line in super()._draw(width):
            if not _is_blank(line) or (lines and not _is_blank(lines[-1])):
                lines.append(line)
        if lines and _is_blank(lines[-1]):
            lines.pop()
        return lines + [Strip([])] * self.ends_block


@dataclass(eq=False)
class Tool(Row):
    call: ToolCall
    status: str = "waiting"
    finished: ToolFinished | None = None
    task_ending: str = ""
    approvals: list[Approval] = field(default_factory=list)
    keyed: Approval | None = None  # The one that the keys answer.
    _child_lines: deque[str] = field(default_factory=lambda: deque(maxlen=CHILD_LINES))
    _child_text: str = ""

    def see_child(self, event: SessionEvent) -> None:
        self._child_text = (self._child_text + event.text_delta.text)[-200:]
        if event.WhichOneof("kind") in ("assistant_message", "retrying", "turn_ended"):
            self._child_text = ""
        reply = event.assistant_message
        self._child_lines.extend([one_line(reply.text)] if reply.text.strip() else [])
        self._child_lines.extend(f"calls {wording.tool_call(call)}" for call in reply.tool_calls)
        if event.HasField("tool_finished"):
            self._child_lines.append(wording.tool_result(event.tool_finished))
        self.changed()

    def content(self) -> RenderableType:
        mark, colour, status = "●", look.BLUE, self.status
        below = []
        if self.finished:
            mark, colour = _TOOL_MARKS.get(self.finished.status, ("■", look.YELLOW))
            status, _, output = wording.tool_result(self.finished).partition(": ")
            below = [output] if output else []
            if self.task_ending:
                mark, status = "◆", self.task_ending
        elif self.approvals:
            mark, colour, status = "?", look.YELLOW, "needs approval"
        if not self.finished:
            writing = one_line(self._child_text)[-60:]
            below = [*self._child_lines, *([f"… {writing}"] if writing else [])][-CHILD_LINES:]
        name = one_line(self.call.name)
        given = wording.tool_call(self.call, 200)[len(name) :]
        own_question = any(not approval.of_child for approval in self.approvals)
        title = _one_row(
            Text.assemble((name, "bold"), ("" if own_question else given, look.MUTED)),
            Text(status, colour),
        )
        below = [*(f"├ {line}" for line in below[:-1]), *(f"└ {line}" for line in below[-1:])]
        lines = [Text(line, look.MUTED, no_wrap=True, overflow="ellipsis") for line in below]
        questions = [_question(approval, approval is self.keyed) for approval in self.approvals]
        return _marked(Text(mark, f"bold {colour}"), Group(title, *lines, *questions))


def _is_blank(line: Strip) -> bool:
    """An empty line of code is not: it has a background."""
    return not any(text.strip() or (style and style.bgcolor) for text, style, _ in line)


def _question(approval: Approval, keyed: bool) -> Text:
    call = approval.call
    lead = f"The child agent wants to run {one_line(call.name)} " * approval.of_child
    given = _clipped(wording.arguments(call), APPROVAL_CHARS)

    def button(label: str, colour: str, approved: bool) -> tuple[str, Style]:
        meta = {"approval": approval.path, "approved": approved}
        return f" {label} ", Style(color=look.BACKGROUND, bgcolor=colour, bold=True, meta=meta)

    return Text.assemble(
        (lead, look.YELLOW),
        f"{given}\n",
        button("Approve ^Y" if keyed else "Approve", look.GREEN, True),
        " ",
        button("Deny ^N" if keyed else "Deny", look.RED, False),
    )


def _clipped(text: str, length: int) -> str:
    rest = len(text) - length
    note = f"\n… and {rest:,} more characters: see `turnkeeper log --json`" if rest > 0 else ""
    return safe(text[:length]).strip("\n") + note


def _marked(mark: Text, body: RenderableType, style: str = "") -> Table:
    grid = Table.grid(expand=True)
    grid.add_column(width=2)
    grid.add_column(ratio=1, overflow="fold")
    grid.add_row(mark, body, style=style)
    return grid


def _one_row(left: Text, right: Text) -> Table:
    grid = Table.grid(expand=True, padding=(0, 0, 0, 2))
    grid.add_column(ratio=1, no_wrap=True, overflow="ellipsis")
    grid.add_column(no_wrap=True)
    grid.add_row(left, right)
    return grid
