"""What lies below the transcript: the tray of things that wait, the input, and the buttons."""

from collections.abc import Callable
from dataclasses import dataclass

from rich.table import Table
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import HorizontalGroup
from textual.widgets import Button, Static, TextArea
from textual.widgets.text_area import Edit, EditResult

from turnkeeper_cli.chat import look
from turnkeeper_cli.terminal import safe

KEYS = [
    ("Enter", "/queue TEXT", "send; during a turn, queue for its own turn"),
    ("Ctrl+T", "/steer TEXT", "add to the running turn at its next round"),
    ("Esc", "/interrupt [TEXT]", "end the turn now; what is typed runs next"),
    ("Ctrl+X", "/stop", "end the turn, the queue and all tasks"),
    ("Ctrl+Y", "/approve", "let the tool that waits for approval run"),
    ("Ctrl+N", "/deny [REASON]", "refuse it"),
    ("Up", "/edit [N]", "take a waiting message back to edit"),
    ("Ctrl+R", "/withdraw [N]", "remove a waiting message"),
    ("Ctrl+Q", "/quit", "leave; a turn under way goes on"),
    ("Ctrl+J", "", "start a new line"),
    ("PgUp PgDn", "", "scroll; hold Shift to select with the mouse"),
]


@dataclass(frozen=True)
class Choice:
    label: str
    key: str
    run: Callable[[], object]
    kind: str = ""


class ChoiceButton(Button, can_focus=False):
    """One line high, and it leaves the cursor in the input."""

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id, compact=True)
        self.display = False
        self._choice: Choice | None = None

    def offer(self, choice: Choice | None) -> None:
        before, self._choice = self._choice, choice
        self.display = choice is not None
        if choice and (not before or (before.label, before.key) != (choice.label, choice.key)):
            key = f" {choice.key}" if choice.key else ""
            self.label = Text.assemble((choice.label, "bold"), key)
            self.set_classes(f"-textual-compact {choice.kind}")
            self.refresh(layout=True)

    def on_button_pressed(self, pressed: Button.Pressed) -> None:
        pressed.stop()
        if self._choice:
            self._choice.run()


class TrayLine(HorizontalGroup):
    """Words, and up to two things to do about them."""

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self.display = False
        self._words = Static(markup=False)
        self._buttons = [ChoiceButton(), ChoiceButton()]
        self._shown: Text | None = None

    def compose(self) -> ComposeResult:
        yield self._words
        yield from self._buttons

    def show(self, words: Text | None, *choices: Choice) -> None:
        self.display = words is not None
        if words is not None and words != self._shown:
            self._words.update(words)
        self._shown = words
        for index, button in enumerate(self._buttons):
            button.offer(choices[index] if index < len(choices) else None)


class KeyHelp(Static):
    def __init__(self) -> None:
        table = Table.grid(padding=(0, 2))
        table.add_column(style=f"bold {look.BLUE}", no_wrap=True)
        table.add_column(style=look.CYAN, no_wrap=True)
        for row in KEYS:
            table.add_row(*map(Text, row))
        super().__init__(table, id="keys")
        self.border_title = "Keys and commands (F1 closes)"


class Composer(TextArea):
    """The input. It is never locked, and never loses the focus."""

    def __init__(self, actions: dict[str, str]) -> None:
        super().__init__(highlight_cursor_line=False)
        self._actions = actions
        self.cursor_blink = False

    def take(self) -> str:
        text = self.text
        self.clear()
        return text

    def put_back(self, text: str) -> None:
        """Add to what is typed, which is never overwritten."""
        self.move_cursor(self.document.end)
        self.insert(f"\n{text}" if self.text else text)

    def edit(self, edit: Edit) -> EditResult:
        # Pasted or taken back, text may hold control codes. Terminals paste a line break as CR.
        edit.text = safe(edit.text.replace("\r\n", "\n").replace("\r", "\n"))
        return super().edit(edit)

    async def on_key(self, key: events.Key) -> None:
        # Not bindings: those run apart from typing, and Enter could overtake a fast last letter.
        if key.key in ("ctrl+j", "shift+enter", "alt+enter"):
            self.insert("\n")
        elif key.key not in self._actions or not await self.app.run_action(self._actions[key.key]):
            return
        key.prevent_default().stop()
