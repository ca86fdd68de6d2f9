"""A script: `keeper.py PARENT_PID COMMAND...` runs the command and lets nothing outlive it.

When the command exits, when the keeper gets SIGTERM, or when the parent is gone, even by SIGKILL,
every process that the command started gets SIGTERM and then SIGKILL. It imports little, because
it starts once for every command.
"""

import ctypes
import os
import select
import signal
import sys
import time

_GRACE_SECONDS = 1
_GIVE_UP_SECONDS = 5
_PARENT_POLL_SECONDS = 0.2
_PR_SET_CHILD_SUBREAPER = 36
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Keeper:
    def __init__(self, command: list[str]) -> None:
        if sys.platform == "linux":
            # Orphans become our children, so one that leaves its process group is still found.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        for number in (*_STOP_SIGNALS, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        self.status: int | None = None
        self._leader = os.posix_spawnp(
            command[0], command, os.environ, setpgroup=0, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
        # The command alone holds the pipes, so that its peer sees it close them.
        os.closerange(0, 2)

    def wait(self, parent: int) -> None:
        while self._reap() and self.status is None and os.getppid() == parent:
            if self._told_to_stop(_PARENT_POLL_SECONDS):
                return

    def end_all(self) -> None:
        began = time.monotonic()
        warned: set[int] = set()
        while self._reap() and (waited := time.monotonic() - began) < _GIVE_UP_SECONDS:
            targets = {-self._leader, *self._strays()}
            if waited < _GRACE_SECONDS:
                _send(targets - warned, signal.SIGTERM)
                warned |= targets
            else:
                _send(targets, signal.SIGKILL)
            self._told_to_stop(0.05)
        _send({-self._leader}, signal.SIGKILL)

    def _reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._leader:
                    self.status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _told_to_stop(self, seconds: float) -> bool:
        ready, _, _ = select.select([self._signals], [], [], seconds)
        return bool(ready) and any(n in _STOP_SIGNALS for n in os.read(self._signals, 4096))

    def _strays(self) -> list[int]:
        """Our children outside the command's process group. Theirs become ours as they end."""
        strays = []
        for pid in filter(str.isdecimal, os.listdir("/proc") if sys.platform == "linux" else ()):
            try:
                with open(f"/proc/{pid}/stat", "rb") as stat:
                    _, parent, group = stat.read().rpartition(b")")[2].split()[:3]
            except (OSError, ValueError):
                continue
            if int(parent) == os.getpid() and int(group) != self._leader:
                strays.append(int(pid))
        return strays


def _send(targets: set[int], number: int) -> None:
    for target in targets:
        try:
            os.kill(target, number)
        except OSError:
            continue


def main(parent: str, *command: str) -> int:
    """The command's exit status, as a shell gives it."""
    try:
        keeper = Keeper(list(command))
    except OSError as error:
        print(f"cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
        return 127
    keeper.wait(int(parent))
    keeper.end_all()
    status = -signal.SIGKILL if keeper.status is None else keeper.status
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
