"""A throwaway PostgreSQL server on loopback, from the programs that this machine has."""

import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from turnkeeper.errors import SetupError
from turnkeeper.testing.service import claim_port

# PostgreSQL refuses to run as root.
_OWNER = "nobody" if os.geteuid() == 0 else None
# subprocess's own user= forks, which gRPC's fork handlers can turn into a crash.
_BECOME_OWNER = (
    f"import os, pwd, sys; os.setuid(pwd.getpwnam({_OWNER!r}).pw_uid);"
    " os.execv(sys.argv[1], sys.argv[1:])"
)


def find_programs() -> Path | None:
    """The folder of initdb and its fellows."""
    # Debian keeps the server's programs off the PATH.
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    initdb = shutil.which("initdb", path=os.pathsep.join([os.environ["PATH"], *debian]))
    return Path(initdb).resolve().parent if initdb else None


class Postgres:
    """The user turnkeeper is its superuser, and needs no password."""

    def __init__(self, programs: Path, folder: Path, port: int, durable: bool) -> None:
        self.folder, self.port = folder, port
        self._programs, self._fsync = programs, "on" if durable else "off"
        self._run("initdb", "--pgdata=data", "--username=turnkeeper", "-EUTF8", "--no-sync")

    @property
    def pid(self) -> int:
        return int((self.folder / "data" / "postmaster.pid").read_text().split()[0])

    def start(self) -> None:
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "--pgdata=data", "--log=log", f"--options={options}")

    def stop(self) -> None:
        self._run("pg_ctl", "stop", "--pgdata=data", "--mode=immediate")

    def new_database(self) -> str:
        """The URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self._run("createdb", "--host=127.0.0.1", f"--port={self.port}", "-Uturnkeeper", name)
        return f"postgresql://turnkeeper@127.0.0.1:{self.port}/{name}"

    def _run(self, name: str, *arguments: str) -> None:
        as_owner = [sys.executable, "-IS", "-c", _BECOME_OWNER] if _OWNER else []
        command = [*as_owner, str(self._programs / name), *arguments]
        result = subprocess.run(command, cwd=self.folder, capture_output=True)
        if result.returncode:
            raise SetupError(f"{name} failed: {result.stderr.decode(errors='replace')}")


@contextmanager
def running_postgres(*, durable: bool = False) -> Iterator[Postgres]:
    """Only a durable one syncs its commits."""
    programs = find_programs()
    if programs is None:
        raise SetupError("PostgreSQL is not installed")
    # /tmp may be in memory, where a sync costs nothing.
    place = tempfile.TemporaryDirectory(prefix="postgres-", dir="/var/tmp" if durable else None)
    with place as folder, closing(claim_port()) as claim:
        if _OWNER:
            shutil.chown(folder, _OWNER)
        server = Postgres(programs, Path(folder), claim.getsockname()[1], durable)
        server.start()
        try:
            yield server
        finally:
            server.stop()
