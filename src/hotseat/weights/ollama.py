"""Reads Ollama's store, where a manifest for each name lists blobs by their digests."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field

from hotseat.core.errors import InputError
from hotseat.core.settings import suggest
from hotseat.weights.sources import OllamaSource, Part

log = logging.getLogger(__name__)

_SERVICE_FOLDER = Path("/usr/share/ollama/.ollama/models")  # where its Linux installer puts them


class _Layer(BaseModel):
    media_type: str = Field(alias="mediaType")
    digest: str = Field(pattern=r"^sha256[:-][0-9a-f]{64}$")


class _Manifest(BaseModel):
    layers: list[_Layer]


def installed() -> dict[OllamaSource, dict[str, Path]]:
    """Each model's blobs, by the part that they are."""
    chosen = os.environ.get("OLLAMA_MODELS")
    stores = [Path(chosen)] if chosen else [_SERVICE_FOLDER, Path.home() / ".ollama/models"]
    models: dict[OllamaSource, dict[str, Path]] = {}
    for store in stores:
        with suppress(OSError):  # it may be another user's
            models.update(_models_in(store))
    return models


def find(source: OllamaSource, part: Part) -> Path:
    models = installed()
    if source not in models:
        hint = suggest(str(source), map(str, models))
        raise InputError(f"Ollama has not pulled `{source.name}` ({hint}): run `ollama pull`")
    if part not in models[source]:
        raise InputError(f"`{source}` has no {part} in a GGUF file of its own")
    if not models[source][part].exists():
        raise InputError(f"a file of `{source}` is missing: run `ollama pull {source.name}`")
    if part == "model" and "adapter" in models[source]:
        log.warning("%s has an adapter, which applies only if it is among the `adapters`", source)
    return models[source][part]


def _models_in(store: Path) -> Iterator[tuple[OllamaSource, dict[str, Path]]]:
    for file in sorted((store / "manifests").glob("*/*/*/*")):
        with suppress(OSError, ValueError):
            blobs = {
                layer.media_type.removeprefix("application/vnd.ollama.image."): (
                    store / "blobs" / layer.digest.replace(":", "-")
                )
                for layer in _Manifest.model_validate_json(file.read_bytes()).layers
            }
            *name, tag = file.parts[-4:]
            yield OllamaSource.named(f"{'/'.join(name)}:{tag}"), blobs
