"""What Hotseat and three other frameworks cost in themselves: for a step, and to start.

Each runs in a process of its own, and they take turns.
"""

import compileall
import json
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

import hotseat
from benchmarks.peers import STEPS

NAMES = ("hotseat", "openai_agents", "langgraph", "pydantic_ai")
RUNS, STARTS = 9, 7
BUILD = "import benchmarks.peers.in_{name} as it; agent = it.build({url!r})"
RUN = "; import asyncio; assert asyncio.run(it.run(agent, {file!r})) == 'Done'"


class Endpoint(BaseHTTPRequestHandler):
    """Calls the tool until a request holds every result, so nobody can skip any of the history."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.arrivals.append(time.perf_counter())
        step = body.count(b'"tool_call_id"')
        assert len(body) > 1000 * step
        self.answer(200, "".join(f"data: {chunk}\n\n" for chunk in chunks(step)).encode())

    def do_GET(self):
        self.answer(404, b"")

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def chunks(step):
    opening = {"index": 0, "id": f"call{step}", "type": "function"}
    pieces = [
        opening | {"function": {"name": "fetch", "arguments": ""}},
        {"index": 0, "function": {"arguments": '{"page": '}},
        {"index": 0, "function": {"arguments": f"{step}}}"}},
    ]
    deltas = [{"tool_calls": [one]} for one in pieces] if step < STEPS else [{"content": "Done"}]
    head = {"id": f"reply{step}", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    for delta in [{"role": "assistant"}, *deltas, {}]:
        reason = None if delta else "tool_calls" if step < STEPS else "stop"
        yield json.dumps(
            head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        )
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    yield json.dumps(head | {"choices": [], "usage": usage})
    yield "[DONE]"


def seconds(*command):
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def step_seconds(name, server, url):
    """The mean of a whole run, from the first request's arrival to the last's."""
    server.arrivals = arrivals = []
    with tempfile.TemporaryDirectory(dir=".") as folder:  # /tmp may be in memory
        file = str(Path(folder, "store.db"))
        seconds(sys.executable, "-c", (BUILD + RUN).format(name=name, url=url, file=file))
    assert len(arrivals) == STEPS + 1
    return (arrivals[-1] - arrivals[0]) / STEPS


def report(work, turns):
    """Each turn has a time for every name. The ratio is the median of those within a turn."""
    times = ", ".join(f"{name} {median(t[name] for t in turns) * 1000:.1f}" for name in NAMES)
    ratios = sorted(min(t[name] for name in NAMES[1:]) / t["hotseat"] for t in turns)
    spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
    print(f"{work}, in ms: {times}; {median(ratios):.2f}x the fastest ({spread})", flush=True)


def main():
    compileall.compile_dir(hotseat.__path__[0], quiet=1)  # as installing did for the others
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        report("A step", [{n: step_seconds(n, server, url) for n in NAMES} for _ in range(RUNS)])
        server.shutdown()
    starts, helps = [], []
    for _ in range(STARTS):
        turn = {n: seconds(sys.executable, "-c", BUILD.format(name=n, url=url)) for n in NAMES}
        starts.append(turn)
        helps.append(turn | {"hotseat": seconds(sys.executable, "-m", "hotseat", "--help")})
    report("Importing and constructing", starts)
    report("The same against `hotseat --help`", helps)


if __name__ == "__main__":
    main()
