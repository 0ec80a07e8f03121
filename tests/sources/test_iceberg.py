"""Iceberg tables as sources."""

import datetime
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from pyiceberg import catalog
from pyiceberg.manifest import DataFileContent
from pyiceberg.transforms import VoidTransform
from pyiceberg.types import ListType, LongType, MapType, StringType
from pyiceberg.utils.config import Config

from slicebeam import DataError, JobError
from tests.support import lakes
from tests.support.jobs import Project, slicebeam
from tests.support.lake_reading import in_bucket, read, rows, without


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def filled(root, **columns):
    table = lakes.new_iceberg(root, pa.table(columns).schema)
    table.append(pa.table(columns))
    return table


def test_a_table_is_named_by_its_folder_a_metadata_file_or_its_catalog(root, monkeypatch):
    table = filled(root, id=[1, 2])
    first, first_file = table.current_snapshot().snapshot_id, table.metadata_location.removeprefix("file://")
    table.delete("id = 1")
    for key, value in lakes.catalog_settings(root).items():
        monkeypatch.setenv(f"PYICEBERG_CATALOG__LAKE__{key.upper()}", value)
    monkeypatch.setattr(catalog, "_ENV_CONFIG", Config())
    assert read(root) == read("iceberg://lake/ns/t") == {"id": [2]}
    assert read(first_file) == read(root, version=first) == {"id": [1, 2]}
    for source, keys, cause in [
        (root, {"version": 1}, f"no snapshot with the id 1; its latest are .*{first}"),
        ("iceberg://lake/ns/other", {}, "no such table"),
        ("iceberg://lake/t", {}, "names no table"),
        ("iceberg://unset/ns/t", {}, 'catalog "unset" cannot be used'),
    ]:
        with pytest.raises(JobError, match=cause):
            read(source, **keys)


def test_columns_are_found_by_their_ids(root):
    table = filled(root, id=pa.array([1], pa.int32()), a=[2], b=[3], old=["x"], s=[{"x": 4}])
    first = table.current_snapshot().snapshot_id
    with table.update_schema() as update:
        update.rename_column("a", "c").delete_column("old").update_column("id", LongType())
        update.rename_column("s.x", "y").add_column(("s", "z"), StringType())
    table.update_schema().rename_column("b", "a").add_column("old", StringType()).commit()
    table.update_schema().rename_column("c", "b").move_first("old").commit()
    expected = {"old": [None], "id": [1], "b": [2], "a": [3], "s.y": [4], "s.z": [None]}
    assert list(read(root).items()) == list(expected.items())
    assert slicebeam("inspect", root, "--json").json["tensors"]["id"]["dtype"] == "int64"
    assert read(root, version=first) == {"id": [1], "a": [2], "b": [3], "old": ["x"], "s.x": [4]}


def test_fields_inside_lists_and_maps_are_renamed_and_added_too(root):
    pairs = pa.array([[("k", {"x": 1})], None, []], pa.map_(pa.string(), pa.struct({"x": pa.int32()})))
    given = pa.table({"items": [None, [{"x": 2}, None], []], "pairs": pairs, "s": [{"x": 3}, None, {}]})
    table = lakes.new_iceberg(root, given.schema)
    # pyiceberg's own writer would store the null list and the null map as empty ones.
    pq.write_table(given, root / "imported.parquet")
    table.add_files([f"file://{root}/imported.parquet"])
    with table.update_schema() as update:
        update.rename_column("items.element.x", "y").add_column(("items", "element", "z"), LongType())
        update.rename_column("pairs.value.x", "y").rename_column("s.x", "y")
        update.add_column("tags", ListType(1, StringType(), False))
        update.add_column("more", MapType(1, StringType(), 2, LongType(), False))
    assert read(root, {"items": {}, "pairs": {}, "s": "json", "tags": {}, "more": {}}) == {
        "items": [None, '[{"y":2,"z":null},null]', "[]"],
        "pairs": ['{"k":{"y":1}}', None, "{}"],
        "s": ['{"y":3}', None, '{"y":null}'],
        "tags": [None] * 3,
        "more": [None] * 3,
    }


def test_a_file_without_ids_is_read_by_the_name_mapping(root):
    table = lakes.new_iceberg(root, pa.schema({"id": pa.int64(), "s": pa.struct({"x": pa.int64()})}))
    pq.write_table(pa.table({"id": [1], "s": [{"x": 2}]}), root / "imported.parquet")
    table.add_files([f"file://{root}/imported.parquet"])
    table.update_schema().rename_column("id", "key").commit()
    assert read(root) == {"key": [1], "s.x": [2]}
    table.transaction().remove_properties("schema.name-mapping.default").commit_transaction()
    with pytest.raises(DataError, match="no field ids"):
        read(root)


def test_partitions_have_the_tables_types_and_derived_ones_are_no_outputs(root):
    given = pa.table({"id": [1, 2], "day": [datetime.date(1970, 1, 2), None]})
    table = lakes.new_iceberg(root, given.schema)
    table.update_spec().add_identity("day").add_field("id", VoidTransform(), "derived").commit()
    table.append(given)
    declared = {"id": {}, "day": {}, "derived": {}, "file": {"column": "_file"}}
    assert read(root, declared) == read(root / "data", declared)
    assert list(yaml.safe_load(slicebeam("init", root).stdout)["queries"][0]["outputs"]) == ["id", "day"]
    # As in a table that was migrated from Hive, whose files leave the value to the manifest.
    for path in root.rglob("*.parquet"):
        pq.write_table(pq.ParquetFile(path).read(["id"]), path)
    assert rows(root) == [(1, 86_400_000_000), (2, None)]


@pytest.mark.parametrize("delete", [lakes.add_position_deletes, lakes.add_puffin_vectors])
def test_deletes_remove_the_rows_that_the_library_removes(root, delete):
    table = filled(root, id=range(25_000))
    [large] = lakes.data_files(table)
    table.append(pa.table({"id": [-1, -2]}))
    [small] = set(lakes.data_files(table)) - {large}
    delete(table, {large.file_path: [0, 9_999, 10_000], small.file_path: [1]})
    path = delete(table, {large.file_path: [0, 9_999, 10_000, 24_999]})
    found = rows(root, {"id": {}, "row": {"column": "_row"}})
    assert found == [(-1, 0), *((id, id) for id in range(25_000) if id not in (0, 9_999, 10_000, 24_999))]
    assert [id for id, _ in found] == sorted(table.scan().to_arrow()["id"].to_pylist())
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(DataError, match=path.name):
        read(root)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"content": DataFileContent.EQUALITY_DELETES}, "equality deletes"), ({"format": "ORC"}, "is ORC")],
)
def test_what_cannot_be_read_right_is_refused_by_name(root, keys, cause):
    table = filled(root, id=[1])
    pq.write_table(pa.table({"id": [1]}), root / "data/other")
    lakes.iceberg_commit(table, "overwrite", lakes.described(root / "data/other", **keys))
    with pytest.raises(DataError, match=cause):
        read(root)


def test_a_moved_table_is_read_where_it_lies(tmp_path, root):
    table = filled(root, id=[1, 2])
    lakes.add_position_deletes(table, {lakes.data_files(table)[0].file_path: [0]})
    with in_bucket(root.rename(tmp_path / "moved")) as url:
        assert read(tmp_path / "moved") == read(url) == {"id": [2]}


def test_a_folder_whose_current_metadata_is_in_doubt_is_refused(root):
    table = filled(root, id=[1])
    rival = shutil.copy(
        table.metadata_location.removeprefix("file://"), root / "metadata/00001-f.metadata.json"
    )
    with pytest.raises(DataError, match="does not tell whether"):
        read(root)
    rival.unlink()
    table.catalog.drop_table("ns.t")
    lakes.new_iceberg(root, pa.schema({"id": pa.int64()}))
    with pytest.raises(DataError, match="does not tell whether"):
        read(root)


@pytest.mark.parametrize("pattern", ["00001-*.json", "snap-*.avro", "*-m0.avro"])
def test_damaged_metadata_is_a_data_error(root, pattern):
    filled(root, id=[1])
    [path] = (root / "metadata").glob(pattern)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DataError, match="cannot read"):
        read(root)


def test_refusals_name_the_extra_and_the_tables_folder(root):
    table = filled(root, id=[1, 2])
    with without("pyiceberg"):
        assert read(root / "data") == {"id": [1, 2]}
        with pytest.raises(JobError, match=r"pip install 'slicebeam\[iceberg\]'"):
            read(root)
    table.delete("id = 1")
    with pytest.raises(DataError, match="give the table's own folder"):
        read(root / "data")


def test_a_snapshot_job_follows_the_table_from_its_creation(tmp_path, root):
    table = lakes.new_iceberg(root, pa.schema({"id": pa.int64(), "v": pa.string()}))
    project = Project(tmp_path, snapshot=True)
    assert project.export()["rows_written"] == 0
    table.append(pa.table({"id": [1, 2], "v": ["a", "b"]}))
    assert project.export()["rows_added"] == 2
    table.overwrite(pa.table({"id": [2], "v": ["c"]}))
    project.export()
    assert project.cells() == {(b"k#2", "f:v"): b"c"}
    assert project.run("verify", "--strict").status == 0
    table.delete()
    project.export("--accept", "max_removed")
    assert project.cells() == {}
    assert "Remove this key" in project.set(queries=[{"source": "data", "ready": "_SUCCESS"}]).refused(2)
