"""One pair for all end-to-end tests here. It has tokens, so tools must prove who they are."""

import json
import re
from pathlib import Path

import pytest

from tests.tools.toolboxes import STDIO_SERVER
from turnkeeper import Client
from turnkeeper.testing import Pair

TOOLS = Path(__file__).with_name("served_tools.py").read_text()
NAMES = [f"served_tools:{name}" for name in re.findall(r"def (\w+)", TOOLS)]
CONFIG = f"""
[agents.default]
tools = {json.dumps(NAMES)}
delegates = ["default"]

[agents.with_mcp]
mcp_servers = ["notes"]

[mcp_servers.notes]
{STDIO_SERVER}
"""
TOKEN, SECRET = "the-token-of-the-acme-team", "the-secret-of-the-services"


@pytest.fixture(scope="session")
def shared_pair():
    env = {"TURNKEEPER_TOKENS": f"acme:{TOKEN}", "TURNKEEPER_SECRET": SECRET}
    with Pair(config=CONFIG, files={"served_tools.py": TOOLS}, env=env) as pair:
        yield pair


@pytest.fixture
def pair(shared_pair):
    shared_pair.model.reset()
    yield shared_pair.start()
    print(shared_pair.log)
    shared_pair.model.check()


@pytest.fixture
def model(pair):
    return pair.model


@pytest.fixture
async def client(pair):
    async with Client(pair.address, token=TOKEN) as client:
        yield client
