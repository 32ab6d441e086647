"""The values that `hotseat tune` tries, and the reasons to leave one untried. No I/O."""

from collections.abc import Iterator

from hotseat.engine.launch import MATCH_TOKENS, Launch
from hotseat.host.tuning.results import Key, Value
from hotseat.host.tuning.workload import Work

# The work on which each setting has an effect, for better or for worse.
WORKS: dict[Key, tuple[Work, ...]] = {
    "speculation": ("edit", "prose"),
    "speculation_tokens": ("edit", "prose"),
    "flash_attention": ("read", "write"),
    "batch": ("read",),
    "threads": ("read", "write"),
    "slots": ("team",),
}
_LONG_GUESS = 48
_CONTEXT_KEPT = 0.9


def candidates(
    default: Launch, most_slots: int, cores: int, processors: int
) -> Iterator[tuple[Key, Value]]:
    """Each setting's default and its alternatives, those that usually gain most first."""
    assert default.slots
    batch = default.slots.batch
    on_gpu = default.offload and default.offload.is_whole(default.layers)
    threads = sorted({max(cores // 2, 1), processors} - {cores})
    alternatives: dict[Key, list[Value]] = {
        "speculation": [not default.speculation_tokens],
        "flash_attention": [False],
        "batch": [2 * batch, 4 * batch] if default.gpu else [2 * batch, batch // 2],
        "threads": [] if on_gpu else [*threads],
        "slots": [2 * most_slots],
        "speculation_tokens": [_LONG_GUESS if on_gpu else MATCH_TOKENS],
    }
    for key, values in alternatives.items():
        yield from ((key, value) for value in (None, *values))


def skip_reason(key: Key, current: Launch, candidate: Launch, *, rewinds: bool) -> str:
    """Why a launch with another value of `key` should not be tried, or nothing if it should.

    A value is not tried if it would cost context, offload or the reuse of cached KV.
    """
    assert current.slots
    assert candidate.slots
    if key == "speculation_tokens" and not current.speculation_tokens:
        return "speculation is off"
    if key == "speculation" and candidate.speculation_tokens and candidate.binary and not rewinds:
        return "with it, some builds of llama-server read this kind of model's last reply again"
    if candidate.options.flash_attention is False and "q" in (candidate.options.kv_type or ""):
        return "quantised KV needs flash attention"
    same_slots = candidate.slots.count == current.slots.count
    if (
        same_slots == (key == "slots")
        or candidate.offload != current.offload
        or candidate.context < _CONTEXT_KEPT * current.context
    ):
        return "there is too little memory"
    return ""
