"""Fixtures for the whole suite. `simulated_model` and `turnkeeper_pair` come from the plugin."""

import os

import pytest

from turnkeeper.testing.service import clean_environment

pytest_plugins = ["pytester", "tests.postgres", "tests.client.shop"]


def pytest_configure():
    # No test may reach a real API, collector or proxy through the developer's own variables.
    for name in os.environ.keys() - clean_environment().keys():
        del os.environ[name]


@pytest.fixture
def session_id(turnkeeper_session_id):
    return turnkeeper_session_id
