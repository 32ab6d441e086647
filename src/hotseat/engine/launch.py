"""The options and command line of an engine: the embedded one, or a `llama-server` binary."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from hotseat.core.errors import InputError

KvType = Literal["f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"]

# The flags that `args` may not hold, by the key that does their work.
_KEYS = {
    "source": "-m --model -mu --model-url -hf -hfr --hf-repo -dr --docker-repo",
    "slots": "-np --parallel",
    "context": "-c --ctx-size",
    "projector": "-mm --mmproj -mmu --mmproj-url",
    "adapters": "--lora --lora-scaled",
    "draft": "-md --model-draft --spec-draft-model",
    "kv_type": "-ctk --cache-type-k -ctv --cache-type-v",
    "flash_attention": "-fa --flash-attn",
    "batch": "-b --batch-size",
    "gpu_layers": "-ngl --gpu-layers --n-gpu-layers",
    "template": "--chat-template --chat-template-file",
    "idle_unload": "--sleep-idle-seconds",
}
_RESERVED = (
    "--host --port --api-key --api-key-file --api-prefix --ssl-key-file --ssl-cert-file --no-slots "
    "--slot-save-path -kvu --kv-unified -cram --cache-ram --cache-idle-slots --context-shift "
    "--cache-reuse --swa-full -ctxcp --ctx-checkpoints --swa-checkpoints "
    "--no-jinja --log-disable -lv --verbosity --log-verbosity -v --verbose --log-verbose"
)
# -P keeps a user's own files in the working folder from shadowing what the engine imports.
EMBEDDED = (sys.executable, "-P", str(Path(__file__).with_name("embedded.py")))
EXPERT_TENSORS = r"\.ffn_(up|down|gate|gate_up)_(ch)?exps"
_MAX_DIVIDED = 1024  # `gpu_layers` may be any number, and only the proportions matter
_MICRO_BATCH = 512  # the most that the engine computes at once, unless it is told otherwise
# Speculation from the prompt looks for the last MATCH_TOKENS earlier in the slot, and guesses what
# followed them. Prose seldom repeats that many, so it seldom pays for a wrong guess.
MATCH_TOKENS = 8
SPECULATION_TOKENS = 16


class Option(NamedTuple):
    """One setting, with its name in each kind of engine."""

    flag: str  # of the binary; one with a boolean value is given as it stands here
    attribute: str  # of the embedded engine's CommonParams
    value: object

    def words(self) -> list[str]:
        """The setting as arguments for a binary."""
        match self.value:
            case bool():
                return self.flag.split()
            case list(values):  # the binary reads a row of CSV
                return [self.flag, ",".join('"' + one.replace('"', '""') + '"' for one in values)]
        return [*self.flag.split(), str(self.value)]


@dataclass(frozen=True)
class EngineOptions:
    """The options that the user chooses. None leaves one to the engine. `template` is a text."""

    projector: Path | None = None
    adapters: tuple[Path, ...] = ()
    draft: Path | None = None
    mtp: bool = False
    draft_tokens: int = 3
    speculation: bool | None = None
    speculation_tokens: int = SPECULATION_TOKENS
    gpu_layers: int | None = None
    kv_type: KvType | None = None
    flash_attention: bool | None = None
    threads: int | None = None
    template: str | None = None
    args: tuple[str, ...] = ()

    @property
    def has_draft(self) -> bool:
        """Whether a draft model or MTP layers guess tokens. Either has KV of its own."""
        return self.mtp or bool(self.draft)

    def __iter__(self) -> Iterator[Option]:
        flash = None if self.flash_attention is None else "on" if self.flash_attention else "off"
        options = [
            Option("--mmproj", "mmproj.path", _text(self.projector)),
            Option("--lora", "lora_adapters", [*map(_text, self.adapters)] or None),
            Option("--model-draft", "speculative.draft.mparams.path", _text(self.draft)),
            Option("--gpu-layers", "n_gpu_layers", self.gpu_layers),
            Option("--cache-type-k", "cache_type_k", self.kv_type),
            Option("--cache-type-v", "cache_type_v", self.kv_type),
            Option("--flash-attn", "flash_attn_type", flash),
            Option("--threads", "cpuparams.n_threads", self.threads),
            Option("--jinja --chat-template", "chat_template", self.template),
        ]
        return (option for option in options if option.value is not None)


@dataclass(frozen=True)
class Offload:
    """Which of a model's weights go on the GPUs."""

    layers: int  # the last so many, where the output counts as one more after them
    cpu_experts: tuple[int, ...] = ()  # the layers whose experts stay in RAM even so

    def is_whole(self, layers: int) -> bool:
        """Whether it puts all of a model with that many layers on the GPUs."""
        return self.layers > layers and not self.cpu_experts

    def options(self) -> list[Option]:
        options = [Option("--gpu-layers", "n_gpu_layers", self.layers)]
        if self.cpu_experts:
            pattern = rf"blk\.({'|'.join(map(str, self.cpu_experts))}){EXPERT_TENSORS}"
            options.append(Option("--override-tensor", "tensor_buft_overrides", f"{pattern}=CPU"))
        if not self.layers:  # these would each still take some of a GPU's memory
            options += [
                Option("--no-op-offload", "no_op_offload", True),
                Option("--no-mmproj-offload", "mmproj_use_gpu", False),
                Option("--gpu-layers-draft", "speculative.draft.n_gpu_layers", 0),
            ]
        return options


@dataclass(frozen=True)
class SlotConfig:
    """The engine's slots, set up so that only the host changes what they hold."""

    count: int
    folder: Path | None  # where the engine saves and restores them, if it does
    batch: int  # tokens evaluated between two chances to cancel
    checkpoints: int  # per slot, on models that cannot rewind

    @property
    def max_guess(self) -> int:
        """The most tokens that a slot may guess. The engine aborts if all do not fit one batch."""
        return max(self.batch // self.count - 1, 0)


@dataclass(frozen=True)
class Launch:
    """Everything that is needed to start an engine.

    `context` is per slot. Without `slots` the engine runs as it ships, managing its own.

    The embedded engine cannot fit a model to its GPUs, so it is given the `offload`. A binary can,
    by measuring, so it is told only to leave a `gpu_margin` of so many bytes on each. With several
    GPUs, the embedded engine divides the layers by `gpu_shares`: the bytes that each has for them.
    """

    model: Path
    context: int
    slots: SlotConfig | None
    binary: str | None = None
    gpu: bool = True  # False if there is known to be none
    options: EngineOptions = field(default_factory=EngineOptions)
    temporary: tuple[Path, ...] = ()  # files and folders to delete if this process is killed
    offload: Offload | None = None
    gpu_margin: int | None = None
    gpu_shares: tuple[int, ...] = ()
    layers: int = 0  # of the model
    embeds: bool = False  # whether that is an embedding model

    @property
    def follows_offload(self) -> bool:
        """Whether `offload` decides what goes on the GPUs, not a binary or `gpu_layers`."""
        return bool(self.offload) and not self.binary and self.options.gpu_layers is None

    @property
    def program(self) -> str:
        return engine_identity(self.binary)

    @property
    def speculation_tokens(self) -> int:
        """How many tokens a slot guesses from its prompt at a time, or 0 if it does not.

        By default it does where checking a guess costs little more than writing one token: with
        the whole model on a GPU. A binary may be too old for it, and a draft has its own guesses.
        """
        wanted = self.options.speculation
        if wanted is None and self.offload:
            on_gpu = self.offload.is_whole(self.layers)
            wanted = on_gpu and not (self.binary or self.options.has_draft or self.embeds)
        if not wanted or not self.slots or self.slots.max_guess < MATCH_TOKENS:
            return 0
        return min(self.options.speculation_tokens, self.slots.max_guess)

    def command(self, port: int) -> list[str]:
        options = [*self.options, *self._own_options(port)]
        if not self.binary:
            return [*EMBEDDED, json.dumps({option.attribute: option.value for option in options})]
        words = (word for option in options for word in option.words())
        # Before the user's `args`, which may then replace it.
        margin = [] if self.gpu_margin is None else ["--fit-target", str(self.gpu_margin >> 20)]
        return [find_binary(self.binary), "--log-prefix", *margin, *self.options.args, *words]

    def environment(self) -> dict[str, str]:
        inherited = clean_environment()
        chosen_by_user = any(name.startswith(("OMP_", "GOMP_")) for name in inherited)
        if self.binary or not self.slots or chosen_by_user:
            return inherited
        # OpenMP's threads spin for milliseconds while they wait for each other, hundreds of times
        # a token. Beside one busy program that can make a reply 30 times slower, above all where
        # there is no spare processor and two of them end up on one.
        tuned = {"GOMP_SPINCOUNT": "10000"}
        cores = psutil.cpu_count(logical=False)
        if not self.gpu and cores and cores == os.cpu_count() and cores <= 4:
            tuned["OMP_PROC_BIND"] = "true"
        return inherited | tuned

    def _own_options(self, port: int) -> list[Option]:
        """The options that Hotseat sets, as opposed to the user."""
        options = [
            Option("--model", "model.path", str(self.model.absolute())),
            Option("--port", "port", port),
            Option("--host", "hostnames", "127.0.0.1"),
            Option("--no-ui", "ui", False),
            Option("--log-verbosity", "verbosity", 4),  # the least that names devices and caches
        ]
        if self.offload and self.follows_offload:
            options += self.offload.options()
        if self.offload and self.offload.layers and self.gpu_shares:
            options += _divide_layers(self.offload.layers, self.gpu_shares)
        if not self.gpu or self.follows_offload:  # measuring what fits would only slow the start
            options.append(Option("--fit off", "fit_params", False))
        if not self.slots:
            return [
                *options,
                Option("--parallel", "n_parallel", 4),
                Option("--kv-unified", "kv_unified", True),
                Option("--ctx-size", "n_ctx", self.context),
            ]
        if self.embeds:
            return [*options, *self._embedding_options(self.slots)]
        if self.slots.batch > _MICRO_BATCH:
            options.append(Option("--ubatch-size", "n_ubatch", self.slots.batch))
        return [
            *options,
            *self._speculation_options(self.slots),
            Option("--parallel", "n_parallel", self.slots.count),
            Option("--ctx-size", "n_ctx", self.context * self.slots.count),
            Option("--batch-size", "n_batch", self.slots.batch),
            Option("--ctx-checkpoints", "n_ctx_checkpoints", self.slots.checkpoints),
            Option("--slot-save-path", "slot_save_path", f"{self.slots.folder}{os.sep}"),
            # Each of these would let the engine move or drop a slot's KV behind our back.
            Option("--no-kv-unified", "kv_unified", False),
            Option("--cache-ram", "cache_ram_mib", 0),
            Option("--no-cache-idle-slots", "cache_idle_slots", False),
            Option("--no-context-shift", "ctx_shift", False),
        ]

    def _embedding_options(self, slots: SlotConfig) -> list[Option]:
        return [
            Option("--embeddings", "embedding", True),
            Option("--parallel", "n_parallel", slots.count),
            Option("--ctx-size", "n_ctx", (self.context + 1) * slots.count),
            # Tokens are pooled within one micro-batch. Without unified KV, the engine would cut a
            # batch's texts to the length of the shortest, and pool only the last piece of each.
            Option("--batch-size", "n_batch", slots.batch),
            Option("--ubatch-size", "n_ubatch", slots.batch),
            Option("--kv-unified", "kv_unified", True),
            Option("--ctx-checkpoints", "n_ctx_checkpoints", 0),
            Option("--cache-ram", "cache_ram_mib", 0),
            Option("--no-cache-idle-slots", "cache_idle_slots", False),
        ]

    def _speculation_options(self, slots: SlotConfig) -> list[Option]:
        """The options for guessing tokens. The engine asks a draft if the prompt has no match."""
        kinds, options = [], []
        if tokens := self.speculation_tokens:
            # Of the n-gram kinds, only this one keeps no state. The others carry what they have
            # seen from one request to the next, and so from one tenant to another.
            kinds.append("ngram-simple")
            flag, attribute = "--spec-ngram-simple-size", "speculative.ngram_simple.size"
            options.append(Option(f"{flag}-n", f"{attribute}_n", MATCH_TOKENS))
            options.append(Option(f"{flag}-m", f"{attribute}_m", tokens))
        if self.options.has_draft:
            kinds.append("draft-mtp" if self.options.mtp else "draft-simple")
            tokens = min(self.options.draft_tokens, slots.max_guess)
            options.append(Option("--spec-draft-n-max", "speculative.draft.n_max", tokens))
        if kinds:
            options.append(Option("--spec-type", "speculative.types", ",".join(kinds)))
        return options


def _divide_layers(layers: int, shares: Sequence[int]) -> list[Option]:
    """The options that give each GPU a number of layers in proportion to its share.

    Left to itself, the engine rounds the first GPU's part up, however little room that has.
    """
    counts = [0] * len(shares)
    for _ in range(min(layers, _MAX_DIVIDED)):
        counts[max(range(len(shares)), key=lambda gpu: shares[gpu] / (counts[gpu] + 1))] += 1
    used = [gpu for gpu, count in enumerate(counts) if count]
    if len(used) > 1:
        return [Option("--tensor-split", "tensor_split", ",".join(map(str, counts)))]
    # A GPU with no layers would still be given work, and buffers for it.
    return [Option("--split-mode", "split_mode", "none"), Option("--main-gpu", "main_gpu", used[0])]


def engine_name(binary: str | None) -> str:
    return find_binary(binary) if binary else f"xllamacpp {version('xllamacpp')}"


def engine_identity(binary: str | None) -> str:
    """An identity for the engine's build, whose own report of it may be "unknown"."""
    if not binary:
        return engine_name(None)
    file = Path(find_binary(binary)).stat()
    return f"binary {file.st_size} {file.st_mtime_ns}"


def find_binary(name: str) -> str:
    if not (path := shutil.which(name)):
        raise InputError(
            f"`{name}` is not a program that can be run: correct `binary`, "
            "or leave it out to use the embedded engine"
        )
    return path


def clean_environment() -> dict[str, str]:
    """This process's environment, without the variables from which an engine takes settings."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("LLAMA_", "AIP_"))}


def args_error(args: Iterable[str]) -> str | None:
    """Why a binary cannot be given these arguments, if it cannot."""
    for flag in (word.partition("=")[0].replace("_", "-") for word in args):
        for key, flags in _KEYS.items():
            if flag in flags.split():
                return f"`{flag}` cannot be among `args`: set `{key}` instead"
        if flag in _RESERVED.split():
            return f"`{flag}` cannot be among `args`: Hotseat needs that setting as it makes it"
    return None


def absolute_args(args: Iterable[str]) -> tuple[str, ...]:
    """The arguments with each file named from the root, so that they hold in any working folder.

    A number is left alone, whatever files there are.
    """

    def absolute(word: str) -> str:
        with suppress(OSError):  # it is too long to be a name
            if not word.isdigit() and Path(word).is_file():
                return str(Path(word).absolute())
        return word

    return tuple(map(absolute, args))


def _text(path: Path | None) -> str | None:
    return str(path.absolute()) if path else None
