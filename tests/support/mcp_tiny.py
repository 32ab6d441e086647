"""A server that starts at once and misbehaves on request. As a script it speaks stdio."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue

SLEEPER = [sys.executable, "-c", "import time; time.sleep(120)"]
OWN_TOOLS = [{"name": name} for name in ("about", "die", "noise", "refuse", "reply", "spawn")]


def answer(request, quirks):
    method, params = request["method"], request.get("params", {})
    if method == "initialize" and "modern" not in quirks:
        about = {"name": "tiny", "version": "1"}
        about = {"serverInfo": about, "instructions": quirks.get("instructions", "")}
        return {"protocolVersion": "2025-06-18", "capabilities": {}, **about}
    if method == "server/discover" and "modern" in quirks:
        return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    if method == "tools/list" and "toolless" not in quirks:
        empty, cursor = quirks.get("empty_cursor"), params.get("cursor", 0)
        if cursor == "" and empty == "is refused":
            return -32602
        cursor = {"": 2 if empty == "goes on" else 0}.get(cursor, cursor)
        tools, page = quirks.get("tools", OWN_TOOLS), int(cursor)
        listed = [{"inputSchema": {"type": "object"}, **tool} for tool in tools[page : page + 2]]
        more = page + 2 < len(tools) or "endless" in quirks
        if empty and (page == 0 if empty == "goes on" else not more):
            return {"tools": listed, "nextCursor": ""}
        return {"tools": listed, **({"nextCursor": str(page + 2)} if more else {})}
    if method == "tools/call":
        return call(params["name"], params.get("arguments", {}))
    return None


def call(name, arguments):
    said = name
    if name == "reply":
        return arguments
    if name == "refuse":
        return None
    if name == "die":
        sys.exit("out of cheese")
    if name == "about":
        said = {"pid": os.getpid(), "cwd": os.path.realpath("."), "args": sys.argv[1:]}
        said["env"] = dict(os.environ)
    if name == "spawn":
        said = [os.getpid(), subprocess.Popen(SLEEPER, start_new_session=True).pid]
    if name == "noise":
        print("\x1b[2Jnot JSON", flush=True)
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/message"}), flush=True)
        print(("\x1b[31m" + "x" * 10_000 + "\n") * 500, file=sys.stderr, flush=True)
    return {"content": [{"type": "text", "text": json.dumps(said)}]}


def reply(request, quirks):
    if not isinstance(result := answer(request, quirks), dict):
        outcome = {"error": {"code": result or -32601, "message": "no such thing"}}
    elif "modern" in quirks:
        outcome = {
            "result": {"resultType": "complete", "ttlMs": 0, "cacheScope": "public"} | result
        }
    else:
        outcome = {"result": result}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome})


class Handler(BaseHTTPRequestHandler):
    """Streamable HTTP at /mcp and SSE at /sse. The next POSTs fail with `server.statuses`."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((request["method"], self.headers))
        if self.server.statuses:
            self.respond(self.server.statuses.pop(0))
        elif "id" not in request:
            self.respond(202)
        elif self.path == "/messages":
            self.respond(202)
            self.server.events.put(f"event: message\ndata: {reply(request, {})}\n\n")
        else:
            self.respond(200, "application/json")
            self.wfile.write(reply(request, {}).encode())

    def do_GET(self):
        if self.path != "/sse":
            self.respond(405)
            return
        self.server.events.put("")
        events = self.server.events = Queue()
        self.respond(200, "text/event-stream")
        self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
        for event in iter(events.get, ""):
            self.wfile.write(event.encode())

    def respond(self, status, kind="text/plain"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("mcp-session-id", "1")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.statuses, server.events = [], [], Queue()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.events.put("")
            server.shutdown()


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            print(reply(request, json.loads(os.environ.get("QUIRKS", "{}"))), flush=True)
