"""From a command's flags to an agent or team whose models are loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hotseat.agents.agent import Agent
from hotseat.app.app import App
from hotseat.app.config import FILENAME, Config
from hotseat.cli.bars import Bar
from hotseat.cli.terminal import note
from hotseat.core import background
from hotseat.core.errors import InputError
from hotseat.host.host import ModelHost
from hotseat.host.loading import LoadedModel
from hotseat.teams.team import Team


def read_config(path: Path | None, model: str | None) -> tuple[Config, Path]:
    """The configuration with `--model` applied, and the folder that its paths start from."""
    found = path or Path(FILENAME)
    config = Config.read(found) if path or found.exists() else Config()
    if model is not None:
        if model not in config.models:
            # A path on the command line starts from the working folder, not from the file's.
            model = str(config.host_settings(model, Path.cwd()).source)
        config = config.with_model(model)
    return config, found.parent


@contextmanager
def opened(name: str | None, model: str | None, path: Path | None) -> Iterator[Agent | Team]:
    config, folder = read_config(path, model)
    if name and not (config.agents or path or Path(FILENAME).exists()):
        raise InputError(
            f"no agent `{name}`: there is no {FILENAME} here; `hotseat init` makes one"
        )
    bar = Bar()
    with App(config, folder, on_progress=bar.show_load) as app:
        runnable = app[name] if name else app.default_agent
        members = runnable.members if isinstance(runnable, Team) else [runnable]
        for host in dict.fromkeys(member.model for member in members):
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
