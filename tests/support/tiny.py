"""Models with random weights, small enough to start in an instant on the real engine."""

import itertools
import random

import gguf
import numpy as np

KINDS = {"dense": "llama", "sliding": "gemma3", "hybrid": "lfm2"}
WIDTH, HEADS, KV_HEADS, WINDOW = 64, 2, 1, 64
HEAD = WIDTH // HEADS

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{{ '\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"
)
# Opens a thought in every prompt, and keeps only the thoughts since the user last spoke.
THINKING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if loop.last and m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}<|im_end|>{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>"
    "{% if enable_thinking is false %}</think>{% endif %}{% endif %}"
)
ALTERNATING = (
    "{% for m in messages if m.role != 'system' %}{% if (m.role == 'user') != loop.index is odd %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}{% endfor %}" + CHATML
)
# Lists tools in the system turn, and writes calls and results as tagged JSON, as Qwen2.5 does.
TOOLS = (
    "{% if tools %}<|im_start|>system\nFunctions:\n"
    "{% for tool in tools %}{{ tool | tojson }}{{ '\\n' }}{% endfor %}"
    'Call one with <tool_call>\n{"name": NAME, "arguments": OBJECT}\n</tool_call>'
    "<|im_end|>{{ '\\n' }}{% endif %}"
    "{% for m in messages %}{% if m.role == 'tool' %}<|im_start|>user\n"
    "<tool_response>\n{{ m.content }}\n</tool_response>"
    "{% else %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    "{% for call in m.tool_calls or [] %}{% if not loop.first %}{{ '\\n' }}{% endif %}"
    '<tool_call>\n{"name": "{{ call.function.name }}", '
    '"arguments": {{ call.function.arguments | tojson }}}\n</tool_call>{% endfor %}'
    "{% endif %}<|im_end|>{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"
)

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTES = [*map(chr, _PRINTABLE), *(chr(256 + n) for n in range(256 - len(_PRINTABLE)))]
SYLLABLES = ["".join(pair) for pair in itertools.product("bdfgklmnprstvz", "aeiou")]
WORDS = [syllable + end for syllable in SYLLABLES for end in "xq"]
# Each word is built up from its leading space a letter at a time, so it is always one token.
MERGES = [
    (piece[:-1], piece[-1])
    for piece in dict.fromkeys(f"Ġ{word}"[:end] for word in WORDS for end in (2, 3, 4))
]
CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MARKUP = ["<think>", "</think>"]
TOKENS = [*CONTROL, *MARKUP, *BYTES, *("".join(pair) for pair in MERGES)]

# Replies are then deterministic, and turn back into the very tokens that they were made of.
IN_WORDS = {"temperature": 0, "logit_bias": {TOKENS.index(f"Ġ{word}"): 100 for word in WORDS}}
WORDS_ONLY = ", ".join(f"{token} = 100" for token in IN_WORDS["logit_bias"])  # that bias, in TOML


def leaning(**bias):
    """Leads random weights through a grammar, and ends their turn as soon as it allows."""
    weights = {"<|im_end|>": 100, **bias}
    return {"temperature": 0, "logit_bias": {TOKENS.index(t): w for t, w in weights.items()}}


# In JSON mode, answers if it may, and otherwise calls the tool whose name begins with a "p".
PICKS = leaning(**{'"': 90, "}": 90, "{": 90, ":": 90, ",": 85, "a": 82, "p": 80})


def words(count, seed=0):
    """A text of exactly `count` tokens."""
    return "".join(f" {word}" for word in random.Random(seed).choices(WORDS, k=count))


def write_model(
    path,
    kind="dense",
    *,
    seed=0,
    template=CHATML,
    context=8192,
    split=0,
    kinds=None,
    window=WINDOW,
    phrases=(),
):
    """`kinds` gives some tokens another GGUF type than their usual one. Each of the `phrases` is
    one more token, after the usual ones, which the model can write and never reads as one."""
    tokens = [*TOKENS, *(phrase.replace(" ", "Ġ") for phrase in phrases)]
    architecture = KINDS[kind]
    layers = {"dense": 2, "sliding": 6, "hybrid": 3}[kind]
    kv_heads = [0, KV_HEADS, 0] if kind == "hybrid" else [KV_HEADS] * layers
    writer = begin(
        path, architecture, layers, template=template, context=context, split=split, tokens=tokens
    )
    if kinds:
        types = writer.kv_data[0][gguf.Keys.Tokenizer.TOKEN_TYPE].value
        for token, number in kinds.items():
            types[TOKENS.index(token)] = number
    writer.add_head_count_kv(kv_heads if kind == "hybrid" else KV_HEADS)
    if kind == "sliding":
        writer.add_sliding_window(window)
    if kind == "hybrid":
        writer.add_shortconv_l_cache(3)
    shapes = _shapes(kind, kv_heads, len(tokens))
    finish(writer, {f"{name}.weight": shape for name, shape in shapes}, seed)
    return writer.format_shard_names(path)[0]


def write_embedder(path, kind="encoder", *, pooling="MEAN", context=512, seed=0):
    """An embedding model: a BERT `encoder`, or one of the `KINDS` with a pooling."""
    encoder, layers = kind == "encoder", 2
    writer = begin(path, "bert" if encoder else KINDS[kind], layers, context=context)
    if pooling:
        writer.add_pooling_type(gguf.PoolingType[pooling])
    writer.add_add_eos_token(True)
    if encoder:
        writer.add_causal_attention(False)
        writer.add_layer_norm_eps(1e-12)
        writer.add_token_type_count(2)
        shapes = dict(_encoder_shapes(layers, context))
    else:
        writer.add_head_count_kv(KV_HEADS)
        parts = _shapes(kind, [KV_HEADS] * layers, len(TOKENS))
        shapes = {f"{name}.weight": shape for name, shape in parts}
    finish(writer, shapes, seed, bias=0)
    return path


def begin(path, architecture, layers, *, template=CHATML, context=8192, split=0, tokens=TOKENS):
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=split)
    writer.add_block_count(layers)
    writer.add_context_length(context)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if t in CONTROL else 4 if t in MARKUP else 1 for t in tokens])
    writer.add_token_merges([" ".join(pair) for pair in MERGES])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(tokens.index("<|im_end|>"))
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)
    return writer


def finish(writer, shapes, seed=0, bias=1):
    generator = np.random.default_rng(seed)
    for name, shape in shapes.items():
        values = np.ones(shape) if len(shape) == 1 else generator.normal(0, 0.2, shape)
        values = values * bias if name.endswith(".bias") else values
        values = -values if name.endswith("ssm_a") else values  # a rate of decay
        writer.add_tensor(name, values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _encoder_shapes(layers, context):
    yield "token_embd.weight", (len(TOKENS), WIDTH)
    yield "position_embd.weight", (context, WIDTH)
    norms = ["token_embd_norm"]
    for layer in range(layers):
        norms += [f"blk.{layer}.attn_output_norm", f"blk.{layer}.layer_output_norm"]
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down"):
            yield f"blk.{layer}.{name}.weight", (WIDTH, WIDTH)
    yield from ((f"{name}.{part}", (WIDTH,)) for name in norms for part in ("weight", "bias"))


def _shapes(kind, kv_heads, vocabulary):
    square, norm = (WIDTH, WIDTH), (WIDTH,)
    yield "token_embd", (vocabulary, WIDTH)
    yield "output", (vocabulary, WIDTH)
    yield "token_embd_norm" if kind == "hybrid" else "output_norm", norm
    for layer, count in enumerate(kv_heads):
        parts = dict.fromkeys(["attn_norm", "ffn_norm"], norm)
        parts |= dict.fromkeys(["ffn_gate", "ffn_up", "ffn_down"], square)
        if count:
            parts |= dict.fromkeys(["attn_q", "attn_output"], square)
            parts |= dict.fromkeys(["attn_k", "attn_v"], (count * HEAD, WIDTH))
        else:
            parts["shortconv.conv"] = (WIDTH, 3)
            parts["shortconv.in_proj"] = (3 * WIDTH, WIDTH)
            parts["shortconv.out_proj"] = square
        if count and kind != "dense":
            parts |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], (HEAD,))
        if kind == "sliding":
            parts |= dict.fromkeys(["post_attention_norm", "post_ffw_norm"], norm)
        yield from ((f"blk.{layer}.{name}", shape) for name, shape in parts.items())
