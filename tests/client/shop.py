"""One pair of services for all tests of the client, the commands and their pages."""

import pytest

from turnkeeper import Client
from turnkeeper.testing import Pair, SimulatedModel

CONFIG = """
[agents.default]
thinking_display = "summarized"
tools = ["shop_tools:echo", "shop_tools:refund", "shop_tools:restock"]
delegates = ["clerk"]

[agents.clerk]
description = "Handles refunds."
tools = ["shop_tools:refund"]

[limits]
waiting_messages = 30
"""

TOOLS = '''
from turnkeeper import tool

@tool(read_only=True)
async def echo(text: str) -> str:
    """Say it back."""
    return text

@tool(needs_approval=True)
async def refund(order: int) -> str:
    """Refund an order."""
    return f"order {order} refunded"

@tool(background=True)
async def restock() -> str:
    """Fill the shelves."""
    return "shelves filled"
'''


@pytest.fixture(scope="session")
def shop_processes():
    with (
        SimulatedModel() as model,
        Pair(model, config=CONFIG, files={"shop_tools.py": TOOLS}) as pair,
    ):
        yield pair


@pytest.fixture
def shop(shop_processes):
    shop_processes.model.reset()
    yield shop_processes.start()
    shop_processes.model.check()


@pytest.fixture
async def shop_client(shop):
    async with Client(shop.address) as client:
        yield client
