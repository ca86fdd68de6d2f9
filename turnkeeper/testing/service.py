"""One of Turnkeeper's services as a child process."""

import errno
import os
import random
import re
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from turnkeeper.errors import SetupError
from turnkeeper.processes import ServiceProcess
from turnkeeper.testing.request import API_KEY
from turnkeeper.testing.signal import PATIENCE_SECONDS

Flags = Sequence[str | Path]

# Below the range from which systems give ports to outgoing connections, one of which could
# otherwise take a service's port while it restarts.
_PORTS = range(20_000, 32_000)
_OWN_VARIABLES = ("ANTHROPIC_", "TURNKEEPER_", "OTEL_")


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
    """`turnkeeper COMMAND --listen ADDRESS`, which ends when the process that started it does.

    `address` is known before it starts, and stays through restarts. Changes to `command` and
    `env` apply at the next start.
    """

    def __init__(self, command: Flags, env: Mapping[str, str] | None = None) -> None:
        self._claim = claim_port()
        self.address = f"127.0.0.1:{self._claim.getsockname()[1]}"
        self.command = [str(command[0]), "--listen", self.address, *map(str, command[1:])]
        self.env = {**clean_environment(), **(env or {})}
        # An empty working folder, so that no stray turnkeeper.toml is read.
        self._folder = tempfile.TemporaryDirectory(prefix="turnkeeper-")
        self._runs: list[ServiceProcess] = []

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
        return self._run.process

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return bool(self._runs) and self.process.returncode is None

    @property
    def log(self) -> str:
        """Standard output and error, over all starts."""
        return "".join(run.output for run in self._runs)

    def start(self, *, wait: bool = True) -> Self:
        if self.running:
            raise RuntimeError("the service is already running")
        self._runs.append(ServiceProcess(self.command, self.env, Path(self._folder.name)))
        if wait:
            self.wait_ready()
        return self

    def wait_ready(self) -> None:
        self.wait_for_log("listening on ")

    def wait_for_log(self, text: str, seconds: float = PATIENCE_SECONDS) -> str:
        """The first line since the last start that holds `text`."""
        try:
            return self._run.wait_for_output(f"(?m)^.*{re.escape(text)}.*", seconds)[0]
        except SetupError:
            raise RuntimeError(
                f"{self._run.name} exited with {self.process.returncode} before it logged "
                f"{text!r}:\n{self._run.output}"
            ) from None

    def wait(self, seconds: float = PATIENCE_SECONDS) -> int:
        """Wait for the process to exit, and give its status."""
        status = self._run.wait(seconds)
        if status is None:
            raise TimeoutError(f"{self._run.name} still runs after {seconds} s:\n{self.log}")
        return status

    def kill(self) -> None:
        if self._runs:
            self._run.kill()

    def terminate(self, *, wait: bool = True) -> int | None:
        self._run.send_signal(signal.SIGTERM)
        return self.wait() if wait else None

    def freeze(self) -> None:
        self._run.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._run.send_signal(signal.SIGCONT)

    def restart(self, *, wait: bool = True) -> None:
        """Kill it if it runs, and start it on the same port."""
        self.kill()
        self.start(wait=wait)

    def close(self) -> None:
        self.kill()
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

    @property
    def _run(self) -> ServiceProcess:
        if not self._runs:
            raise RuntimeError("the service has not been started")
        return self._runs[-1]


def _turnkeeper(name: str, config: Path | None) -> list[str | Path]:
    return [name, "--config", config.absolute()] if config else [name]
