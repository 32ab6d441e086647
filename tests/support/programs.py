"""Real client programs. Each is asked to change `note.txt`, in a home folder of its own.

Their telemetry, tracing and update checks are off, so that they call only the given server.
"""

import asyncio
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hotseat import ToolCall
from hotseat.cli.commands.serve import client_settings

TASK = "Write new in note.txt."
PATCH = "*** Begin Patch\n*** Update File: note.txt\n@@\n-old\n+new\n*** End Patch"

AGENTS = f"""
from pathlib import Path
from agents import Agent, Runner, function_tool

@function_tool
def write(text: str) -> str:
    "Write the note."
    Path("note.txt").write_text(text)
    return "Written"

agent = Agent("clerk", instructions="Keep the note.", model="m", tools=[write])
print(Runner.run_sync(agent, {TASK!r}).final_output)
"""
CODEX = """
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = {exporter = "none", metrics_exporter = "none", trace_exporter = "none"}
features = {plugins = false, apps = false}
"""
QUIET = dict.fromkeys(
    [
        "OPENAI_AGENTS_DISABLE_TRACING",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        "DISABLE_TELEMETRY",
        "DISABLE_AUTOUPDATER",
        "DISABLE_ERROR_REPORTING",
        "OPENCODE_DISABLE_AUTOUPDATE",
        "OPENCODE_DISABLE_MODELS_FETCH",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS",
        "OPENCODE_DISABLE_LSP_DOWNLOAD",
        "OPENCODE_DISABLE_SHARE",
        "npm_config_offline",  # opencode installs packages for plugins when it starts
    ],
    "true",
)


@dataclass(frozen=True)
class Program:
    """A shell `command`, and the `edit` that a model must ask it for in a given folder."""

    command: str
    edit: Callable[[Path], ToolCall]

    async def run(self, served, folder, context):
        """Run it in `folder`, after the lines that `hotseat serve` prints. Returns its output."""
        (home := folder / "home" / ".codex").mkdir(parents=True)
        (home / "config.toml").write_text(CODEX)
        (work := folder / "work").mkdir()
        (work / "note.txt").write_text("old\n")
        environment = QUIET | {
            "PATH": os.environ["PATH"],
            "HOME": str(home.parent),
            "PYTHON": sys.executable,
            "AGENTS": AGENTS,
            "OPENCODE_CONFIG_CONTENT": json.dumps(opencode_settings(served.url, context)),
            "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(context),
        }
        script = client_settings(served.url, served.key, "m", context) + self.command
        child = await asyncio.create_subprocess_exec(
            *("sh", "-ec", script),
            cwd=work,
            env=environment,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        printed = (await child.communicate())[0].decode()
        assert child.returncode == 0, printed
        return printed


def opencode_settings(url, context):
    def provider(package):
        options = {"baseURL": f"{url}/v1", "apiKey": "{env:OPENAI_API_KEY}"}
        models = {"m": {"limit": {"context": context, "output": 4096}}}
        return {"npm": package, "options": options, "models": models}

    both = {"hotseat": "@ai-sdk/openai-compatible", "responses": "@ai-sdk/openai"}
    return {"provider": {name: provider(package) for name, package in both.items()}}


def _opencode(provider):
    return Program(
        f"opencode run --title Note -m {provider}/m '{TASK}'",
        lambda work: ToolCall("write", {"filePath": f"{work}/note.txt", "content": "new\n"}),
    )


_CODEX = f"exec --skip-git-repo-check --sandbox workspace-write '{TASK}'"
PROGRAMS = {
    "openai-agents": Program(
        '"$PYTHON" -c "$AGENTS"', lambda _: ToolCall("write", {"text": "new\n"})
    ),
    "codex": Program(
        f"codex {_CODEX}",
        lambda _: ToolCall("exec_command", {"cmd": f"apply_patch <<'END'\n{PATCH}\nEND"}),
    ),
    # Under a name that it knows, Codex sends a custom tool and a tool search.
    "codex-gpt": Program(
        f"codex -m gpt-5.5 {_CODEX}", lambda _: ToolCall("apply_patch", {"input": PATCH})
    ),
    "opencode": _opencode("hotseat"),
    "opencode-responses": _opencode("responses"),
    "claude": Program(
        f"claude -p '{TASK}' --permission-mode acceptEdits",
        lambda _: ToolCall("Bash", {"command": "echo new > note.txt"}),
    ),
}
ALIASES = '[server]\naliases = {"gpt-*" = "m", "claude-*" = "m"}\n'
