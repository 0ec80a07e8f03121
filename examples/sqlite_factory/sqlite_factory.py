"""A factory that answers the SQL query in a selector's criteria from the SQLite file `sqlite:PATH`."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from google.protobuf.wrappers_pb2 import StringValue

from slicebeam import DataError, JobError
from slicebeam.protos.example_query_result_pb2 import ExampleQueryResult
from slicebeam.protos.plan_pb2 import ExampleSelector

PREFIX = "sqlite:"
ROWS_PER_RESULT = 10_000
FIELDS = {int: "int64_values", float: "double_values", str: "string_values", bytes: "bytes_values"}
# A read-only connection could still write other files, with ATTACH or VACUUM INTO.
READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}


class SqliteFactory:
    def can_handle(self, selector: ExampleSelector) -> bool:
        return selector.collection_uri.startswith(PREFIX)

    def create_iterator(self, selector: ExampleSelector) -> Iterator[bytes]:
        sql = StringValue()
        if not selector.criteria.Unpack(sql):
            raise JobError('the criteria are not text.\nGive a SELECT statement under "criteria".')
        path = Path(selector.collection_uri.removeprefix(PREFIX)).absolute()
        if not path.is_file():
            raise JobError(f"there is no file {path}.\nA relative path starts at the current folder.")
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            database.set_authorizer(_only_reading)
            try:
                cursor = database.execute(sql.value)
            except sqlite3.Error as error:
                raise JobError(f"SQLite refused the query: {error}.\nGive one valid SELECT.") from error
            names = [column[0] for column in cursor.description or ()]
            if not names or len(set(names)) < len(names):
                raise JobError("the query needs columns, each with its own name.\nName them with AS.")
            while rows := cursor.fetchmany(ROWS_PER_RESULT):
                yield _result(names, rows)


def _only_reading(action: int, *_: object) -> int:
    return sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY


def _result(names: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> bytes:
    result = ExampleQueryResult()
    for name, values in zip(names, zip(*rows, strict=True), strict=True):
        kind, *others = set(map(type, values))
        if others or kind not in FIELDS:
            raise DataError(f'column "{name}" has nulls or mixed types.\nUse COALESCE or CAST in the query.')
        getattr(result.vector_data.vectors[name], FIELDS[kind]).value.extend(values)
    result.stats.output_rows_count = len(rows)
    return result.SerializeToString()
