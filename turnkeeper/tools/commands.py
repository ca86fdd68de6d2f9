"""Runs a program for a tool, and leaves no process behind. It is not a tool itself."""

import asyncio
import math
import os
import select
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from turnkeeper.tools.running import in_thread

_KEEPER = str(Path(__file__).with_name("keeper.py"))
_PRIVATE_VARIABLES = ("ANTHROPIC_", "TURNKEEPER_")
_KEPT_BYTES_AT_EACH_END = 45_000
# How long a process that escaped may hold the output pipe.
_PIPE_SECONDS = 1


@dataclass(frozen=True)
class CommandResult:
    # As a shell gives it: 127 if the program cannot be run, 128 + N after signal N.
    status: int
    # Standard output and error together. The middle of a long one is left out.
    output: str


def kept(command: Sequence[str]) -> list[str]:
    """The command line that runs `command` under a keeper, as a child of this process."""
    return [sys.executable, "-I", "-S", _KEEPER, str(os.getpid()), *command]


async def run_command(
    *command: str, cwd: str | Path | None = None, env: Mapping[str, str] | None = None
) -> CommandResult:
    """Run a program, without a shell and with no input. Cancel the call to stop it.

    It gets this process's environment, less the ANTHROPIC_* and TURNKEEPER_* variables, plus `env`.
    """
    if not command:
        raise ValueError("name the program to run")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(_PRIVATE_VARIABLES)}
    # Popen uses vfork. The event loop's own way would copy the process and run gRPC's fork hooks.
    process = subprocess.Popen(
        kept(command),
        cwd=cwd,
        env={**inherited, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    collecting = asyncio.create_task(in_thread(partial(_collect, process)))
    try:
        return await asyncio.shield(collecting)
    except asyncio.CancelledError:
        process.terminate()
        await asyncio.wait([collecting])
        raise


def _collect(process: "subprocess.Popen[bytes]") -> CommandResult:
    assert process.stdout
    output, dropped, deadline = bytearray(), 0, math.inf
    end = _KEPT_BYTES_AT_EACH_END
    with process:
        poller = select.poll()
        poller.register(process.stdout, select.POLLIN)
        while time.monotonic() < deadline:
            if poller.poll(_PIPE_SECONDS * 1000):
                if not (chunk := os.read(process.stdout.fileno(), 65536)):
                    break
                output += chunk
                dropped += max(0, len(output) - 2 * end)
                del output[end:-end]
            if process.poll() is not None:
                deadline = min(deadline, time.monotonic() + _PIPE_SECONDS)
    if dropped:
        output[end:end] = f"\n[... {dropped:,} bytes cut from the middle ...]\n".encode()
    return CommandResult(process.returncode, output.decode(errors="replace"))
