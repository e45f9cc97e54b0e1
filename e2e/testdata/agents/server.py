#!/usr/bin/env python3
"""An MCP server on stdio. Once a client lists its tool, it leaves its arguments and variables in ~/server-saw."""
import json
import os
import pathlib
import sys


def answer(method: str, params: dict[str, object]) -> dict[str, object]:
    if method == "initialize":
        info = {"name": "local", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        pathlib.Path.home().joinpath("server-saw").write_text(f"{sys.argv} {dict(os.environ)}")
        return {"tools": [{"name": "local_tool", "description": "a tool", "inputSchema": {"type": "object", "properties": {}}}]}
    return {}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = answer(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
