"""A reader for the header of a GGUF file, many times faster than the `gguf` package's."""

import math
import mmap
import re
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hotseat.core.errors import InputError

SHARD = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")
# Real lists are vocabularies, of well under a million, and a real text may be a whole tokenizer.
_MAX_ITEMS, _MAX_BYTES = 1 << 22, 1 << 26
_MAX_ARCHITECTURE_LENGTH = 256
_MEAN_POOLING, _FIRST_POOLING, _LAST_POOLING = 1, 2, 3
_TOKENS, _TOKEN_KINDS = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"


@dataclass(frozen=True)
class Header:
    """A model's metadata, the files that hold its weights, and the bytes of each tensor."""

    metadata: dict[str, Any]
    files: tuple[Path, ...]
    tensors: dict[str, int] = field(default_factory=dict)

    @property
    def architecture(self) -> str:
        return str(self.metadata["general.architecture"])

    @property
    def part(self) -> str:
        """What the file holds: "model", "projector" or "adapter"."""
        if self.architecture == "clip":
            return "projector"
        return "adapter" if self.metadata.get("general.type") == "adapter" else "model"

    @property
    def embeds(self) -> bool:
        """Whether it is an embedding model, which pools its tokens' vectors into one."""
        return self.get("pooling_type") in (_MEAN_POOLING, _FIRST_POOLING, _LAST_POOLING)

    @property
    def chats(self) -> bool:
        """Whether it can write text. A reranker or a bare encoder neither chats nor embeds."""
        return self.is_causal and not self.get("pooling_type")

    @property
    def is_causal(self) -> bool:
        """Whether each token attends only to those before it. An encoder's attend to all."""
        return self.get("attention.causal") is not False

    @property
    def needs_one_batch(self) -> bool:
        """Whether the engine must evaluate all the tokens of a text at once."""
        return self.embeds and not (self.is_causal and self.get("pooling_type") == _LAST_POOLING)

    @property
    def tokens(self) -> list[str]:
        return list(self.metadata.get(_TOKENS, ()))

    @property
    def token_kinds(self) -> list[int]:
        return list(self.metadata.get(_TOKEN_KINDS, ()))

    @property
    def size(self) -> int:
        """The bytes of all the model's files."""
        return sum(file.stat().st_size for file in self.files)

    def get(self, key: str, default: Any = None) -> Any:
        """One of the architecture's own keys, such as `block_count`. It may be of any type."""
        return self.metadata.get(f"{self.architecture}.{key}", default)


def shard_names(name: str) -> list[str]:
    """The names of all the shards of a model, given that of any one."""
    if not (match := SHARD.search(name)):
        return [name]
    count = match[1]
    return [SHARD.sub(f"-{n:05}-of-{count}", name) for n in range(1, max(int(count), 1) + 1)]


def read_header(path: Path) -> Header:
    """Read a model's metadata, and check that every shard of it is there and complete."""
    files = tuple(path.with_name(name) for name in shard_names(path.name))
    shards = [_read_file(file) for file in files]
    metadata = shards[0].metadata
    architecture = metadata.get("general.architecture")
    if not isinstance(architecture, str) or len(architecture) > _MAX_ARCHITECTURE_LENGTH:
        raise InputError(f"{files[0]} names no architecture, so it is not a model")
    for key, kind in ((_TOKENS, str), (_TOKEN_KINDS, int)):
        items = metadata.get(key, [])
        if not isinstance(items, list) or (items and not isinstance(items[0], kind)):
            raise InputError(f"{files[0]} is damaged (`{key}` has the wrong type): fetch it again")
    tensors = {name: size for shard in shards for name, size in shard.tensors.items()}
    return Header(metadata, files, tensors)


def _read_file(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise InputError(f"{path} is not a GGUF file")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                metadata, tensors, needed = _Cursor(data).header()
                size = len(data)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (struct.error, ValueError, OverflowError) as error:
        raise InputError(f"{path} is cut short or damaged ({error}): fetch it again") from error
    if size < needed:
        raise InputError(f"{path} is cut short, at {size:,} of {needed:,} bytes: fetch it again")
    return Header(metadata, (path,), tensors)


class _Cursor:
    """A parser that moves through a GGUF header, from just after its magic number."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._offset = 4

    def header(self) -> tuple[dict[str, Any], dict[str, int], int]:
        """The metadata, the bytes of each tensor, and the size of a file that holds them all."""
        version, count, keys = self._unpack("IQQ")
        if version not in (2, 3):
            raise ValueError(f"unknown GGUF version {version}")
        metadata = {}
        for _ in range(self._count(keys)):
            key = self._string()
            if key in metadata:
                raise ValueError("a key occurs twice")
            metadata[key] = self._value(*self._unpack("I"))
        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1:
            raise ValueError("the alignment is not a positive number")
        tensors, end = {}, 0
        for _ in range(self._count(count)):
            name, offset, size = self._tensor()
            tensors[name], end = size, max(end, offset + size)
        if not end:
            return metadata, tensors, self._offset
        padding = -self._offset % alignment
        return metadata, tensors, self._offset + padding + end

    def _tensor(self) -> tuple[str, int, int]:
        """The name, offset and bytes of the next tensor."""
        from gguf.constants import GGML_QUANT_SIZES

        name = self._string()
        (rank,) = self._unpack("I")
        if not 1 <= rank <= 4:
            raise ValueError(f"a tensor has {rank} dimensions")
        *shape, kind, offset = self._unpack(f"{rank}QIQ")
        # A type newer than the `gguf` package is for the engine to judge.
        block, block_bytes = GGML_QUANT_SIZES.get(kind, (1, 0))
        return name, offset, math.prod(shape) // block * block_bytes

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._scalars(kind, 1)[0]
        kind, count = self._unpack("IQ")
        if kind == _STRING:
            return [self._string() for _ in range(self._count(count))]
        return list(self._scalars(kind, self._count(count)))

    def _scalars(self, kind: int, count: int) -> tuple[Any, ...]:
        if kind not in _SCALARS:
            raise ValueError(f"unknown value type {kind}")
        return self._unpack(f"{count}{_SCALARS[kind]}")

    def _string(self) -> str:
        start = self._offset + _LENGTH.size
        self._offset = start + self._count(
            _LENGTH.unpack_from(self._data, self._offset)[0], _MAX_BYTES
        )
        return self._data[start : self._offset].decode(errors="replace")

    def _count(self, count: int, limit: int = _MAX_ITEMS) -> int:
        """Return a length that was read from the file, or raise `ValueError` if it is too large."""
        # A damaged count must not decide how much time and memory is spent.
        if count > min(len(self._data) - self._offset, limit):
            raise ValueError("a length points past the end of the header")
        return count

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._data, self._offset)
        self._offset += struct.calcsize(f"<{layout}")
        return values
