"""What the project promises about its own shape."""

import ast
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.ops.commands import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
MAY_IMPORT = {
    "turnkeeper": {"turnkeeper"},
    "session_service": {"session_service", "turnkeeper"},
    "agent_service": {"agent_service", "turnkeeper"},
    "turnkeeper_cli": {"turnkeeper_cli", "session_service", "agent_service", "turnkeeper"},
}
# The session service knows no model API, and the agent service opens no database.
MAY_NOT_USE = {
    "session_service": {"anthropic", "mcp"},
    "agent_service": {"apsw", "sqlite3", "asyncpg"},
}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_in_the_designed_directions(package):
    forbidden = MAY_IMPORT.keys() - MAY_IMPORT[package] | MAY_NOT_USE.get(package, set())
    imports = [
        (str(path.relative_to(ROOT)), name)
        for path in (ROOT / package).rglob("*.py")
        for name in imported_packages(path)
    ]
    assert imports
    assert [(path, name) for path, name in imports if name in forbidden | {"tests"}] == []


@pytest.mark.parametrize(
    ("dependency", "files", "stamp"),
    [
        ("grpcio", "*_pb2_grpc.py", r"GRPC_GENERATED_VERSION = '(.*)'"),
        ("protobuf", "*_pb2.py", r"Protobuf Python Version: (.*)"),
    ],
)
def test_the_oldest_allowed_runtime_can_load_the_generated_code(dependency, files, stamp):
    (wanted,) = (r for r in map(Requirement, PROJECT["dependencies"]) if r.name == dependency)
    (floor,) = (Version(each.version) for each in wanted.specifier if each.operator == ">=")
    stamps = [re.search(stamp, path.read_text())[1] for path in ROOT.glob(f"turnkeeper/**/{files}")]
    assert max(map(Version, stamps)) <= floor


def test_every_dependency_is_pinned_to_a_version_that_it_allows():
    pins = (line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines())
    pinned = {canonicalize_name(name): version for name, version in pins}
    wanted = map(Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dev"])
    for requirement in wanted:
        assert pinned[canonicalize_name(requirement.name)] in requirement.specifier


def test_help_loads_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "turnkeeper_cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "demo" in result.stdout
    assert "click" in loaded
    assert not loaded & {"grpc", "google", "pydantic", "textual", "anthropic", "opentelemetry"}
