"""The mode that a [teams] entry stands for."""

import logging
from collections.abc import Callable

from hotseat.app.team_config import TeamConfig
from hotseat.app.toolshed import Toolshed
from hotseat.core.errors import InputError
from hotseat.teams.mode import Mode
from hotseat.teams.modes.debate import Debate
from hotseat.teams.modes.ensemble import Ensemble
from hotseat.teams.modes.hierarchical import Hierarchical
from hotseat.teams.modes.moderated import Moderated
from hotseat.teams.modes.parallel import Parallel
from hotseat.teams.modes.ralph import Ralph
from hotseat.teams.modes.round_robin import RoundRobin
from hotseat.teams.modes.task_pool import TaskPool
from hotseat.teams.tasks import Task

log = logging.getLogger(__name__)

# Each with what it calls the bound that `rounds` sets.
_MODES: dict[str, tuple[Callable[..., Mode], str | None]] = {
    "parallel": (Parallel, "rounds"),
    "round_robin": (RoundRobin, "rounds"),
    "moderated": (Moderated, "rounds"),
    "hierarchical": (Hierarchical, None),
    "debate": (Debate, "max_rounds"),
    "ralph": (Ralph, "max_iterations"),
    "task_pool": (TaskPool, "max_attempts"),
    "ensemble": (Ensemble, None),
}


def mode_of(team: TeamConfig, shed: Toolshed) -> Mode:
    make, bound = (shed.modes[team.mode], "rounds") if team.own_mode else _MODES[team.mode]
    options = team.mode_options
    if team.tasks:
        options["tasks"] = [Task(**dict(task)) for task in team.tasks]
    if team.protected:
        options["protected"] = [*map(shed.in_workspace, team.protected)]
    if team.rounds and bound:
        options[bound] = team.rounds
    elif team.rounds:
        log.warning("the mode %s has no rounds, so `rounds` is ignored", team.mode)
    try:
        return make(**options)
    except TypeError as error:
        raise InputError(f"cannot make the mode {team.mode}: {error}") from error
