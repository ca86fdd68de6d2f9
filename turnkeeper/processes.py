"""A service as a child process, which cannot outlive its parent."""

import re
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from turnkeeper.errors import SetupError

# -P: a file in the working folder must not stand in for one of our modules.
TURNKEEPER = (sys.executable, "-P", "-u", "-m", "turnkeeper_cli")

# Its input ends when this process does, even by SIGKILL. It then kills the service's group.
_WATCHDOG = 'read -r _; kill -s KILL -- "-$0"'
# A service's own line, as text or JSON, or a bare one. A tool may print the words too.
_LISTENING = re.compile(
    r'(?:-service: |"message": "|^simulated model |^)listening on ([^\s"]+:[^\s"]+)', re.MULTILINE
)
_KEPT_LINES = 10_000
# How long a service that was told to hurry gets to close its tools and its store.
_HURRY_SECONDS = 3


class ServiceProcess:
    """Starts `turnkeeper ARGUMENTS` in a process group of its own, and reads what it prints."""

    def __init__(
        self,
        arguments: Sequence[str],
        env: Mapping[str, str],
        cwd: Path | None = None,
        on_exit: Callable[[], object] = lambda: None,
        program: Sequence[str] = TURNKEEPER,
    ) -> None:
        self.name = arguments[0]
        self.process = subprocess.Popen(
            [*program, *arguments],
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            encoding="utf-8",
            errors="replace",
        )
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, str(self.process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._relay: Callable[[str], object] = self._lines.append
        self._ended = False
        self._changed = threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self._reaper = threading.Thread(target=self._reap, args=[on_exit], daemon=True)
        self._reaper.start()

    @property
    def output(self) -> str:
        with self._changed:
            return "".join(self._lines)

    def relay_output(self, write: Callable[[str], object]) -> None:
        """Hand each line to `write`, from the first one, instead of keeping it."""
        with self._changed:
            while self._lines:
                write(self._lines.popleft())
            self._relay = write

    def wait_for_output(
        self, pattern: str | re.Pattern[str], timeout: float | None = None
    ) -> re.Match[str]:
        """Raises SetupError, with the service's own words, if it ends first."""
        with self._changed:
            self._changed.wait_for(lambda: self._ended or re.search(pattern, self.output), timeout)
            if found := re.search(pattern, self.output):
                return found
            if self._ended:
                raise SetupError(self.last_words())
            raise TimeoutError(f"{self.name} did not print {pattern!r}, only:\n{self.output}")

    def wait_for_address(self, timeout: float | None = None) -> str:
        return self.wait_for_output(_LISTENING, timeout)[1]

    def last_words(self) -> str:
        last_line = self.output.rstrip().rpartition("\n")[2]
        if last_line.startswith("Error: "):
            return last_line.removeprefix("Error: ")
        status = self.process.returncode
        how = f"by signal {-status}" if status < 0 else f"with status {status}"
        return f"{self.name} ended {how}" + (f": {last_line}" if last_line else "")

    def send_signal(self, number: int) -> None:
        self.process.send_signal(number)

    def wait(self, timeout: float | None = None) -> int | None:
        """The exit status, or None if it is still running after the timeout."""
        self._reaper.join(timeout)
        return None if self._reaper.is_alive() else self.process.returncode

    def stop(self) -> None:
        """End it now, without waiting for its turns, and return once it is gone."""
        # The second signal cuts the drain short. Sent together, the two could merge into one.
        for patience in (0.3, _HURRY_SECONDS):
            self.send_signal(signal.SIGTERM)
            self.wait(patience)
        self.kill()

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.wait()

    def _read(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                # Were we to stop reading because our own output is closed, the child would block.
                with self._changed, suppress(OSError):
                    self._relay(line)
                    self._changed.notify_all()

    def _reap(self, on_exit: Callable[[], object]) -> None:
        self.process.wait()
        self._watchdog.communicate()
        # Bounded, because a tool's subprocess that left the group may still hold the pipe.
        self._reader.join(1)
        with self._changed:
            self._ended = True
            self._changed.notify_all()
        on_exit()
