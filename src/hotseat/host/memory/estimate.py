"""How much memory a model takes, judged from its GGUF headers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from pydantic import ByteSize, Field

from hotseat.core.settings import Settings, validated
from hotseat.engine.launch import EngineOptions
from hotseat.weights.header import Header

CELL_ALIGNMENT = 256  # the engine rounds a cache's cells up to this
MAX_LAYERS = 4096  # a header that says more is damaged
_PROGRAM = _IMAGE_BUFFERS = 256 << 20
_F32 = 4
_BYTES_IN_32 = {"f32": 128, "f16": 64, "bf16": 64, "q8_0": 34, "q5_1": 24, "q5_0": 22, "q4_1": 20}
_BYTES_IN_32 |= {"q4_0": 18, "iq4_nl": 18}
# Where a header gives a window and no pattern, every nth layer attends to the whole context.
_FULL_LAYER_EVERY = {"gemma2": 2, "gpt-oss": 2, "gemma3n": 5, "gemma3": 6, "plamo3": 8}
_FULL_LAYER_EVERY |= dict.fromkeys(["afmoe", "cohere2", "exaone4", "exaone-moe", "olmo2"], 4)


class MemoryEstimate(Settings):
    """A model's need for memory, in bytes. As a setting, what it names replaces Hotseat's figure.

    `weights` include the projector, the draft and the adapters. `per_token` is the KV of layers
    that attend to the whole context. Each slot also has `per_slot` of sliding windows and
    recurrent state, and `checkpoints` of those, which are always in RAM.
    """

    weights: ByteSize = Field(default=ByteSize(0), ge=0)
    buffers: ByteSize = Field(default=ByteSize(0), ge=0)
    per_token: ByteSize = Field(default=ByteSize(0), ge=0)
    per_slot: ByteSize = Field(default=ByteSize(0), ge=0)
    checkpoints: ByteSize = Field(default=ByteSize(0), ge=0)

    def kv(self, slots: int, context: int) -> int:
        """The KV of that many slots, each with that many tokens."""
        return slots * (self.per_slot + context * self.per_token)

    def total(self, slots: int, context: int) -> int:
        """All that the model takes at that size."""
        return self.weights + self.buffers + self.kv(slots, context) + slots * self.checkpoints


def estimate(
    model: Header,
    draft: Header | None,
    others: Sequence[Header],
    options: EngineOptions,
    *,
    batch: int,
    checkpoints: int,
    context: int,
    override: MemoryEstimate | None = None,
    may_speculate: bool = False,
) -> MemoryEstimate | None:
    """Estimate a model's memory. None if neither headers nor override give the size of the KV."""
    models = [model, *filter(None, [draft])]
    figures = {"weights": sum(header.size for header in [*models, *others])}
    try:
        # An encoder has no KV.
        layers = [*_layers(model, options, batch)] if model.is_causal else [(0, 0, 0)]
        if draft:
            layers += _layers(draft, EngineOptions(mtp=options.mtp), batch)
        per_token, window, state = (sum(column) for column in zip(*layers, strict=True))
        buffers = sum(_buffers(header, options, batch, context) for header in models)
        if options.projector:
            buffers += _IMAGE_BUFFERS
        # To take back tokens that were predicted wrongly, the engine keeps the state after each.
        states = 1 + options.draft_tokens if options.mtp else 1
        # A guess from the prompt is taken back from one more checkpoint of that state instead.
        before_guess = state if may_speculate else 0
        figures |= {
            "buffers": _PROGRAM + buffers,
            "per_token": per_token,
            "per_slot": window + state * states,
            "checkpoints": (window + state) * checkpoints + before_guess,
        }
    except (ValueError, LookupError):  # a header of a kind that we do not know
        figures["buffers"] = 2 * _PROGRAM
    if override:
        figures |= override.model_dump(exclude_unset=True)
    known = figures.get("per_token") or figures.get("per_slot") or not model.is_causal
    return validated(MemoryEstimate, figures) if known and min(figures.values()) >= 0 else None


def kv_by_layer(
    model: Header, options: EngineOptions, batch: int, count: int
) -> tuple[list[int], list[int]]:
    """The bytes per token and per slot of each of `count` layers. What is unknown is zero."""
    per_token, per_slot = [0] * count, [0] * count
    with suppress(ValueError, LookupError):
        for layer, (token, window, state) in enumerate(_layers(model, options, batch)):
            per_token[layer], per_slot[layer] = token, window + state
    return per_token, per_slot


def buffers_in_ram(model: Header, batch: int, *, binary: bool) -> int:
    """The part of the `buffers` that a GPU never holds.

    The embedded engine keeps logits there for one token a slot. A binary may for a whole batch,
    and for an embedding model either does.
    """
    return _PROGRAM + (0 if binary and not model.embeds else _F32 * batch * len(model.tokens))


def _layers(header: Header, options: EngineOptions, batch: int) -> Iterator[tuple[int, int, int]]:
    """For each layer: its bytes per token, those of its window, and those of its state."""
    number = partial(_number, header)
    count = number("block_count")
    trunk = count - number("nextn_predict_layers", 0)
    heads = _each(header.get("attention.head_count", 0), count)
    kv_heads = _each(header.get("attention.head_count_kv", heads), count)
    recurrent, sliding = _recurrent(header, kv_heads, trunk), _sliding(header, count)
    head_size = number("embedding_length") // max(*heads, 1)
    cells = -(-(number("attention.sliding_window", 0) + batch) // CELL_ALIGNMENT) * CELL_ALIGNMENT

    def row(layer: int, suffix: str = "") -> int:
        # Latent attention keeps one vector, from which it works out both key and value.
        parts = ("key",) if header.get("attention.key_length_mla") else ("key", "value")
        lengths = (f"attention.{part}_length" for part in parts)
        width = sum(number(key + suffix, 0) or number(key, head_size) for key in lengths)
        kind = options.kv_type if layer < trunk else None
        return kv_heads[layer] * width * _BYTES_IN_32[kind or "f16"] // 32

    for layer in range(trunk - number("attention.shared_kv_layers", 0)):
        if recurrent[layer]:
            yield 0, 0, _state(header)
        elif sliding[layer]:
            yield 0, row(layer, "_swa") * cells, 0
        else:
            yield row(layer), 0, 0
    if options.mtp:
        yield from ((row(layer), 0, 0) for layer in range(trunk, count))


def _number(header: Header, key: str, default: int | None = None) -> int:
    return _whole(header.get(key, default))


def _each(value: object, count: int) -> list[int]:
    """A number for each layer, from a list of them or from one for all."""
    if not 0 < count <= MAX_LAYERS:
        raise ValueError("no model has that many layers")
    return [*map(_whole, value[:count])] if isinstance(value, list) else [_whole(value)] * count


def _whole(value: object) -> int:
    """Check a header's number. A text or a list could be multiplied too, and fill the memory."""
    if not isinstance(value, int) or not 0 <= value < 1 << 32:
        raise ValueError("it is no size")
    return value


def _recurrent(header: Header, kv_heads: list[int], count: int) -> list[int]:
    """For each layer, whether it is recurrent."""
    every = _number(header, "full_attention_interval", 0) or 1
    implied = [not kv_heads[layer] or (layer + 1) % every for layer in range(count)]
    return _each(header.get("attention.recurrent_layers", implied), count)


def _sliding(header: Header, count: int) -> list[int]:
    """For each layer, whether it has a sliding window. An unknown pattern safely counts as none."""
    every = _FULL_LAYER_EVERY.get(header.architecture, 1)
    pattern = header.get("attention.sliding_window_pattern", every)
    if not header.get("attention.sliding_window") or not pattern:
        return [0] * count
    if isinstance(pattern, list):
        return _each(pattern, count)
    return [n % _whole(pattern) for n in range(1, count + 1)]


def _state(header: Header) -> int:
    """The bytes of one recurrent layer's state."""
    number = partial(_number, header)
    if span := number("shortconv.l_cache", 0):
        return _F32 * (span - 1) * number("embedding_length")
    kernel, inner, state = (number(f"ssm.{k}") for k in ("conv_kernel", "inner_size", "state_size"))
    convolved = inner + 2 * number("ssm.group_count", 0) * state
    return _F32 * ((kernel - 1) * convolved + state * inner)


def _buffers(header: Header, options: EngineOptions, batch: int, context: int) -> int:
    """The bytes to compute a batch: logits, activations and, without flash attention, scores."""
    count, width = _number(header, "block_count"), _number(header, "embedding_length")
    row = 4 * max(width, *_each(header.get("feed_forward_length", 0), count))
    row += len(header.tokens) if header.is_causal else batch  # an encoder masks each pair instead
    if header.embeds:  # the engine sets room aside in RAM for each token's logits, even unused
        row += len(header.tokens)
    if options.flash_attention is False:
        row += context * max(_each(header.get("attention.head_count", 0), count))
    return _F32 * batch * row
