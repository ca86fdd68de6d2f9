"""The Python client, async and blocking, and its exceptions."""

from turnkeeper.client.asynchronous import Client
from turnkeeper.client.blocking import BlockingClient
from turnkeeper.client.errors import (
    Busy,
    ClientError,
    CursorLost,
    IdReused,
    Invalid,
    NotFound,
    QueueFull,
    Refused,
    Stopped,
    TooLate,
    TooManyHops,
    Unauthenticated,
    Unavailable,
)
from turnkeeper.security import Tls

__all__ = [
    "BlockingClient",
    "Busy",
    "Client",
    "ClientError",
    "CursorLost",
    "IdReused",
    "Invalid",
    "NotFound",
    "QueueFull",
    "Refused",
    "Stopped",
    "Tls",
    "TooLate",
    "TooManyHops",
    "Unauthenticated",
    "Unavailable",
]
