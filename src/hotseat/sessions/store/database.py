"""Connections, migrations, and the threads that use them. It hides whether the database is SQLite
or PostgreSQL."""

import asyncio
import contextvars
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from hotseat.core.errors import ClosedError, InputError, StoreError, StoreOutageError
from hotseat.core.install import pip_install
from hotseat.sessions.store.sqlite_file import PATIENCE, SqliteFile
from hotseat.sessions.store.tables import REVISION, VERSION_TABLE, metadata

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger(__name__)

_OUTAGE_SECONDS = 120
_SCRUB_PATIENCE = 10  # seconds to wait for other connections to finish reading
_OUTAGES = (
    sa.exc.OperationalError,
    sa.exc.InterfaceError,
    sa.exc.InternalError,
    sa.exc.TimeoutError,
)
_MIGRATION_LOCK = 0x686F7473


class Database:
    """One SQLite file or PostgreSQL database. Its methods block, so call them through `run`.

    `now` is the database's own clock, in seconds, so that workers' clocks need not agree.
    """

    def __init__(self, location: Path | str) -> None:
        self._file = SqliteFile(location) if isinstance(location, Path) else None
        if self._file:
            self._engine, self.name = _sqlite(self._file), str(location)
        else:
            self._engine = _postgresql(str(location))
            self.name = str(self._engine.url.set(drivername="postgresql", query={}))
        self.now = sa.literal_column(
            "((julianday('now') - 2440587.5) * 86400.0)"
            if self._file
            else "date_part('epoch', clock_timestamp())",
            sa.Double,
        )
        # SQLite has one writer at a time, and makes the others poll for their turn.
        self._one_writer: AbstractContextManager[Any] = (
            threading.Lock() if self._file else nullcontext()
        )
        self._preparing = threading.Lock()
        self._prepared = False
        self._threads = ThreadPoolExecutor(4, "store")

    def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
        """Run blocking work on one of the database's threads, for the current tenant."""
        try:
            context, bound = contextvars.copy_context(), partial(work, *args, **kwargs)
            return asyncio.wrap_future(self._threads.submit(lambda: context.run(bound)))
        except RuntimeError:
            raise ClosedError("this Store is closed: make a new one") from None

    async def run_with_retries(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Like `run`, but retry through an outage. The work must be safe to repeat."""
        deadline = None
        while True:
            try:
                return await self.run(work, *args, **kwargs)
            except StoreOutageError as error:
                if deadline is None:
                    log.warning("%s; trying again for %d s", error, _OUTAGE_SECONDS)
                    deadline = time.monotonic() + _OUTAGE_SECONDS
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.5)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._translated("read"), self._connection() as connection:
            if self._file:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self, *, alone: sa.Table | None = None) -> Iterator[sa.Connection]:
        """A transaction, in which no other writes to the table that it has `alone`."""
        with (
            self._translated("write to"),
            self._connection() as connection,
            self._transaction(connection),
        ):
            if alone is not None and not self._file:
                connection.exec_driver_sql(f"LOCK TABLE {alone.name} IN SHARE ROW EXCLUSIVE MODE")
            yield connection

    def insert_unless_there(self, table: sa.Table) -> sa.Insert:
        if self._file:
            from sqlalchemy.dialects import sqlite

            return sqlite.insert(table).on_conflict_do_nothing()
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table).on_conflict_do_nothing()

    def prepare(self) -> None:
        """Create or migrate the schema. A store that is damaged or newer is refused untouched."""
        with self._preparing, self._translated("open"):
            if self._prepared:
                return
            if self._file:
                self._file.prepare()
            with self._engine.connect() as connection:
                if _revision(connection) != REVISION:
                    connection.rollback()
                    self._migrate(connection)
                else:
                    self._check_tables(connection)
                if self._file:
                    _use_write_ahead_log(connection)
                    _revision(connection)  # the first read makes the log
                    self._file.watch()
            self._prepared = True

    def hold_files(self) -> list[Path]:
        """All of SQLite's files, which exist from now until the store is closed, so that a sandbox
        can make them read-only. SQLite takes an empty journal for none."""
        with self.reading() as connection:
            _revision(connection)
        assert self._file
        files = [self._file.beside(suffix) for suffix in ("", "-wal", "-shm", "-journal")]
        files[-1].touch(mode=0o600)
        return [self._file.path, *files]

    def scrub(self, deleted: str = "session") -> None:
        """Leave no copy of what was deleted in SQLite's files, or raise.

        `secure_delete` is not enough: it misses the copies that rows left when they moved between
        pages. So the file is rebuilt, which also gives the room back.
        """
        if not self._file:
            return
        try:
            with self._translated("write to"), self._connection() as connection:
                self._empty_log(connection)
                try:
                    with self._one_writer:
                        connection.exec_driver_sql("VACUUM")
                finally:
                    self._empty_log(connection)
        except StoreError as error:
            raise StoreError(
                f"the {deleted} is deleted, but some of its text may still be in the store's "
                f"files: {error}. Deleting any {deleted} after that removes it"
            ) from error

    def finish_work(self) -> None:
        """Wait for the work that has been given to `run`, and refuse any more."""
        self._threads.shutdown()

    def close(self) -> None:
        with self._file.closing() if self._file else nullcontext():
            self._engine.dispose()
        self._prepared = False

    def _connection(self) -> sa.Connection:
        self.prepare()
        if self._file:
            self._file.check()
        return self._engine.connect()

    def _empty_log(self, connection: sa.Connection) -> None:
        """A checkpoint keeps writers out while it waits for readers, so each try is short."""
        deadline = time.monotonic() + _SCRUB_PATIENCE
        connection.exec_driver_sql("PRAGMA busy_timeout = 100")
        try:
            while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy:
                if time.monotonic() > deadline:
                    raise StoreError(
                        f"another connection has been using {self.name} for {_SCRUB_PATIENCE} s. "
                        "Let it finish"
                    )
                time.sleep(0.1)
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {PATIENCE * 1000}")

    @contextmanager
    def _transaction(self, connection: sa.Connection) -> Iterator[None]:
        with self._one_writer, connection.begin():
            if self._file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield

    def _migrate(self, connection: sa.Connection) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.script import ScriptDirectory

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "hotseat.sessions.store:migrations")
        known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        with self._one_migration(connection), self._transaction(connection):
            if (found := _revision(connection)) not in (None, *known):
                raise StoreError(
                    f"the store {self.name} has format {found}, from a newer Hotseat, and this one "
                    f"knows formats up to {REVISION}: upgrade Hotseat. Nothing has been changed"
                )
            if not found:
                self._check_unused(connection)
            with _ONE_MIGRATION:
                command.upgrade(config, "head")
            self._check_tables(connection)

    def _check_unused(self, connection: sa.Connection) -> None:
        """Refuse to take a store that has lost its format's number for a new one."""
        tables = sa.inspect(connection).get_table_names()
        if {VERSION_TABLE, *metadata.tables}.intersection(tables):
            raise self._damaged(f"the row of {VERSION_TABLE} that gives its format is missing")
        # SQLite counts the changes to a file's schema.
        if self._file and not tables and connection.scalar(sa.text("PRAGMA schema_version")):
            raise self._damaged("all of its tables are missing")

    def _check_tables(self, connection: sa.Connection) -> None:
        if missing := metadata.tables.keys() - sa.inspect(connection).get_table_names():
            raise self._damaged(f"tables are missing: {', '.join(sorted(missing))}")

    def _damaged(self, cause: str) -> StoreError:
        if self._file:
            return self._file.damaged(cause)
        return StoreError(
            f"the store {self.name} is damaged: {cause}. Restore a backup, or name another database"
        )

    @contextmanager
    def _one_migration(self, connection: sa.Connection) -> Iterator[None]:
        """In PostgreSQL, a transaction that had waited for the lock might miss the new tables."""
        if self._file:
            yield
            return
        try:
            connection.execute(sa.select(sa.func.pg_advisory_lock(_MIGRATION_LOCK)))
            connection.commit()
            yield
        finally:
            connection.invalidate()  # which lets go of the lock

    @contextmanager
    def _translated(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
            # SQLAlchemy's own text would quote the statement, and with it the conversation.
            original = error.orig if isinstance(error, DBAPIError) and error.orig else error
            cause = str(original).partition("\n")[0]
            if self._file and (remedy := self._file.remedy(original)):
                cause = f"{cause}. {remedy}"
            kind = (
                StoreOutageError if isinstance(error, _OUTAGES) and not self._file else StoreError
            )
            raise kind(f"cannot {verb} the store {self.name}: {cause}") from error


_ONE_MIGRATION = threading.Lock()  # Alembic keeps the one under way in a global


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.scalar(
        sa.select(sa.column("version_num")).select_from(sa.table(VERSION_TABLE))
    )


def _use_write_ahead_log(connection: sa.Connection) -> None:
    """SQLite does not wait its turn for this statement, if several processes start at once."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            return
        except DBAPIError as error:
            if "locked" not in str(error.orig) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _sqlite(file: SqliteFile) -> sa.Engine:
    return sa.create_engine(
        "sqlite://", creator=file.connect, poolclass=sa.QueuePool, hide_parameters=True
    )


def _postgresql(url: str) -> sa.Engine:
    try:
        address = sa.make_url(url)
        options = {"connect_timeout": 10, "client_encoding": "utf8"}
        engine = sa.create_engine(
            address,
            connect_args={key: value for key, value in options.items() if key not in address.query},
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError:
        remedy = pip_install("hotseat[postgres]")
        raise InputError(f"a PostgreSQL store needs the extra: {remedy}") from None
    except (ArgumentError, ValueError):
        raise InputError("the store's URL should be postgresql://USER@HOST:PORT/DATABASE") from None

    @sa.event.listens_for(engine, "connect")
    def limit_transactions(connection: Any, _: object) -> None:
        """A worker that freezes in the middle of a write must not keep its session locked."""
        connection.execute("SET idle_in_transaction_session_timeout = '15s'")
        connection.commit()

    return engine
