"""How one app's database differs from the task's start, blind to new ids and random codes."""

import hashlib
import json
import re
from sqlite3 import Connection
from typing import Any, NamedTuple

from appworld.common.utils import modelize

from harness.envs.appworld.protocol import fact

Row = dict[str, Any]
Change = tuple[str, list[str]]

_STATEMENT = re.compile(r'(?:INSERT INTO|UPDATE|DELETE FROM) "?(\w+)')
_CODE = re.compile(r"(verification|password_reset|invite|invitation|confirmation)_code")
_RANDOM_BYTES = r"binary:[0-9a-f]{10}"


class Difference(NamedTuple):
    new: dict[tuple[str, int], Row]
    old: dict[tuple[str, int], Row]
    """The columns that changed; none, of a row that is gone."""


class Database:
    def __init__(self, app: str, start: Connection, models: Any) -> None:
        self._app = app
        self._start = start
        self.connection: Connection = models.SQLModel.db.connection
        self._statements = models.SQLModel.db.tracker.changes
        self._setup = len(self._statements)
        self._models = {m.__tablename__: m for m in models.SQLModel.name_to_model().values()}

    def writes(self) -> int:
        return len(self._statements) - self._setup

    def difference(self) -> Difference:
        new, old = difference = Difference({}, {})
        for table in self._written():
            query = f'SELECT id, record_hash FROM "{table}"'
            before, after = (dict(c.execute(query)) for c in (self._start, self.connection))
            kept = before.keys() & after.keys()  # the apps never reuse an id
            new |= {(table, n): _row(self.connection, table, n) for n in after.keys() - kept}
            old |= {(table, n): {} for n in before.keys() - kept}
            for n in (n for n in kept if before[n] != after[n]):
                was, now = (_row(c, table, n) for c in (self._start, self.connection))
                if columns := {name: value for name, value in now.items() if value != was[name]}:
                    old[table, n] = columns
        return difference

    def describe(self, difference: Difference, codes: re.Pattern[str]) -> list[Change]:
        new, old = difference

        names: dict[tuple[str | None, int], str] = {}

        def name(table: str | None, n: int) -> object:
            """A key to a new row stands for that row's content."""
            if table and (table, n) in new and (table, n) not in names:
                names[table, n] = "itself"  # if its keys lead back to it
                content = repr(facts(table, new[table, n])).encode()
                names[table, n] = f"new {hashlib.sha256(content).hexdigest()[:8]}"
            return names.get((table, n), n)

        def facts(table: str, row: Row) -> list[str]:
            said = []
            for column, value in sorted(row.items()):
                if value and column.endswith("_id"):
                    value = name(self._target(table, column), value)
                elif value and column.endswith("_ids"):
                    value = [name(self._target(table, column), n) for n in json.loads(value) or ()]
                said.append(codes.sub("<random>", fact(column, value)))
            return said

        added = [(f"new {self._app}.{t}", facts(t, new[t, n])) for t, n in sorted(new)]
        altered = [
            (f"{self._app}.{t} {n}", facts(t, row) or ["deleted"]) for (t, n), row in old.items()
        ]
        return sorted(added + altered)

    def _written(self) -> set[str]:
        found = (_STATEMENT.match(statement) for statement, *_ in self._statements[self._setup :])
        return {table[1] for table in found if table} & self._models.keys()

    def _target(self, table: str, column: str) -> str | None:
        """The table that a column of keys refers to."""
        model = self._models[table]
        for key in model.__table__.columns[column].foreign_keys:
            return str(key.target_fullname.partition(".")[0])
        wanted = modelize(model.field_mapping().get(column, column).rpartition("_id")[0])
        return next((t for t, other in self._models.items() if other.__name__ == wanted), None)


def changes(databases: dict[str, Database]) -> dict[str, list[Change]]:
    """By app. A code is masked wherever it appears, since messages in other apps quote it."""
    differences = {app: database.difference() for app, database in databases.items()}
    rows = [row for parts in differences.values() for part in parts for row in part.values()]
    codes = [str(v) for row in rows for name, v in row.items() if v and _CODE.fullmatch(name)]
    mask = re.compile("|".join([_RANDOM_BYTES, *(rf"\b{re.escape(code)}\b" for code in codes)]))
    return {app: databases[app].describe(d, mask) for app, d in differences.items() if any(d)}


def _row(connection: Connection, table: str, number: int) -> Row:
    cursor = connection.execute(f'SELECT * FROM "{table}" WHERE id = ?', [number])
    row = dict(zip((column[0] for column in cursor.description), cursor.fetchone(), strict=True))
    return {name: value for name, value in row.items() if name not in ("id", "record_hash")}
