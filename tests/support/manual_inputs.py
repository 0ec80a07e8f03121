"""The files that each page of the manual takes for granted, written into the current folder."""

import contextlib
import sqlite3
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from slicebeam import checkpoint, query
from slicebeam.sparse import SparseTable

TRIPS = {"id": [1, 2], "fare": [7.5, 12.0]}


def _new(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return Path(name)


def _embeddings():
    table = SparseTable("emb", 4)
    table.pull(np.arange(34))
    return table


def readme():
    users = pa.table({"id": [7, 8], "ctr": [0.25, 0.5], "recent": [[3, 9], []]})
    pq.write_table(users, _new("features/users/part-0.parquet"))


def reading():
    _new("users.csv").write_text("id,ctr,plan\n1,0.25,free\n2,,paid\n10,0.5,paid\n")


def job_file():
    times = pa.array([1_714_521_600_000_000] * 2, pa.timestamp("us"))
    pq.write_table(pa.table({"user": [1, 2], "at": times, "score": [0.5, None]}), _new("data/events.parquet"))


def commands():
    rows = "".join(f"{trip},01/02/2024,7.5\n" for trip in range(1000, 5000))
    _new("trips.csv").write_text(f"trip_id,day,fare\n{rows}")
    checkpoint.append_slices("model.appended", ["w"], [""], [np.ones(3)])


def python():
    _new("job.yaml").write_text("queries: [{source: data/yesterday}]\noutput: out\n")
    query.write_results(_new("data/today/a.tfrecord"), TRIPS)


def formats():
    _embeddings().save("saves", shards=2)


def scheduling():
    for folder in ("data/day1", "archive/2024-05-03"):
        query.write_results(_new(f"{folder}/a.tfrecord"), TRIPS)
        _new(f"{folder}/_SUCCESS").touch()


def moving():
    table = _embeddings()
    table.save("model/base", mode="base")
    table.pull([99])
    table.save("model/delta-1", mode="delta")


def csv():
    _new("prices/march.csv").write_text("Item;Price;Since\ntea;1,234;01/02/2024\n")


def model_files():
    checkpoint.append_slices(_new("model/ckpt-40"), ["item_embedding/weights"], [""], [np.ones((3, 4), "f")])
    checkpoint.merge_appended_slices("model/ckpt-40")
    _embeddings().save("model")


def expressions():
    users = {
        "id": [1, 2, 3],
        "country": ["NO", "XX", "IT"],
        "clicks": [5, 1, 0],
        "views": [20, 1, 0],
        "home": [{"city": "Oslo"}, None, {"city": "Rome"}],
        "seen": pa.array([1_714_521_600] * 3, pa.timestamp("s")),
    }
    pq.write_table(pa.table(users), _new("users/part-0.parquet"))


def sparse():
    pq.write_table(pa.table({"id": [7, 42], "gradient": [[0.5] * 16] * 2}), _new("gradients/a.parquet"))


def databases():
    with contextlib.closing(sqlite3.connect("shop.db")) as database, database:
        database.execute("CREATE TABLE orders (user_id INTEGER, amount REAL, placed TIMESTAMP)")
        database.execute("INSERT INTO orders VALUES (7, 9.5, '2024-03-01 12:00:00')")


INPUTS = {
    "databases.md": databases,
    "README.md": readme,
    "reading.md": reading,
    "job-file.md": job_file,
    "commands.md": commands,
    "python.md": python,
    "formats.md": formats,
    "scheduling.md": scheduling,
    "moving.md": moving,
    "csv.md": csv,
    "model-files.md": model_files,
    "expressions.md": expressions,
    "sparse.md": sparse,
}
