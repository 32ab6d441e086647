"""The flags and arguments that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hotseat.core.errors import InputError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Command = TypeVar("Command", bound=Callable[..., Any])


class WholeNumber(click.IntRange):
    """An integer range that error messages call a "whole number"."""

    name = "whole number"


class _Name(click.ParamType[str]):
    """A string value that may not be one of the command's flags.

    If a flag's value is forgotten, click would otherwise take the next flag as that value.
    """

    name = "name"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        others = ctx.command.get_params(ctx) if ctx and value.startswith("-") else ()
        if any(value in other.opts for other in others):
            self.fail(f"it needs a value, and {value} is the next flag.", param, ctx)
        return value


COUNT, NAME = WholeNumber(min=1), _Name()
PATH = click.Path(readable=False, path_type=Path)  # unchecked, but a shell completes it


def complete_agent(context: click.Context, _: click.Parameter, beginning: str) -> list[str]:
    from hotseat.cli import completion

    return completion.agents(context, beginning)


def complete_session(
    context: click.Context, _: click.Parameter, beginning: str
) -> "list[CompletionItem[str]]":
    from hotseat.cli import completion

    return completion.sessions(context, beginning)


def session(help: str = "A session to continue, or to create.") -> Callable[[Command], Command]:
    return click.option(
        "--session", type=NAME, metavar="ID", shell_complete=complete_session, help=help
    )


def _single_prompt(_: click.Context, __: click.Parameter, words: tuple[str, ...]) -> str:
    if extra := " ".join(words[1:]):
        raise InputError(f"unexpected `{extra}`: quote a prompt, and give each file its own -f")
    return "".join(words)


prompt = click.argument("prompt", nargs=-1, metavar="[PROMPT]", callback=_single_prompt)
agent = click.option(
    "-a",
    "--agent",
    type=NAME,
    shell_complete=complete_agent,
    help="An agent or team of the configuration.",
)
files = click.option(
    "-f",
    "--file",
    "files",
    type=PATH,
    multiple=True,
    help="A document, text file, image or folder to attach. May be repeated.",
)
model = click.option(
    "-m",
    "--model",
    type=NAME,
    metavar="MODEL",
    help="The model for all agents: a name from the configuration, an alias, "
    "hf:OWNER/REPO[:QUANT], ollama:NAME, a GGUF file or a safetensors folder.",
)
config = click.option("--config", type=PATH, help="A configuration other than ./hotseat.toml.")
latest = click.option(
    "-c", "--continue", "latest", is_flag=True, help="Continue this project's latest session."
)
schema = click.option("--schema", type=PATH, help="A JSON schema that the answer must fit.")
detach = click.option(
    "--detach",
    is_flag=True,
    help="Print the session's id at once, and go on after the terminal closes.",
)
stats = click.option(
    "--stats", is_flag=True, help="End with a table of what each agent read and reused."
)
json = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
