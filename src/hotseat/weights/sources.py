"""Model sources: the ways to name a model, and the choice of a repository's files for a name."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from hotseat.core.errors import InputError
from hotseat.core.home import expanded
from hotseat.core.settings import suggest
from hotseat.weights.header import SHARD, shard_names

DEFAULT_SOURCE = "granite-3b"
EMBEDDING_ALIASES = {
    "minilm": "hf:sentence-transformers/all-MiniLM-L6-v2",
    "minilm-multilingual": "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
ALIASES = {
    "smol": "hf:HuggingFaceTB/SmolLM2-135M-Instruct",
    "smol-360m": "hf:HuggingFaceTB/SmolLM2-360M-Instruct",
    "smol-1.7b": "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "granite-3b": "hf:ibm-granite/granite-4.1-3b-GGUF:Q4_K_M",
    "qwen3.5-4b": "hf:unsloth/Qwen3.5-4B-GGUF:Q4_K_M",
    **EMBEDDING_ALIASES,
}

Part = Literal["model", "projector", "adapter"]  # one source may hold several

_DEFAULT_QUANTS = {"model": "Q4_K_M", "projector": "F16", "adapter": "F16"}
_HUB = re.compile(r"hf:(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+))?", re.IGNORECASE | re.ASCII)
# In capitals after a model's name, as in "Qwen3.5-MTP-Q8_0", these words mark the model itself.
_DRAFT = re.compile(r"(^|/)(?i:mtp|eagle3|dflash|dspark)($|[-/])|[-_.](mtp|eagle3|dflash|dspark)-")
_QUANT = re.compile(r"(^|[-._])([it]?q\d|b?f16|f32|mxfp4)", re.IGNORECASE)


@dataclass(frozen=True)
class HubSource:
    """A Hugging Face repository, and optionally a quantisation: `hf:OWNER/REPO[:QUANT]`."""

    repo: str
    quant: str | None = None

    def __str__(self) -> str:
        return f"hf:{self.repo}:{self.quant}" if self.quant else f"hf:{self.repo}"

    def choose_gguf(self, names: Sequence[str], part: Part = "model") -> list[str]:
        """Choose the shards of one GGUF from a repository's file names.

        The list is empty if the repository's safetensors are to be imported instead.
        """
        models = {
            SHARD.sub("", name)[: -len(".gguf")]: name
            for name in names
            if name.lower().endswith(".gguf")
            and is_projector(name) == (part == "projector")
            and not is_importance_matrix(name)
        }
        if not is_draft((self.quant or "").lower()):  # a repository may also hold drafts alone
            models = {stem: name for stem, name in models.items() if not is_draft(stem)} or models
        if not models and part != "model":
            raise InputError(f"{self.repo} has no {part} in a GGUF file")
        if not models and not self.quant:
            return []
        quant = self.quant or _DEFAULT_QUANTS[part]
        pattern = re.compile(rf"(^|[-._/]){re.escape(quant)}($|[-.])", re.IGNORECASE)
        matches = [stem for stem in models if pattern.search(stem)]
        if not self.quant and len(models) == 1:
            matches = list(models)
        if not matches:
            offered = ", ".join(sorted(models)) or "no GGUF files"
            raise InputError(
                f"{self.repo} has no {quant} file (it has {offered}): write hf:OWNER/REPO:QUANT"
            )
        # Of "model-Q4_K_M" and "model-UD-Q4_K_M", the plainer is the one that was asked for.
        return shard_names(models[min(sorted(matches), key=len)])


@dataclass(frozen=True)
class OllamaSource:
    """A model that Ollama has pulled: `ollama:NAME[:TAG]`."""

    name: str  # as `ollama list` prints it

    @classmethod
    def named(cls, name: str) -> Self:
        """The source for a name, without the default registry, and with a tag."""
        short = name.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
        return cls(short if ":" in short.rpartition("/")[2] else f"{short}:latest")

    def __str__(self) -> str:
        return f"ollama:{self.name}"


def is_projector(name: str) -> bool:
    """Whether a file is named as a multimodal projector."""
    return "mmproj" in name.lower()


def is_draft(name: str) -> bool:
    """Whether a file is named as the draft for another, in the way that llama.cpp looks for one."""
    return bool(_DRAFT.search(name))


def is_importance_matrix(name: str) -> bool:
    """Whether a file holds the statistics that guide a quantisation, and no weights."""
    file = name.rpartition("/")[2]
    return "imatrix" in file.lower() and not _QUANT.search(file)


def parse_source(source: str | Path, base: Path = Path()) -> HubSource | OllamaSource | Path:
    """Read an alias, a `hf:` or `ollama:` name, or a path relative to `base`. Touches no file."""
    if isinstance(source, str):
        source = ALIASES.get(source.strip().lower(), source.strip())
        if match := _HUB.fullmatch(source):
            return HubSource(match[1], match[2] and match[2].upper())
        if source.lower().startswith("ollama:"):
            return OllamaSource.named(source.partition(":")[2])
        if not source or source.lower().startswith("hf:"):
            raise InputError(f"`{source}` is not a model: write hf:OWNER/REPO[:QUANT]")
    return base / expanded(source)


def no_such_model(source: str, configured: Iterable[str] = ()) -> InputError:
    """The error for a source that could only be a path, and does not exist."""
    if source.lower().endswith(".gguf") or Path(source).is_absolute():
        hint = "there is no such file or folder"
    elif _HUB.fullmatch(f"hf:{source}"):
        hint = f"there is no such folder; for Hugging Face, write hf:{source}"
    else:
        hint = f"it is no file or known name; {suggest(source, [*configured, *ALIASES])}"
    return InputError(f"no model `{source}`: {hint}")
