"""Lists of any length, from a file to the checkpoint, the cells and the Reader."""

import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from slicebeam._columns.types import ValueType
from slicebeam.bigtable._layout import cell_encoding
from slicebeam.errors import DataError
from slicebeam.reader import Reader
from tests.support import stock
from tests.support.columns import PLAIN_TYPES, as_tensor, random_column
from tests.support.jobs import Project, slicebeam

LISTS = {name: ValueType(name, is_list=True) for name in PLAIN_TYPES}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def store(project, name="data", **columns):
    (project.folder / name).parent.mkdir(exist_ok=True)
    rows = len(next(iter(columns.values())))
    pq.write_table(pa.table({"id": np.arange(rows), **columns}), project.folder / name)


def declare(project, **outputs):
    return project.set(queries=[{"source": "data", "outputs": {"id": "int64", **outputs}}])


@pytest.mark.parametrize("seed", range(6))
def test_lists_round_trip_through_checkpoint_cell_and_reader(project, set_sizes, seed):
    import tensorflow as tf

    rng = np.random.default_rng(seed)
    rows, version, encoding = (
        [120, 120, 120, 120, 0, 1][seed],
        ["v1", "v2"][seed % 2],
        ["binary", "text"][seed // 2 % 2],
    )
    set_sizes(chunk_rows=int(rng.integers(5, 50)), data_file_bytes=int(rng.choice([1, 5000])))
    columns = {
        name: random_column(rng, kind, rows, rng.choice([0, 0.05, 0.5])) for name, kind in LISTS.items()
    }
    store(project, **columns)
    declare(project, **{name: {"type": name, "list": True} for name in LISTS})
    project.set(
        checkpoint_format=version, rows=[{"key": "{id}", "family": "f", "encoding": encoding}]
    ).export()

    tensors = stock.load(project.output)
    for name, column in columns.items():
        ragged = tf.RaggedTensor.from_row_splits(tensors[f"{name}/values"], tensors[f"{name}/row_splits"])
        assert ragged.row_lengths().numpy().tolist() == [len(row or ()) for row in column.to_pylist()]
        np.testing.assert_array_equal(ragged.values.numpy(), as_tensor(column.flatten(), ValueType(name)))
        assert tensors.get(f"{name}/valid", np.ones(rows, bool)).tolist() == column.is_valid().to_pylist()
    assert project.run("verify", "--json").json["status"] == "verified"
    with Reader(project.output) as reader:
        found = reader.get_many({"id": np.arange(rows)})
    assert {name: found[name].combine_chunks() for name in LISTS} == columns

    again = Project(project.folder / "again", checkpoint_format=version, rows=None)
    outputs = {"id": "int64"} | {name: {"type": name} for name in LISTS}
    again.set(queries=[{"source": str(project.output), "outputs": outputs}]).export()
    stock.assert_same(stock.load(again.output), tensors)


def test_row_splits_stay_right_where_their_varints_grow(project, set_sizes):
    set_sizes(chunk_rows=100)
    lengths = np.random.default_rng(0).integers(0, 30, 2000)
    store(project, x=[[1] * length for length in lengths])
    project.export()
    assert project.tensors()["x/row_splits"] == [0, *np.cumsum(lengths)]
    assert project.run("verify").status == 0


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_lists_that_are_all_empty_have_tensors_too(project, version):
    store(project, x=pa.array([[], []], pa.list_(pa.string())))
    project.set(checkpoint_format=version).export()
    assert project.tensors() == {"id": [0, 1], "x/row_splits": [0, 0, 0], "x/values": []}
    assert project.cells() == {(b"k#0", "f:x"): b"", (b"k#1", "f:x"): b""}


@pytest.mark.parametrize(
    ("name", "values", "binary", "text"),
    [
        ("int32", [1, -2], struct.pack(">ii", 1, -2), b"[1,-2]"),
        ("bool", [True, False], b"\xff\x00", b"[true,false]"),
        ("double", [0.5, -np.inf], struct.pack(">dd", 0.5, -np.inf), b"[0.5,-Infinity]"),
        ("string", ["é\n", ""], b"\0\0\0\3\xc3\xa9\n\0\0\0\0", '["é\\n",""]'.encode()),
        ("bytes", [b"\xff", b"abc"], b"\0\0\0\1\xff\0\0\0\3abc", b'["/w==","YWJj"]'),
    ],
)
def test_the_bytes_of_a_list_cell(name, values, binary, text):
    column = pa.array([None, values, [], None], LISTS[name].arrow)[1:]
    assert cell_encoding.encode(column, "binary").to_pylist() == [binary, b"", None]
    assert cell_encoding.encode(column, "text").to_pylist() == [text, b"[]", None]


@pytest.mark.parametrize("encoding", ["binary", "text"])
@pytest.mark.parametrize("kind", LISTS.values(), ids=str)
def test_list_cells_decode_to_what_was_encoded(kind, encoding):
    column = random_column(np.random.default_rng(1), kind, 150, 0.1)[3:]
    cells = cell_encoding.encode(column, encoding)
    assert cell_encoding.decode(cells, kind, encoding) == column
    assert max(map(len, cells.drop_null().to_pylist())) <= cell_encoding.size_bound(column)
    if encoding == "text":
        assert [
            cell and len(json.loads(cell)) for cell in cells.to_pylist()
        ] == column.value_lengths().to_pylist()


@pytest.mark.parametrize("neighbours", [0, 50])
@pytest.mark.parametrize(
    ("name", "encoding", "cell"),
    [
        ("int64", "binary", b"1234567"),
        ("string", "binary", b"\0\0\0\5abc"),
        ("string", "binary", b"\0\0"),
        ("string", "binary", b"\0\0\0\1\xff"),
        ("int32", "text", b"[1,null]"),
        ("int32", "text", b"1,2"),
        ("int32", "text", b'[1]}\n{"v":[2]'),
        ("bytes", "text", b'["abc"]'),
    ],
)
def test_a_cell_that_holds_no_such_list_is_refused(name, encoding, cell, neighbours):
    sound = cell_encoding.encode(random_column(np.random.default_rng(0), LISTS[name], neighbours), encoding)
    with pytest.raises(DataError, match=rf"does not hold {name}\[\] as {encoding}"):
        cell_encoding.decode(
            pa.concat_arrays([pa.array([cell], pa.large_binary()), sound]), LISTS[name], encoding
        )


def test_an_undeclared_list_keeps_a_width_unless_its_lengths_really_vary(project):
    store(project, even=[[1, 2]] * 200, ragged=[[1], [1, 2]] * 100)
    tensors = project.export()["tensors"]
    assert (tensors["even"]["shape"], tensors["ragged/values"]["shape"]) == ([200, 2], [300])

    store(project, cut=[[1, 2]] * 199 + [[1]])
    message = project.refused(3)
    assert 'row 199: column "cut" has 1 value, not 2' in message and '"list: true"' in message


def test_a_null_inside_a_list_rejects_its_row(project):
    store(project, x=[[1], [2, None], [3, 4, 5]])
    assert 'row 1: column "x" has a null inside its list' in project.refused(3)
    assert declare(project, x={"list": True}).set(max_rejected=1).export()["rows_written"] == 2
    assert project.tensors()["x/values"] == [1, 3, 4, 5]


def test_an_incremental_job_keeps_a_list_on_a_night_of_one_length(project):
    store(project, "data/1", x=[[1], [2, 3]])
    project.set(incremental=True).export()
    store(project, "data/2", x=[[4, 5], [6, 7]])
    assert "x/row_splits" in project.export()["tensors"]
    store(project, "data/3", x=[[8]])
    assert 'saved "int64[]", current "int64[1]"' in declare(project, x={"type": "int64", "width": 1}).refused(
        2
    )


def test_a_snapshot_tells_an_empty_list_from_a_null_and_reverts_both(project):
    declare(project, x={"list": True}).set(snapshot=True, publish={"name": "n"})
    store(project, x=[["a"], [], None, ["b", "c"]])
    project.export()
    store(project, x=[["a"], None, [], ["bc"]])
    assert project.export()["rows_unchanged"] == 1
    with Reader(project.table, name="n") as reader:
        assert [reader.get(id=id) for id in (1, 2, 3)] == [{"x": None}, {"x": []}, {"x": ["bc"]}]
    assert project.run("get", "id=3", "--json").json["rows"][0]["cells"][0]["value"] == ["bc"]
    assert project.run("revert").status == project.run("verify", "--strict").status == 0
    with Reader(project.table, name="n") as reader:
        assert reader.get_many({"id": range(4)})["x"].to_pylist() == [["a"], [], None, ["b", "c"]]


def test_checks_see_every_value_of_a_list_and_its_type_of_last_night(project):
    store(project, x=[[0.5], [], None, [0.25, 1.0]])
    project.set(
        checks={"schema": "frozen", "max_row_change": "0%", "outputs": {"x": {"max": 1, "max_null": "25%"}}}
    )
    assert project.export()["stats"]["x"] == {"nulls": 1, "nans": 0, "infinities": 0, "min": 0.25, "max": 1.0}
    assert {check["status"] for check in project.export()["checks"]} == {"passed"}
    store(project, x=[[0.5], [], None, [0.25, 7.0]])
    assert "x.max" in project.refused(3)
    store(project, x=[[0.5]] * 4)
    assert "double[]" in project.refused(3)


def test_a_list_is_no_key_and_its_tensors_names_are_taken(project):
    store(project, x=[[1], [2, 3]], **{"x/values": [1, 2]})
    assert 'the name "x/values" is kept for the lists of output "x"' in project.refused(2)
    declare(project, x={"list": True}).set(rows=[{"key": "{x}", "family": "f"}])
    assert "which is int64[]" in project.refused(2)
    assert '"width" and "list"' in declare(project, x={"list": True, "width": 2}).refused(2)


def test_a_csv_cell_may_hold_a_list_as_a_json_array(project):
    (project.folder / "data").write_text('id,x\n0,"[1, 2]"\n1,[]\n2,\n3,"1,2"\n4,[5]\n')
    declare(project, x={"type": "int32", "list": True})
    assert 'row 3: column "x" holds "1,2", which is not a JSON array of int32' in project.refused(3)
    project.set(max_rejected=1).export()
    assert project.tensors() == {
        "id": [0, 1, 2, 4],
        "x/row_splits": [0, 2, 2, 2, 3],
        "x/values": [1, 2, 5],
        "x/valid": [True, True, False, True],
    }


def test_init_declares_lists_and_json_and_its_job_runs(project):
    prefs = pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8()))
    store(
        project,
        recent=[[1], [2, 3]],
        tags=[["a"], ["b"]],
        vector=[[0.5]] * 2,
        prefs=prefs,
        **{"recent/values": [1, 2]},
    )
    job = yaml.safe_load(slicebeam("init", project.folder / "data").stdout)
    assert job["queries"][0]["outputs"] == {
        "id": "int64",
        "recent": {"type": "int64", "list": True},
        "tags": {"type": "string", "list": True},
        "vector": {"type": "double", "width": 1},
        "prefs": "json",
        "recent_values": {"column": "recent/values", "type": "int64"},
    }
    assert "[2, any]" in project.set(**job).run("check").stdout
    assert project.export()["rows_written"] == 2
    assert "[2, any]" in slicebeam("inspect", project.folder / "data").stdout


def test_tensorflow_datasets_give_a_list_as_a_vector_of_any_length(project):
    import tensorflow as tf

    from slicebeam.tf import bigtable_dataset, bigtable_lookup

    store(project, x=[["a"], [], ["b", "c"]])
    project.export()
    with Reader(project.output) as reader:
        scanned = [row["x"].numpy().tolist() for row in bigtable_dataset(reader)]
        keys = tf.data.Dataset.from_tensor_slices({"id": tf.constant([2, 9, 0], tf.int64)})
        [batch] = bigtable_lookup(keys, reader).ragged_batch(3)
    assert scanned == [[b"a"], [], [b"b", b"c"]]
    assert (batch["x"].to_list(), batch["x/valid"].numpy().tolist()) == (
        [[b"b", b"c"], [], [b"a"]],
        [True, False, True],
    )
