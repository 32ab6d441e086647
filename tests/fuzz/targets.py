"""Each parser's check, and the sound inputs from which damaged ones are made."""

import json

from tests.fuzz import files, schemas, streams
from tests.support.slot_files import Layout


def _json(*values):
    return [json.dumps(value).encode() for value in values]


def _model(architecture, **keys):
    shared = {"block_count": 4, "context_length": 4096, "embedding_length": 64}
    shared |= {"feed_forward_length": 64, "attention.head_count": 2}
    return {
        "general.architecture": architecture,
        "general.alignment": 32,
        "tokenizer.ggml.tokens": ["<s>", "<think>", "x"],
        "tokenizer.ggml.token_type": [3, 4, 1],
        "tokenizer.chat_template": "{{ strftime_now('%d %b') }}",
        **{f"{architecture}.{k.replace('__', '.')}": v for k, v in (shared | keys).items()},
    }


def chunk(**delta):
    return {"choices": [{"delta": delta}]}


def call(arguments, name=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def block(index, kind, **fields):
    return {
        "type": "content_block_start",
        "index": index,
        "content_block": {"type": kind, **fields},
    }


def more(index, **delta):
    return {"type": "content_block_delta", "index": index, "delta": delta}


_MODELS = [
    _model("llama", attention__head_count_kv=1, attention__key_length=32, nextn_predict_layers=1),
    _model("gemma3", attention__sliding_window=64, attention__sliding_window_pattern=2),
    _model("lfm2", attention__head_count_kv=[0, 1, 0, 1], shortconv__l_cache=3),
    _model(
        "qwen35",
        full_attention_interval=2,
        **{f"ssm.{key}": 4 for key in ("conv_kernel", "inner_size", "state_size", "group_count")},
    ),
]
_LIKELIEST = {"content": [{"top_logprobs": [{"token": "Hi", "logprob": -0.5}]}]}
_USAGE = {"prompt_tokens": 9, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 4}}
_TALK = [
    chunk(reasoning_content="Hm"),
    {"choices": [{"delta": {"content": "Hi 😀"}, "logprobs": _LIKELIEST}]},
    {"choices": [{"finish_reason": "stop"}], "usage": _USAGE, "timings": {"cache_n": 4}},
]
_CALLS = [
    call('{"a": "}', "f", index=0, id="x"),
    call({"b": [1]}, "g", index=1, id="y"),
    call('😀"}', index=0),
    call("{}", "g"),
    {"choices": [{"finish_reason": "tool_calls"}]},
]
_THOUGHTS = [
    {"type": "message_start", "message": {"usage": {"input_tokens": 5}}},
    *(block(0, "thinking", thinking=""), more(0, thinking="Hm"), more(0, signature="abc")),
    block(1, "redacted_thinking", data="xyz"),
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}},
]
_USES = [
    *(block(0, "text", text=""), more(0, text="Hi 😀")),
    *(block(1, "tool_use", id="x", name="f", input={}), more(1, partial_json='{"a": 1}')),
    block(2, "tool_use", id="y", name="g", input={"b": 1}),
    {"type": "message_stop"},
]
_ARGUMENTS = {"a": [1, -2.5e3, None, {"b": 'é😀\n"'}]}
ENTRY = {"format": 2, "model": "m", "size": 2, "checksum": "0", "tenant": "", "fingerprint": "f"}
ENTRY |= {"owners": [{"agent": "b", "session": "s"}, {"agent": "c", "session": ""}], "reply": 3}
ENTRY |= {"stops": [32, 36], "shared": False, "tokens": list(range(36)), "chunks": {"0" * 32: 2}}
_ENGINE = {"model": "m", "state": "running", "restarts": 0, "cause": None}
_BREAKER = {"model": "m", "scope": "global", "failures": 3, "cause": "503", "probe_at": 1.5}

TARGETS = {
    files.gguf: [files.as_gguf(model) for model in _MODELS],
    files.gguf_values: _json(*_MODELS),
    files.cache_metadata: _json(ENTRY, ENTRY | {"stops": None, "tokens": [0, -7]}),
    files.slot_file: [
        Layout(1, 4, **kind).file(range(9), checkpoints=[5])
        for kind in ({"window": 4}, {"state": 9, "transposed": True})
    ],
    files.home_files: [
        *_json({"source": "hf:a/b", "path": "../model.gguf", "stamp": "", "part": "model"}, 2),
        *_json({"saves_checkpoints": True}, {"engines": [_ENGINE], "breakers": [_BREAKER]}),
    ],
    schemas.schema: _json(schemas.SEED),
    streams.openai: _json(_TALK, _CALLS),
    streams.anthropic: _json(_THOUGHTS, _USES),
    streams.json_calls: [
        *_json({"name": "append", "arguments": _ARGUMENTS}),
        b'So.\n<tool_call>[{"name":"append", "arguments": {"times": "1",} }]</tool_call>\n',
        b"<think>Hm</think>```json\n[append(line='x')]\n```",
        b"<tool_call><function=append><parameter=line>x</parameter></function></tool_call>",
        b"<tool_call>[]</tool_call>\nNo",
    ],
    streams.arguments: _json(_ARGUMENTS, json.dumps(_ARGUMENTS)),
}
