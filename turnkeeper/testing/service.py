"""One of Turnkeeper's services as a child process."""

import errno
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Self

from turnkeeper.testing.request import API_KEY
from turnkeeper.testing.signal import PATIENCE_SECONDS

Flags = Sequence[str | Path]

# Below the range from which systems give ports to outgoing connections, one of which could
# otherwise take a service's port while it restarts.
_PORTS = range(20_000, 32_000)
_OWN_VARIABLES = ("ANTHROPIC_", "TURNKEEPER_", "OTEL_")
# Its input ends when this process does, however that comes about. It then kills the service.
_WATCHDOG = 'read -r _; kill -s KILL -- "-$0"'


def clean_environment() -> dict[str, str]:
    """This process's variables, less all that could lead a service to something real."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(_OWN_VARIABLES) and not name.upper().endswith("_PROXY")
    }


def claim_port() -> socket.socket:
    """A UDP socket whose number is free for TCP. While it is open, no other harness takes it."""
    while True:
        address = ("127.0.0.1", random.SystemRandom().choice(_PORTS))
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(address)
            with socket.socket() as trial:
                trial.bind(address)
        except OSError as error:
            claim.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            return claim


class Service:
    """A command that takes `--listen HOST:PORT` and then logs `listening on HOST:PORT`.

    `address` is known before it starts, and stays through restarts. Changes to `command` and
    `env` apply at the next start.
    """

    def __init__(self, command: Flags, env: Mapping[str, str] | None = None) -> None:
        self._claim = claim_port()
        self.address = f"127.0.0.1:{self._claim.getsockname()[1]}"
        self.command = [*map(str, command), "--listen", self.address]
        self.env = {**clean_environment(), **(env or {})}
        # An empty working folder, so that no stray turnkeeper.toml is read.
        self._folder = tempfile.TemporaryDirectory(prefix="turnkeeper-")
        self._process: subprocess.Popen[str] | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._reader: threading.Thread | None = None
        self._lines: list[str] = []
        self._first_line = 0
        self._logged = threading.Condition()

    @classmethod
    def agent(
        cls,
        model_url: str,
        *,
        config: Path | None = None,
        flags: Flags = (),
        env: Mapping[str, str] | None = None,
    ) -> Self:
        own = {"ANTHROPIC_BASE_URL": model_url, "ANTHROPIC_API_KEY": API_KEY}
        return cls([*_turnkeeper("agent-service", config), *flags], {**own, **(env or {})})

    @classmethod
    def session(
        cls,
        agent: str,
        store: Path | str,
        *,
        config: Path | None = None,
        flags: Flags = (),
        env: Mapping[str, str] | None = None,
    ) -> Self:
        store = store.absolute() if isinstance(store, Path) else store
        command = [*_turnkeeper("session-service", config), "--agent", agent, "--store", store]
        return cls([*command, *flags], env)

    @property
    def process(self) -> subprocess.Popen[str]:
        if self._process is None:
            raise RuntimeError("the service has not been started")
        return self._process

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def log(self) -> str:
        """Standard output and error, over all starts."""
        return "".join(self._lines)

    def start(self, *, wait: bool = True) -> Self:
        if self.running:
            raise RuntimeError("the service is already running")
        self._clear_away()
        self._first_line = len(self._lines)
        self._process = subprocess.Popen(
            self.command,
            env=self.env,
            cwd=self._folder.name,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, args=(self.process.stdout,), daemon=True)
        self._reader.start()
        if wait:
            self.wait_ready()
        return self

    def wait_ready(self) -> None:
        self.wait_for_log("listening on ")

    def wait_for_log(self, text: str, seconds: float = PATIENCE_SECONDS) -> str:
        """The first line since the last start that holds `text`."""
        deadline, seen = time.monotonic() + seconds, self._first_line
        while True:
            over = not self.running or time.monotonic() > deadline
            if over:
                self._finish_reading()
            with self._logged:
                for line in self._lines[seen:]:
                    if text in line:
                        return line
                if over:
                    break
                seen = len(self._lines)
                self._logged.wait(0.1)
        why = f"in {seconds} s" if self.running else f"and exited with {self.process.returncode}"
        raise RuntimeError(f"{' '.join(self.command)} did not log {text!r} {why}:\n{self.log}")

    def wait(self, seconds: float = PATIENCE_SECONDS) -> int:
        """Wait for the process to exit, and give its status."""
        status = self.process.wait(seconds)
        self._finish_reading()
        return status

    def kill(self) -> None:
        self.process.kill()
        self.wait()

    def terminate(self, *, wait: bool = True) -> int | None:
        self.process.terminate()
        return self.wait() if wait else None

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def restart(self, *, wait: bool = True) -> None:
        """Kill it if it runs, and start it on the same port."""
        self._clear_away()
        self.start(wait=wait)

    def close(self) -> None:
        self._clear_away()
        self._claim.close()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def _clear_away(self) -> None:
        """Let the watchdog kill the process with all that is left in its group."""
        if self._watchdog:
            self._watchdog.communicate()
            self._watchdog = None
            self.wait()

    def _read(self, output: IO[str]) -> None:
        with output:
            for line in output:
                with self._logged:
                    self._lines.append(line)
                    self._logged.notify_all()

    def _finish_reading(self) -> None:
        # Bounded, because a child of the service may keep the pipe open.
        if self._reader:
            self._reader.join(0.5)


def _turnkeeper(name: str, config: Path | None) -> list[str | Path]:
    flags: list[str | Path] = ["--config", config.absolute()] if config else []
    return [sys.executable, "-m", "turnkeeper_cli", name, *flags]
