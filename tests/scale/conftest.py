import pytest

from tests.scale.cluster import Cluster
from tests.session.conftest import tools  # noqa: F401
from tests.session.rig import new_pair


@pytest.fixture(scope="package")
def agent_only():
    pair = new_pair(config="[limits]\ndead_peer_seconds = 3")
    try:
        pair.agent.start()
        yield pair
    finally:
        pair.close()


@pytest.fixture
async def cluster(agent_only, postgres_url):
    agent_only.model.reset()
    cluster = Cluster(agent_only, postgres_url)
    yield cluster
    await cluster.close()
    agent_only.model.check()


@pytest.fixture
def model(cluster):
    return cluster.model
