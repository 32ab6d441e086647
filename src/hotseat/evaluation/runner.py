"""`evaluate`, which takes an agent or a team through every case."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from hotseat.agents.agent import Agent
from hotseat.agents.run import Listener
from hotseat.agents.runnable import Runnable
from hotseat.core.checksum import checksum
from hotseat.core.errors import HotseatError, InputError
from hotseat.core.home import expanded
from hotseat.core.messages import Json, Message
from hotseat.core.model import ModelInfo, Request
from hotseat.core.settings import suggest
from hotseat.evaluation.case_run import run_case
from hotseat.evaluation.cases import Case, checked_cases, read_cases
from hotseat.evaluation.isolation import has_checks, isolated
from hotseat.evaluation.journal import Journal
from hotseat.evaluation.results import CaseResult, Evaluation
from hotseat.evaluation.scratch import Scratch
from hotseat.teams.mode import TeamMode, check_bound
from hotseat.teams.team import Team

log = logging.getLogger(__name__)


async def evaluate(
    agent: Runnable,
    cases: str | Path | Iterable[Case | Json],
    *,
    repeat: int = 1,
    allow: Iterable[str] = (),
    deps: object = None,
    journal: str | Path | None = None,
    on_result: Callable[[CaseResult], object] | None = None,
    on_event: Listener | None = None,
) -> Evaluation:
    """Run an agent or a team `repeat` times on each case, of a JSONL file or a list, and grade it.

    Each run has a fresh session that is not stored, and a fresh copy of the workspace. A call that
    needs approval, or could act outside that copy, fails its case unless a pattern in `allow`
    matches the tool's name. Every run is given the same `deps`.

    Results are added to the file `journal` as they come. Those that it has already are used again,
    if neither the case nor the agent's definition has changed. `on_result` is called with every
    result. An error that is no fault of an answer, such as a provider's, is raised.
    """
    if not isinstance(agent, Agent | Team):
        raise InputError(f"{agent!r} is not an Agent or a Team")
    if inspect.iscoroutinefunction(on_result):
        raise InputError("`on_result` must be a plain function, since it is not awaited")
    check_bound("repeat", repeat)
    patterns = (allow,) if isinstance(allow, str) else tuple(allow)
    source: Path | None
    if isinstance(cases, str | Path):
        loaded = read_cases(source := expanded(cases))
    else:
        loaded, source = checked_cases(cases), None
    await check_suitable([agent], loaded, patterns)
    return await run_cases(
        agent,
        loaded,
        source=source,
        repeat=repeat,
        allow=patterns,
        journal=None if journal is None else expanded(journal),
        on_result=on_result,
        on_event=on_event,
        deps=deps,
    )


async def run_cases(
    runnable: Runnable,
    cases: Sequence[Case],
    *,
    source: Path | None,
    repeat: int,
    allow: tuple[str, ...],
    journal: Path | None,
    on_result: Callable[[CaseResult], object] | None,
    on_event: Listener | None,
    deps: object = None,
) -> Evaluation:
    """`evaluate`, for cases that have been read, from the file `source` if any, and checked."""
    kept = journal and Journal(journal)
    definition = checksum(repr((_definition(runnable), allow)))
    results: list[CaseResult] = []
    resumed = 0
    # An agent that searched its workspace would find the wanted answers in these.
    with Scratch(hide=filter(None, (source, journal))) as scratch:
        for case, attempt in ((case, n + 1) for case in cases for n in range(repeat)):
            key = checksum(f"{definition} {attempt} {case.model_dump_json()}")
            if result := kept and kept.get(key):
                resumed += 1
            else:
                if len(results) == resumed:
                    await _load_models(runnable)
                isolated_copy = await isolated(runnable, case, scratch, allow)
                result = await run_case(isolated_copy, case, attempt, on_event, deps)
                if kept:
                    await asyncio.to_thread(kept.add, key, result)
            results.append(result)
            if on_result:
                on_result(result)
    return Evaluation(tuple(results), resumed)


async def check_suitable(
    runnables: Sequence[Runnable], cases: Sequence[Case], allow: Sequence[str]
) -> None:
    """Raise `InputError` for a case that one of them cannot run, or a pattern that allows nothing.

    Warn of a wanted call that none of them can make.
    """
    for runnable, case in product(runnables, cases):
        if case.calls is not None and has_checks(runnable):
            raise InputError(
                f"{case.id} has `calls`, and so may execute nothing, but {runnable.name} runs the "
                "checks of its tasks: evaluate one of its members"
            )
        try:
            runnable._parse_input(case.prompt, case.files, in_parts=case.in_parts)
        except InputError as error:
            raise InputError(f"{case.id}: {error}") from None
    wanted = {call.name: case.id for case in reversed(cases) for call in case.calls or ()}
    names = await _tool_names(runnables) if allow or wanted else set()
    for pattern in allow:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise InputError(f"there is no tool `{pattern}` to allow: {suggest(pattern, names)}")
    for name in sorted(wanted.keys() - names):
        hint = suggest(name, names)
        log.warning("%s cannot pass, since there is no tool `%s`: %s", wanted[name], name, hint)


async def _tool_names(runnables: Iterable[Runnable]) -> set[str]:
    """The names of all their agents' tools. This starts their MCP servers."""
    toolsets = [agent.toolset for runnable in runnables for agent in runnable._agents()]
    tools = [tool for toolset in toolsets for tool in toolset.tools]
    for source in dict.fromkeys(source for toolset in toolsets for source in toolset.sources):
        tools += await source.tools()
    return {tool.name for tool in tools}


async def _load_models(runnable: Runnable) -> None:
    """Load the local models, so that the first case's time is not theirs. A run reports a fault."""
    for agent in runnable._agents():
        if ModelInfo.of(agent.model).prefill:
            with suppress(HotseatError):
                await agent.model.count(Request((Message("user", "."),)))


def _definition(runnable: Runnable) -> list[object]:
    """What decides a runnable's answers, as far as it can be seen from outside its code."""
    teams = [part for part in runnable._with_descendants() if isinstance(part, Team)]
    parts: list[object] = [
        (team.name, _mode_definition(team.mode), team._settings, team.members) for team in teams
    ]
    parts += [one.schema for team in teams if (one := team._output_schema)]
    for agent in runnable._agents():
        models = [ModelInfo.of(model).name for model in (agent.model, *agent.fallbacks)]
        tools = [(tool.name, tool.description, tool.parameters) for tool in agent.toolset.tools]
        servers = [source.name for source in agent.toolset.sources]
        parts += [agent.name, agent.instructions, agent.settings, models, tools, servers]
    return parts


def _mode_definition(mode: TeamMode) -> object:
    """A mode as a value. A plain class's `repr` has its address, which the next process changes."""
    return mode if is_dataclass(mode) else (type(mode).__qualname__, vars(mode))
