"""The master key and the vault, on a real store."""

import base64
import errno
import os
from contextlib import asynccontextmanager
from functools import partial

import pytest

from orchestrator.config import Settings
from orchestrator.errors import ConfigError, Conflict
from orchestrator.models.secrets import SecretUpdate
from orchestrator.secrets import cipher as cipher_module
from orchestrator.secrets.cipher import MasterKey
from orchestrator.secrets.vault import Vault
from orchestrator.store import database, schema
from orchestrator.store.catalog import Catalog
from tests.support.leaks import plant
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio

OLD, NEW = (base64.b64encode(os.urandom(32)).decode() for _ in range(2))


class Crash(BaseException):
    pass


@asynccontextmanager
async def opened(folder, **settings):
    store = database.connect(None, folder)
    try:
        await store.write(partial(schema.prepare, suggested_id=None))
        key = MasterKey(Settings(state_dir=folder, **settings), store)
        vault = Vault(store, catalog := Catalog(store), await key.unlock())
        await catalog.load()
        yield key, vault
    finally:
        store.close()


async def store_value(folder, value, **settings):
    async with opened(folder, **settings) as (_, vault):
        await vault.put("A", SecretUpdate(value=value))


async def read_value(folder, **settings):
    async with opened(folder, **settings) as (_, vault):
        return vault.latest["A"].value


@pytest.mark.parametrize(
    ("content", "said"),
    [(None, "is missing"), (NEW, "not the one"), ("", "32 random"), ("short", "32 random")],
    ids=["missing", "wrong", "empty", "short"],
)
async def test_a_bad_master_key_is_named_and_never_replaced(tmp_path, value, content, said):
    await store_value(tmp_path, value)
    file = tmp_path / "master-key"
    assert file.stat().st_mode & 0o777 == 0o600
    right = file.read_text()
    file.unlink() if content is None else file.write_text(content)
    with pytest.raises(ConfigError, match=said):
        await read_value(tmp_path)
    assert (file.read_text() if file.exists() else None) == content
    file.write_bytes(f"\ufeff{right.strip()}\r\n".encode())
    assert await read_value(tmp_path) == value


async def test_a_key_from_the_environment_is_rotated_by_listing_both(tmp_path, value):
    await store_value(tmp_path, value, master_key=OLD)
    with pytest.raises(ConfigError, match="is missing"):
        await read_value(tmp_path)
    async with opened(tmp_path, master_key=f"{NEW},{OLD}") as (key, _):
        with pytest.raises(Conflict, match="yours to change"):
            await key.rotate()
    assert await read_value(tmp_path, master_key=NEW) == value
    with pytest.raises(ConfigError, match="not the one"):
        await read_value(tmp_path, master_key=OLD)
    assert not (tmp_path / "master-key").exists()


@pytest.mark.parametrize("fault", [Crash(), OSError(errno.ENOSPC, "No space left")], ids=["crash", "full"])
@pytest.mark.parametrize("step", range(4), ids=["at first", "both listed", "sealed anew", "old dropped"])
async def test_a_rotation_may_stop_at_any_step(tmp_path, value, monkeypatch, step, fault):
    await store_value(tmp_path, value)
    old, write, steps = (tmp_path / "master-key").read_text(), cipher_module.write_private, iter(range(4))

    def interrupted(*arguments):
        if next(steps) == step:
            raise fault
        write(*arguments)
        if next(steps) == step:
            raise fault

    async with opened(tmp_path) as (key, _):
        with monkeypatch.context() as patch:
            patch.setattr(cipher_module, "write_private", interrupted)
            with pytest.raises((Crash, Conflict)):
                await key.rotate()
    async with opened(tmp_path) as (key, vault):
        assert vault.latest["A"].value == value
        assert len((await key.rotate()).read_text().split()) == 1
    assert await read_value(tmp_path) == value
    with pytest.raises(ConfigError, match="not the one"):
        await read_value(tmp_path, master_key=old)


async def test_a_rotation_leaves_a_key_file_that_went_wrong_as_it_is(tmp_path):
    async with opened(tmp_path) as (key, _):
        (tmp_path / "master-key").write_text(NEW)
        with pytest.raises(Conflict, match="not the one"):
            await key.rotate()
    assert (tmp_path / "master-key").read_text() == NEW


async def test_every_value_stays_masked_while_many_are_gathered(tmp_path):
    values = [plant() + "/+ ?é" for _ in range(250)]
    async with opened(tmp_path) as (_, vault):
        for value in values:
            await vault.put("A", SecretUpdate(value=value))
            assert vault.masker.mask_text(value) == "[masked:A]"
        await eventually(lambda: not vault.masker.is_scattered)
        assert set(map(vault.masker.mask_text, values)) == {"[masked:A]"}
