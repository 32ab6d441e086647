"""What a request's `model` may name."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from hotseat.agents.runnable import Runnable
from hotseat.core.errors import NotFoundError
from hotseat.core.model import Model
from hotseat.core.settings import suggest
from hotseat.server.service import Service

_LONGEST_NAME = 200  # as far as one is quoted, and compared for a hint


@dataclass(frozen=True)
class Catalogue:
    """Only what the configuration names is served, so no request can load a file or download."""

    service: Service

    def __iter__(self) -> Iterator[str]:
        own, aliases = self._own(), self.service.config.server.aliases
        plain = (name for name in aliases if not set(name) & set("*?["))
        return iter(dict.fromkeys([*own, *plain]))

    def find(self, name: str) -> Model | Runnable:
        own = self._own()
        if (meant := name if name in own else self._aliased(name)) not in own:
            brief = meant[:_LONGEST_NAME]
            raise NotFoundError(
                f"no model, agent or team `{brief}`: {suggest(brief, self)} "
                "(`aliases`, under [server], can give one of them this name)"
            )
        roster = self.service.roster
        return roster.models[meant] if meant in self._models() else roster[meant]

    def context(self, name: str) -> int | None:
        """An agent's or a team's is the least among its models'."""
        found = self.find(name)
        models = [a.model for a in found._agents()] if isinstance(found, Runnable) else [found]
        return min(model.context or self._configured(model) for model in models) or None

    def _configured(self, unloaded: Model) -> int:
        """A local model's window is planned as it loads. Until then only its bound is known."""
        hosts, entries = self.service.models.hosts, self.service.config.local_models
        bounds = (entry.context for name, entry in entries.items() if hosts.get(name) is unloaded)
        return next(bounds, None) or 0

    def _aliased(self, name: str) -> str:
        aliases = self.service.config.server.aliases
        globbed = (to for glob, to in aliases.items() if fnmatchcase(name, glob))
        return aliases.get(name) or next(globbed, name)

    def _models(self) -> list[str]:
        """Not the built-in default if the agents are all on others: it might be a download."""
        return self.service.config.model_names

    def _own(self) -> list[str]:
        return [*self._models(), *self.service.roster]
