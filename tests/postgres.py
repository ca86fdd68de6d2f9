"""Fixtures for a throwaway PostgreSQL. Tests that use them are skipped where there is none."""

import pytest

from turnkeeper.testing.postgres import find_programs, running_postgres


def pytest_addoption(parser):
    parser.addoption("--on-postgres", action="store_true", help="Run tests/session on PostgreSQL.")


def postgres_program(name):
    return (find_programs() or pytest.skip("PostgreSQL is not installed")) / name


@pytest.fixture(scope="session")
def postgres():
    """Shared by all tests: one that stops it must start it again."""
    postgres_program("initdb")
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()
