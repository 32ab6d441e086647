"""The embedded engine's whole program: llama.cpp's server, from the `xllamacpp` wheel.

It runs as a script in a child process, where an abort costs only a restart. Its one argument is
`--list-devices` or a JSON object of CommonParams attributes.
"""

import json
import os
import sys
import threading
from functools import reduce
from typing import Any

import xllamacpp


def serve(settings: dict[str, Any]) -> None:
    params = xllamacpp.CommonParams()
    params.api_keys = [os.environ["LLAMA_API_KEY"]]
    params.hostnames = [settings.pop("hostnames")]
    for path, value in settings.items():
        *parents, attribute = path.split(".")
        setattr(reduce(getattr, parents, params), attribute, value)
    try:
        _server = xllamacpp.Server(params)
    except RuntimeError:
        sys.exit(1)  # the cause is in the log already
    threading.Event().wait()


def list_devices() -> None:
    """Print the accelerators in the form that `llama-server --list-devices` does."""
    for device in xllamacpp.get_device_info():
        if device["type"].name.endswith("GPU"):
            total, free = device["memory_total"] >> 20, device["memory_free"] >> 20
            print(f"  {device['name']}: {device['description']} ({total} MiB, {free} MiB free)")


if __name__ == "__main__":
    if sys.argv[1] == "--list-devices":
        list_devices()
    else:
        serve(json.loads(sys.argv[1]))
