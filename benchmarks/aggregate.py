"""A job's `aggregate`, against DuckDB's GROUP BY and Beam's CombinePerKey on the same Parquet."""

import json
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import ROOT, Bench, Comparison, Cost, measure, measure_with_memory, require

_KEYS = {"by": ["key"], "sum": {"clicks": "n", "spent": "x"}, "count": "rows"}
_SQL = "SELECT key, sum(n)::BIGINT AS clicks, sum(x) AS spent, count(*) AS rows FROM read_parquet(?) GROUP BY key"


def run(bench: Bench) -> Iterator[Comparison]:
    rows, groups = bench.size(20_000_000), bench.size(1_000_000)
    tiny, whole = _write(bench, "tiny", 10, 5), _write(bench, "whole", rows, groups)
    ours, theirs, our_start, their_start = bench.in_turns(
        *(
            partial(measure, command)
            for source in (whole, tiny)
            for command in (_job(source), _peer("duckdb", source))
        )
    )
    _require_same(whole, "duckdb")
    work = f"Aggregating {rows:,} rows into {groups:,} groups"
    yield Comparison(work, "DuckDB", "CPU s", ours.cpu_s, theirs.cpu_s, at_most=3)
    further = ours.cpu_s - our_start.cpu_s, theirs.cpu_s - their_start.cpu_s
    yield Comparison("The same, start-up aside", "DuckDB", "CPU s", *further, at_most=3)

    tenth = _write(bench, "tenth", rows // 10, groups // 10)
    costs: list[Cost] = bench.in_turns(partial(measure, _job(tenth)), partial(measure, _peer("beam", tenth)))
    _require_same(tenth, "beam")
    yield Comparison(
        "A tenth of it", "Beam's CombinePerKey", "CPU s", *(one.cpu_s for one in costs), times_less=10
    )

    usual = measure_with_memory(_job(whole))[1]
    many = measure_with_memory(_job(_write(bench, "many", rows, 10 * groups)))[1]
    yield Comparison("Peak memory at ten times the groups", "The first job", "MiB", many, usual, at_most=1.2)
    counting = {"contributor": "user", "min_contributors": 2}
    peaks = [
        measure_with_memory(_job(source, counting))[1]
        for source in (_write(bench, "skewed", rows, groups, is_skewed=True), whole)
    ]
    work = "Peak memory with one key in half the rows, counting contributors"
    yield Comparison(work, "Even keys", "MiB", *peaks, at_most=1.2)


def _write(bench: Bench, name: str, rows: int, groups: int, is_skewed: bool = False) -> Path:
    rng = np.random.default_rng(0)
    keys = rng.integers(groups, size=rows) * (rng.random(rows) < 0.5 if is_skewed else 1)
    columns = {
        "key": keys * 7_919,
        "n": rng.integers(100, size=rows),
        "x": rng.random(rows),
        "user": rng.integers(rows, size=rows),
    }
    pq.write_table(pa.table(columns), bench.folder / f"{name}.parquet")
    return bench.folder / f"{name}.parquet"


def _job(source: Path, more: dict[str, object] | None = None) -> list[str | Path]:
    query = {"source": str(source), "aggregate": _KEYS | (more or {})}
    job = {"queries": [query], "output": str(source.with_suffix(".out")), "keep_runs": 1}
    path = source.with_suffix(".counting.yaml" if more else ".yaml")
    path.write_text(json.dumps(job))
    return [sys.executable, ROOT / "run.py", "export", path]


def _peer(name: str, source: Path) -> list[str | Path]:
    return [sys.executable, "-m", __name__, name, source, source.with_suffix(f".{name}")]


def _require_same(source: Path, peer: str) -> None:
    from slicebeam import checkpoint

    ours, theirs = checkpoint.read(source.with_suffix(".out")), pq.read_table(source.with_suffix(f".{peer}"))
    for name, column in zip(theirs.column_names, theirs.sort_by("key").columns, strict=True):
        require(np.allclose(ours[name], column, rtol=1e-12), f"{name} differs from that of {peer}.")


def _with_duckdb(source: str, output: str) -> None:
    import duckdb

    duckdb.sql(f"{_SQL} ORDER BY key", params=[source]).write_parquet(output)


def _with_beam(source: str, output: str) -> None:
    import apache_beam as beam

    def add(values: Iterable[tuple[int, float, int]]) -> tuple[float, ...]:
        return tuple(map(sum, zip(*values, strict=True)))

    schema = pa.schema({"key": pa.int64(), "clicks": pa.int64(), "spent": pa.float64(), "rows": pa.int64()})
    with beam.Pipeline("FnApiRunner") as pipeline:
        _ = (
            pipeline
            | beam.io.ReadFromParquet(source, columns=["key", "n", "x"])
            | beam.Map(lambda row: (row["key"], (row["n"], row["x"], 1)))
            | beam.CombinePerKey(add)
            | beam.MapTuple(lambda key, sums: dict(zip(schema.names, (key, *sums), strict=True)))
            | beam.io.WriteToParquet(output, schema, shard_name_template="")
        )


if __name__ == "__main__":
    {"duckdb": _with_duckdb, "beam": _with_beam}[sys.argv[1]](*sys.argv[2:])
