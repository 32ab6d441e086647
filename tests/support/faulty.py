"""A `binary` that is the real llama-server behind a proxy, which misbehaves when a test says so.

A fault is a file beside the program:

- `wedge`: the next stream stops after five tokens, and then only pings. /health goes on answering.
- `slow`: each event of a stream is held back for as many seconds as the file says.
- `withhold`: a stream's tokens are held back until it ends, as a tool call's may be.
- `amnesia`: a restore succeeds and leaves the slot empty.
- `largest`: with more context per slot than the file says, it fails to start with the rest.
- `last_words`: it prints them and dies.
"""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def install(folder, llama_server):
    folder.mkdir()
    program = folder / "server"
    program.write_text(
        f'#!/bin/sh\nexec "{sys.executable}" "{__file__}" "{folder}" "{llama_server}" "$@"\n'
    )
    program.chmod(0o755)
    return program


class _Proxy(BaseHTTPRequestHandler):
    def do_GET(self):
        faults, path = self.server.faults, self.path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "action=restore" in path and (faults / "amnesia").exists():
            path = path.replace("restore", "erase")
        engine = http.client.HTTPConnection("127.0.0.1", self.server.inner)
        with suppress(OSError, http.client.HTTPException), closing(engine):
            engine.request(self.command, path, body, dict(self.headers))
            reply = engine.getresponse()
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.getheader("Content-Type"))
            self.end_headers()
            if "event-stream" in reply.getheader("Content-Type"):
                self._relay(reply, faults)
            else:
                self.wfile.write(reply.read())

    do_POST = do_GET

    def _relay(self, reply, faults):
        tokens, held = 0, b""
        for line in filter(bytes.strip, reply):
            chunk = json.loads(line[6:]) if line.startswith(b"data: {") else {}
            tokens += any(choice["delta"].get("content") for choice in chunk.get("choices", ()))
            if tokens > 5 and (faults / "wedge").exists():
                (faults / "wedge").unlink()
                while True:
                    self.wfile.write(b":\n\n")
                    time.sleep(0.1)
            if (faults / "slow").exists():
                time.sleep(float((faults / "slow").read_text()))
            held += line + b"\n"
            if not tokens or not (faults / "withhold").exists():
                self.wfile.write(held)
                held = b""
        self.wfile.write(held)

    def log_message(self, *_):
        pass


def _main(faults, real, arguments):
    def given(flag):
        return int(arguments[arguments.index(flag) + 1])

    if "--list-devices" in arguments:
        return
    if (faults / "largest").exists():
        largest, _, complaint = (faults / "largest").read_text().partition(" ")
        if given("--ctx-size") > int(largest) * given("--parallel"):
            sys.exit(f"0.00 E {complaint}")
    proxy = ThreadingHTTPServer(("127.0.0.1", given("--port")), _Proxy)
    with socket.create_server(("127.0.0.1", 0)) as free:
        proxy.faults, proxy.inner = faults, free.getsockname()[1]
    arguments[arguments.index("--port") + 1] = str(proxy.inner)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    engine = subprocess.Popen([real, *arguments])
    last_words = faults / "last_words"
    # The file is there a moment before its words are.
    while engine.poll() is None and not (last_words.exists() and last_words.stat().st_size):
        time.sleep(0.02)
    engine.kill()
    engine.wait()
    if last_words.exists():
        print(f"0.00 E {last_words.read_text()}", flush=True)
        last_words.unlink()
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os.killpg(0, signal.SIGKILL))
    _main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
