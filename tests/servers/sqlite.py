"""SQLite files, with the same few methods as a PostgreSQL database."""

import sqlite3

from .waiting import PATIENCE


class SqliteDatabase:
    """A database file, created if missing. Each statement commits; parameters are `?`."""

    def __init__(self, path):
        self.path = path
        self.url = f"sqlite:{path}"
        self._connection = self.connect()
        self.execute("PRAGMA synchronous = OFF")

    def connect(self):
        """A further connection, for a transaction or a lock. The caller closes it."""
        return sqlite3.connect(
            self.path, timeout=PATIENCE, isolation_level=None, check_same_thread=False
        )

    def execute(self, sql, parameters=None):
        """Runs one statement, or several without parameters."""
        if parameters is None:
            return self._connection.executescript(sql)
        return self._connection.execute(sql, parameters)

    def query(self, sql, parameters=()):
        """The rows, as tuples."""
        return self._connection.execute(sql, parameters).fetchall()

    def value(self, sql, parameters=()):
        """The one value of the one row."""
        [(value,)] = self.query(sql, parameters)
        return value

    def close(self):
        self._connection.close()
