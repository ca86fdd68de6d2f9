"""Serves a peer with the tuning that Turnkeeper gives itself: uvloop and a frozen heap."""

import gc
import socket

import uvicorn

MODEL = "claude-sonnet-5-6"


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def serve(app):
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    config = uvicorn.Config(
        app, loop="uvloop", http="httptools", log_level="warning", timeout_keep_alive=600
    )
    config.load()
    gc.collect()
    gc.freeze()
    print(f"listening on 127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(config).run([listener])
