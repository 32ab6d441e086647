"""A reader for the configuration and tokenizer of a Hugging Face Llama checkpoint.

It refuses a checkpoint that cannot be imported faithfully.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf import GGUFWriter, TokenType

from hotseat.core.text import decode

# llama.cpp builds in each way of splitting text before BPE and picks one by name, so a tokenizer
# can be imported only if its steps are exactly those of one that it knows.
_LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_WORDS = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
_PRE_TOKENIZERS: dict[str, list[dict[str, Any]]] = {
    "gpt-2": [_WORDS],
    "smollm": [{"type": "Digits", "individual_digits": True}, _WORDS],
    "llama-bpe": [
        {"type": "Split", "pattern": {"Regex": _LLAMA3_SPLIT}, "behavior": "Isolated"},
        _WORDS | {"use_regex": False},
    ],
}
# The largest of each size. Some decide the memory that an import takes, and all must fit a GGUF.
_MAX_SIZES = {"vocab_size": 1 << 22, "num_hidden_layers": 4096, "max_position_embeddings": 1 << 31}
_MAX_SIZES |= dict.fromkeys(["hidden_size", "intermediate_size", "head_dim"], 1 << 20)
_MAX_SIZES |= dict.fromkeys(
    ["num_attention_heads", "num_key_value_heads", "type_vocab_size"], 1 << 20
)
# The largest of each sampling default that a GGUF can hold and the engine applies.
_MAX_SAMPLING = {"temperature": 100, "top_k": 1 << 22, "top_p": 1, "min_p": 1}
_MAX_SAMPLING |= {"repetition_penalty": 100}


@dataclass(frozen=True)
class Vocabulary:
    """A byte-level BPE tokenizer, in the terms of a GGUF file."""

    pre_tokenizer: str
    tokens: list[str]
    kinds: list[TokenType]
    merges: list[str]
    bos: int | None
    eos: int
    adds_bos: bool

    @classmethod
    def read(cls, tokenizer: dict[str, Any], options: dict[str, Any], size: int) -> "Vocabulary":
        """Make one from the contents of tokenizer.json and tokenizer_config.json."""
        pre_tokenizer = _pre_tokenizer(tokenizer)
        tokens = [f"[PAD{n}]" for n in range(size)]
        kinds = [TokenType.UNUSED] * size
        for text, number in tokenizer["model"]["vocab"].items():
            tokens[number], kinds[number] = text, TokenType.NORMAL
        for added in tokenizer.get("added_tokens", ()):
            tokens[added["id"]] = added["content"]
            kinds[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
        merges = [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]

        def token_id(token: str | dict[str, str]) -> int:
            return tokens.index(token if isinstance(token, str) else token["content"])

        bos = token_id(options["bos_token"]) if options.get("bos_token") else None
        adds_bos = any(
            "SpecialToken" in step["single"][0]
            for step in tokenizer_steps(tokenizer.get("post_processor"), "processors")
            if step["type"] == "TemplateProcessing"
        )
        return cls(
            pre_tokenizer, tokens, kinds, merges, bos, token_id(options["eos_token"]), adds_bos
        )

    def write(self, writer: GGUFWriter) -> None:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self.pre_tokenizer)
        writer.add_token_list(self.tokens)
        writer.add_token_types(self.kinds)
        writer.add_token_merges(self.merges)
        writer.add_eos_token_id(self.eos)
        writer.add_add_bos_token(self.adds_bos)
        if self.bos is not None:
            writer.add_bos_token_id(self.bos)


@dataclass(frozen=True)
class LlamaCheckpoint:
    """Everything that an import needs from a Llama checkpoint, apart from its tensors."""

    config: dict[str, Any]
    rope: dict[str, Any]
    vocabulary: Vocabulary
    template: str
    weight_files: list[str]
    sampling: dict[str, float]  # its defaults, under the names that transformers gives them

    @classmethod
    def read(cls, folder: Path, config: dict[str, Any]) -> "LlamaCheckpoint":
        """Read and check the files in a folder, whose config.json has been read."""
        rope = _rope(config)
        _check_architecture(config, rope)
        check_sizes(config)
        options = read_json(folder / "tokenizer_config.json")
        tokenizer = read_json(folder / "tokenizer.json")
        vocabulary = Vocabulary.read(tokenizer, options, config["vocab_size"])
        template, files = _template(folder, options), weight_files(folder)
        return cls(config, rope, vocabulary, template, files, _sampling(folder))


def read_json(path: Path) -> Any:
    if not path.is_file():
        raise ValueError(f"it has no {path.name}")
    try:
        return json.loads(decode(path.read_bytes(), path.name))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path.name} is not valid JSON ({error})") from error


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    """The RoPE settings, in the form of transformers 5."""
    # transformers 5 gathers in `rope_parameters` what earlier versions spread over two keys.
    stated = config.get("rope_parameters") or config.get("rope_scaling") or {}
    theta = config.get("rope_theta", 10_000)
    return {"rope_theta": theta, "rope_type": stated.get("type", "default"), **stated}


def _check_architecture(config: dict[str, Any], rope: dict[str, Any]) -> None:
    if (activation := config.get("hidden_act", "silu")) != "silu":
        raise ValueError(f"its activation is `{activation}`, not `silu`")
    if rope["rope_type"] not in ("default", "llama3") or config.get("rope_interleaved"):
        raise ValueError(f"its kind of RoPE (`{rope['rope_type']}`) is not imported")


def check_sizes(config: dict[str, Any]) -> None:
    for key, most in _MAX_SIZES.items():
        size = config.get(key)
        least = 0 if key == "num_hidden_layers" else 1  # the tensors' names check the layer count
        if size is not None and not (isinstance(size, int) and least <= size <= most):
            raise ValueError(f"its `{key}` is not a whole number from {least} to {most:,}")


def _template(folder: Path, options: dict[str, Any]) -> str:
    if (file := folder / "chat_template.jinja").is_file():
        return decode(file.read_bytes(), file.name)
    template = options.get("chat_template")
    if isinstance(template, list):
        template = {named["name"]: named["template"] for named in template}.get("default")
    if not template:
        raise ValueError("it has no chat template, so it is not a chat model")
    return str(template)


def _sampling(folder: Path) -> dict[str, float]:
    """The sampling defaults in generation_config.json."""
    if not (file := folder / "generation_config.json").is_file():
        return {}
    stated = read_json(file)
    sampling = {key: stated[key] for key in _MAX_SAMPLING if stated.get(key) is not None}
    if sampling.get("top_k") == -1:  # vLLM's way to say that there is no limit
        sampling["top_k"] = 0
    for key, value in sampling.items():
        if not (isinstance(value, int | float) and 0 <= value <= _MAX_SAMPLING[key]):
            raise ValueError(
                f"`{key}` in {file.name} is not a number from 0 to {_MAX_SAMPLING[key]:,}"
            )
    if stated.get("do_sample") is False:
        sampling["temperature"] = 0
    return sampling


def weight_files(folder: Path) -> list[str]:
    if not (index := folder / "model.safetensors.index.json").is_file():
        return ["model.safetensors"]
    return sorted({Path(name).name for name in read_json(index)["weight_map"].values()})


def _pre_tokenizer(tokenizer: dict[str, Any]) -> str:
    """llama.cpp's name for the way in which this tokenizer splits text before BPE."""
    steps = tokenizer_steps(tokenizer.get("pre_tokenizer"), "pretokenizers")
    if tokenizer["model"].get("type") == "BPE" and not tokenizer.get("normalizer"):
        for name, known in _PRE_TOKENIZERS.items():
            if len(steps) == len(known) and all(
                wanted.items() <= step.items() for wanted, step in zip(known, steps, strict=True)
            ):
                return name
    raise ValueError("its tokenizer is not the byte-level BPE of GPT-2, SmolLM or Llama 3")


def tokenizer_steps(stage: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    """The steps of a tokenizer's stage, which is either one step or a sequence under `key`."""
    return list(stage.get(key, [stage])) if stage else []
