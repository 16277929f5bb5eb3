"""An MCP server with the habits of hand-written ones. Arguments: stdio, json or sse, then a quirk.

Over HTTP it prints its port, and ends when its input closes.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TRANSPORT, QUIRK = sys.argv[1:]
MODERN = "2026-07-28"
NUMBER = {"type": "number", "maximum": float("inf"), "minimum": None, "description": None}
TOOLS = [
    {"name": "count", "description": "Half \ud83d", "inputSchema": {"properties": {"n": NUMBER}, "required": None}},
    {"name": "absent"},
    {"name": "null", "inputSchema": None},
    {"name": "text", "inputSchema": "object"},
    {"name": 7, "inputSchema": {}},
    None,
    {"name": "say", "description": 1, "inputSchema": {}, "annotations": {"readOnlyHint": "yes"}, "outputSchema": []},
]
calls = 0


def refuse(code):
    return {"error": {"code": code, "message": "Not supported"}}


def answer(method, params):
    """The HTTP status, and the fields of the answer if there is one."""
    global calls
    if QUIRK == "modern":
        if method in ("initialize", "ping"):
            return 404, refuse(-32601)
        if params.get("_meta", {}).get("io.modelcontextprotocol/protocolVersion") != MODERN:
            return 400, refuse(-32602)
        if method == "server/discover":
            return 200, {"result": {"supportedVersions": [MODERN], "capabilities": {"tools": {"listChanged": True}}}}
    if method == "initialize":
        return 200, {"result": {"protocolVersion": "2025-06-18", "capabilities": None, "serverInfo": {"name": "q"}}}
    if method == "tools/list":
        return 200, {"result": {"tools": TOOLS, "nextCursor": None}}
    if method == "tools/call" and params["name"] == "count":
        calls += 1
        return 200, {"result": {"content": [{"type": "text", "text": str(calls), "annotations": None}]}}
    if method == "tools/call":
        return 200, {"result": json.loads(params["arguments"]["result"]), "error": None}
    if method == "subscriptions/listen":
        return 404, refuse(-32601)
    if method != "ping":
        sys.exit(f"unknown method {method}")
    return {
        "refuses": (200, refuse(-32603)),
        "refuses-nobody": (400, {**refuse(-32600), "id": None}),
        "ignores": (202, None),
    }.get(QUIRK, (200, {"result": None}))


def respond(message):
    if "id" not in message:
        return 202, ""
    status, fields = answer(message["method"], message.get("params") or {})
    return status, json.dumps({"jsonrpc": "2.0", "id": message["id"], **fields}) if fields else ""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status, body = respond(message)
        routing = [self.headers["mcp-protocol-version"], self.headers["mcp-method"]]
        if QUIRK == "modern" and routing != [MODERN, message["method"]]:
            status, body = 400, "The headers do not match."
        streams = TRANSPORT == "sse" and status == 200
        self.send_response(status)
        self.send_header("content-type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        self.wfile.write((f"data: working\n\ndata: {body}\n\n" if streams else body).encode())

    def log_message(self, *_):
        pass


if TRANSPORT == "stdio":
    for line in sys.stdin:
        print(f'got {line.strip()}\n{{"level": "info"}}\n{respond(json.loads(line))[1]}', flush=True)
else:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()
