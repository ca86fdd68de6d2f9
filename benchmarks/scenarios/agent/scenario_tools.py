from turnkeeper import tool


@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool(needs_approval=True)
async def add_if_approved(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
async def count(text: str) -> int:
    """Count a text's characters."""
    return len(text)
