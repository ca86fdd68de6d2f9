"""Other people's text on its way to a terminal, and lines on their way from one."""

import asyncio
import os
import re
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TextIO

# Control codes, and the marks that reorder text so that it reads other than it is.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_STAND_INS = {chr(code): chr(0x2400 + code) for code in range(32)} | {"\r": ""}


def safe(text: str) -> str:
    """The text with a visible stand-in for all that a terminal would act on, but tab and newline.

    Each character is judged alone, so a code that is split between two deltas is caught too.
    """
    return _ACTIVE.sub(lambda found: _STAND_INS.get(found[0], "\ufffd"), text)


def one_line(text: str, length: int = 200) -> str:
    line = " ".join(safe(text[: 4 * length]).split())
    return line if len(line) <= length and len(text) <= 4 * length else line[: length - 1] + "…"


class Printer:
    """Streams replies to standard output, and gives each note a line of its own."""

    def __init__(self, notes: TextIO) -> None:
        self._notes = notes
        self._mid_line = False

    def write(self, text: str) -> None:
        if text := safe(text):
            print(text, end="", flush=True)
            self._mid_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._mid_line:
            self.write("\n")

    def note(self, text: str) -> None:
        self.end_line()
        line = f"[{safe(text)}]"
        print(f"\x1b[2m{line}\x1b[0m" if self._notes.isatty() else line, file=self._notes)
        self._notes.flush()


async def read_lines(source: int | str) -> AsyncIterator[str]:
    """The lines of a descriptor or device, read only as fast as they are taken."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[str | None] = asyncio.Queue()
    taken = threading.Semaphore(0)

    # A daemon thread on a file object of its own: a read in the loop's pool, or of sys.stdin,
    # would keep the process from ending.
    def read() -> None:
        with (
            suppress(RuntimeError),  # The loop has closed.
            open(source, encoding="utf-8-sig", errors="replace", closefd=source != 0) as file,
        ):
            with suppress(OSError):
                for line in file:
                    loop.call_soon_threadsafe(lines.put_nowait, line.removesuffix("\n"))
                    taken.acquire()
            loop.call_soon_threadsafe(lines.put_nowait, None)

    threading.Thread(target=read, daemon=True).start()
    while (line := await lines.get()) is not None:
        yield line
        taken.release()


def is_interactive() -> bool:
    return os.isatty(0) and os.isatty(1)
