"""Reading each database and BigQuery into checked, typed batches, against the library that only fetches the rows.

The servers are other processes, and their CPU is not counted. BigQuery's is the tests' stand-in.
"""

import multiprocessing
import os
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

import pyarrow as pa

from benchmarks import data
from benchmarks.harness import Bench, Comparison, measure_with_memory, require
from benchmarks.reading import cpu_ms
from slicebeam._base.sizes import BATCH_ROWS
from tests.support import databases, postgres

_OUTPUTS = {
    "id": "int64",
    "seconds": "int64",
    "fare": "float",
    "miles": "double",
    "shared": "bool",
    "zone": "string",
}
Keys = dict[str, str]


def run(bench: Bench) -> Iterator[Comparison]:
    rows = bench.size(1_000_000)
    with ExitStack() as stack:
        sources: list[tuple[str, Callable[..., Keys], str, Callable[[Keys], Iterator[Any]]]] = [
            ("SQLite", databases.write_sqlite, "`sqlite3`'s tuples", read_sqlite),
            ("DuckDB", databases.write_duckdb, "DuckDB's Arrow reader", read_duckdb),
            ("BigQuery", partial(_serve_bigquery, stack=stack), "Google's client", read_bigquery),
        ]
        if postgres.find():
            write = partial(databases.write_postgres, server=stack.enter_context(postgres.running()))
            sources.insert(0, ("PostgreSQL", write, "ADBC's reader", read_postgres))
        for noun, write, peer, read in sources:
            trips = data.trips(rows)
            keys = write(trips, bench.folder / "small")
            found = pa.concat_tables(map(pa.table, read_source(keys))).cast(trips.schema)
            require(found.equals(trips), f"{noun} was read wrongly.")
            require(sum(map(len, read(keys))) == rows, f"{peer} gave other rows.")
            figures = cpu_ms(bench, [partial(read_source, keys), partial(read, keys)])
            yield Comparison(f"Reading {rows:,} rows of {noun}", peer, "CPU ms", *figures, at_most=1.5)
            small = _peak_mib(keys, rows)
            large = _peak_mib(write(data.trips(10 * rows), bench.folder / "large"), 10 * rows)
            work = f"Peak memory for {10 * rows:,} rows of {noun}"
            yield Comparison(work, "A tenth of the rows", "MiB", large, small, at_most=1.25)


def read_source(keys: Keys) -> Iterator[dict[str, pa.Array]]:
    return (dict(batch.columns) for batch in databases.batches(_OUTPUTS, **keys)[1])


def read_postgres(keys: Keys) -> Iterator[pa.RecordBatch]:
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(keys["source"]) as connection, connection.cursor() as cursor:
        yield from cursor.execute(keys["sql"]).fetch_record_batch()


def read_sqlite(keys: Keys) -> Iterator[list[Any]]:
    with closing(sqlite3.connect(keys["source"].removeprefix("sqlite:"))) as connection:
        yield from iter(partial(connection.execute(keys["sql"]).fetchmany, 2_000), [])


def read_duckdb(keys: Keys) -> Iterator[pa.RecordBatch]:
    import duckdb

    with duckdb.connect(keys["source"].removeprefix("duckdb:"), read_only=True) as connection:
        yield from connection.sql(keys["sql"]).to_arrow_reader(BATCH_ROWS)


def read_bigquery(keys: Keys) -> Iterator[pa.RecordBatch]:
    import grpc
    from google.cloud.bigquery_storage_v1 import BigQueryReadClient
    from google.cloud.bigquery_storage_v1.services.big_query_read import transports

    table = "projects/{}/datasets/{}/tables/{}".format(*keys["source"].split("/")[2:])
    with grpc.insecure_channel(os.environ["BIGQUERY_STORAGE_EMULATOR_HOST"]) as channel:
        client = BigQueryReadClient(transport=transports.BigQueryReadGrpcTransport(channel=channel))
        asked = {"table": table, "data_format": "ARROW"}
        for stream in client.create_read_session(parent="projects/shop", read_session=asked).streams:
            yield from (page.to_arrow() for page in client.read_rows(stream.name).rows().pages)


def _serve_bigquery(table: pa.Table, folder: object, stack: ExitStack) -> Keys:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    server = context.Process(target=_bigquery_process, args=(len(table), theirs))
    server.start()
    theirs.close()
    stack.callback(server.join)
    stack.callback(ours.close)
    address, keys = ours.recv()
    stack.enter_context(mock.patch.dict(os.environ, BIGQUERY_STORAGE_EMULATOR_HOST=address))
    return keys


def _bigquery_process(rows: int, pipe: Connection) -> None:
    """Serves until the other end of the pipe is closed."""
    from tests.support import bigquery

    with bigquery.running() as server:
        server.message_rows = BATCH_ROWS
        pipe.send((os.environ["BIGQUERY_STORAGE_EMULATOR_HOST"], server.store(data.trips(rows))))
        pipe.poll(None)


def _peak_mib(keys: Keys, rows: int) -> float:
    count = f"sum(len(batch['id']) for batch in read_source({keys!r}))"
    script = f"from benchmarks.databases import read_source; assert {count} == {rows}"
    return measure_with_memory([sys.executable, "-c", script])[1]
