"""A throwaway PostgreSQL server on loopback. Tests that use it are skipped where there is none."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from turnkeeper.testing.service import claim_port

# PostgreSQL refuses to run as root.
_OWNER = "nobody" if os.geteuid() == 0 else None


def pytest_addoption(parser):
    parser.addoption("--on-postgres", action="store_true", help="Run tests/session on PostgreSQL.")


def postgres_program(name):
    # Debian keeps the server's programs off the PATH.
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    initdb = shutil.which("initdb", path=os.pathsep.join([os.environ["PATH"], *debian]))
    if initdb is None:
        pytest.skip("PostgreSQL is not installed")
    return Path(initdb).resolve().with_name(name)


class Postgres:
    """The user turnkeeper is its superuser, and needs no password."""

    def __init__(self, folder, port, fsync):
        self.folder, self.port, self._fsync = folder, port, fsync
        self._run("initdb", "--pgdata=data", "--username=turnkeeper", "-EUTF8", "--no-sync")

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "--pgdata=data", "--log=log", f"--options={options}")

    def stop(self):
        self._run("pg_ctl", "stop", "--pgdata=data", "--mode=immediate")

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self._run("createdb", "--host=127.0.0.1", f"--port={self.port}", "-Uturnkeeper", name)
        return f"postgresql://turnkeeper@127.0.0.1:{self.port}/{name}"

    def _run(self, name, *arguments):
        command = [postgres_program(name), *arguments]
        result = subprocess.run(command, cwd=self.folder, user=_OWNER, capture_output=True)
        assert result.returncode == 0, result.stderr


@contextmanager
def running_postgres(fsync="off"):
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder, closing(claim_port()) as claim:
        if _OWNER:
            shutil.chown(folder, _OWNER)
        server = Postgres(folder, claim.getsockname()[1], fsync)
        server.start()
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres():
    """Shared by all tests: one that stops it must start it again."""
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()
