"""Parquet sources, and nulls on their way to the checkpoint and the table."""

import json
import struct
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def write(project, name="data/a.parquet", group_rows=None, **columns):
    path = project.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=group_rows, write_page_checksum=True)
    return path


def outputs(project, **declared):
    return project.set(queries=[{"source": "data", "outputs": declared}])


def test_every_kind_of_column_becomes_a_tensor(project):
    write(
        project,
        id=pa.array([2**64 - 1, 7], pa.uint64()),
        small=pa.array([-1, 2], pa.int8()),
        word=pa.array(["é", "é"]).dictionary_encode(),
        large=pa.array(["a", ""], pa.large_string()),
        vector=[[1.0, 2.0], [3.0, 4.0]],
        point=[{"x": 1, "in": {"y": True}}, None],
        at=pa.array([1, 2], pa.timestamp("ms", "UTC")),
        price=[Decimal("1.50"), Decimal("0.05")],
    )
    project.export()
    assert project.tensors() == {
        "id": [-1, 7],
        "small": [-1, 2],
        "word": ["é".encode()] * 2,
        "large": [b"a", b""],
        "vector": [[1, 2], [3, 4]],
        "point.x": [1, 0],
        "point.x/valid": [True, False],
        "point.in.y": [True, False],
        "point.in.y/valid": [True, False],
        "at": [1000, 2000],
        "price": [b"1.50", b"0.05"],
    }
    assert project.cells()[b"k#18446744073709551615", "f:vector"] == struct.pack(">2d", 1, 2)


def test_files_that_differ_in_order_and_width_read_as_one_with_their_partitions(project):
    write(
        project,
        "data/day=2024-05-01/n=1/z=007/a",
        id=pa.array([1], pa.int16()),
        x=pa.array([0.5], pa.float32()),
        s=[None],
    )
    write(project, "data/day=a%2Fb/n=__HIVE_DEFAULT_PARTITION__/z=8/a", s=["t"], x=[0.1], id=[2**40])
    for marker in ("_SUCCESS", ".a.crc"):
        (project.folder / "data" / marker).write_text("x")
    project.export()
    assert project.tensors() == {
        "day": [b"2024-05-01", b"a/b"],
        "n": [1, 0],
        "n/valid": [True, False],
        "z": [b"007", b"8"],
        "id": [1, 2**40],
        "x": [0.5, 0.1],
        "s": [b"", b"t"],
        "s/valid": [False, True],
    }
    project.export(
        "--set", "queries.0.source=data/day=2024-05-01", "--set", "queries.0.outputs={id: , day: }"
    )
    assert project.tensors() == {"id": [1], "day": [b"2024-05-01"]}


def test_a_file_splits_by_row_group_and_rejects_keep_the_row_numbers(project, set_sizes):
    set_sizes(shard_bytes=500)
    path = write(project, group_rows=100, x=[2**31 if row == 750 else row for row in range(1000)])
    outputs(project, x="int32").set(rows=[{"key": "{_row}", "family": "f"}])
    assert (
        f'{path}, row 750: column "x" holds 2147483648, which int32 cannot hold exactly.'
        in project.refused(3)
    )
    assert project.set(max_rejected=1).export()["rows_read"] == 1000
    assert project.tensors()["_row"] == project.tensors()["x"] == [row for row in range(1000) if row != 750]


def test_only_the_used_columns_are_read_and_a_damaged_one_is_named(project):
    path = write(project, id=[1], x=[2], other=["abcdefgh" * 4])
    path.write_bytes(path.read_bytes().replace(b"abcdefgh", b"Abcdefgh", 1))
    assert f"{path}: this is not a sound Parquet file" in project.refused(3)
    assert outputs(project, id=None, x=None).export()["rows_written"] == 1


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ([None, None], "holds only nulls"),
        ([[1, None], [1, 2]], "has a null inside its list"),
    ],
)
def test_a_column_that_no_output_holds_is_named_with_the_way_out(project, column, cause):
    write(project, id=[1, 2], odd=column)
    message = project.refused(3)
    assert f'column "odd" {cause}' in message
    assert '"outputs"' in message


def test_a_column_that_a_later_file_lacks_or_stores_as_text_is_named(project):
    write(project, id=[1], x=[1])
    path = write(project, "data/b.parquet", id=[2])
    assert f'{path}: there is no column "x"' in project.refused(3)
    write(project, "data/b.parquet", id=[2], x=["2"])
    assert "is int64 in one file and string in another" in project.refused(3)
    assert f'{path}: output "x" is int64, but column "x" holds string' in outputs(
        project, id="int64", x="int64"
    ).refused(3)


def test_a_null_deletes_last_nights_cell_and_a_row_of_nulls_is_gone(on_either_table):
    project = outputs(on_either_table, id="int64", x="int64", y="string")
    write(project, id=[1, 2, 3], x=[5, 5, 5], y=["a", "b", "c"])
    project.export()
    write(project, id=[1, 2, 3], x=[None, None, 0], y=["a", None, ""])
    assert project.export()["cells_deleted"] == 3
    assert project.cells() == {(b"k#1", "f:y"): b"a", (b"k#3", "f:x"): bytes(8), (b"k#3", "f:y"): b""}
    assert (project.tensors()["x"], project.tensors()["x/valid"]) == ([0, 0, 0], [False, False, True])
    assert project.run("verify").status == 0


def test_a_null_key_or_required_output_rejects_its_row(project):
    write(project, id=[1, None, 3], x=[5, 6, None])
    manifest = outputs(project, id=None, x={"required": True}).set(max_rejected=2).export()
    reasons = [json.loads(line)["reason"] for line in Path(manifest["rejected"]).read_text().splitlines()]
    assert reasons == ['output "id" is null, and the row key needs it', 'column "x" is null, and required']
    assert project.tensors() == {"id": [1], "x": [5]}


def test_a_null_event_deletes_older_events_whatever_their_order(on_either_table):
    project, start = on_either_table, 1_700_000_000
    write(project, id=[1] * 3, t=[start + 2, start + 1, start + 3], x=[None, 1, 3], y=[2, 1, None])
    rows = {"key": "k#{id}", "cells": {"f:x": "x", "f:y": "y"}, "timestamp": {"output": "t", "unit": "s"}}
    manifest = project.set(rows=[rows | {"encoding": "text"}]).export()
    assert project.versions() == {(b"k#1", "f", b"x"): [((start + 3) * 10**6, b"3")]}
    assert (manifest["rows_written"], manifest["rows_deleted"], manifest["cells_deleted"]) == (3, 0, 2)
    assert project.run("verify").status == 0


def test_a_width_or_nesting_past_the_limit_is_refused(project):
    write(project, id=[1], x=pa.nulls(1))
    assert "the limit is 16,777,216" in outputs(
        project, id=None, x={"type": "float", "width": 2**30}
    ).refused(2)
    deep = 1
    for _ in range(40):
        deep = {"a": deep}
    write(project, id=[1], x=[deep])
    assert "nest more than 32 deep" in project.refused(3)


def test_a_null_among_fixed_size_lists_is_read_and_a_duration_keeps_its_unit(project):
    vectors = pa.array([[1, 2], None], pa.list_(pa.int32(), 2))
    write(project, id=[1, 2], v=vectors, wait=pa.array([3, 4], pa.duration("s")))
    found = project.export() and project.tensors()
    assert (found["v"], found["v/valid"], found["wait"]) == (
        [[1, 2], [0, 0]],
        [True, False],
        [3_000_000, 4_000_000],
    )


def test_a_damaged_entry_for_a_column_in_the_footer_does_not_abort_the_process(project):
    path = write(project, id=[1], x=[2])
    # The schema now says that "x" is required, while its entry still counts nulls.
    path.write_bytes(path.read_bytes().replace(b"\x25\x02\x18\x01x", b"\x25\x00\x18\x01x"))
    assert "this is not a sound Parquet file" in project.refused(3)
