"""From a command's flags to an agent or team whose models are loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hotseat.agents.agent import Agent
from hotseat.app.app import App
from hotseat.app.config import FILENAME, Config
from hotseat.cli.bars import Bar
from hotseat.cli.terminal import note, prints_aside
from hotseat.core import background
from hotseat.core.errors import InputError
from hotseat.host.host import ModelHost
from hotseat.host.loading import LoadedModel
from hotseat.teams.team import Team


def read_config(path: Path | None, model: str | None) -> tuple[Config, Path]:
    """The configuration with `--model` applied, and its file, which may not exist."""
    found = path or Path(FILENAME)
    config = Config.read(found) if path or found.is_file() else Config()
    if model is not None:
        if model not in config.models:
            # A path on the command line starts from the working folder, not from the file's.
            model = str(config.host_settings(model, Path.cwd()).source)
        config = config.with_model(model)
    return config, found


@contextmanager
def opened(name: str | None, model: str | None, path: Path | None) -> Iterator[Agent | Team]:
    config, file = read_config(path, model)
    if name and not (config.agents or path or file.is_file()):
        raise InputError(
            f"no agent `{name}`: there is no {FILENAME} here; `hotseat init` makes one"
        )
    bar = Bar()
    with prints_aside():
        app = App(config, file, on_progress=bar.show_load)
    with app:
        runnable = app[name] if name else app.default_agent
        for host in dict.fromkeys(agent.model for agent in runnable._agents()):
            if isinstance(host, ModelHost):
                with bar:
                    loaded = background.block_on(host.open())
                note(_describe(loaded))
        yield runnable


def _describe(model: LoadedModel) -> str:
    return (
        f"{Path(model.source).name} on {model.device}: "
        f"{model.offloaded_layers} of {model.layers} layers offloaded, "
        f"{model.slots} {'slot' if model.slots == 1 else 'slots'} of {model.context:,} tokens"
    )
