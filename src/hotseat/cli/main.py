"""The entry point of the `hotseat` command.

Each subcommand imports its implementation only when it runs, so that --help is instant.
"""

import os
import sys

import click

from hotseat.cli import agent_commands, mcp_commands, model_commands, session_commands
from hotseat.core.errors import HotseatError, InputError

_COMPLETE = "_HOTSEAT_COMPLETE"  # the variable with which a shell asks for completions


@click.command
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> int:
    """Print the script that makes a shell complete at Tab.

    For bash, add `eval "$(hotseat completion bash)"` to ~/.bashrc.
    """
    return _complete(f"{shell}_source")


@click.group(
    commands=[
        *agent_commands.ALL,
        *model_commands.ALL,
        session_commands.sessions,
        mcp_commands.mcp,
        completion,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    invoke_without_command=True,
)
@click.version_option(package_name="hotseat", message="%(version)s")
@click.pass_context
def hotseat(context: click.Context) -> None:
    """Teams of agents on one local llama.cpp model, with each prompt read once."""
    if context.invoked_subcommand:
        from hotseat.cli.ui import terminal

        terminal.prepare()
    else:
        click.echo(context.get_help())


def main() -> int:
    """Run the command line, and return its exit code.

    This replaces click's own `main`, which has other exit codes and does not strip control
    characters from errors.
    """
    if instruction := os.environ.get(_COMPLETE):
        return _complete(instruction)
    words = [*sys.argv[2:], "--help"] if sys.argv[1:2] == ["help"] else sys.argv[1:]
    try:
        with hotseat.make_context("hotseat", words) as context:
            return int(hotseat.invoke(context) or 0)
    except click.exceptions.Exit as shown:  # the help, or the version
        return shown.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "hotseat"
        return _fail(f"{error.format_message()} See `{command} --help`.", 2)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has left, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (HotseatError, OSError) as error:
        return _fail(str(error), 2 if isinstance(error, InputError) else 1)


def _complete(instruction: str) -> int:
    from click.shell_completion import shell_complete

    from hotseat.cli import completion as _  # noqa: F401  (it registers a class for each shell)

    return shell_complete(hotseat, {}, "hotseat", _COMPLETE, instruction)


def _fail(message: str, code: int) -> int:
    from hotseat.cli.ui.terminal import report_error

    report_error(message)
    return code
