"""The commands and their flags. Each imports its work when it is called, so --help is instant."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from hotseat.cli import model_commands, session_commands, terminal
from hotseat.cli.flags import (
    ConfigPath,
    Count,
    Detach,
    Files,
    Json,
    ModelName,
    Name,
    Port,
    SessionId,
    Stats,
)
from hotseat.core.errors import HotseatError, InputError

app = App(
    name="hotseat",
    help="Teams of agents on one local llama.cpp model, with each prompt read once.",
    help_format="plaintext",  # Markdown would import a parser and a syntax highlighter
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
app.command(session_commands.app)
model_commands.add_to(app)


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
    rounds: Count | None = None,
    to: str | None = None,
    in_parts: bool = False,
    detach: Detach = False,
    stats: Stats = False,
    json: Json = False,
) -> int:
    """Give an agent or a team one prompt.

    Args:
        prompt: What to ask. Piped input is attached to it, or stands in for it.
        schema: A JSON schema that the answer must fit.
        rounds: A bound for this run, in place of the team's own.
        to: The one member of the team who is to answer.
        in_parts: Have the team review attachments that are longer than the window, part by part.
    """
    from hotseat.app.project import Choices
    from hotseat.cli.run import new_task, run_task

    task = new_task(prompt, files or [], session, schema)
    task = replace(task, rounds=rounds, to=to, in_parts=in_parts)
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
    from hotseat.app.project import Choices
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
    from hotseat.app.project import Choices
    from hotseat.cli.explain import explain_turn
    from hotseat.cli.run import new_task

    task = new_task(prompt, files or [], session, schema)
    explain_turn(Choices(config, agent, model), task, shadow, stored=bool(session), as_json=json)


@app.command
def serve(
    *,
    host: str | None = None,
    port: Port = None,
    model: ModelName = None,
    config: ConfigPath = None,
) -> None:
    """Serve the models and agents over HTTP, to OpenAI and Anthropic clients and a browser.

    Args:
        host: The address to listen on, in place of 127.0.0.1.
    """
    from hotseat.app.project import Choices
    from hotseat.cli.serve import serve_project

    serve_project(Choices(config, model=model), host, port)


@app.command
def worker(
    *,
    models: Annotated[list[str] | None, Parameter(("--model", "-m"))] = None,
    slots: Count | None = None,
    config: ConfigPath = None,
) -> None:
    """Host models for a cluster, and take its work.

    Args:
        models: A model to host. May be repeated. Without it, all that load on this machine.
        slots: How many runs to take at once for each model, in place of the model's own slots.
    """
    from hotseat.cli.worker import work

    work(config, models or [], slots)


@app.command
def top(*, config: ConfigPath = None) -> None:
    """Watch a running server's slots, RAM and disk, and what each turn reuses."""
    from hotseat.app.project import Choices
    from hotseat.cli.top import show_top

    show_top(Choices(config))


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
