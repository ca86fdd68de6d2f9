"""The backup and restore commands of docs/operations.md, run as they are written."""

import os

import pytest

from tests.docs.snippets import snippets
from tests.ops.commands import output_of, program
from tests.postgres import postgres_program
from turnkeeper import BlockingClient
from turnkeeper.testing import Gate, Reply, Service


@pytest.fixture(scope="module")
def agent(module_simulated_model):
    with Service.agent(module_simulated_model.url) as agent:
        yield agent


@pytest.fixture(params=["SQLite", "PostgreSQL"])
def stores(request, tmp_path):
    """The kind, the store to back up, the store to restore into, and the folder of the tools."""
    if request.param == "SQLite":
        tools = os.path.dirname(program("sqlite3"))
        return request.param, tmp_path / "live.db", tmp_path / "restored.db", tools
    postgres = request.getfixturevalue("postgres")
    tools = postgres_program("pg_dump").parent
    return request.param, postgres.new_database(), postgres.new_database(), tools


def test_a_backup_taken_mid_turn_restores_the_history_and_finishes_the_work(
    stores, agent, simulated_model, tmp_path
):
    kind, live, restored, tools = stores
    blocks = snippets("docs/operations.md", "sh")
    back_up, restore = (block.code for block in blocks if block.heading == kind)
    env = os.environ | {"STORE": str(live), "NEW_STORE": str(restored)}
    env["PATH"] = f"{tools}{os.pathsep}{env['PATH']}"
    gate = Gate()
    simulated_model.add("First reply.", Reply(gate), "Second reply.", "Third reply.")

    with Service.session(agent.address, live) as service, BlockingClient(service.address) as client:
        client.ask("kept", "One.")
        client.send("kept", "Two.")
        gate.reached.wait()
        client.queue("kept", "Three.")
        output_of("bash", "-ec", back_up, cwd=tmp_path, env=env)
    output_of("bash", "-ec", restore, cwd=tmp_path, env=env)

    with Service.session(agent.address, restored):
        last = simulated_model.request(3).wait()
    assert last.texts("user") == ["One.", "Two.", "Three."]
    assert last.texts("assistant") == ["First reply.", "Second reply."]
