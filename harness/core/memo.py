"""Results that are slow, dear or changeable, kept on disk."""

import asyncio
import json
import sqlite3
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from harness.core.errors import HarnessError
from harness.core.seeds import digest


class Memo:
    """Several processes may share the file. The first result for a key is the one that all get."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._finding: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._errors():
            self._db = sqlite3.connect(
                path, timeout=60, isolation_level=None, check_same_thread=False
            )
        self._query("pragma synchronous = off")
        self._query("create table if not exists results (key text primary key, body text)")

    async def get[T](
        self,
        key: object,
        find: Callable[[], Awaitable[T]],
        worth_keeping: Callable[[T], bool] = lambda _: True,
    ) -> T:
        """Both key and result are JSON. If `find` raises, nothing is kept."""
        name, select = digest(key), "select body from results where key = ?"
        async with self._finding.setdefault(name, asyncio.Lock()):
            if not (row := self._query(select, name)):
                if not worth_keeping(found := await find()):
                    return found
                body = json.dumps(found)
                self._query("insert or ignore into results values (?, ?)", name, body)
                row = self._query(select, name)
        result: T = json.loads(row[0])
        return result

    def is_empty(self) -> bool:
        return not self._query("select 1 from results")

    def close(self) -> None:
        self._db.close()

    def _query(self, statement: str, *values: str) -> Any:
        with self._errors():
            return self._db.execute(statement, values).fetchone()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise HarnessError(f"Cannot use {self._path}: {error}.") from error
