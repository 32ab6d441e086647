"""`hotseat pull` and `hotseat models`."""

from hotseat.cli.bars import Bar, size
from hotseat.cli.terminal import note, out, table, write
from hotseat.core.home import Home
from hotseat.weights.header import shard_names
from hotseat.weights.library import Library, Pulled
from hotseat.weights.sources import ALIASES, DEFAULT_SOURCE


def pull_model(source: str) -> None:
    with Bar() as bar:
        header = Library(Home.find()).get(source, bar.show_load)
    note(f"{source} is ready: {header.architecture}, {size(header.size)}")
    write(f"{header.files[0]}\n")


def list_models() -> None:
    pulled = {model.source.lower(): model for model in Library(Home.find()).pulled()}
    rows = [
        (alias, source, _size(pulled.pop(source.lower(), None)))
        for alias, source in ALIASES.items()
    ]
    rows += [("", model.source, _size(model)) for model in pulled.values()]
    out.print(table(("alias", "source", ">size"), rows))
    note(f"The default is {DEFAULT_SOURCE}. A model is pulled when it is first used.")


def remove_model(source: str) -> None:
    model = Library(Home.find()).remove(source)
    note(f"Removed {model.source}.")
    if model.source.startswith("hf:"):
        note("Its download stays in the Hugging Face cache, which other programs may use.")


def _size(model: Pulled | None) -> str:
    if not model:
        return "not pulled"
    parts = map(model.path.with_name, shard_names(model.path.name))
    return size(sum(part.stat().st_size for part in parts if part.exists()))
