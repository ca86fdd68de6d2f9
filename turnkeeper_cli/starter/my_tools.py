"""The agent's tools. The model sees each one's name, parameter types and docstring."""

from turnkeeper import tool

ORDERS = {1001: "shipped", 1002: "being packed"}


@tool(read_only=True)
def find_order(number: int) -> str:
    """Look an order up by its number."""
    return ORDERS.get(number, "There is no such order.")


@tool(needs_approval=True)
def cancel_order(number: int) -> str:
    """Cancel an order that has not been shipped."""
    if ORDERS.get(number) != "being packed":
        raise ValueError("only an order that is being packed can be cancelled")
    ORDERS[number] = "cancelled"
    return "Cancelled."
