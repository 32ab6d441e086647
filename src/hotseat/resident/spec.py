"""The description of a model by which a command asks a resident for it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hotseat.core.home import Home
from hotseat.core.model import OnProgress, ignore_progress
from hotseat.engine.launch import absolute_args, find_binary
from hotseat.host.settings import HostSettings
from hotseat.weights.header import Header, read_header
from hotseat.weights.library import Library, stamp
from hotseat.weights.sources import Part

_FILE_SETTINGS = {"source", "draft", "projector", "adapters", "template", "binary"}

Located = Mapping[tuple[str | Path, Part], Path]  # the first file of each source


@dataclass(frozen=True)
class ModelSpec:
    """A model's settings, with all that depends on a command's folder or environment resolved.

    A load reads the `files`, and what `hotseat tune` has stored in the `home` folder. `stamps` say
    what all those were when the command looked.
    """

    settings: HostSettings
    home: Home
    located: Located
    files: tuple[Path, ...]
    stamps: tuple[str, ...]

    @classmethod
    def resolve(cls, settings: HostSettings, home: Home, report: OnProgress) -> Self:
        """Find the model's files. It blocks, perhaps for a download or an import."""
        library = Library(home)
        weights = {
            (source, part): [*map(_absolute, library.files(source, report, part))]
            for source, part in settings.sources
        }
        template = settings.template and _absolute(settings.template)
        binary = _absolute(Path(find_binary(settings.binary))) if settings.binary else None
        args = absolute_args(settings.args)
        resolved = {"template": template, "binary": binary and str(binary), "args": args}
        files = [file for shards in weights.values() for file in shards]
        files += filter(None, [template, binary])
        files += filter(Path.is_absolute, map(Path, args))
        return cls(
            settings.model_copy(update=resolved),
            home,
            {source: shards[0] for source, shards in weights.items()},
            tuple(files),
            _stamps(files, home),
        )

    @property
    def key(self) -> str:
        """What commands have in common if they can share a model, whatever they call its files."""
        roles = [name for name in sorted(_FILE_SETTINGS) if getattr(self.settings, name)]
        others = self.settings.model_dump(exclude=_FILE_SETTINGS)
        return repr((others, roles, [*self.settings.adapters], self.stamps))

    @property
    def is_current(self) -> bool:
        """Whether none of the files has been changed or deleted."""
        return _stamps(self.files, self.home) == self.stamps


class LocatedLibrary(Library):
    """A library that fetches nothing, since a command has already `located` each source."""

    def __init__(self, home: Home, located: Located) -> None:
        super().__init__(home)
        self._located = located

    def get(
        self, source: str | Path, report: OnProgress = ignore_progress, part: Part = "model"
    ) -> Header:
        return read_header(self._located[source, part])


def _absolute(file: Path) -> Path:
    """The path from the root. A link keeps its name, by which a shard finds the others."""
    return file.parent.resolve() / file.name


def _stamps(files: Iterable[Path], home: Home) -> tuple[str, ...]:
    tuning = sorted((home.root / "tuning").glob("*.json"))
    return (*(stamp([file]) for file in files), stamp(tuning))
