"""A Hugging Face tokenizer, as a GGUF file describes one."""

from dataclasses import dataclass
from typing import Any

from gguf import GGUFWriter, TokenType

# llama.cpp builds in each way of splitting text before BPE and picks one by name, so a tokenizer
# can be imported only if its steps are exactly those of one that it knows.
_LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_WORDS = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
_SPLITTERS: dict[str, list[dict[str, Any]]] = {
    "gpt-2": [_WORDS],
    "smollm": [{"type": "Digits", "individual_digits": True}, _WORDS],
    "llama-bpe": [
        {"type": "Split", "pattern": {"Regex": _LLAMA3_SPLIT}, "behavior": "Isolated"},
        _WORDS | {"use_regex": False},
    ],
}


@dataclass(frozen=True)
class Vocabulary:
    splitter: str
    tokens: list[str]
    kinds: list[TokenType]
    merges: list[str]
    bos: int | None
    eos: int
    adds_bos: bool

    @classmethod
    def read(cls, tokenizer: dict[str, Any], options: dict[str, Any], size: int) -> "Vocabulary":
        """Take the contents of tokenizer.json and tokenizer_config.json."""
        splitter = _splitter(tokenizer)
        tokens = [f"[PAD{n}]" for n in range(size)]
        kinds = [TokenType.UNUSED] * size
        for text, number in tokenizer["model"]["vocab"].items():
            tokens[number], kinds[number] = text, TokenType.NORMAL
        for added in tokenizer.get("added_tokens", ()):
            tokens[added["id"]] = added["content"]
            kinds[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
        merges = [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]

        def number_of(token: str | dict[str, str]) -> int:
            return tokens.index(token if isinstance(token, str) else token["content"])

        bos = number_of(options["bos_token"]) if options.get("bos_token") else None
        adds_bos = any(
            "SpecialToken" in step["single"][0]
            for step in _steps(tokenizer.get("post_processor"), "processors")
            if step["type"] == "TemplateProcessing"
        )
        return cls(splitter, tokens, kinds, merges, bos, number_of(options["eos_token"]), adds_bos)

    def write(self, writer: GGUFWriter) -> None:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self.splitter)
        writer.add_token_list(self.tokens)
        writer.add_token_types(self.kinds)
        writer.add_token_merges(self.merges)
        writer.add_eos_token_id(self.eos)
        writer.add_add_bos_token(self.adds_bos)
        if self.bos is not None:
            writer.add_bos_token_id(self.bos)


def _steps(stage: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    return list(stage.get(key, [stage])) if stage else []


def _splitter(tokenizer: dict[str, Any]) -> str:
    steps = _steps(tokenizer.get("pre_tokenizer"), "pretokenizers")
    if tokenizer["model"].get("type") == "BPE" and not tokenizer.get("normalizer"):
        for name, known in _SPLITTERS.items():
            if len(steps) == len(known) and all(
                wanted.items() <= step.items() for wanted, step in zip(known, steps, strict=True)
            ):
                return name
    raise ValueError("its tokenizer is not the byte-level BPE of GPT-2, SmolLM or Llama 3")
