"""Conversion of Llama or BERT safetensors to a GGUF, with one tensor in memory at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (importing it teaches numpy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from hotseat.core.errors import InputError
from hotseat.core.model import LoadProgress, OnProgress
from hotseat.weights.bert import BertCheckpoint
from hotseat.weights.checkpoint import LlamaCheckpoint, read_json

Quant = gguf.GGMLQuantizationType

_UNUSED = ("rotary_emb.inv_freq", "position_ids", "pooler.dense.weight", "pooler.dense.bias")
_NEVER_QUANTISED = ("position_embd.weight", "token_types.weight")


@dataclass(frozen=True)
class _Tensor:
    """A tensor to convert. `key` is its name in the safetensors `file`, and `name` in the GGUF."""

    file: Path
    key: str
    name: str
    shape: tuple[int, ...]
    wanted: Quant

    @property
    def quant(self) -> Quant:
        """The type to write: the `wanted` one, unless the tensor's shape does not allow it."""
        if len(self.shape) == 1 or self.name in _NEVER_QUANTISED:
            return Quant.F32
        block, _ = gguf.GGML_QUANT_SIZES[self.wanted]
        return Quant.F16 if self.shape[-1] % block else self.wanted

    @property
    def size(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.shape, self.quant))

    def convert(self, rope_head: int) -> NDArray[Any]:
        """Load the tensor, put it in llama.cpp's order, and quantise it.

        `rope_head` is the size of an attention head, or 0 if the model does not use RoPE.
        """
        # Opened anew each time, or the mapped pages of the whole file would add up.
        with safe_open(self.file, "numpy") as file:
            values = file.get_tensor(self.key).astype(np.float32)
        if rope_head and (".attn_q." in self.name or ".attn_k." in self.name):
            # RoPE pairs a head's two halves in transformers, and its neighbours in llama.cpp.
            halves = np.arange(len(values)).reshape(-1, 2, rope_head // 2)
            values = values[halves.transpose(0, 2, 1).ravel()]
        return gguf.quantize(values, self.quant)


def read_checkpoint(folder: Path, name: str) -> LlamaCheckpoint | BertCheckpoint:
    """Read and check all of a checkpoint but its tensors. `name` is the model's name for errors."""
    try:
        config = read_json(folder / "config.json")
        if (kind := config.get("model_type")) not in ("llama", "bert"):
            raise ValueError(
                f"its architecture is `{kind}`, and only `llama` and `bert` are imported"
            )
        if "quantization_config" in config:
            raise ValueError("its weights are already quantised")
        return (LlamaCheckpoint if kind == "llama" else BertCheckpoint).read(folder, config)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise _import_error(name, error) from error


def import_checkpoint(
    folder: Path, target: Path, name: str, report: OnProgress, quant: Quant = Quant.Q8_0
) -> None:
    """Convert the checkpoint in `folder` to the GGUF file `target`, reporting progress."""
    checkpoint = read_checkpoint(folder, name)
    config = checkpoint.config
    writer = gguf.GGUFWriter(target, config["model_type"])
    try:
        tensors = _list_tensors(folder, checkpoint, quant)
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quant.name}"])
        if isinstance(checkpoint, LlamaCheckpoint):
            head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
            factors = _rope_factors(checkpoint.rope, head)
            _write_llama(writer, checkpoint, head)
        else:
            head, factors = 0, None
            _write_bert(writer, checkpoint)
        for tensor in tensors:
            writer.add_tensor_info(
                tensor.name, tensor.shape, np.dtype(np.float32), tensor.size, tensor.quant
            )
        if factors is not None:
            writer.add_tensor_info(
                "rope_freqs.weight", factors.shape, factors.dtype, factors.nbytes
            )

        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        done, total = 0, sum(tensor.size for tensor in tensors)
        for tensor in tensors:
            writer.write_tensor_data(tensor.convert(head))
            done += tensor.size
            report(LoadProgress("import", name, done, total))
        if factors is not None:
            writer.write_tensor_data(factors)
    except (SafetensorError, FileNotFoundError, KeyError, ValueError, TypeError) as error:
        raise _import_error(name, error) from error
    finally:
        writer.close()


def _import_error(name: str, error: Exception) -> InputError:
    cause = f"its description lacks {error}" if isinstance(error, KeyError) else error
    return InputError(f"cannot import {name}: {cause}. Use a GGUF of this model instead")


def _list_tensors(
    folder: Path, checkpoint: LlamaCheckpoint | BertCheckpoint, quant: Quant
) -> list[_Tensor]:
    kind, layers = checkpoint.config["model_type"], checkpoint.config["num_hidden_layers"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], layers)
    tensors = []
    for path in (folder / name for name in checkpoint.weight_files):
        with safe_open(path, "numpy") as file:
            for key in file.keys():  # noqa: SIM118  (it is not a mapping)
                if key.endswith(_UNUSED):
                    continue
                if not (name := names.get_name(key, try_suffixes=(".weight", ".bias"))):
                    raise ValueError(f"`{kind}` has no tensor `{key}`")
                shape = tuple(file.get_slice(key).get_shape())
                tensors.append(_Tensor(path, key, name, shape, quant))
    return tensors


def _write_sizes(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])


def _write_bert(writer: gguf.GGUFWriter, checkpoint: BertCheckpoint) -> None:
    config = checkpoint.config
    _write_sizes(writer, config)
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(checkpoint.pooling)
    checkpoint.vocabulary.write(writer)


def _write_llama(writer: gguf.GGUFWriter, checkpoint: LlamaCheckpoint, head_size: int) -> None:
    config = checkpoint.config
    _write_sizes(writer, config)
    writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(checkpoint.rope["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_chat_template(checkpoint.template)
    checkpoint.vocabulary.write(writer)
    _write_sampling(writer, checkpoint.sampling)


def _write_sampling(writer: gguf.GGUFWriter, sampling: dict[str, float]) -> None:
    """Write the defaults that the engine uses for whatever a request leaves unset."""
    setters: dict[str, Callable[[float], None]] = {
        "temperature": writer.add_sampling_temp,
        "top_k": lambda count: writer.add_sampling_top_k(int(count)),
        "top_p": writer.add_sampling_top_p,
        "min_p": writer.add_sampling_min_p,
        "repetition_penalty": writer.add_sampling_penalty_repeat,
    }
    for key, value in sampling.items():
        setters[key](value)


def _rope_factors(rope: dict[str, Any], head_size: int) -> NDArray[np.float32] | None:
    """Llama 3's divisor for each RoPE frequency: 1 if fast, `factor` if slow, blended between."""
    if rope["rope_type"] != "llama3":
        return None
    frequencies = rope["rope_theta"] ** -(np.arange(0, head_size, 2) / head_size)
    turns = rope["original_max_position_embeddings"] * frequencies / math.tau
    bounds = (rope["low_freq_factor"], rope["high_freq_factor"])
    return np.asarray(1 / np.interp(turns, bounds, (1 / rope["factor"], 1)), np.float32)
