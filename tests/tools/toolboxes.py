"""The agent service's toolboxes without the service, for tests that need many configurations."""

import json
import sys
from pathlib import Path

from agent_service.tools import Toolboxes
from turnkeeper.agent.v1.agent_service_pb2 import TurnContext
from turnkeeper.security import Security
from turnkeeper.settings import load_settings

STDIO_SERVER = f"""
command = {json.dumps(sys.executable)}
args = ["-I", "-S", {json.dumps(str(Path(__file__).with_name("stdio_server.py")))}]
"""


def toolboxes_in(folder, config):
    (folder / "turnkeeper.toml").write_text(config)
    return Toolboxes(load_settings(folder / "turnkeeper.toml"), Security())


def with_server(folder, table, name="notes"):
    agent = f'[agents.default]\nmcp_servers = ["{name}"]\n'
    return toolboxes_in(folder, f'{agent}[mcp_servers."{name}"]\n{table}')


async def run(toolbox, tool, /, **arguments):
    return await toolbox.run(toolbox.plan(tool, json.dumps(arguments)).call, TurnContext())


async def text_from(toolbox, tool, /, **arguments):
    output = (await run(toolbox, tool, **arguments)).output
    assert not output.is_error, output.text
    return output.text


def names(toolbox):
    return [definition["name"] for definition in toolbox.definitions]
