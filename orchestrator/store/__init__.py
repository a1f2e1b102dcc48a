"""Tables, migrations and transactions: the same code on SQLite and PostgreSQL."""
