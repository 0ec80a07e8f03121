"""Delta tables as sources."""

import datetime
import decimal
import random

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from apache_beam.testing.util import assert_that, equal_to
from deltalake import DeltaTable, WriterProperties, write_deltalake

from slicebeam import DataError, JobError
from slicebeam._base import run_warnings
from slicebeam.query._connectors.registry import connect
from slicebeam.query._interface.connector import SourceSpec
from slicebeam.transforms import ReadExampleQueries
from tests.support.jobs import Project, slicebeam
from tests.support.lake_reading import in_bucket, read, rows, without
from tests.support.lakes import add_deletion_vector, append, change_delta_schema, delta_actions, delta_commit

PLACES = {"id": {}, "file": {"column": "_file"}, "row": {"column": "_row"}}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def library_ids(root):
    return sorted(pa.table(DeltaTable(root).scan())["id"].to_pylist())


def test_each_version_has_its_own_rows(root):
    append(root, id=[1, 2], v=["a", "b"])
    append(root, id=[3], v=["c"])
    DeltaTable(root).delete("id = 1")
    DeltaTable(root).create_checkpoint()
    DeltaTable(root).update({"v": "'z'"}, predicate="id = 3")
    assert rows(root) == rows(root, format="parquet") == [(2, "b"), (3, "z")]
    assert rows(root, version=0) == [(1, "a"), (2, "b")]
    assert rows(root, version=2) == [(2, "b"), (3, "c")]
    with pytest.raises(JobError, match="does not hold version 4; its latest is 3"):
        read(root, version=4)


def test_an_appended_table_gives_what_its_plain_files_give(tmp_path):
    root = tmp_path / "set=7"
    partitions = {
        "text": ["x y/%", "", None],
        "digits": ["1", "20", "3"],
        "small": pa.array([1, 2, None], pa.int8()),
        "day": [datetime.date(2024, 5, 1)] * 3,
        "at": pa.array([0, 1, 2], pa.timestamp("us", "UTC")),
        "flag": [True, False, True],
        "real": [1.0, 0.5, 1e-7],
    }
    stored = {
        "vector": [[1.0, 2.0]] * 3,
        "price": [decimal.Decimal("1.50")] * 3,
        "s": [{"a": 1, "b": "x"}] * 3,
    }
    for first in (0, 3):
        append(root, list(partitions), id=range(first, first + 3), **stored, **partitions)
    for outputs in (None, PLACES, {"day": "int64", "at": "int64", "flag": "bool", "real": "double"}):
        with without("deltalake"):
            plain = read(root, outputs)
        assert repr(read(root, outputs)) == repr(plain)
    before = read(root)
    DeltaTable(root).delete("id = 4")
    kept = [at for at, id in enumerate(before["id"]) if id != 4]
    assert repr(read(root)) == repr({name: [values[at] for at in kept] for name, values in before.items()})


@pytest.mark.parametrize("seed", range(6))
def test_deletion_vectors_remove_the_rows_that_the_library_removes(root, seed):
    draw, count = random.Random(seed), 70_000
    properties = WriterProperties(max_row_group_size=25_000)
    write_deltalake(root, pa.table({"id": range(count)}), writer_properties=properties)
    start = draw.randrange(count)
    deleted = {
        *draw.sample(range(count), draw.choice([1, 100, 30_000])),
        *range(start, min(start + 20_000, count)),
    }
    add_deletion_vector(root, deleted, inline=seed % 2)
    found = read(root, PLACES, shard_bytes=1000)
    assert found["id"] == found["row"] == sorted(set(range(count)) - deleted) == library_ids(root)


def test_where_and_expr_see_partitions_and_no_deleted_rows(root):
    append(root, ["p"], id=[1, 2, 3], p=[7, 7, 7])
    add_deletion_vector(root, [1])
    append(root, ["p"], id=[4], p=[8])
    assert read(root, {"sum": {"expr": "id + p"}}, where="p = 7") == {"sum": [8, 10]}


def test_a_reject_names_its_data_file_and_row_and_a_deleted_row_is_none(root):
    append(root, id=[1, 2**40, 3, 2**41])
    path, rejects = add_deletion_vector(root, [0, 1]), []
    assert read(root, {"id": "int32"}, rejects.append) == {"id": [3]}
    assert [(one.place.file, one.place.row) for one in rejects] == [(str(path), 3)]


def test_a_damaged_or_missing_file_is_named(root):
    append(root, id=[1, 2])
    path, vector = add_deletion_vector(root, [0]), next(root.glob("*.bin"))
    vector.write_bytes(vector.read_bytes()[:-6] + b"\1" + vector.read_bytes()[-5:])
    with pytest.raises(DataError, match=f"{vector.name}, is damaged"):
        read(root)
    vector.unlink()
    with pytest.raises(DataError, match=f"{vector.name}, is missing"):
        read(root)
    path.unlink()
    with pytest.raises(DataError, match=f"{path.name}: the table's log counts this file, but it is missing"):
        read(root)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_renamed_columns_keep_their_values(root, mode):
    table = pa.table({"id": [1, 2], "a": [3, 4], "b": [5, 6], "s": [{"x": 7}, None], "p": ["u", "v"]})
    write_deltalake(root, table, partition_by=["p"], configuration={"delta.columnMapping.mode": mode})

    def rename(fields):
        fields[1]["name"], fields[2]["name"], fields[4]["name"] = "b", "a", "q"
        fields[3]["type"]["fields"][0]["name"] = "y"
        return {"partitionColumns": ["q"]}

    change_delta_schema(root, rename)
    assert list(read(root)) == ["q", "id", "b", "a", "s.y"]
    assert rows(root, ["id", "a", "b", "s.y", "q"]) == [(1, 5, 3, 7, "u"), (2, 6, 4, None, "v")]
    assert sorted(pa.table(DeltaTable(root).scan())["a"].to_pylist()) == [5, 6]
    assert rows(root, ["id", "a"], version=0) == [(1, 3), (2, 4)]


def test_an_added_column_is_null_in_older_files(root):
    append(root, id=[1], s=[{"x": 1}])
    late = {"name": "late", "type": "long", "nullable": True, "metadata": {}}
    change_delta_schema(root, lambda fields: fields.append(late))
    assert read(root) == {"id": [1], "s.x": [1]}
    assert read(root, ["late"]) == {"late": [None]}
    append(root, id=[2], s=[{"x": 2, "y": "b"}], late=[9])
    assert rows(root, ["id", "s.y", "late"]) == [(1, None, None), (2, "b", 9)]


def test_a_widened_column_has_the_new_type(root):
    append(root, id=pa.array([1], pa.int32()), price=pa.array([decimal.Decimal("1.5")]))
    features = {"readerFeatures": ["typeWidening"], "writerFeatures": ["typeWidening"]}
    delta_commit(root, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    change_delta_schema(root, lambda fields: fields[1].update(type="decimal(10,3)"))
    assert read(root) == {"id": [1], "price": ["1.500"]}


def test_old_timestamps_of_a_mapped_table_are_read_as_in_plain_files(root):
    times = pa.table({"at": pa.array([253402214400000000], pa.timestamp("us", "UTC"))})
    write_deltalake(root, times, configuration={"delta.columnMapping.mode": "name"})
    [path] = root.rglob("*.parquet")
    pq.write_table(
        pq.ParquetFile(path).read(), path, use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert read(root) == {"at": [253402214400000000]}


def test_the_version_stays_pinned_and_files_without_a_commit_are_ignored(root):
    append(root, id=[1])
    pq.write_table(pa.table({"id": [9]}), root / "failed.parquet")
    connector = connect(SourceSpec(str(root), "/"))
    append(root, id=[2])
    assert [file.name for file in connector.files] == [delta_actions(root, "add")[0]["path"]]


def test_an_unknown_reader_feature_is_refused_unless_the_files_are_called_plain(root):
    append(root, id=[1])
    features = {"readerFeatures": ["madeUp"], "writerFeatures": ["madeUp"]}
    delta_commit(root, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(DataError, match="madeUp"):
        read(root)
    with run_warnings.collecting() as warnings:
        assert read(root, format="parquet") == {"id": [1]}
    assert "read as plain files" in str(warnings)


def test_a_damaged_log_is_refused(root):
    for id in range(3):
        append(root, id=[id])
    commit = root / f"_delta_log/{1:020}.json"
    commit.write_text(commit.read_text()[:50])
    with pytest.raises(DataError, match="deltalake cannot read the table's log"):
        read(root)
    commit.unlink()
    with pytest.raises(DataError, match=f"lacks the commit {commit.name}"):
        read(root)


def test_refusals_name_the_extra_and_the_tables_folder(root):
    append(root, ["p"], id=[1, 2], p=[1, 1])
    DeltaTable(root).delete("id = 1")
    with pytest.raises(DataError, match="give the table's own folder"):
        read(root / "p=1")
    with without("deltalake"):
        with pytest.raises(DataError, match=r"pip install 'slicebeam\[delta\]'"):
            read(root)
        with pytest.raises(JobError, match=r"pip install 'slicebeam\[delta\]'"):
            read(root, version=0)


def test_a_local_table_is_not_followed_to_a_bucket(root):
    append(root, id=[1])
    delta_commit(root, {"add": delta_actions(root, "add")[0] | {"path": "gs://bucket/a.parquet"}})
    with in_bucket(root), pytest.raises(DataError, match="this table is local, but its log names gs://"):
        read(root)


def test_a_table_in_a_bucket(root):
    append(root, ["p"], id=[1, 2], p=["a b", "a b"])
    DeltaTable(root).create_checkpoint()
    append(root, ["p"], id=[3], p=["c"])
    add_deletion_vector(root, [0])
    with in_bucket(root) as url:
        assert read(url) == read(root) == {"p": ["a b", "c"], "id": [2, 3]}


def test_the_transform_reads_a_version(root):
    append(root, id=[1, 2, 3])
    add_deletion_vector(root, [1])
    append(root, id=[4])
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        batches = pipeline | ReadExampleQueries(root, version=2)
        assert_that(batches | beam.FlatMap(lambda batch: batch["id"].to_pylist()), equal_to([1, 3]))


def test_a_drafted_job_follows_the_table_until_it_is_empty(tmp_path, root):
    append(root, ["p"], id=[1, 2, 3], p=["a", "a", "b"], v=[0.5, 1.5, 2.5])
    DeltaTable(root).delete("id = 1")
    inspected = slicebeam("inspect", root, "--json").json
    assert (inspected["kind"], inspected["tensors"]["id"]["first_values"]) == ("delta", [2, 3])
    queries = yaml.safe_load(slicebeam("init", root).stdout)["queries"]
    assert queries == [{"source": str(root), "outputs": {"p": "string", "id": "int64", "v": "double"}}]
    project = Project(tmp_path, queries=queries, snapshot=True)
    assert project.run("check").status == 0
    assert project.export()["rows_added"] == 2
    DeltaTable(root).delete("id = 2")
    assert project.export()["rows_removed"] == 1
    assert project.run("verify", "--strict").status == 0
    DeltaTable(root).delete()
    assert "the table is empty" in slicebeam("init", root).stderr
    assert "max_removed" in project.refused(3)
    project.export("--accept", "max_removed")
    assert project.cells() == {}


def test_a_large_double_is_read_from_its_partition_folder(root):
    values = [1e20, -1.2345678901234567e25, 1.2345678901234567e18]
    append(root, ["x"], id=[0, 1, 2], x=values)
    assert rows(root, {"id": "int64", "x": "double"}) == list(enumerate(values))


def test_a_partition_of_digits_is_drafted_as_text_and_otherwise_warned_of(root):
    append(root, ["zip"], id=[1], zip=["10115"])
    assert yaml.safe_load(slicebeam("init", root).stdout)["queries"][0]["outputs"]["zip"] == "string"
    for outputs, count in ((None, 1), ({"zip": "int64"}, 0)):
        with run_warnings.collecting() as warnings:
            assert read(root, outputs)["zip"] == [10115]
        assert len(warnings) == count
