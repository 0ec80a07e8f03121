"""A part with no values in a column has no say in that column's type."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slicebeam._base.tensorflow import tf
from slicebeam._columns.types import ValueType
from slicebeam.checkpoint._chunks.shard_file import VALID_SUFFIX
from slicebeam.pipeline._cli.drafting.stored_columns import stored_columns
from slicebeam.query._connectors.registry import connect
from slicebeam.query._interface.connector import SourceSpec


def write(project, name, **columns):
    (project.folder / "data").mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), project.folder / "data" / name)


def drafted(project, format="parquet"):
    """The types that `init` finds."""
    return stored_columns(connect(SourceSpec("data", str(project.folder), format)))


@pytest.mark.parametrize(
    "stored", [pa.float64(), pa.string(), pa.list_(pa.bool_(), 3), pa.map_(pa.string(), pa.int8())], ids=str
)
def test_nulls_and_rowless_parts_may_be_stored_as_any_type(project, stored):
    nulls = pa.nulls(1, stored)
    write(project, "a", id=[1], at=nulls, pair=nulls)
    write(project, "b", id=[2], at=pa.array([2**53 + 1], pa.timestamp("us")), pair=[[1, 2]])
    write(project, "c", id=nulls[:0], at=nulls[:0], stray=nulls[:0])
    assert drafted(project) == {
        "id": ValueType("int64"),
        "at": ValueType("int64"),
        "pair": ValueType("int64", 2),
    }
    for outputs in (None, dict.fromkeys(["id", "at", "pair"], "int64")):
        project.set(queries=[{"source": "data"} | ({"outputs": outputs} if outputs else {})])
        assert project.export()["warnings"] == []
        assert project.tensors() == {
            "id": [1, 2],
            "at": [0, 2**53 + 1],
            "at/valid": [False, True],
            "pair": [[0, 0], [1, 2]],
            "pair/valid": [False, True],
        }


def test_a_struct_that_a_part_stores_as_plain_nulls_has_null_fields(project):
    write(project, "a", id=[1], point=[None])
    write(project, "b", id=[2], point=[{"x": 5}])
    assert drafted(project) == {"id": ValueType("int64"), "point.x": ValueType("int64")}
    project.export()
    assert project.tensors() == {"id": [1, 2], "point.x": [0, 5], "point.x/valid": [False, True]}


def test_cells_keep_their_size_where_only_an_empty_part_has_64_bits(project):
    write(project, "a", id=[1], n=pa.array([7], pa.int32()), never=pa.nulls(1, pa.float32()))
    write(project, "b", id=[2], n=pa.nulls(1, pa.int64()), never=pa.nulls(1, pa.string()))
    project.export()
    assert project.cells() == {(b"k#1", "f:n"): (7).to_bytes(8, "big")}


def test_a_checkpoint_whose_tensor_is_all_null_has_no_say_either(project):
    (project.folder / "data").mkdir()
    for name, row, value, valid in ("a", 1, 0.0, False), ("b", 2, 2**53 + 1, True):
        tensors = {"id": np.array([row]), "x": np.array([value]), "x" + VALID_SUFFIX: np.array([valid])}
        path = str(project.folder / "data" / name)
        tf.raw_ops.Save(
            filename=path, tensor_names=list(tensors), data=list(map(tf.constant, tensors.values()))
        )
    assert drafted(project, "checkpoint")["x"] == ValueType("int64")
    project.export()
    assert project.tensors() == {"id": [1, 2], "x": [0, 2**53 + 1], "x/valid": [False, True]}


def test_a_value_that_follows_many_nulls_has_its_say(project):
    write(project, "a", id=range(10_001), x=[None] * 10_000 + [0.5])
    write(project, "b", id=[-1], x=[1])
    assert drafted(project)["x"] == ValueType("double")
