"""Shows how full each agent's context window is."""

from hotseat.agents.runnable import Runnable
from hotseat.cli.ui.terminal import note
from hotseat.core.events import Event, Manifest, ModelFinished, ModelStarted, Usage
from hotseat.sessions.entries import ModelReply
from hotseat.sessions.session import Session


class WindowUsage:
    """Collects the size of each agent's latest request and reply from the events."""

    def __init__(self) -> None:
        self._requests: dict[str, Manifest] = {}
        self._replies: dict[str, int] = {}

    def record(self, event: Event) -> None:
        if isinstance(event, ModelStarted) and event.manifest:
            self._requests[event.agent or ""] = event.manifest
            self._replies[event.agent or ""] = 0
        elif isinstance(event, ModelFinished):
            self._replies[event.agent or ""] = event.usage.output_tokens

    async def show(self, runnable: Runnable, session: Session) -> None:
        """Print the sizes. Until this command has run a turn, they come from the log."""
        for agent, request in self._requests.items():
            size = _describe(request.tokens + self._replies[agent], request.context)
            note(f"{agent}: {'' if request.exact else 'about '}{size}", "none")
            parts = request.fragments | {"last reply": self._replies[agent]}
            note("  " + ", ".join(f"{part} {tokens:,}" for part, tokens in parts.items()))
        if not self._requests:
            entries = (record.entry for record in reversed(session._log.records))
            last = next((one.usage for one in entries if isinstance(one, ModelReply)), Usage())
            context = min(agent.model.context for agent in runnable._agents())
            note(
                f"{runnable.name}: {_describe(last.input_tokens + last.output_tokens, context)}",
                "none",
            )


def _describe(tokens: int, context: int) -> str:
    """`context` is 0 for a model that only a server or a cluster has loaded."""
    if not context:
        return f"{tokens:,} tokens, in a window whose size the next answer will tell"
    return f"{tokens:,} of {context:,} tokens ({tokens / context:.0%})"
