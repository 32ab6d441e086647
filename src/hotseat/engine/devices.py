"""The GPUs that an engine can use, and what to do about one that it cannot."""

import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version

from hotseat.core.errors import EngineError
from hotseat.engine.launch import EMBEDDED, clean_environment, find_binary

_DEVICE = re.compile(r"^ +[\w.-]+: (.+) \(([1-9]\d*) MiB, (\d+) MiB free\)", re.MULTILINE)
_BUILDS = {"NVIDIA": "cu128", "AMD": "vulkan"}


@dataclass(frozen=True)
class Gpu:
    name: str
    free: int  # bytes


def list_gpus(binary: str | None) -> list[Gpu]:
    command = [*([find_binary(binary)] if binary else EMBEDDED), "--list-devices"]
    try:
        listing = subprocess.run(
            command,
            env=clean_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=120,
            check=False,  # an engine that cannot run at all says why when it is started
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EngineError(f"the engine cannot be run: {error}") from error
    return [Gpu(name, int(free) << 20) for name, _, free in _DEVICE.findall(listing.stdout)]


def unused_gpu_advice(vendor: str, binary: str | None) -> str:
    problem = f"this machine has an {vendor} GPU, but the engine runs on the CPU."
    return f"{problem} To use the GPU: {unused_gpu_remedy(vendor, binary)}"


def unused_gpu_remedy(vendor: str, binary: str | None) -> str:
    if binary:
        return "set `binary` to a GPU build of llama-server, or leave it out"
    return (
        f"{shlex.quote(sys.executable)} -m pip install "
        f"--force-reinstall --no-deps xllamacpp=={version('xllamacpp')} "
        f"--index-url https://xorbitsai.github.io/xllamacpp/whl/{_BUILDS[vendor]}"
    )
