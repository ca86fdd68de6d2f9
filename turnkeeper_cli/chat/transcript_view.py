"""The window on the transcript.

Its place is a row and a line in that row, never a line of the whole. So nothing off screen is
laid out, and a frame costs the same however long the history or the reply.
"""

from dataclasses import dataclass

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from turnkeeper_cli.chat import look
from turnkeeper_cli.chat.rows import Row

Place = tuple[int, int]

WHEEL_LINES = 3
_MARGINS = 3


class TranscriptView(Widget):
    ALLOW_SELECT = False

    @dataclass
    class Answered(Message):
        path: tuple[str, ...]
        approved: bool

    class Moved(Message):
        """Other lines are in view."""

    def __init__(self, rows: list[Row]) -> None:
        super().__init__()
        self._rows = rows
        self._top: Place | None = None  # None keeps the newest line in view.
        self._frame: list[Strip] = []
        self._thumb = range(0)

    @property
    def following(self) -> bool:
        return self._top is None

    def shows_buttons_of(self, path: tuple[str, ...]) -> bool:
        styles = (segment.style for line in self._frame for segment in line)
        return any(style and style.meta.get("approval") == path for style in styles)

    def redraw(self) -> None:
        height, end = self.size.height, self._last_top()
        if self._top is not None and self._top >= end:
            self._top = None
        first, skipped = self._top or end
        lines: list[Strip] = []
        index = first
        while index < len(self._rows) and len(lines) < skipped + height:
            lines += self._lines(index)
            index += 1
        self._frame = lines[skipped : skipped + height]
        length = max(1, min(height // 2, height * (index - first) // max(1, len(self._rows))))
        start = (height - length) * first // max(1, end[0]) if self._top else height - length
        self._thumb = range(start, start + length) if end > (0, 0) else range(0)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        line = self._frame[y] if y < len(self._frame) else Strip([])
        body = line.extend_cell_length(self.size.width).crop(0, self.size.width - 2)
        thumb = Segment("▐" if y in self._thumb else " ", Style(color=look.FAINT))
        return Strip([Segment(" "), *body, thumb]).apply_style(self.rich_style)

    def move(self, lines: int) -> None:
        self._top = self._moved(self._top or self._last_top(), lines)
        self._shift()

    def jump(self, fraction: float) -> None:
        self._top = (int(fraction * len(self._rows)), 0)
        self._shift()

    def on_resize(self) -> None:
        self._shift()

    def on_mouse_scroll_up(self) -> None:
        self.move(-WHEEL_LINES)

    def on_mouse_scroll_down(self) -> None:
        self.move(WHEEL_LINES)

    def on_click(self, click: events.Click) -> None:
        meta = click.style.meta
        # The second click of a double one would land on whatever has moved under the pointer.
        if "approval" in meta and click.chain == 1:
            self.post_message(self.Answered(meta["approval"], meta["approved"]))
        elif click.x == self.size.width - 1:
            self.jump(click.y / max(1, self.size.height - 1))

    def _shift(self) -> None:
        self.redraw()
        self.post_message(self.Moved())

    def _lines(self, index: int) -> list[Strip]:
        return self._rows[index].lines(self.size.width - _MARGINS)

    def _last_top(self) -> Place:
        return self._moved((len(self._rows), 0), -self.size.height)

    def _moved(self, place: Place, lines: int) -> Place:
        index, line = place[0], place[1] + lines
        while line < 0 and index > 0:
            index = min(index, len(self._rows)) - 1
            line += len(self._lines(index))
        while index < len(self._rows) and line >= (height := len(self._lines(index))):
            index, line = index + 1, line - height
        return index, max(line, 0)
