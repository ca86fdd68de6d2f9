"""What an operator is told about a store that cannot be used."""

import contextlib

import pytest

from session_service.store.locations import open_store
from tests.store.writes import query
from turnkeeper.errors import SetupError
from turnkeeper.testing.service import claim_port


async def refusal(location):
    with pytest.raises(SetupError) as caught:
        await open_store(location, "127.0.0.1:1", 10)
    assert "hunter" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("location", "words"),
    [
        ("mysql://me:hunter2@127.0.0.1/db", "mysql URL"),
        ("postgresql+asyncpg://me:hunter2@127.0.0.1/db", "postgresql+asyncpg URL"),
        ("sqlite:///store.db", "sqlite URL"),
        ("host=127.0.0.1 password=hunter2", "connection keywords"),
        ("postgresql://me:hunter/2@127.0.0.1/db", "percent-encoded"),
        ("postgresql://me:2@hunter@127.0.0.1/db", "percent-encoded"),
        ("postgresql://me:hunter#2@127.0.0.1/db", "percent-encoded"),
        ("postgresql://127.0.0.1:hunter?2@127.0.0.1/db", "percent-encoded"),
    ],
)
async def test_a_location_that_is_no_store_is_refused_without_its_password(
    location, words, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert words in await refusal(location)
    assert not list(tmp_path.iterdir())


async def test_a_server_that_is_down_is_named_by_its_address():
    with contextlib.closing(claim_port()) as claim:
        port = claim.getsockname()[1]
        words = await refusal(f"postgresql://me:hunter2@127.0.0.1:{port}/db")
    assert words.startswith("cannot connect to PostgreSQL")


async def test_a_missing_database_is_named(postgres):
    url = f"postgresql://turnkeeper:hunter2@127.0.0.1:{postgres.port}/nowhere"
    assert 'database "nowhere" does not exist' in await refusal(url)


async def test_a_store_of_a_newer_release_is_refused(postgres_url):
    await (await open_store(postgres_url, "127.0.0.1:1", 10)).close()
    await query(postgres_url, "INSERT INTO turnkeeper.migrations VALUES (99)")
    assert "newer Turnkeeper (schema 99" in await refusal(postgres_url)


async def test_a_user_needs_only_a_schema_of_its_own(postgres_url):
    user = postgres_url.rpartition("/")[2]
    await query(postgres_url, f"CREATE USER {user}")
    url = postgres_url.replace("turnkeeper@", f"{user}:hunter2@")
    assert "permission denied" in await refusal(url)

    await query(postgres_url, f"CREATE SCHEMA turnkeeper AUTHORIZATION {user}")
    store = await open_store(url, "127.0.0.1:1", 10)
    assert await store.unattended() == []
    await store.close()
