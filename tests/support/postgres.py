"""A real PostgreSQL server, for as long as the tests run."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa


@dataclass
class Server:
    url: str
    start: Callable
    stop: Callable


@contextmanager
def serving():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := debian[-1] if debian else shutil.which("initdb")):
        pytest.skip("install PostgreSQL to test that store")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=tester", "--auth=trust", "--encoding=UTF8", "--no-sync")
        start = partial(
            run, "pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -c fsync=off"
        )
        stop = partial(run, "pg_ctl", "stop", "--mode=immediate")
        start()
        try:
            yield Server(f"postgresql://tester@127.0.0.1:{port}/postgres", start, stop)
        finally:
            stop()


def in_new_schema(url):
    schema = f"s{uuid.uuid4().hex}"
    with psycopg.connect(url) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    return f"{url}?options=-csearch_path%3D{schema}"


@contextmanager
def connected(location):
    """A transaction of the test's own, on a store of either kind."""
    url = location.replace("://", "+psycopg://") if "://" in location else f"sqlite:///{location}"
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        yield connection
