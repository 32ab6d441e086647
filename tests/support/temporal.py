"""Temporal's development server."""

import shutil
import socket
import subprocess

import pytest


class Temporal:
    """It keeps its state in `folder`, so that it can be killed and started again."""

    def __init__(self, folder):
        self._program = shutil.which("temporal") or pytest.skip("install temporalio-cli")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._port = listener.getsockname()[1]
        self._file = folder / "temporal.db"
        self.address = f"127.0.0.1:{self._port}"

    def start(self):
        command = [self._program, "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        command += ["--port", str(self._port), "--db-filename", self._file]
        command += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=OFF"]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        assert any(self.address.split(":")[1].encode() in line for line in self._process.stdout)
        return self

    def kill(self):
        with self._process:
            self._process.kill()
