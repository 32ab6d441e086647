"""A reader for the configuration, pooling and tokenizer of a sentence-transformers BERT checkpoint.

It refuses a checkpoint that cannot be imported faithfully.
"""

from base64 import b64decode
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gguf import GGUFWriter, PoolingType, TokenType

from hotseat.weights.checkpoint import check_sizes, read_json, tokenizer_steps, weight_files

_MODULES = [("Transformer", ""), ("Pooling", "1_Pooling")]
# Under the names of `pooling_mode`, and of the flags that older versions have in its place.
_POOLINGS = {
    "mean": PoolingType.MEAN,
    "pooling_mode_mean_tokens": PoolingType.MEAN,
    "cls": PoolingType.CLS,
    "pooling_mode_cls_token": PoolingType.CLS,
}
_UNCASED = {"type": "BertNormalizer", "lowercase": True, "handle_chinese_chars": True}
_WORD_START = "\u2581"


@dataclass(frozen=True)
class BertVocabulary:
    """A WordPiece tokenizer in the terms of a GGUF file or, with `scores`, a Unigram one.

    Every text is put between the tokens `first` and `last`. `charsmap` is a Unigram's normaliser.
    """

    tokens: list[str]
    kinds: list[TokenType]
    scores: list[float] | None
    charsmap: bytes
    first: int
    last: int
    unknown: int

    @classmethod
    def read(cls, tokenizer: dict[str, Any], size: int) -> Self:
        """Make one from the contents of tokenizer.json."""
        model, scores, charsmap = tokenizer["model"], None, b""
        tokens = [f"[PAD{n}]" for n in range(size)]
        kinds = [TokenType.UNUSED] * size
        if _is_uncased_word_piece(tokenizer):
            unknown = model["vocab"][model["unk_token"]]
            for text, number in model["vocab"].items():
                # BERT marks the pieces that continue a word, and llama.cpp those that start one.
                tokens[number] = text[2:] if text.startswith("##") else _WORD_START + text
                kinds[number] = TokenType.NORMAL
        elif _is_unigram(tokenizer):
            unknown, scores = model["unk_id"], [0.0] * size
            charsmap = b64decode(tokenizer["normalizer"]["precompiled_charsmap"])
            for number, (text, score) in enumerate(model["vocab"]):
                tokens[number], scores[number], kinds[number] = text, float(score), TokenType.NORMAL
        else:
            raise ValueError("its tokenizer is neither uncased WordPiece nor XLM-R's Unigram")
        for added in tokenizer.get("added_tokens", ()):
            tokens[added["id"]] = added["content"]
            kinds[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
        kinds[unknown] = TokenType.UNKNOWN
        first, last = (tokens.index(token) for token in _framing_tokens(tokenizer))
        return cls(tokens, kinds, scores, charsmap, first, last, unknown)

    def write(self, writer: GGUFWriter) -> None:
        writer.add_tokenizer_model("t5" if self.scores else "bert")
        writer.add_token_list(self.tokens)
        writer.add_token_types(self.kinds)
        writer.add_unk_token_id(self.unknown)
        writer.add_bos_token_id(self.first)
        writer.add_add_bos_token(True)
        writer.add_sep_token_id(self.last)
        if self.scores:
            writer.add_eos_token_id(self.last)
            writer.add_add_eos_token(True)
            writer.add_token_scores(self.scores)
            writer.add_precompiled_charsmap(self.charsmap)
            writer.add_add_space_prefix(True)
            writer.add_remove_extra_whitespaces(True)


@dataclass(frozen=True)
class BertCheckpoint:
    """Everything that an import needs from a BERT embedding model, apart from its tensors."""

    config: dict[str, Any]
    pooling: PoolingType
    vocabulary: BertVocabulary
    weight_files: list[str]

    @classmethod
    def read(cls, folder: Path, config: dict[str, Any]) -> Self:
        """Read and check the files in a folder, whose config.json has been read."""
        if (activation := config.get("hidden_act", "gelu")) != "gelu":
            raise ValueError(f"its activation is `{activation}`, not `gelu`")
        if (positions := config.get("position_embedding_type", "absolute")) != "absolute":
            raise ValueError(f"its positions are `{positions}`, not `absolute`")
        check_sizes(config)
        pooling = _pooling(folder)
        vocabulary = BertVocabulary.read(read_json(folder / "tokenizer.json"), config["vocab_size"])
        if vocabulary.scores and _option(folder / "sentence_bert_config.json", "do_lower_case"):
            raise ValueError("it changes each text to lower case before its tokenizer")
        if _option(folder / "config_sentence_transformers.json", "default_prompt_name"):
            raise ValueError("it puts a prompt before each text")
        return cls(config, pooling, vocabulary, weight_files(folder))


def _pooling(folder: Path) -> PoolingType:
    """The way in which the model makes one vector of its tokens'."""
    if not (listing := folder / "modules.json").is_file():
        raise ValueError("it has no modules.json, so it is no sentence-transformers model")
    modules = [(one["type"].rpartition(".")[2], one["path"]) for one in read_json(listing)]
    if [module for module in modules if module[0] != "Normalize"] != _MODULES:
        names = ", ".join(name for name, _ in modules)
        raise ValueError(f"its modules are {names}, and not only a Transformer and a Pooling")
    stated = read_json(folder / "1_Pooling" / "config.json")
    flags = [key for key, is_set in stated.items() if key.startswith("pooling_mode_") and is_set]
    if (mode := str(stated.get("pooling_mode") or " and ".join(flags))) not in _POOLINGS:
        raise ValueError(f"its pooling is `{mode}`, and only `mean` and `cls` are imported")
    return _POOLINGS[mode]


def _option(file: Path, key: str) -> object:
    return read_json(file).get(key) if file.is_file() else None


def _is_uncased_word_piece(tokenizer: dict[str, Any]) -> bool:
    normalizer = tokenizer.get("normalizer") or {}
    return (
        tokenizer["model"].get("continuing_subword_prefix") == "##"
        and _UNCASED.items() <= normalizer.items()
        and normalizer.get("strip_accents") is not False
        and _splitters(tokenizer) == ["BertPreTokenizer"]
    )


def _is_unigram(tokenizer: dict[str, Any]) -> bool:
    return (
        tokenizer["model"].get("type") == "Unigram"
        and (tokenizer.get("normalizer") or {}).get("type") == "Precompiled"
        and _splitters(tokenizer) == ["WhitespaceSplit", "Metaspace"]
    )


def _splitters(tokenizer: dict[str, Any]) -> list[str]:
    steps = tokenizer_steps(tokenizer.get("pre_tokenizer"), "pretokenizers")
    return [step["type"] for step in steps]


def _framing_tokens(tokenizer: dict[str, Any]) -> tuple[str, str]:
    """The tokens before and after each text."""
    match tokenizer.get("post_processor"):
        case {"single": [{"SpecialToken": {"id": first}}, _, {"SpecialToken": {"id": last}}]} | {
            "cls": [first, _],
            "sep": [last, _],
        }:
            return first, last
    raise ValueError("its tokenizer does not put each text between two special tokens")
