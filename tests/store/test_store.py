import asyncio
from contextlib import ExitStack
from functools import partial

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, text

from orchestrator.errors import ConfigError
from orchestrator.events import log
from orchestrator.models.events import Event
from orchestrator.store import agent_tables, database, schema, sharing_tables, tables  # noqa: F401
from orchestrator.store.lease import Lease
from tests.support.postgres import needs_postgres, new_database
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio
prepare = partial(schema.prepare, suggested_id=None)


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=needs_postgres)])
def connect(request, tmp_path):
    with ExitStack() as stack:
        url = stack.enter_context(new_database()) if request.param == "postgresql" else None

        def connect():
            store = database.connect(url, tmp_path)
            stack.callback(store.close)
            return store

        yield connect


@pytest.fixture
async def store(connect):
    store = connect()
    await store.write(prepare)
    return store


def append(seq, data="{}"):
    return partial(log.append, key="k", entry=log.Entry(seq, "id", "action", "client", None, 1.5, data))


async def test_the_migrations_give_the_schema_of_the_tables(store):
    assert (
        await store.read(lambda db: compare_metadata(MigrationContext.configure(db), tables.metadata)) == []
    )


async def test_those_that_start_together_agree_on_one_installation(connect):
    assert len(set(await asyncio.gather(*(connect().write(prepare) for _ in range(4))))) == 1


async def test_a_migration_that_is_cut_off_leaves_nothing(connect):
    store = connect()
    with pytest.raises(ZeroDivisionError):
        await store.write(lambda db: (prepare(db), 1 / 0))
    assert await store.read(lambda db: inspect(db).get_table_names()) == []


async def test_a_store_from_a_newer_release_is_refused(store):
    await store.write(lambda db: db.execute(text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(ConfigError, match="newer release"):
        await store.write(prepare)


async def test_commits_are_synchronous(store):
    query, durable = ("SHOW synchronous_commit", "on") if store.shared else ("PRAGMA synchronous", 2)
    assert await store.read(lambda db: db.scalar(text(query))) == durable


async def test_a_job_that_fails_takes_no_other_with_it_and_leaves_nothing(store):
    await store.write(append(1))
    jobs = [append(2), lambda db: (append(4)(db), append(1)(db)), append(3)]
    results = await asyncio.gather(*map(store.write, jobs), return_exceptions=True)
    assert [type(result) for result in results] == [type(None), database.Duplicate, type(None)]
    assert [entry.seq for entry in await store.read(partial(log.read, key="k", after=0, limit=9))] == [
        1,
        2,
        3,
    ]


async def test_an_event_comes_back_as_it_went_in(store):
    await store.write(append(1, '{"text":"\\u0000 é %s :x"}'))
    (entry,) = await store.read(partial(log.read, key="k", after=0, limit=9))
    event = Event.model_validate_json(entry.as_json())
    assert (event.data, event.time.timestamp(), event.cause) == ({"text": "\0 é %s :x"}, 1.5, None)


@pytest.mark.parametrize("connect", [pytest.param("postgresql", marks=needs_postgres)], indirect=True)
async def test_a_lease_that_another_has_ended_cannot_be_renewed(store):
    frozen, alive = Lease(store, "http://a.example.com", 0.2), Lease(store, "http://b.example.com", 600)
    await frozen.acquire()
    await alive.acquire()

    async def ended():
        return await alive.renew() and frozen.id not in alive.replicas

    await eventually(ended)
    assert not await frozen.renew()
    assert not frozen.valid


@pytest.mark.parametrize("url", ["nonsense", "mysql://example.com/x", "sqlite://"])
async def test_an_unusable_url_is_refused(url, tmp_path):
    with pytest.raises(ConfigError, match="database_url"):
        database.connect(url, tmp_path)
