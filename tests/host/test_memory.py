import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotseat import ModelHost
from hotseat.host.memory import MIN_CONTEXT, Footprint, plan_context
from hotseat.weights.header import read_header

GIB = 1 << 30
FOOTPRINT = Footprint(weights=2 * GIB, per_token=80 << 10, per_slot=50 << 20)


async def logged_and_estimated(model, home):
    async with ModelHost(model, slots=4, context=8192):
        log = (home / "logs" / "engine.log").read_text()
    logged = sum(map(float, re.findall(r"(?:KV|RS) buffer size = +([\d.]+) MiB", log)))
    footprint = Footprint.of(read_header(model), batch=256, checkpoints=0)
    return logged, 4 * (footprint.per_token * 8192 + footprint.per_slot) / 2**20


async def test_the_estimate_is_what_the_engine_allocates(any_model, home):
    logged, estimated = await logged_and_estimated(any_model, home)
    assert estimated == pytest.approx(logged, rel=0.02)


async def test_the_estimate_holds_for_a_real_model(smol, home):
    logged, estimated = await logged_and_estimated(smol, home)
    assert estimated == pytest.approx(logged, rel=0.02)


@given(st.integers(1, 8), st.integers(256, 131_072), st.integers(0, 64 * GIB))
def test_the_context_fits_or_is_the_minimum(slots, limit, available):
    context = plan_context(FOOTPRINT, slots, limit, available)
    needed = FOOTPRINT.weights + slots * (FOOTPRINT.per_slot + context * FOOTPRINT.per_token)
    assert min(limit, MIN_CONTEXT) <= context <= limit
    assert needed <= available or context <= MIN_CONTEXT
    assert plan_context(FOOTPRINT, slots, limit, available + GIB) >= context


def test_less_memory_means_a_smaller_context():
    contexts = [plan_context(FOOTPRINT, 2, 32_768, gib * GIB) for gib in (1, 6, 16)]
    assert contexts == [2048, 16_384, 32_768]
