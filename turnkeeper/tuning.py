"""Settings of the interpreter and the system for a process that is a service."""

import gc
import os
import resource
import sys
from contextlib import suppress


def tune_process() -> None:
    """Call it before the service is imported, which it makes quicker too."""
    # A turn allocates thousands of short-lived objects; the default collects every 700.
    gc.set_threshold(50_000, 20, 100)
    # While a thread computes, the loop waits this long after each of its system calls.
    sys.setswitchinterval(0.0005)
    # Each stream from the model is a socket, and the usual soft limit is 1,024.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS reports a hard limit that it does not grant.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


def calm_other_threads() -> None:
    """Keep gRPC's threads from pre-empting the event loop each time that it hands them work.

    They still run at once on a core that is free. On one that is not, they now run when the loop
    pauses, and do many messages' work for one switch.
    """
    if sys.platform != "linux":
        return
    # A thread may have ended meanwhile, and a sandbox may forbid this. Only speed depends on it.
    with suppress(OSError):
        for thread in set(map(int, os.listdir("/proc/self/task"))) - {os.getpid()}:
            os.sched_setscheduler(thread, os.SCHED_BATCH, os.sched_param(0))
