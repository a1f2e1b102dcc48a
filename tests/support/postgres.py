"""A database of its own on the server that SANDBOX_TEST_POSTGRES_URL names."""

import os
import secrets
from contextlib import contextmanager

import pytest
from sqlalchemy import make_url

SERVER = os.environ.get("SANDBOX_TEST_POSTGRES_URL")
needs_postgres = pytest.mark.skipif(not SERVER, reason="SANDBOX_TEST_POSTGRES_URL is not set")


def administer(statement, *values):
    import psycopg

    with psycopg.connect(SERVER, autocommit=True) as connection:
        connection.execute(statement, values or None)


@contextmanager
def new_database():
    name = f"test_{secrets.token_hex(6)}"
    administer(f"CREATE DATABASE {name}")
    try:
        yield make_url(SERVER).set(database=name).render_as_string(hide_password=False)
    finally:
        administer(f"DROP DATABASE {name} WITH (FORCE)")
