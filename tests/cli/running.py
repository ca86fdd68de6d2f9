"""A command as a process that a test can talk to while it runs."""

import os
import pty
import subprocess

from turnkeeper.processes import TURNKEEPER

HOSTILE = "a\x1b[2Jb\x1b]0;title\x07c\x9b31md\re\u202ef [bold red]g[/] [/oops]"


def assert_harmless(output):
    assert not set(output) & set("\x1b\x07\x9b\r\u202e")
    assert "a␛[2Jb" in output
    assert "[bold red]g[/] [/oops]" in output


class Command:
    def __init__(self, server, *arguments, stdin=subprocess.DEVNULL, **env):
        self.process = subprocess.Popen(
            [*TURNKEEPER, *map(str, arguments)],
            env=os.environ | {"TURNKEEPER_SERVER": server} | env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
        )
        self._read = {"stdout": b"", "stderr": b""}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.__exit__(None, None, None)

    def wait_for(self, words, stream="stdout"):
        while words.encode() not in self._read[stream]:
            more = getattr(self.process, stream).read(4096)
            assert more, f"it ended without {words!r}: {self.finish()}"
            self._read[stream] += more

    def type(self, line):
        self.process.stdin.write(f"{line}\n".encode())

    def finish(self, given=None):
        """The exit code, and all of standard output and standard error."""
        out, err = self.process.communicate(given, timeout=60)
        out, err = self._read["stdout"] + out, self._read["stderr"] + err
        return self.process.returncode, out.decode(), err.decode()


def run(server, *arguments, given=b"", **env):
    with Command(server, *arguments, stdin=subprocess.PIPE, **env) as command:
        return command.finish(given)


class Terminal:
    """A command whose controlling terminal the test holds."""

    def __init__(self, server, *arguments):
        self._screen, inner = pty.openpty()
        # A session leader gets its controlling terminal by opening one.
        script = f'exec "$@" <>{os.ttyname(inner)} >&0 2>&0'
        self.process = subprocess.Popen(
            ["bash", "-c", script, "bash", *TURNKEEPER, *arguments],
            env=os.environ | {"TURNKEEPER_SERVER": server, "TERM": "xterm-256color"},
            start_new_session=True,
            pass_fds=[inner],
        )
        os.close(inner)
        self.shown = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._screen)

    def wait_for(self, words):
        while words.encode() not in self.shown:
            self.shown += os.read(self._screen, 65536)

    def type(self, keys):
        os.write(self._screen, keys.encode())
