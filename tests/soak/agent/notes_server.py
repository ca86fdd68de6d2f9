"""An MCP server with one tool, which leaves its ticket in the same file as the others."""

import json
import sys

NOTE = {"name": "note", "inputSchema": {"type": "object"}}


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "notes", "version": "1"},
        }
    if method == "tools/list":
        return {"tools": [NOTE]}
    if method == "tools/call":
        with open("effects", "a") as effects:
            effects.write(params["arguments"]["ticket"] + "\n")
        return {"content": [{"type": "text", "text": "Noted."}]}
    return None


for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = answer(request["method"], request.get("params"))
        body = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
