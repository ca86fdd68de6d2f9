"""An MCP server that misbehaves on request. It needs no SDK, so it starts in milliseconds.

It keeps notes in its working folder. A file there named `mute` or `crash` spoils its start.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ANYTHING = {"type": "object"}
READ_ONLY = {"annotations": {"readOnlyHint": True}}
TOOLS = {
    "pid": READ_ONLY,
    "echo": READ_ONLY,
    "die": READ_ONLY,
    "hang": READ_ONLY,
    "freeze": READ_ONLY,
    "grow": {},
    "spawn": READ_ONLY,
    "put": {"annotations": {"idempotentHint": True}},
    "files.read": {},
    "files_read": {},
    "long" * 30: {},
    "either": {"inputSchema": {**ANYTHING, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}},
    "broken": {"inputSchema": {**ANYTHING, "properties": {"a": {"type": "int"}}}},
}
PAGE = 3


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def page(params):
    start = int(params.get("cursor") or 0)
    tools = [{"name": name, "inputSchema": ANYTHING, **rest} for name, rest in TOOLS.items()]
    more = {"nextCursor": str(start + PAGE)} if start + PAGE < len(tools) else {}
    return {"tools": tools[start : start + PAGE], **more}


def call(name, arguments):
    text = name
    if name == "pid":
        text = os.getpid()
    elif name == "echo":
        return arguments
    elif name == "die":
        os._exit(1)
    elif name == "hang":
        Path("hanging").write_text(str(os.getpid()))
        return None
    elif name == "freeze":
        time.sleep(1000)
    elif name == "grow":
        TOOLS["grown"] = {}
        send(method="notifications/tools/list_changed")
        time.sleep(arguments.get("busy_seconds", 0))
    elif name == "spawn":
        text = subprocess.Popen(["sleep", "1000"], start_new_session=True).pid
    return {"content": [{"type": "text", "text": str(text)}]}


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": {"name": "test", "version": "1"},
        }
    if method == "tools/list":
        return page(params)
    return call(params["name"], params.get("arguments"))


def main():
    Path("pid").write_text(str(os.getpid()))
    Path("environment").write_text(json.dumps(dict(os.environ)))
    print("Started with key hunter2.", file=sys.stderr, flush=True)
    if Path("crash").exists():
        sys.exit(1)
    if Path("mute").exists():
        time.sleep(1000)
    for request in map(json.loads, sys.stdin):
        method = request["method"]
        if method == "notifications/cancelled":
            Path("cancelled").touch()
        elif method in ("initialize", "tools/list", "tools/call"):
            if (result := answer(method, request.get("params") or {})) is not None:
                send(id=request["id"], result=result)
        elif "id" in request:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    main()
