"""Runs each workload on Hotseat and on the stock engine, both freshly started."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from hotseat.agents.agent import Agent
from hotseat.agents.result import Result
from hotseat.agents.runnable import Runnable
from hotseat.bench.stock import StockEngine, run_stock_engine
from hotseat.bench.workload import (
    FOLLOW_UP,
    MORE_ROLES,
    ROLES,
    ROUNDS,
    TASK,
    Measurement,
    agreement,
    fixed_reply,
)
from hotseat.core.home import Home
from hotseat.core.messages import Message
from hotseat.core.model import ignore_progress
from hotseat.engine.launch import Launch, Offload
from hotseat.host.host import ModelHost
from hotseat.host.memory.launch_plan import LaunchPlan
from hotseat.host.memory.system import system_memory
from hotseat.host.model_files import ModelFiles
from hotseat.host.settings import HostSettings
from hotseat.prompt.attachments import Attachment
from hotseat.sessions.session import Session
from hotseat.teams.modes.round_robin import RoundRobin
from hotseat.teams.team import Team
from hotseat.weights.header import Header
from hotseat.weights.library import Library

# By default the engine allocates a model's whole trained context, which may not fit. The workloads
# need less.
_STOCK_CONTEXT = 16_384
_RESIDENT_TURNS = 12
_NAME, _ROLE = next(iter(ROLES.items()))


@dataclass(frozen=True)
class Row:
    """One workload's measurements on the stock engine and on Hotseat."""

    work: str
    stock: Measurement
    hotseat: Measurement

    @property
    def speedup(self) -> float:
        return self.stock.seconds / self.hotseat.seconds


async def compare(
    settings: HostSettings, header: Header, home: Home, document_tokens: int
) -> AsyncIterator[Row]:
    """Run every workload, and yield each row as it is measured."""
    async with Bench.open(settings, header, home, document_tokens) as bench:
        yield await bench.parallel()
        yield await bench.hand_ordered()
        async with bench.stock() as engine:
            theirs = await engine.round_robin()
        yield Row("6 agents, 3 rounds, private", theirs, await bench.team(32, "private"))
        yield Row("The same, shared transcript", theirs, await bench.team(32, "shared"))
        yield await bench.attached_earlier()
        yield await bench.restart()
        yield await bench.resident()


@dataclass(frozen=True)
class Bench:
    """The benchmark's fixture: a model, a document, and the means to start either side.

    It has a home folder of its own, so the user's cache is neither read nor written.
    """

    options: dict[str, Any]
    launch: Launch
    log: Path
    document: Attachment

    @classmethod
    @asynccontextmanager
    async def open(
        cls, settings: HostSettings, header: Header, home: Home, document_tokens: int
    ) -> AsyncIterator[Self]:
        with tempfile.TemporaryDirectory(dir=home.folder("bench")) as scratch:
            options: dict[str, Any] = {**dict(settings), "source": header.files[0], "home": scratch}
            async with ModelHost(**options) as host:
                document = await agreement(host, document_tokens)
            context = min(header.get("context_length", _STOCK_CONTEXT), _STOCK_CONTEXT)
            offload = await _stock_offload(header, settings.binary, context, Home(Path(scratch)))
            launch = Launch(header.files[0], context, None, settings.binary, offload=offload)
            yield cls(options, launch, home.folder("logs") / "stock-engine.log", document)

    def stock(self) -> AbstractAsyncContextManager[StockEngine]:
        """Start a fresh stock engine."""
        return run_stock_engine(self.launch, self.log, self.document)

    def cold_host(self, **changes: Any) -> ModelHost:
        """A new host with an empty disk cache. `changes` override its settings."""
        shutil.rmtree(Path(self.options["home"], "kv"), ignore_errors=True)
        return ModelHost(**self.options | changes)

    async def team(
        self,
        tokens: int,
        transcript: Literal["private", "shared"] | None,
        roles: Mapping[str, str] = ROLES,
    ) -> Measurement:
        """Time the team: a round robin with that `transcript`, or in parallel without one."""
        async with self.cold_host() as host:
            agents = [_agent(name, host, tokens) for name in roles]
            mode = RoundRobin(ROUNDS) if transcript else None
            team = Team("bench", agents, mode=mode, transcript=transcript or "private")
            return (await self._timed(team, Session()))[1]

    async def parallel(self) -> Row:
        """Time twelve reviewers who are all asked at once."""
        ours = await self.team(16, None, roles := ROLES | MORE_ROLES)
        async with self.stock() as engine:
            return Row("12 reviewers in parallel", await engine.parallel(roles), ours)

    async def hand_ordered(self) -> Row:
        """Time six reviewers against the best order in which a prompt can be written by hand."""
        ours = await self.team(16, None)
        async with self.stock() as engine:
            return Row("6 reviewers, stock hand-ordered", await engine.hand_ordered(), ours)

    async def attached_earlier(self) -> Row:
        """Measure the time to the first token about a document that has been read ahead."""
        async with self.cold_host() as host:
            await (agent := _agent(_NAME, host, 32)).warm(attachments=[self.document])
            result, whole = await self._timed(agent, Session())
        return await self._first_tokens("First token, attached earlier", result, whole)

    async def restart(self) -> Row:
        """Measure the time to the first token of a follow-up, after the engine has restarted."""
        session = Session()
        async with self.cold_host() as host:
            await self._timed(_agent(_NAME, host, 32), session)
        async with ModelHost(**self.options) as host:
            result, whole = await self._timed(_agent(_NAME, host, 32), session)
        return await self._first_tokens("First token after a restart", result, whole)

    async def _first_tokens(self, work: str, result: Result, whole: Measurement) -> Row:
        """Compare a run's time to its first token with the stock engine's, on the same history."""
        ours = result.model_calls[0].time_to_first_token or whole.seconds
        async with self.stock() as engine:
            theirs = await engine.ask(_ROLE, result.session.messages[:-1], 32)
        return Row(
            work,
            Measurement(theirs.first_token, theirs.measure.evaluated_tokens),
            Measurement(ours, whole.evaluated_tokens),
        )

    async def resident(self) -> Row:
        """Time one agent's follow-ups, whose KV stays in its slot.

        The two sides alternate, so that a change in the machine's speed affects both.
        """
        async with self.cold_host() as host, self.stock() as engine:
            agent, session, history = _agent(_NAME, host, 32), Session(), [engine.task]
            ours, theirs = [], []
            for _ in range(1 + _RESIDENT_TURNS):
                ours.append((await self._timed(agent, session))[1])
                reply = await engine.ask(_ROLE, history, 32)
                theirs.append(reply.measure)
                history += [reply.message, Message("user", FOLLOW_UP)]
        zero = Measurement(0, 0)
        return Row("One agent, resident", sum(theirs[1:], zero), sum(ours[1:], zero))

    async def _timed(self, runnable: Runnable, session: Session) -> tuple[Result, Measurement]:
        prompt, attachments = (FOLLOW_UP, []) if session.turn_count else (TASK, [self.document])
        started = time.perf_counter()
        result = await runnable.run(prompt, attachments=attachments, session=session)
        if result.error:
            raise result.error
        return result, Measurement(time.perf_counter() - started, result.usage.evaluated_tokens)


def _agent(name: str, host: ModelHost, tokens: int) -> Agent:
    return Agent(name, host, instructions=(ROLES | MORE_ROLES)[name], **dict(fixed_reply(tokens)))


async def _stock_offload(
    header: Header, binary: str | None, context: int, home: Home
) -> Offload | None:
    """The layers that fit on the GPU.

    A stock llama-server works this out itself, but the embedded engine must be given it.
    """
    settings = HostSettings(source=header.files[0], binary=binary)
    files = await asyncio.to_thread(ModelFiles.fetch, settings, Library(home), ignore_progress)
    files.require(settings.name, embeds=False)
    launch_plan = await LaunchPlan.create(settings, files, system_memory, home)
    if not launch_plan.gpus:
        return None
    return launch_plan.memory_plan.split(await launch_plan.measure(), 1, context).offload
