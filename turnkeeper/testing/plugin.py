"""pytest fixtures, which pytest finds by itself wherever Turnkeeper is installed."""

import uuid
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from turnkeeper import testing


@pytest.fixture(scope="module")
def turnkeeper_config(pytestconfig: pytest.Config) -> Path | str:
    """The project's turnkeeper.toml, if any. Override it with another path, or with TOML text."""
    path = pytestconfig.rootpath / "turnkeeper.toml"
    return path if path.exists() else ""


@pytest.fixture(scope="module")
def turnkeeper_env() -> dict[str, str]:
    """Override it to give both services more environment variables."""
    return {}


@pytest.fixture(scope="module")
def module_simulated_model() -> Iterator["testing.SimulatedModel"]:
    """The model behind `simulated_model`, for fixtures of module scope."""
    with testing.SimulatedModel() as model:
        yield model


@pytest.fixture
def simulated_model(
    module_simulated_model: "testing.SimulatedModel",
) -> Iterator["testing.SimulatedModel"]:
    """A simulated model without scripts. A rejection that the test does not take fails it."""
    module_simulated_model.reset()
    yield module_simulated_model
    module_simulated_model.check()


@pytest.fixture(scope="module")
def module_turnkeeper_pair(
    module_simulated_model: "testing.SimulatedModel",
    turnkeeper_config: Path | str,
    turnkeeper_env: dict[str, str],
) -> Iterator["testing.Pair"]:
    """The processes behind `turnkeeper_pair`, which the tests of a module share."""
    with testing.Pair(module_simulated_model, config=turnkeeper_config, env=turnkeeper_env) as pair:
        yield pair


@pytest.fixture
def turnkeeper_pair(
    module_turnkeeper_pair: "testing.Pair", simulated_model: "testing.SimulatedModel"
) -> "testing.Pair":
    """Both services on `simulated_model`. One that an earlier test killed is started again."""
    return module_turnkeeper_pair.start()


@pytest.fixture
def turnkeeper_session_id() -> str:
    """A session id that no other test uses."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Show the services' logs with a failure."""
    report = yield
    pair = getattr(item, "funcargs", {}).get("turnkeeper_pair")
    if report.failed and pair:
        report.sections.append(("Turnkeeper's logs", pair.log))
    return report
