"""One tool for each specialist."""

from turnkeeper import tool

STOCK = {"kettle": 12, "teapot": 0}
DAYS = {"Lisbon": 3, "Oslo": 5}


@tool(read_only=True)
def count_stock(item: str) -> str:
    """Say how many of an item are in the warehouse."""
    return f"{STOCK.get(item, 0)} in stock"


@tool(read_only=True)
def delivery_days(city: str) -> str:
    """Say how long delivery to a city takes."""
    if city not in DAYS:
        raise LookupError(f"we deliver only to {', '.join(DAYS)}")
    return f"{DAYS[city]} days to {city}"
