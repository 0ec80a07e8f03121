"""Incremental jobs over Delta and Iceberg tables: appended rows are read once, and other changes are refused."""

import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from pyiceberg.types import StringType

from tests.support import lakes
from tests.support.jobs import Project
from tests.support.lake_reading import without


class Delta:
    library, plain_source = "deltalake", "data"

    def __init__(self, root):
        self.root = root

    def append(self, *ids):
        lakes.append(self.root, ["p"], id=ids, v=["v"] * len(ids), p=["a b"] * len(ids))

    def compact(self):
        DeltaTable(self.root).optimize.compact()

    def rewrite(self):
        DeltaTable(self.root).delete("id = 1")

    def mark_deleted(self):
        lakes.add_deletion_vector(self.root, [0])

    def forget_history(self):
        table = DeltaTable(self.root)
        table.create_checkpoint()
        for commit in sorted(self.root.glob("_delta_log/*.json"))[:-1]:
            commit.unlink()


class Iceberg:
    library, plain_source = "pyiceberg", "data/data"

    def __init__(self, root):
        self.root = root
        self.table = lakes.new_iceberg(root, pa.schema({"id": pa.int64(), "v": pa.string()}))

    def append(self, *ids):
        self.table.append(pa.table({"id": ids, "v": ["v"] * len(ids)}))

    def compact(self):
        lakes.compact_iceberg(self.table)

    def rewrite(self):
        self.table.delete("id = 1")

    def mark_deleted(self):
        lakes.add_position_deletes(self.table, {lakes.data_files(self.table)[-1].file_path: [0]})

    def forget_history(self):
        ids = [one.snapshot_id for one in self.table.snapshots()[:-1]]
        self.table.maintenance.expire_snapshots().by_ids(ids).commit()


@pytest.fixture(params=[Delta, Iceberg])
def table(request, tmp_path):
    table = request.param(tmp_path / "data")
    table.append(1, 2)
    return table


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, incremental=True)


def new_ids(project):
    manifest = project.export()
    return [] if manifest["status"] == "nothing_new" else sorted(project.tensors()["id"])


def export_as_plain_files(project, table):
    with without(table.library):
        found = new_ids(project.set(queries=[{"source": table.plain_source}]))
    project.set(queries=[{"source": "data"}])
    return found


def test_a_job_keeps_its_token_when_it_changes_between_plain_files_and_the_log(project, table):
    assert export_as_plain_files(project, table) == [1, 2]
    assert new_ids(project) == []
    table.append(3)
    assert new_ids(project) == [3]
    table.append(4)
    assert export_as_plain_files(project, table) == [4]
    table.append(5)
    assert new_ids(project) == [5]


@pytest.mark.parametrize("starts_plain", [False, True])
def test_a_compaction_neither_repeats_nor_loses_rows(project, table, starts_plain):
    assert (export_as_plain_files(project, table) if starts_plain else new_ids(project)) == [1, 2]
    table.append(3)
    table.compact()
    table.append(4)
    assert project.export()["files_read"] == 2
    assert sorted(project.tensors()["id"]) == [3, 4]
    table.compact()
    assert new_ids(project) == []
    assert project.run("revert").status == 0
    table.append(5)
    assert new_ids(project) == [3, 4, 5]
    table.append(6)
    table.append(7)
    table.forget_history()
    assert new_ids(project) == [6, 7]


@pytest.mark.parametrize("starts_plain", [False, True])
@pytest.mark.parametrize("change", ["rewrite", "mark_deleted"])
def test_a_delete_is_refused_until_the_job_is_a_snapshot(project, table, change, starts_plain):
    export_as_plain_files(project, table) if starts_plain else project.export()
    getattr(table, change)()
    table.append(3)
    message = project.refused(3)
    assert "has deleted or changed rows" in message and "snapshot: true" in message
    project.set(incremental=None, snapshot=True).export("--full-refresh")
    assert sorted(project.tensors()["id"]) == [2, 3]


def test_deletes_before_the_first_run_are_no_change(project, table):
    table.mark_deleted()
    assert new_ids(project) == [2]
    table.append(3)
    assert new_ids(project) == [3]


def test_a_compaction_is_refused_once_its_history_or_its_input_is_gone(project, table):
    project.export()
    exported = set(table.root.rglob("*.parquet"))
    table.append(3)
    [appended] = set(table.root.rglob("*.parquet")) - exported
    table.compact()
    appended.unlink()
    assert "is gone before it could be read" in project.refused(3)
    table.append(4)
    table.forget_history()
    assert "no longer tell" in project.refused(3)


def test_a_copied_table_goes_on_and_another_in_its_place_is_refused(project, table, tmp_path):
    project.export()
    table.append(3)
    shutil.copytree(table.root, tmp_path / "copy", copy_function=shutil.copyfile)
    assert new_ids(project.set(queries=[{"source": "copy"}])) == [3]
    shutil.rmtree(tmp_path / "copy")
    type(table)(tmp_path / "other/t").append(1)
    (tmp_path / "other/t").rename(tmp_path / "copy")
    assert "replaced by another table" in project.refused(3)


def test_each_day_may_have_a_table_of_its_own(project, tmp_path):
    project.set(queries=[{"source": "days/{as_of:%Y-%m-%d}"}])
    for day in (1, 2):
        Delta(tmp_path / f"days/2024-05-0{day}").append(day)
        project.export("--as-of", f"2024-05-0{day}")
        assert project.tensors()["id"] == [day]


def test_a_column_that_is_dropped_or_replaced_is_a_change(project, tmp_path):
    table = Iceberg(tmp_path / "data")
    for id in (1, 2):
        table.append(id)
        project.export()
    table.table.update_schema().delete_column("v").commit()
    assert 'the column "v" has been renamed or dropped' in project.refused(3)
    table.table.update_schema().add_column("v", StringType()).commit()
    assert 'the name "v" has passed to another column' in project.refused(3)
