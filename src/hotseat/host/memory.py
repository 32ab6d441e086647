"""How large a context fits in memory, judged from a GGUF header."""

from dataclasses import dataclass

from hotseat.weights.header import Header

MIN_CONTEXT = 2048
DEFAULT_CONTEXT = 32768
_HEADROOM = 0.15
_BUFFERS = 512 << 20
_GRAIN = 256  # the engine rounds a slot's context up to this
_F16, _F32 = 2, 4
# Where a header gives a window and no pattern, every nth layer attends to the whole context.
_FULL_LAYER_EVERY = {"gemma2": 2, "gemma3": 6, "gpt-oss": 2, "cohere2": 4}


@dataclass(frozen=True)
class Footprint:
    """A model's need for memory, in bytes."""

    weights: int
    per_token: int  # in layers that attend to the whole context
    per_slot: int  # in sliding windows and recurrent state, and the checkpoints of those

    @classmethod
    def of(cls, header: Header, batch: int, checkpoints: int) -> "Footprint":
        layers = header.get("block_count", 0)
        heads = _each_layer(header.get("attention.head_count", 0), layers)
        kv_heads = _each_layer(header.get("attention.head_count_kv", heads), layers)
        head_size = header.get("embedding_length", 0) // max([*heads, 1])
        width = sum(header.get(f"attention.{part}_length", head_size) for part in ("key", "value"))
        window_cells = -(-(header.get("attention.sliding_window", 0) + batch) // _GRAIN) * _GRAIN
        attention_every = header.get("full_attention_interval", 1)

        per_token = per_slot = 0
        for layer, (count, slides) in enumerate(zip(kv_heads, _sliding(header), strict=False), 1):
            if not count or layer % attention_every:
                per_slot += _recurrent_state(header)
            elif slides:
                per_slot += count * width * _F16 * window_cells
            else:
                per_token += count * width * _F16
        return cls(header.size, per_token, per_slot * (1 + checkpoints))


def plan_context(footprint: Footprint, slots: int, limit: int, available: int) -> int:
    """The largest context per slot that fits, up to `limit`. Slots are never traded for it.

    It does not go below MIN_CONTEXT for lack of memory, since weights can be paged.
    """
    spare = int(available * (1 - _HEADROOM)) - footprint.weights - _BUFFERS
    fits = (spare // slots - footprint.per_slot) // max(footprint.per_token, 1)
    return min(limit, max(fits // _GRAIN * _GRAIN, MIN_CONTEXT))


def _each_layer(value: int | list[int], layers: int) -> list[int]:
    return value if isinstance(value, list) else [value] * layers


def _sliding(header: Header) -> list[bool]:
    """Which layers slide. An unknown pattern counts as none, which errs on the safe side."""
    layers = header.get("block_count", 0)
    every = _FULL_LAYER_EVERY.get(header.architecture, 1)
    pattern = header.get("attention.sliding_window_pattern", every)
    if not header.get("attention.sliding_window") or not pattern:
        return [False] * layers
    return pattern if isinstance(pattern, list) else [n % pattern > 0 for n in range(1, layers + 1)]


def _recurrent_state(header: Header) -> int:
    if span := header.get("shortconv.l_cache"):
        return int(_F32 * (span - 1) * header.get("embedding_length", 0))
    kernel, inner, groups, state = (
        header.get(f"ssm.{key}", 0)
        for key in ("conv_kernel", "inner_size", "group_count", "state_size")
    )
    return int(_F32 * (max(kernel - 1, 0) * (inner + 2 * groups * state) + state * inner))
