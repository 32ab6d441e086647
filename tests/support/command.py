"""The real command, in a process of its own."""

import json
import subprocess
import sys

COMMAND = [sys.executable, "-m", "hotseat"]


def hotseat(*arguments, stdin=""):
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done


def events(done):
    return [json.loads(line) for line in done.stdout.splitlines()]
