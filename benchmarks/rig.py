"""What every benchmark runs on: one core for the server, and one for the driver and the mock."""

import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from turnkeeper.errors import SetupError
from turnkeeper.processes import ServiceProcess
from turnkeeper.testing.service import clean_environment

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results"


@dataclass(frozen=True)
class Rig:
    model_url: str
    model_pid: int
    # On the project's disk: a temporary folder may be in memory, where a sync costs nothing.
    folder: Path
    server_core: int
    driver_core: int

    @contextmanager
    def on_server_core(self) -> Iterator[None]:
        """Processes that start in here inherit the server's core, as do all their threads."""
        os.sched_setaffinity(0, {self.server_core})
        try:
            yield
        finally:
            os.sched_setaffinity(0, {self.driver_core})


@contextmanager
def open_rig() -> Iterator[Rig]:
    if sys.platform != "linux" or len(cores := os.sched_getaffinity(0)) < 2:
        raise SetupError("the benchmarks pin processes to cores, so they need Linux and two cores")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # The two ends of the list are the least likely to be threads of one physical core.
    driver_core, server_core = min(cores), max(cores)
    os.sched_setaffinity(0, {driver_core})
    RESULTS.mkdir(exist_ok=True)
    mock = ServiceProcess(
        ["benchmarks.mock_model"], clean_environment(), ROOT, program=[sys.executable, "-m"]
    )
    try:
        with tempfile.TemporaryDirectory(dir=RESULTS) as folder:
            url = f"http://{mock.wait_for_address()}"
            yield Rig(url, mock.process.pid, Path(folder), server_core, driver_core)
    finally:
        mock.kill()
        os.sched_setaffinity(0, cores)


class CpuMeter:
    """The CPU time that some processes have used since it was made."""

    def __init__(self, pids: Iterable[int]) -> None:
        # What clock_getcpuclockid gives on Linux. /proc counts only in ticks of 10 ms.
        self._clocks = [~pid << 3 | 2 for pid in pids]
        self._began = time.monotonic()
        self._used = self.total()

    def seconds(self) -> float:
        return self.total() - self._used

    def share(self) -> float:
        """As a part of one core."""
        return self.seconds() / (time.monotonic() - self._began)

    def total(self) -> float:
        return sum(map(time.clock_gettime, self._clocks))
