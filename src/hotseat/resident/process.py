"""The resident process: `python -m hotseat.resident.process HOME SOCKET DESCRIPTOR`.

It holds only models and their KV. `launcher` starts it with a socket that is already listening,
and it ends once it has neither a model nor a command. `core.residents` is how other processes see
it and make it leave.
"""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from hotseat.core.home import Home
from hotseat.core.residents import RELEASE_SIGNAL, ResidentModel, post_status
from hotseat.core.status_files import StatusFile
from hotseat.core.tasks import first_of, spawn
from hotseat.resident.launcher import usage_marker
from hotseat.resident.link import Attach, Link, Staying, is_trusted
from hotseat.resident.shared_model import SharedModel, WarningRelay
from hotseat.resident.spec import ModelSpec

_TICK_SECONDS = 1
_ATTACH_SECONDS = 30  # a command that started it early may turn out to need no model


class Resident:
    """Accepts commands, gives each the model that it asks for, and unloads those left unused."""

    def __init__(self, home: Home, path: Path, listener: socket.socket) -> None:
        self._home = home
        self._path = path
        self._inode = _inode(path)
        self._listener = listener
        self._models: list[SharedModel] = []  # including those that are being unloaded
        self._commands: set[asyncio.Task[None]] = set()
        self._unloads: dict[SharedModel, asyncio.Task[None]] = {}
        self._changed = asyncio.Event()
        self._was_used = False
        self._status_file = StatusFile(home)
        self._statuses: dict[SharedModel, ResidentModel] = {}
        self._publishing = asyncio.Lock()

    async def run(self) -> None:
        """Serve until there is nothing to keep, or until SIGTERM. The KV is saved either way."""
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        loop.add_signal_handler(signal.SIGTERM, stop.set)
        loop.add_signal_handler(signal.SIGINT, stop.set)
        loop.add_signal_handler(RELEASE_SIGNAL, self._release_unused)
        logging.getLogger("hotseat").addHandler(WarningRelay())
        post_status(self._status_file, [])
        try:
            await first_of(self._accept(), self._watch(), stop.wait())
        finally:
            await self._shut_down()

    async def _accept(self) -> None:
        self._listener.setblocking(False)
        while True:
            connection, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            if is_trusted(connection):
                spawn(self._commands, self._serve_command(connection)).add_done_callback(self._wake)
            else:
                connection.close()

    async def _serve_command(self, connection: socket.socket) -> None:
        """Serve one command. It waits for the link to close, so it outlasts the saving of KV."""
        with closing(link := await Link.open(connection)), suppress(TimeoutError):
            if not isinstance(
                attach := await asyncio.wait_for(link.receive(), _ATTACH_SECONDS), Attach
            ):
                return
            self._note_use()
            await (model := self._model_for(attach.spec)).serve(link, attach)
            if model.links or model.is_worth_keeping:
                await self._publish()
                link.send(Staying())
            else:
                await asyncio.shield(self._unload(model))

    def _model_for(self, spec: ModelSpec) -> SharedModel:
        for model in self._models:
            usable = model.spec.is_current if model.links else model.is_worth_keeping
            if model.spec.key == spec.key and usable and model not in self._unloads:
                return model
        self._models.append(SharedModel(spec))
        return self._models[-1]

    async def _watch(self) -> None:
        """Unload each unused model when it is due, and return once nothing is left."""
        while True:
            await first_of(self._changed.wait(), seconds=_TICK_SECONDS)
            self._changed.clear()
            if not self._commands and not self._has_socket():
                # The home folder has been deleted, and an orderly end would write to it again.
                # The engine's guard kills the engine, and deletes the stash.
                os._exit(0)
            for model in self._models:
                if not model.links and (time.time() >= model.until or not model.is_worth_keeping):
                    self._unload(model)
            if not (self._commands or self._models):
                return
            await self._publish()

    def _release_unused(self) -> None:
        for model in self._models:
            if not model.links:
                self._unload(model)

    def _unload(self, model: SharedModel) -> asyncio.Task[None]:
        """Start to save a model's KV and free its memory, unless that has been started."""

        async def unload() -> None:
            try:
                await model.lifecycle.close()
            finally:
                self._models.remove(model)
                del self._unloads[model]
                await self._publish()
                self._wake()

        if model not in self._unloads:
            self._unloads[model] = asyncio.create_task(unload())
        return self._unloads[model]

    async def _publish(self) -> None:
        """Post the models' status. One that is being unloaded is listed until it has gone."""
        async with self._publishing:
            statuses = {}
            for model in list(self._models):
                leaving = self._statuses.get(model) if not model.links else None
                if status := await model.status() or leaving:
                    statuses[model] = status
            is_outdated = statuses != self._statuses or self._status_file.is_missing
            if is_outdated and self._path.parent.exists():  # or it would make the home folder again
                post_status(self._status_file, [*statuses.values()])
            self._statuses = statuses

    async def _shut_down(self) -> None:
        if self._has_socket():  # before it closes, since no command replaces one that listens
            self._path.unlink(missing_ok=True)
        self._listener.close()
        for command in self._commands:
            command.cancel()
        if self._commands:
            await asyncio.wait(self._commands)
        await self._publish()  # so that the next resident waits for this one's memory
        await asyncio.gather(*map(self._unload, list(self._models)))
        self._status_file.post(None)
        if not self._was_used:
            usage_marker(self._home).unlink(missing_ok=True)

    def _note_use(self) -> None:
        self._was_used = True
        with suppress(OSError):
            usage_marker(self._home).touch()

    def _has_socket(self) -> bool:
        return self._inode is not None and _inode(self._path) == self._inode

    def _wake(self, *_: object) -> None:
        self._changed.set()


def _inode(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino
    return None


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(process)d %(levelname)s %(message)s")
    gc.freeze()  # what has been imported is never garbage, and looking at it delays the exit
    _home, _path, _descriptor = sys.argv[1:]
    _listener = socket.socket(fileno=int(_descriptor))
    _listener.set_inheritable(False)
    asyncio.run(Resident(Home(Path(_home)), Path(_path), _listener).run())
