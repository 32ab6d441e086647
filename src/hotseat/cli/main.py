"""The commands and their flags. Each imports its work when it is called, so --help is instant."""

import os
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from hotseat.cli import session_commands, terminal
from hotseat.cli.flags import (
    ConfigPath,
    Count,
    Detach,
    Files,
    Json,
    ModelName,
    Name,
    SessionId,
    Stats,
)
from hotseat.core.errors import HotseatError, InputError

app = App(
    name="hotseat",
    help="Teams of agents on one local llama.cpp model, with each prompt read once.",
    version=lambda: version("hotseat"),
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
models_app = app.command(App("models", help="List the aliases and the models on this machine."))
cache_app = app.command(App("cache", help="Show the KV cache on disk."))
app.command(session_commands.app)


@app.command
def run(
    prompt: str = "",
    /,
    *,
    agent: Name = None,
    files: Files = None,
    model: ModelName = None,
    config: ConfigPath = None,
    session: SessionId = None,
    schema: Path | None = None,
    detach: Detach = False,
    stats: Stats = False,
    json: Json = False,
) -> int:
    """Give an agent or a team one prompt.

    Args:
        prompt: What to ask. Piped input is attached to it, or stands in for it.
        schema: A JSON schema that the answer must fit.
    """
    from hotseat.app.runs import Choices
    from hotseat.cli.run import new_task, run_task

    task = new_task(prompt, files or [], session, schema)
    return run_task(Choices(config, agent, model), task, detach=detach, stats=stats, json=json)


@app.command
def chat(
    *,
    agent: Name = None,
    files: Files = None,
    model: ModelName = None,
    config: ConfigPath = None,
    session: SessionId = None,
    stats: Stats = False,
) -> int:
    """Talk with an agent or a team."""
    from hotseat.app.runs import Choices
    from hotseat.cli.chat import converse

    return converse(Choices(config, agent, model), files or [], session, stats=stats)


@app.command
def explain(
    prompt: str = "Hello",
    /,
    *,
    agent: Name = None,
    files: Files = None,
    model: ModelName = None,
    config: ConfigPath = None,
    session: SessionId = None,
    schema: Path | None = None,
    shadow: Path | None = None,
    json: Json = False,
) -> None:
    """Show what `run` would send, and what each part costs. Nothing is sent or stored.

    Args:
        schema: A JSON schema that the answer must fit.
        shadow: A second configuration, to compare with.
    """
    from hotseat.app.runs import Choices
    from hotseat.cli.explain import explain_turn
    from hotseat.cli.run import new_task

    task = new_task(prompt, files or [], session, schema)
    explain_turn(Choices(config, agent, model), task, shadow, stored=bool(session), as_json=json)


@app.command
def init(
    *, model: Annotated[str | None, Parameter(("--model", "-m"))] = None, prompts: bool = False
) -> None:
    """Write a commented hotseat.toml in this folder.

    Args:
        model: The source of its model.
        prompts: Instead, copy the bundled system prompts into prompts/, to edit.
    """
    from hotseat.cli.starter import write_prompts, write_starter

    write_prompts() if prompts else write_starter(model)


@app.command
def pull(source: str, /) -> None:
    """Download a model, and import it if it has to be, so that it starts with no network.

    Args:
        source: An alias, `hf:OWNER/REPO[:QUANT]` or a safetensors folder.
    """
    from hotseat.cli.models import pull_model

    pull_model(source)


@models_app.default
def models() -> None:
    from hotseat.cli.models import list_models

    list_models()


@models_app.command
def remove(source: str, /) -> None:
    """Forget a pulled model, and delete the GGUF that was imported for it.

    Args:
        source: The model, as it was pulled.
    """
    from hotseat.cli.models import remove_model

    remove_model(source)


@cache_app.default
def cache() -> None:
    from hotseat.cli.cache import show_cache

    show_cache()


@cache_app.command
def clear() -> None:
    """Delete all cached KV. That costs only the time to read prompts again."""
    from hotseat.cli.cache import clear_cache

    clear_cache()


@app.command
def health(*, json: Json = False) -> int:
    """Report on the engines and circuit breakers of the running processes. It starts no model."""
    from hotseat.cli.health import show_health

    return show_health(as_json=json)


@app.command
def bench(
    *,
    model: ModelName = None,
    config: ConfigPath = None,
    tokens: Count = 1500,
    repeat: Count = 1,
    json: Json = False,
) -> None:
    """Time Hotseat beside the same engine at its stock settings. It takes minutes on a CPU.

    Args:
        tokens: The length of the document.
        repeat: How many times to measure. Each row shows the run with the median ratio.
    """
    from hotseat.cli.bench import run_bench

    run_bench(model, config, tokens, repeat, json=json)


def main() -> int:
    terminal.prepare()
    try:
        return int(app(exit_on_error=False, print_error=False) or 0)
    except UnusedCliTokensError as error:
        extra = " ".join(error.unused_tokens or ())
        terminal.report_error(
            f"unexpected `{extra}`: quote a prompt, and give each file its own -f"
        )
        return 2
    except CycloptsError as error:
        terminal.report_error(error)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has left, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (HotseatError, OSError) as error:
        terminal.report_error(error)
        return 2 if isinstance(error, InputError) else 1
