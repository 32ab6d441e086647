"""The fuzzer's checks on a fixed sample of damaged inputs, and how each parser's cost grows."""

import json
import sys
import tracemalloc
from random import Random

import pytest

from hotseat import Message
from hotseat.host.cache.disk import DiskCache
from hotseat.weights.header import read_header
from hotseat.wire.anthropic.client import MessageReader
from hotseat.wire.json import read_call
from hotseat.wire.json_replies import respaced
from hotseat.wire.openai.client import ReplyReader
from tests.fuzz import files
from tests.fuzz.mutation import mutated
from tests.fuzz.targets import ENTRY, TARGETS, block, call, chunk, more
from tests.support.replies import repaired

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("check", TARGETS, ids=lambda check: check.__name__)
def test_a_parser_keeps_its_promises_on_damaged_input(check):
    random = Random(0)
    for _ in range(60 if check.__module__ == files.__name__ else 500):
        data = random.choice(TARGETS[check])
        for _ in range(3):
            try:
                check(data := mutated(data, random))
            except Exception as error:
                error.add_note(f"The input was {data!r}")
                raise


def cost(work):
    """The lines that it runs and the bytes that they allocate. Unlike time, neither varies."""
    lines = allocated = held = 0

    def trace(*_):
        nonlocal lines, allocated, held
        now, peak = tracemalloc.get_traced_memory()
        lines, allocated, held = lines + 1, allocated + peak - held, now
        tracemalloc.reset_peak()
        return trace

    earlier = sys.gettrace()
    tracemalloc.start()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(earlier)
        tracemalloc.stop()
    return lines, allocated


def check_in_step(work_of_size):
    work_of_size(1)()  # imports and caches
    small, large = cost(work_of_size(100)), cost(work_of_size(400))
    assert large[0] < 5 * small[0]
    assert large[1] < 5 * small[1]


PIECE = "x" * 100
STREAMS = {
    "text": (ReplyReader, lambda n: [chunk(content=PIECE)] * n),
    "many calls": (ReplyReader, lambda n: [call("{}", "f", index=at) for at in range(n)]),
    "a repeated name": (ReplyReader, lambda n: [call('{"', "f"), *[call(PIECE + "}", "f")] * n]),
    "blank arguments": (ReplyReader, lambda n: [call(" ", "f")] * n),
    "many blocks": (lambda: MessageReader(""), lambda n: [block(at, "text") for at in range(n)]),
    "a long signature": (
        lambda: MessageReader(""),
        lambda n: [block(0, "thinking"), *[more(0, signature=PIECE)] * n],
    ),
}


@pytest.mark.parametrize("shape", STREAMS)
def test_the_cost_of_a_stream_grows_in_step_with_it(shape):
    def reading(size):
        reader, chunks = STREAMS[shape][0](), STREAMS[shape][1](size)
        return lambda: ([*map(reader.read, chunks)], reader.message)

    check_in_step(reading)


@pytest.mark.parametrize(
    ("opening", "piece"),
    [
        ("Prose", PIECE),
        ("<think>", PIECE),
        ("", " " * 100),
        ("<tool_call>", "[1," * 30),
        ('<tool_call>[{"name": "append", "arguments": {"line": "', "x" * 8),
        ("<function=append>", "<parameter=line>"),
    ],
    ids=lambda value: value[:20],
)
def test_the_cost_of_repairing_a_reply_grows_in_step_with_it(opening, piece):
    def reading(size):
        return lambda: repaired(opening + piece * size, 100, prompted=True, cut=True)

    check_in_step(reading)


def test_the_cost_of_arguments_a_header_and_a_cache_record_grows_in_step_with_them(tmp_path):
    def arguments(size):
        text = json.dumps({"x": [{"y": [PIECE]}] * size})
        return lambda: read_call("f", text)

    def header(size):
        keys = {"general.architecture": "x"} | {str(key): [PIECE] for key in range(size)}
        (file := tmp_path / "model.gguf").write_bytes(files.as_gguf(keys))
        return lambda: read_header(file)

    def record(size):
        body = json.dumps(ENTRY | {"tokens": list(range(100 * size))})
        files.write_record(tmp_path, body.encode())
        return DiskCache(tmp_path).refresh

    for work_of_size in (arguments, header, record):
        check_in_step(work_of_size)


@pytest.mark.parametrize("odd", [2**26, "x", [1]], ids=str)
def test_no_value_in_a_header_decides_how_much_memory_its_readers_take(odd):
    """A text or a list that is multiplied by a large number is the danger."""
    for seed in TARGETS[files.gguf_values]:
        large = json.loads(seed)
        large |= {key: 2**20 for key in large if key.endswith(("_length", "_size"))}
        for key in large:
            data = files.as_gguf(large | {key: odd})
            tracemalloc.start()
            try:
                files.gguf(data)
                assert tracemalloc.get_traced_memory()[1] < 2 << 20, key
            finally:
                tracemalloc.stop()


def test_a_string_that_never_closes_is_scanned_once():
    reply = Message("assistant", '"' + '\\"' * 1_000_000)  # each quote anew would take hours
    assert respaced(reply, "=..").verbatim == ""
