"""The GPUs that an engine can use, and what to do about one that it cannot."""

import re
import subprocess
from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal

from hotseat.core.errors import EngineError
from hotseat.core.install import pip_install
from hotseat.engine.launch import EMBEDDED, clean_environment, find_binary
from hotseat.engine.requirements import unmet_requirement

# A discrete GPU has memory of its own. The others use RAM, and Metal may use a set share of it.
GpuKind = Literal["discrete", "integrated", "metal"]

_DEVICE = re.compile(
    r"^ +([\w.-]+): (.+) \(([1-9]\d*) MiB, (\d+) MiB free\)( integrated)?", re.MULTILINE
)
_METAL = re.compile(r"(MTL|Metal)\d*")
_BUILDS = {"NVIDIA": "cu128", "AMD": "vulkan"}


@dataclass(frozen=True)
class Gpu:
    """A GPU as the engine lists it."""

    name: str
    total: int  # bytes
    free: int
    kind: GpuKind = "discrete"


def list_gpus(binary: str | None) -> list[Gpu]:
    """The GPUs that the engine uses. Like llama.cpp, this ignores integrated ones beside a card.

    A binary does not say which are integrated. It raises `EngineError`, ending in the remedy, if
    the engine cannot run on this system.
    """
    command = [*([find_binary(binary)] if binary else EMBEDDED), "--list-devices"]
    try:
        listing = subprocess.run(
            command,
            env=clean_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=120,
            check=False,  # any other failure is explained when the engine is started
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        remedy = "Correct `binary`" if binary else "Check the GPU's driver, or set `gpu_layers = 0`"
        raise EngineError(f"the engine cannot be run: {error}. {remedy}") from error
    if listing.returncode and (unmet := unmet_requirement(listing.stderr, listing.returncode)):
        raise EngineError(unmet)
    gpus = [_gpu(*fields) for fields in _DEVICE.findall(listing.stdout)]
    return [gpu for gpu in gpus if gpu.kind != "integrated"] or gpus


def _gpu(device: str, name: str, total: str, free: str, integrated: str) -> Gpu:
    kind: GpuKind = "integrated" if integrated else "discrete"
    return Gpu(
        name, int(total) << 20, int(free) << 20, "metal" if _METAL.fullmatch(device) else kind
    )


def unused_gpu_advice(vendor: str, binary: str | None) -> str:
    problem = f"this machine has an {vendor} GPU, but the engine runs on the CPU."
    return f"{problem} To use the GPU: {unused_gpu_remedy(vendor, binary)}"


def unused_gpu_remedy(vendor: str, binary: str | None) -> str:
    if binary:
        return "set `binary` to a GPU build of llama-server, or leave it out"
    engine = f"xllamacpp=={version('xllamacpp')}"
    index = f"https://xorbitsai.github.io/xllamacpp/whl/{_BUILDS[vendor]}"
    return pip_install("--force-reinstall", "--no-deps", engine, "--index-url", index)
