"""The tools of the agent service that the end-to-end tests share."""

import asyncio
import os
import subprocess
import threading
from pathlib import Path

from turnkeeper import Attachment, ToolContext, tool
from turnkeeper.tools import run_command

meetings = {}


@tool
def read(path: str):
    return ["Here it is.", Attachment(name=Path(path).name, data=Path(path).read_bytes())]


@tool
def odd(kind: str):
    if kind == "exit":
        raise SystemExit(1)
    values = {"blank": " ", "surrogate": {os.fsdecode(b"\xff"): "\ud83d"}, "huge": "x" * 5_000_000}
    return values[kind]


@tool
def whoami(context: ToolContext):
    return [context.namespace, context.session_id, context.turn, context.call_id, context.hops]


@tool
async def ask(session: str, context: ToolContext, meeting: str = "", of: int = 1):
    """Ask another session, once everyone has come to the meeting."""
    barrier = meetings.setdefault(meeting, asyncio.Barrier(of))
    await barrier.wait()
    try:
        return (await context.client.ask(session, "Question.")).ended.text
    finally:
        await barrier.wait()


@tool
def ask_blocking(session: str, context: ToolContext):
    return context.blocking_client.ask(session, "Question.").ended.text


@tool
async def forward(session: str, context: ToolContext):
    await context.client.send(session, "Pass it on.", when_busy="queue")


@tool
async def ask_elsewhere(server: str, context: ToolContext):
    await context.client_for(server, token="their-token").send("theirs", "Question.")


@tool
async def shell(script: str, folder: str = "."):
    return (await run_command("sh", "-c", script, cwd=folder)).output


@tool
def plain_shell(script: str):
    return subprocess.run(script, shell=True, stdout=-1, stderr=-2, text=True).stdout


@tool
async def loop_shell(script: str):
    process = await asyncio.create_subprocess_shell(script, stdout=-1, stderr=-2)
    return (await process.communicate())[0]


@tool(timeout=0.05)
def hang_in_thread():
    threading.Event().wait()


@tool(timeout=0.05)
async def hang_despite_cancel():
    while True:
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            continue


@tool(timeout=0.05)
async def hang_in_own_thread():
    await asyncio.to_thread(threading.Event().wait)
