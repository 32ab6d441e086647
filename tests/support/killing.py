"""Kills a real process at a chosen point among its commits."""

import asyncio
import itertools
import os
import signal
import sys
from functools import partial

import alembic.command  # noqa: F401  (imported once here, and not again by every fork)
import docstring_parser  # noqa: F401
import jsonschema  # noqa: F401
import psycopg  # noqa: F401
import sqlalchemy as sa


def in_a_process(work, die_at=None):
    """Whether it was killed. Even points are just before a commit, and odd ones just after."""
    if child := os.fork():
        status = os.waitpid(child, 0)[1]
        assert status in (0, signal.SIGKILL), status
        return bool(status)
    points, commit = itertools.count(), sa.engine.default.DefaultDialect.do_commit

    def pass_point(*_):
        if next(points) == die_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def committing(connection):
        pass_point()
        commit(connection.dialect, connection.connection)
        pass_point()

    sa.event.listen(sa.Engine, "commit", committing)
    try:
        asyncio.run(work())
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def kill_everywhere(work):
    """Run `work(point)` once for each point, killed there, and then again to its end."""
    for point in itertools.count():
        if not in_a_process(partial(work, point), die_at=point):
            return
        assert not in_a_process(partial(work, point))
