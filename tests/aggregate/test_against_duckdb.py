"""Random aggregates, against DuckDB's GROUP BY over the same rows."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slicebeam._columns.types import ValueType
from slicebeam._steps.operators.aggregate import folding, merging
from slicebeam.checkpoint._chunks.shard_file import read_chunk
from slicebeam.pipeline import load_job
from slicebeam.pipeline._config.options import RunOptions
from slicebeam.pipeline._dry_run import dry_run
from tests.support.columns import PLAIN_TYPES, random_column
from tests.support.jobs import Project

NUMBERS = ["int32", "int64", "uint64", "bool", "float", "double"]
ROWS = 400
SHARDINGS = [
    {},
    {"shard_bytes": 1, "partition_bytes": 150_000},
    {"chunk_rows": 40, "segment_bytes": 2_000, "partition_bytes": 300_000},
    {"chunk_rows": 7, "partition_bytes": 6_000},
]


def repeating(rng, name, distinct, null_share):
    """A column with few distinct values, and among floats the odd ones."""
    values = random_column(rng, ValueType(name), distinct)
    if name in ("float", "double"):
        values = pa.concat_arrays([values, pa.array([0.0, -0.0, np.nan, -np.nan, -np.inf], values.type)])
    return values.take(pa.array(rng.integers(len(values), size=ROWS), mask=rng.random(ROWS) < null_share))


def addends(rng, name, width, null_share):
    """Floats are multiples of 1/8, whose sums are exact in any order."""
    limit = {"int32": 2**31, "int64": 2**54, "uint64": 2**54, "bool": 2}.get(name, 2**20)
    values = rng.integers(0 if name in ("uint64", "bool") else -limit, limit, ROWS * (width or 1))
    column = pa.array(values / 8 if name in ("float", "double") else values).cast(ValueType(name).arrow)
    column = pa.FixedSizeListArray.from_arrays(column, width) if width else column
    return column.take(pa.array(np.arange(ROWS), mask=rng.random(ROWS) < null_share))


def aggregated(project):
    """The job's groups, from the steps that an export runs before its merge."""
    with dry_run(load_job(project.path), RunOptions(), None) as (planned, done, _):
        chunks = [read_chunk(chunk, planned.plan.types) for chunk in done.staged.read_chunks()]
    return [row for chunk in chunks for row in pa.table(chunk).to_pylist()], done.staged.report


@pytest.mark.parametrize("seed", range(40))
def test_a_random_aggregate_equals_duckdbs(tmp_path, set_sizes, monkeypatch, seed):
    if seed % 3 == 0:  # Small shards then take the ways of large ones.
        monkeypatch.setattr(merging, "_TRIAL_ROWS", 20)
        monkeypatch.setattr(folding, "_MOST_NEW_ROWS", 100)
    rng = np.random.default_rng(seed)
    set_sizes(**SHARDINGS[seed // 2 % len(SHARDINGS)])
    by = [f"k.{number}" for number in range(rng.integers(4))]
    columns = {name: repeating(rng, rng.choice(PLAIN_TYPES), rng.choice([2, 60]), 0.02) for name in by}
    width, shares = [None, 3][seed % 2], rng.choice([0, 0.3, 0.95], 2)
    columns["x"] = addends(rng, rng.choice(NUMBERS), width, shares[0])
    columns["y"] = repeating(rng, rng.choice(PLAIN_TYPES), 50, shares[1])
    columns["user"] = repeating(rng, rng.choice(["int32", "string"]), 9, 0)
    files = np.sort(rng.integers(rng.choice([1, 7]), size=ROWS))
    (tmp_path / "data").mkdir()
    for number in np.unique(files):
        pq.write_table(
            pa.table(columns).filter(files == number), tmp_path / f"data/{number}", row_group_size=90
        )
    contributor, least = str(rng.choice(["_file", "user"])), int(rng.choice([1, 1, 2, 4]))
    aggregate = {
        "by": by,
        "sum": {"total": "x"},
        "mean": {"mean": "x"},
        "min": {"low": "y"},
        "max": {"high": "y"},
    }
    aggregate |= {"count": "rows", "contributor": contributor, "min_contributors": least}
    aggregate |= {"contributors": "clients"} if seed % 3 else {}
    project = Project(
        tmp_path, queries=[{"source": "data", "aggregate": aggregate}], rows=None, max_rejected=ROWS
    )
    found, report = aggregated(project)

    def each(function):
        cast = (
            "::DOUBLE"
            if pa.types.is_floating(getattr(columns["x"].type, "value_type", columns["x"].type))
            else "::HUGEINT"
        )
        if not width:
            return f"{function}(x{cast})"
        return f"if(count(x), [{', '.join(f'{function}(x[{at + 1}]{cast})' for at in range(width))}], NULL)"

    keys = [f'"{name}"' for name in by]
    rows = pa.table(columns | {"_file": files})
    expected = duckdb.from_arrow(rows).query(
        "input",
        f"""SELECT {"".join(f"{key}, " for key in keys)} {each("sum")} AS total, {each("avg")} AS mean, min(y) AS low,
                   max(y) AS high, count(*) AS rows, count(DISTINCT "{contributor}") AS clients
            FROM input WHERE {" AND ".join(f"{key} IS NOT NULL" for key in keys) or "true"} GROUP BY ALL
            {"ORDER BY " + ", ".join(keys) if keys else ""}""",
    )
    expected = [dict(zip(expected.columns, row, strict=True)) for row in expected.fetchall()]
    kept = [group for group in expected if group["clients"] >= least]
    assert (report.fields["groups"], report.fields["groups_suppressed"]) == (
        len(kept),
        len(expected) - len(kept),
    )
    assert sum(one.rows for one in report.rejects) == ROWS - sum(group["rows"] for group in expected)
    assert len(found) == len(kept)
    for ours, theirs in zip(found, kept, strict=True):
        assert ours.pop("mean") == (theirs["mean"] and pytest.approx(theirs["mean"], rel=1e-14))
        np.testing.assert_equal(
            without_sign_of_zero(ours), without_sign_of_zero({name: theirs[name] for name in ours})
        )


def without_sign_of_zero(group):
    return {name: value + 0.0 if isinstance(value, float) else value for name, value in group.items()}
