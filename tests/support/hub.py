"""A Hugging Face hub on loopback, which speaks as much of the protocol as a download needs."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # name -> {file name -> bytes}
        self.requests = []
        self.downloads = []
        self.cut = set()  # files of which only the first half is sent


@contextmanager
def serving():
    with Hub() as hub:
        thread = threading.Thread(target=hub.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield hub
        finally:
            hub.shutdown()
            thread.join()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append(path)
        listing = re.fullmatch(r"/api/models/(.+)/tree/main", path)
        file = re.fullmatch(r"/(.+)/resolve/main/(.+)", path)
        if listing and listing[1] in hub.repos:
            files = hub.repos[listing[1]].items()
            tree = [{"type": "file", "path": n, "size": len(b), "oid": "0"} for n, b in files]
            self._send(200, json.dumps(tree).encode())
        elif file and file[2] in hub.repos.get(file[1], {}):
            body = hub.repos[file[1]][file[2]]
            headers = {"ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": "1" * 40}
            if self.command == "GET":
                hub.downloads.append(file[2])
                body = body[: len(body) // 2] if file[2] in hub.cut else body
            self._send(200, body, headers)
        else:
            self._send(404, b"", {"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET

    def _send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
