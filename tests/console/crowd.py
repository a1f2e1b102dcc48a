"""Fills a stopped service's store with copies of one ended conversation, far quicker than making them."""

import json
import sqlite3
from contextlib import closing


def crowd(service, original, conversations, events):
    """The copies are `copy-1` and up, each newer than the last. The original's log grows to `events`."""
    with closing(sqlite3.connect(service.state_dir / "store.db")) as db, db:
        db.row_factory = sqlite3.Row
        row = dict(db.execute("SELECT * FROM conversations WHERE id = ?", [original]).fetchone())
        insert = f"INSERT INTO conversations ({', '.join(row)}) VALUES (:{', :'.join(row)})"
        for number in range(1, conversations + 1):
            own = {
                "id": f"copy-{number}",
                "key": f"{number:032x}",
                "created_at": row["created_at"] + number / 1e4,
            }
            db.execute(
                insert, row | own | {"record": json.dumps(json.loads(row["record"]) | own), "last_seq": 0}
            )

        def event(seq):
            if (events - seq) % 2:
                kind, cause, data = "action", None, {"id": f"a{seq}", "kind": "run", "command": f"echo {seq}"}
            else:
                data = {"action_id": f"a{seq - 1}", "status": "ok", "exit_code": 0, "stdout": f"{seq - 1}\n"}
                kind, cause = "observation", seq - 1
            text = json.dumps(data)
            return row["key"], seq, f"{seq:032x}", kind, "client", cause, row["created_at"], len(text), text

        db.executemany(
            "INSERT INTO events (conversation, seq, id, kind, source, cause, time, size, data) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            map(event, range(row["last_seq"] + 1, events + 1)),
        )
        db.execute("UPDATE conversations SET last_seq = ? WHERE id = ?", [events, original])
