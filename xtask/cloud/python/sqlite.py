"""Lets services that expect a database server share SQLite among their threads.

oslo.db begins each transaction as a reader, and SQLite will not make a reader wait to become a
writer: it fails. Here reads run outside transactions, and the first write queues for the lock.
"""

import functools
from typing import Any

import sqlalchemy

WRITES = ("INSERT", "UPDATE", "DELETE", "SAVEPOINT")


def prepare(connection: Any, _: Any) -> None:
    for pragma in ("journal_mode=WAL", "synchronous=OFF"):
        connection.execute(f"PRAGMA {pragma}")


def lock_at_first_write(
    cursor: Any, statement: str, parameters: Any, context: Any, **_: Any
) -> tuple[str, Any]:
    if statement == "BEGIN":
        return "SELECT NULL LIMIT 0", parameters
    # SQLite's dialect leaves FOR UPDATE out of the text.
    query = getattr(getattr(context, "compiled", None), "statement", None)
    wants_lock = getattr(query, "_for_update_arg", None) is not None
    is_write = statement.lstrip().upper().startswith(WRITES)
    if (wants_lock or is_write) and not cursor.connection.in_transaction:
        cursor.execute("BEGIN IMMEDIATE")
    return statement, parameters


def queue_writers() -> None:
    engines = sqlalchemy.Engine
    sqlalchemy.event.listen(engines, "connect", prepare)
    sqlalchemy.event.listen(
        engines, "before_cursor_execute", lock_at_first_write, retval=True, named=True
    )
    # Without a pool, each transaction would parse the schema again.
    pool = {"poolclass": sqlalchemy.QueuePool, "pool_size": 16, "max_overflow": -1}
    create = sqlalchemy.create_engine
    sqlalchemy.create_engine = functools.wraps(create)(
        lambda url, **options: create(url, **(options | pool))
    )
