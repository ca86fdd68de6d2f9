"""The chat's colours, and how it draws Markdown."""

from collections.abc import Iterator
from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, JustifyMethod
from rich.markdown import CodeBlock, Heading, Markdown
from rich.syntax import Syntax
from rich.theme import Theme as RichTheme
from textual.theme import Theme

# Nearly grey: with more blue, a terminal of 256 colours would round them to navy.
BACKGROUND = "#17181c"
PANEL = "#282a32"
TEXT = "#d9deea"
MUTED = "#8a93a8"
FAINT = "#50545f"
BLUE = "#7aa8ff"
GREEN = "#8fd08a"
YELLOW = "#ecc06c"
RED = "#f5808f"
VIOLET = "#c3a0f7"
CYAN = "#74d0dc"

THEME = Theme(
    "turnkeeper",
    primary=BLUE,
    secondary=MUTED,
    accent=VIOLET,
    success=GREEN,
    warning=YELLOW,
    error=RED,
    foreground=TEXT,
    background=BACKGROUND,
    surface=BACKGROUND,
    panel=PANEL,
)

_MARKDOWN_STYLES = {
    **{f"markdown.h{level}": f"bold {BLUE}" for level in range(1, 7)},
    "markdown.code": CYAN,
    "markdown.code_block": "none",
    "markdown.block_quote": f"italic {MUTED}",
    "markdown.item.bullet": BLUE,
    "markdown.item.number": BLUE,
    "markdown.link": BLUE,
    "markdown.link_url": f"underline {MUTED}",
    "markdown.hr": FAINT,
    "markdown.table.border": FAINT,
    "markdown.table.header": "bold",
}
# It only lays text out. Nothing in a string is taken for markup, an emoji's name or a highlight.
CONSOLE = Console(theme=RichTheme(_MARKDOWN_STYLES), markup=False, emoji=False, highlight=False)

# HTML stays text: Rich would drop it, and with it the "<T>" of "List<T>".
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


class _Heading(Heading):
    LEVEL_ALIGN: ClassVar[dict[str, JustifyMethod]] = {}


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Syntax]:
        yield Syntax(
            str(self.text).rstrip(),
            self.lexer_name,
            theme="github-dark",
            word_wrap=True,
            padding=(0, 1),
            background_color=PANEL,
        )


class Prose(Markdown):
    """Markdown whose links are written out, so that none can hide where it leads."""

    elements: ClassVar = Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(text)
        # Models and people mean a line break where they write one.
        for block in self.parsed:
            for token in block.children or ():
                if token.type == "softbreak":
                    token.type = "hardbreak"
