"""Dataframes given to `export`."""

import json

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from slicebeam import DataError, JobError
from slicebeam.pipeline import export, load_job
from tests.support.jobs import Project

COLUMNS = {"id": [1, 2, 3], "name": ["a" * 20, None, "é"], "tags": [["x"], [], ["y", "z" * 20]]}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, queries=[{"source": "users"}])


@pytest.mark.parametrize(
    "frame",
    [
        lambda: pl.DataFrame(COLUMNS),
        lambda: pl.DataFrame(COLUMNS).cast({"name": pl.Categorical}),
        lambda: pd.DataFrame(COLUMNS),
        lambda: duckdb.from_arrow(pa.table(COLUMNS)),
        lambda: pa.table(COLUMNS).to_reader(1),
    ],
)
def test_a_frame_of_any_library_is_exported_and_its_copy_removed(project, frame):
    export(project.path, sources={"users": frame()})
    assert project.tensors() == {
        "id": [1, 2, 3],
        "name": [b"a" * 20, b"", "é".encode()],
        "name/valid": [True, False, True],
        "tags/row_splits": [0, 1, 1, 3],
        "tags/values": [b"x", b"y", b"z" * 20],
    }
    assert project.run("verify").status == 0
    assert not list(project.output.rglob("*.arrows"))


def test_a_large_frame_is_split_and_its_rejects_keep_their_rows(project, set_sizes):
    set_sizes(shard_bytes=1)
    outputs = {"id": "int32", "_row": None}
    project.set(
        queries=[{"source": "users", "outputs": outputs, "where": "id % 2 = 0"}], max_rejected=1, rows=None
    )
    ids = [2**40 if row == 25_000 else row for row in range(30_000)]
    manifest = export(project.path, sources={"users": pl.DataFrame({"id": ids})})
    assert project.tensors()["_row"] == [row for row in range(0, 30_000, 2) if row != 25_000]
    with open(manifest["rejected"]) as file:
        assert json.load(file)["row"] == 25_000


def test_a_snapshot_of_frames_sends_the_difference(project):
    job = load_job(project.set(snapshot=True).path)
    export(job, sources={"users": pa.table({"id": [1, 2], "x": [1, 2]})})
    manifest = export(job, sources={"users": pa.table({"id": [1, 3], "x": [1, 2]})})
    assert [manifest[f"rows_{kind}"] for kind in ("added", "removed", "unchanged")] == [1, 1, 1]
    with pytest.raises(JobError, match="no file matches"):
        export(job)


def test_a_frame_with_no_rows_gives_its_tensors(project):
    export(project.path, sources={"users": pl.DataFrame({"id": [1], "x": [0.5]}).clear()})
    assert project.tensors() == {"id": [], "x": []}


@pytest.mark.parametrize(
    ("keys", "sources", "kind", "message"),
    [
        ({}, {"user": pa.table(COLUMNS)}, JobError, 'no query has the source "user"'),
        ({}, {"users": COLUMNS}, JobError, "is a dict, which has no Arrow stream"),
        ({}, {"users": pd.DataFrame({"id": [1, "a"]})}, DataError, 'Dataframe "users": it cannot be read'),
        ({"incremental": True}, {"users": pa.table(COLUMNS)}, JobError, "snapshot: true"),
    ],
)
def test_a_wrong_frame_is_refused_and_leaves_nothing(project, keys, sources, kind, message):
    with pytest.raises(kind, match=message):
        export(project.set(**keys).path, sources=sources)
    assert not list(project.output.rglob("*.arrows"))


def test_python_objects_in_polars_are_not_exported_as_their_addresses(project):
    frame = pl.DataFrame({"id": [1], "x": pl.Series([object()], dtype=pl.Object)})
    with pytest.raises(DataError, match='Dataframe "users": column "x" holds Python objects'):
        export(project.path, sources={"users": frame})
