"""The model library, which turns any model source into a complete GGUF file on this machine."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from stat import S_ISREG

from filelock import FileLock
from pydantic import TypeAdapter

from hotseat.core.checksum import checksum, file_checksum
from hotseat.core.errors import DownloadError, InputError
from hotseat.core.home import PARTIAL, Home, replacing
from hotseat.core.model import LoadProgress, OnProgress, ignore_progress
from hotseat.weights import ollama
from hotseat.weights.header import Header, read_header, shard_names
from hotseat.weights.hub import Downloader, HubDownloader
from hotseat.weights.sources import (
    ALIASES,
    EMBEDDING_ALIASES,
    HubSource,
    OllamaSource,
    Part,
    no_such_model,
    parse_source,
)

_POOLING_FILE = "1_Pooling/config.json"
_DESCRIPTION_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    _POOLING_FILE,
)


@dataclass(frozen=True)
class PulledModel:
    """The record of a downloaded or imported model, written only once the model is complete.

    `stamp` identifies the files of a local import.

    Every release must find the records of those before it, or their models would be fetched again.
    So a record's name stays as it is, and a new field needs a default.
    """

    source: str
    path: Path
    stamp: str = ""
    part: Part = "model"


_PULLED = TypeAdapter(PulledModel)


class Library:
    """The models in a Hotseat home, and the means to download and import more."""

    def __init__(self, home: Home, downloader: Downloader | None = None) -> None:
        self._home = home
        self._downloader = downloader or HubDownloader()

    def get(
        self, source: str | Path, report: OnProgress = ignore_progress, part: Part = "model"
    ) -> Header:
        """The header of the GGUF that a source names, downloaded and imported first if need be."""
        origin = _locate(source)
        if isinstance(origin, OllamaSource):
            return read_header(ollama.find(origin, part))
        if isinstance(origin, Path) and not origin.is_dir():
            if not origin.exists():
                raise no_such_model(str(source))
            return read_header(origin)

        if isinstance(origin, Path) and part != "model":
            raise InputError(f"{origin} is a folder, and the {part} must be a GGUF file")

        stamped = _folder_stamp(origin)
        record = self._record_path(origin, part)
        with FileLock(record.with_suffix(".lock")):
            if (pulled := _read_record(record)) and pulled.stamp == stamped:
                with suppress(InputError):
                    return read_header(pulled.path)
            for leftover in record.parent.glob(f"{record.stem}.*{PARTIAL}"):
                leftover.unlink()
            path = origin if isinstance(origin, Path) else self._download(origin, part, report)
            if path.is_dir():
                from hotseat.weights.importer import import_checkpoint

                with replacing(record.with_suffix(".gguf")) as partial:
                    import_checkpoint(path, partial, str(source), report)
                path = Path(f"{record.stem}.gguf")  # relative, so that the home may be moved
            header = read_header(record.parent / path)
            with replacing(record) as partial:
                partial.write_bytes(
                    _PULLED.dump_json(PulledModel(str(origin), path, stamped, part))
                )
            return header

    def files(
        self, source: str | Path, report: OnProgress = ignore_progress, part: Part = "model"
    ) -> tuple[Path, ...]:
        """The files that `get` would find. It is quicker, since it reads none that has a digest."""
        if first := self._find(_locate(source), part):
            files = tuple(map(first.with_name, shard_names(first.name)))
            if (self._home.folder("digests") / stamp(files)).is_file():
                return files
        return self.get(source, report, part).files

    def must_download(self, source: str | Path, part: Part = "model") -> bool:
        """Whether a source is on Hugging Face and has not been pulled yet."""
        origin = _locate(source)
        here = {(model.source.lower(), model.part) for model in self.pulled()}
        return isinstance(origin, HubSource) and (str(origin).lower(), part) not in here

    def embeds(self, source: str, base: Path) -> bool | None:
        """Whether a source is an embedding model, or None if only a download could tell.

        A path starts from `base`. The answer is remembered, since reading a large header would slow
        the start of every command.
        """
        with suppress(OSError, InputError):
            origin = parse_source(source, base)
            if str(origin) in ALIASES.values():
                return str(origin) in EMBEDDING_ALIASES.values()
            if isinstance(origin, Path) and origin.is_dir():
                return (origin / _POOLING_FILE).is_file()
            if isinstance(origin, OllamaSource):
                file = ollama.installed().get(origin, {}).get("model")
            else:
                file = self._find(origin, "model")
            if file and (stamped := stamp([file])):
                memo = self._home.folder("digests") / f"{stamped}.embeds"
                if not memo.is_file():
                    embeds = read_header(file).embeds
                    with suppress(OSError), replacing(memo) as partial:
                        partial.write_text(str(embeds))
                    return embeds
                return memo.read_bytes() == b"True"
        return None

    def pulled(self) -> list[PulledModel]:
        """The models that have been downloaded or imported, and are still there."""
        found = map(_read_record, self._home.folder("models").glob("*.json"))
        return sorted(filter(None, found), key=lambda model: model.source)

    def remove(self, source: str) -> PulledModel:
        """Forget a model, and delete its GGUF if Hotseat made it. Downloaded files are kept."""
        origin = _locate(source)
        if isinstance(origin, OllamaSource):
            raise InputError(f"`{source}` is Ollama's, and only `ollama rm` deletes it")
        parts = [model for model in self.pulled() if model.source.lower() == str(origin).lower()]
        if not parts:
            raise InputError(f"`{source}` has not been pulled: `hotseat models` lists what has")
        for model in parts:
            record = self._record_path(origin, model.part)
            record.unlink(missing_ok=True)
            record.with_suffix(".gguf").unlink(missing_ok=True)
        return parts[0]

    def digest(self, header: Header) -> str:
        """A checksum of the weights, which is worked out again only when their files change."""
        memo = self._home.folder("digests") / stamp(header.files)
        with suppress(OSError, ValueError):
            if re.fullmatch("[0-9a-f]{32}", known := memo.read_text()):
                return known
        digest = checksum("".join(map(file_checksum, header.files)))
        with suppress(OSError), replacing(memo) as partial:
            partial.write_text(digest)
        return digest

    def _find(self, origin: HubSource | OllamaSource | Path, part: Part) -> Path | None:
        """The GGUF that a source names, unless it has yet to be downloaded or imported."""
        if isinstance(origin, OllamaSource):
            return ollama.find(origin, part)
        if isinstance(origin, Path) and not origin.is_dir():
            return origin
        pulled = _read_record(self._record_path(origin, part))
        return pulled.path if pulled and pulled.stamp == _folder_stamp(origin) else None

    def _record_path(self, origin: HubSource | Path, part: Part) -> Path:
        key = str(origin).lower() if isinstance(origin, HubSource) else str(origin)
        return self._home.folder("models") / f"{checksum(key)}-{part}.json"

    def _download(self, source: HubSource, part: Part, report: OnProgress) -> Path:
        """Fetch a GGUF and return its path, or safetensors and return their folder."""

        def fetch(name: str) -> Path:
            with _download_errors(source):
                return self._downloader.fetch(
                    source.repo, name, lambda *sizes: report(LoadProgress("download", name, *sizes))
                )

        with _download_errors(source):
            names = self._downloader.files(source.repo)
        if parts := source.choose_gguf(names, part):
            first, *_ = map(fetch, parts)
            return first.absolute()
        if "config.json" not in names or not any(name.endswith(".safetensors") for name in names):
            raise InputError(f"{source.repo} has neither GGUF files nor safetensors to import")

        from hotseat.weights.importer import read_checkpoint

        config, *_ = (fetch(name) for name in _DESCRIPTION_FILES if name in names)
        # A model that cannot be imported is refused here, before its weights are fetched.
        for name in read_checkpoint(config.parent, str(source)).weight_files:
            fetch(name)
        return config.parent.absolute()


def _locate(source: str | Path) -> HubSource | OllamaSource | Path:
    origin = parse_source(source)
    return origin.absolute() if isinstance(origin, Path) else origin


def _folder_stamp(origin: HubSource | Path) -> str:
    if not isinstance(origin, Path):
        return ""
    return stamp([*sorted(origin.iterdir()), origin / _POOLING_FILE])


def _read_record(record: Path) -> PulledModel | None:
    """Read a record. None if it is missing or damaged, or its model's file has gone."""
    with suppress(OSError, ValueError):
        pulled = _PULLED.validate_json(record.read_bytes())
        if (path := record.parent / pulled.path).is_file():
            return replace(pulled, path=path)
    return None


def stamp(files: Iterable[Path]) -> str:
    """A checksum that changes whenever one of the files does. Empty if none of them exists."""
    marks = []
    for file in files:
        with suppress(OSError):
            if S_ISREG((status := file.stat()).st_mode):
                marks.append(
                    (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                )
    return checksum(repr(marks)) if marks else ""


@contextmanager
def _download_errors(source: HubSource) -> Iterator[None]:
    """Turn any failure of a downloader into a `DownloadError` with advice."""
    try:
        yield
    except Exception as error:  # a downloader is anyone's code, so it may raise anything
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        instead = "" if str(source) == ALIASES["smol"] else "`--model smol`, a small model, or "
        raise DownloadError(
            f"could not download {source}: {cause}. "
            f"Try again, or use {instead}a local file with `--model FILE.gguf`"
        ) from error
