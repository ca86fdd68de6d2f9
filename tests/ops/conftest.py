import pytest

from turnkeeper.testing import API_KEY


@pytest.fixture
def model_env(simulated_model):
    return {"ANTHROPIC_BASE_URL": simulated_model.url, "ANTHROPIC_API_KEY": API_KEY}
