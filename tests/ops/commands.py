"""Running `turnkeeper` and other programs as a user would."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from turnkeeper.processes import TURNKEEPER

ROOT = Path(__file__).parents[2]


def turnkeeper(*arguments, cwd, env=None):
    return subprocess.run(
        [*TURNKEEPER, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )


def only_line(result):
    """The one line with which a command failed."""
    assert result.returncode == 1, result
    (line,) = (result.stdout + result.stderr).splitlines()
    assert line.startswith("Error: ")
    return line


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=90, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
