"""`Tuner`, which measures a model's settings on this machine and stores the fastest."""

import asyncio
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from hotseat.core.errors import BusyError, InputError
from hotseat.core.home import Home
from hotseat.core.model import OnProgress, ignore_progress
from hotseat.core.residents import release_unused
from hotseat.core.status_files import read_status_files
from hotseat.engine.devices import Gpu
from hotseat.engine.launch import Launch
from hotseat.host.memory.launch_plan import LaunchPlan, usable_gpus
from hotseat.host.memory.system import MemoryMonitor, system_memory
from hotseat.host.model_files import ModelFiles
from hotseat.host.settings import HostSettings
from hotseat.host.tuning import workload
from hotseat.host.tuning.results import TunedSettings, Tuning, TuningFile
from hotseat.host.tuning.search import Measure, OnTrial, Search
from hotseat.weights.hub import Downloader
from hotseat.weights.library import Library
from hotseat.weights.sources import DEFAULT_SOURCE

log = logging.getLogger(__name__)


class Tuner:
    """Finds the fastest settings for a local model, which every later load then uses.

    It takes the arguments of `ModelHost`. A setting that is given here is left as it is.
    """

    def __init__(
        self,
        source: str | Path = DEFAULT_SOURCE,
        *,
        home: str | Path | None = None,
        downloader: Downloader | None = None,
        memory_monitor: MemoryMonitor = system_memory,
        on_progress: OnProgress = ignore_progress,
        **options: object,
    ) -> None:
        self._settings = HostSettings().changed({"source": source, **options})
        self._home = Home.find(home)
        self._library = Library(self._home, downloader)
        self._monitor = memory_monitor
        self._on_progress = on_progress

    async def run(self, seconds: float = 600, on_trial: OnTrial = lambda _: None) -> Tuning:
        """Measure for at most `seconds`, and return the stored settings with this run's trials.

        `on_trial` is given each trial as `undecided` before each pair of runs, and then with its
        outcome. That is stored at once, so a cancel loses only the trial under way.
        """
        if not 0 < seconds < math.inf:
            raise InputError(f"`seconds` must be a number above 0, not {seconds}")
        measure = partial(workload.measure, log=self._home.folder("logs") / "tune-engine.log")
        await asyncio.to_thread(release_unused, self._home)
        with self._alone():
            return await (await self._search(measure)).run(seconds, on_trial)

    async def stored(self) -> Tuning | None:
        """What is stored for this model, engine and machine, with each value's latest trial."""
        _, _, file = await self._find()
        return await asyncio.to_thread(file.read)

    async def forget(self) -> Tuning | None:
        """Delete what is stored, and return it. The next load has the defaults."""
        _, _, file = await self._find()
        stored = await asyncio.to_thread(file.read)
        await asyncio.to_thread(file.delete)
        return stored

    async def _find(self) -> tuple[ModelFiles, list[Gpu], TuningFile]:
        settings = self._settings
        files = await asyncio.to_thread(
            ModelFiles.fetch, settings, self._library, self._on_progress
        )
        files.require(settings.name, embeds=False)
        gpus = await usable_gpus(settings)
        return files, gpus, await asyncio.to_thread(TuningFile, self._home, settings, files, gpus)

    async def _search(self, measure: Measure) -> Search:
        """A search that times its launches with `measure`."""
        files, gpus, file = await self._find()

        def plan(tuned: TunedSettings) -> LaunchPlan:
            return LaunchPlan.on_devices(
                self._settings, files, gpus, tuned, self._monitor, self._home
            )

        default = plan({})
        memory = await default.measure()  # once, so that every candidate is sized alike

        def launch(tuned: TunedSettings) -> Launch:
            planned = plan(tuned)
            return planned.launch(planned.size_within(memory), self._home.folder("bench"))

        return Search(default, launch, measure, file)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Keep out a second tuner, and warn of engines that would spoil the measurements."""
        try:
            lock = FileLock(self._home.folder("bench") / "tune.lock", thread_local=False)
            held = lock.acquire(blocking=False)
        except Timeout:
            raise BusyError("a model is being tuned already: wait for that to end") from None
        with held:
            for pid, status in read_status_files(self._home):
                for engine in status.get("engines", ()):
                    log.warning(
                        "process %s has %s loaded, which can spoil the measurements: stop it first",
                        pid,
                        engine["model"],
                    )
            yield
