"""An MCP server over stdio with no SDK: it starts at once, and may break the rules."""

import json
import os
import sys

ANY = {"type": "object"}
EITHER = {"anyOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}
PAGES = {
    None: [
        {"name": "pid", "inputSchema": ANY, "annotations": {"readOnlyHint": True}},
        {"name": "env", "inputSchema": ANY, "annotations": {"idempotentHint": True}},
        {"name": "echo", "inputSchema": EITHER},
        {"name": "looped", "inputSchema": {"$ref": "#"}},
    ],
    "2": [{"name": name, "inputSchema": ANY} for name in ("hang", "die", "refuse")],
}
GIVEN = json.loads(os.environ.get("GIVEN", "{}"))
"""More `tools`, which answer with their arguments as text, and `instructions`."""
PAGES["2"] += GIVEN.get("tools", [])


def result(method, params):
    match method, params.get("name"):
        case "initialize", _:
            about = {"serverInfo": {"name": "plain", "version": "1"}, "capabilities": {"tools": {}}}
            return {
                "protocolVersion": "2025-06-18",
                "instructions": GIVEN.get("instructions"),
                **about,
            }
        case "tools/list", _:
            cursor = params.get("cursor")
            return {"tools": PAGES[cursor], **({} if cursor else {"nextCursor": "2"})}
        case "tools/call", "echo" | "raw":
            return params["arguments"]
        case "tools/call", "die":
            sys.exit("out of luck")
        case "tools/call", "pid" | "env" as name:
            value = os.getpid() if name == "pid" else dict(os.environ)
            return {"content": [{"type": "text", "text": json.dumps(value)}]}
        case "tools/call", name if name != "refuse":
            return {"content": [{"type": "text", "text": json.dumps(params["arguments"])}]}


for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params") or {}
    if "id" in request and params.get("name") != "hang":
        found = result(request["method"], params)
        answer = {"result": found} if found else {"error": {"code": -32601, "message": "not here"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
