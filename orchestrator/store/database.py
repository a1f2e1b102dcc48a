"""Durable transactions. A job is a plain function of a connection, with no effect outside the database."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Dialect, Engine, create_engine, event, exc, make_url
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.sql import ClauseElement

from orchestrator.errors import ConfigError, StoreUnavailable

T = TypeVar("T")
Job = Callable[[Connection], T]


class Duplicate(Exception):
    """A row with that key exists. The job was rolled back."""


class Prepared:
    """A statement on the path of every action, run on the driver's own cursor, so with plain values."""

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement
        self._sql: dict[str, str] = {}

    def __call__(self, db: Connection, values: dict[str, Any]) -> DBAPICursor:
        sql, cursor = self._sql.get(db.dialect.name) or self._compile(db.dialect), db.connection.cursor()
        try:
            cursor.execute(sql, values)
        except db.dialect.loaded_dbapi.Error as error:
            base = db.dialect.loaded_dbapi.Error
            raise exc.DBAPIError.instance(sql, None, error, base, dialect=db.dialect) from None
        return cursor

    def _compile(self, dialect: Dialect) -> str:
        return self._sql.setdefault(dialect.name, str(self._statement.compile(dialect=dialect)))


def _transact(connect: Callable[[], Connection], job: Job[T], *, keep_open: bool = False) -> T:
    try:
        db = connect()
        try:
            with db.begin():
                return job(db)
        finally:
            if not keep_open:
                db.close()
    except exc.IntegrityError as error:
        raise Duplicate from error
    except (exc.DBAPIError, exc.TimeoutError) as error:
        cause = " ".join(str(getattr(error, "orig", error)).split())
        raise StoreUnavailable(f"The store is failing ({cause}). Mend it, then try again.") from error


class Store(ABC):
    engine: Engine
    shared: bool
    """Whether other processes use it too."""

    @abstractmethod
    def write(self, job: Job[T]) -> asyncio.Future[T]:
        """Resolves once the commit is on disk. After StoreUnavailable it may or may not be."""

    @abstractmethod
    async def read(self, job: Job[T]) -> T: ...

    def close(self) -> None:
        self.engine.dispose()


class SqliteStore(Store):
    """Runs on the event loop, since a hand-over to a thread costs about as much as the commit.

    Jobs that arrive in one turn of the loop share one sync, so a slow disk makes for larger groups.
    """

    shared = False

    def __init__(self, url: URL) -> None:
        self.engine = create_engine(
            url, paramstyle="named", hide_parameters=True, connect_args={"timeout": 2}
        )
        event.listen(self.engine, "connect", self._configure)
        self._db: Connection | None = None
        self._waiting: list[tuple[Job[Any], asyncio.Future[Any]]] = []

    @staticmethod
    def _configure(connection: Any, _: object) -> None:
        connection.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA journal_size_limit=33554432;"
            "PRAGMA synchronous=FULL; PRAGMA fullfsync=ON"
        )

    def _connection(self) -> Connection:
        self._db = self._db or self.engine.connect()
        return self._db

    def _run(self, job: Job[T]) -> T:
        return _transact(self._connection, job, keep_open=True)

    def write(self, job: Job[T]) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._flush)
        future: asyncio.Future[T] = loop.create_future()
        self._waiting.append((job, future))
        return future

    def _flush(self) -> None:
        group, self._waiting = self._waiting, []
        self._commit(group)

    def _commit(self, group: list[tuple[Job[Any], asyncio.Future[Any]]]) -> None:
        try:
            results = self._run(lambda db: [job(db) for job, _ in group])
        except Exception as error:
            if len(group) > 1 and not isinstance(error, StoreUnavailable):
                for entry in group:
                    self._commit([entry])
                return
            for _, future in group:
                if not future.done():
                    future.set_exception(error)
        else:
            for (_, future), result in zip(group, results, strict=True):
                if not future.done():
                    future.set_result(result)

    async def read(self, job: Job[T]) -> T:
        return self._run(job)

    def close(self) -> None:
        if self._waiting:
            self._flush()
        if self._db:
            self._db.close()
        super().close()


class PostgresStore(Store):
    shared = True
    _CONNECTIONS = 12

    def __init__(self, url: URL) -> None:
        try:
            self.engine = create_engine(
                url.set(drivername="postgresql+psycopg"),
                pool_size=self._CONNECTIONS,
                hide_parameters=True,
                connect_args={"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5},
            )
        except ImportError:
            raise ConfigError("PostgreSQL needs: pip install 'sandbox-orchestrator[postgres]'") from None
        event.listen(self.engine, "connect", self._configure)
        self._threads = ThreadPoolExecutor(self._CONNECTIONS, "store")

    @staticmethod
    def _configure(connection: Any, _: object) -> None:
        # A frozen replica must lose its row locks before its lease ends.
        connection.execute("SET idle_in_transaction_session_timeout = '4s'")
        connection.commit()

    def write(self, job: Job[T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, _transact, self.engine.connect, job)

    async def read(self, job: Job[T]) -> T:
        return await self.write(job)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        super().close()


def _parse(database_url: str) -> URL:
    try:
        return make_url(database_url)
    except (exc.ArgumentError, ValueError):
        raise ConfigError("database_url is no URL. Write postgresql://user:password@host/name.") from None


def connect(database_url: str | None, state_dir: Path) -> Store:
    url = _parse(database_url) if database_url else URL.create("sqlite", database=str(state_dir / "store.db"))
    if url.get_backend_name() in ("postgresql", "postgres"):
        return PostgresStore(url)
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise ConfigError("database_url must be postgresql://user:password@host/name or sqlite:///file.")
    return SqliteStore(url.set(drivername="sqlite"))
