"""Incremental jobs over Delta and Iceberg tables: appended rows are read once, and other changes are refused."""

import shutil
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from google.protobuf.any_pb2 import Any as Token
from pyiceberg.types import StringType

from slicebeam import DataError
from slicebeam._base.file_tokens import TOKEN_TYPE
from slicebeam._columns.batch import refuse
from slicebeam.pipeline import load_job
from slicebeam.pipeline._cli.drafting.stored_columns import read_all
from slicebeam.pipeline._planning import selection
from slicebeam.pipeline._planning.queries import read_queries
from slicebeam.query._connectors.digests import digest
from slicebeam.query._connectors.resume import Consumed, file_token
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


class Nights:
    """Plans and reads as a job's runs do, and keeps their token. That costs a tenth of a whole export."""

    def __init__(self, folder):
        self._project, self._token = Project(folder, incremental=True), Token()

    def new_ids(self, source="data", as_of=None):
        job = load_job(self._project.set(queries=[{"source": source}]).path)
        chosen = selection._select(job, read_queries(job)[0], as_of, self._token)
        files = chosen.inputs.files
        if not files:
            return []
        read = file_token(Consumed.of(file, chosen.naming, digest(file)) for file in files)
        self._token = Token(type_url=TOKEN_TYPE, value=self._token.value + chosen.noted + read)
        batches = read_all(chosen.inputs.open(None, aligned=True), files, refuse)
        return sorted(id for batch in batches for id in batch.columns["id"].to_pylist())

    def new_ids_of_plain_files(self, table):
        with without(table.library):
            return self.new_ids(table.plain_source)

    def refusal(self, source="data"):
        with pytest.raises(DataError, match="snapshot: true") as caught:
            self.new_ids(source)
        return str(caught.value)


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


def test_a_job_goes_through_a_compaction_and_a_revert_and_stops_at_a_delete(tmp_path, table):
    project = Project(tmp_path, incremental=True)
    project.export()
    table.append(3)
    table.compact()
    assert (project.export()["files_read"], project.tensors()["id"]) == (1, [3])
    assert project.run("revert").status == 0
    table.append(4)
    assert project.export()["rows_read"] == 2
    table.mark_deleted()
    assert "snapshot: true" in project.refused(3)


def test_a_job_keeps_its_token_when_it_changes_between_plain_files_and_the_log(nights, table):
    assert nights.new_ids_of_plain_files(table) == [1, 2]
    assert nights.new_ids() == []
    table.append(3)
    assert nights.new_ids() == [3]
    table.append(4)
    assert nights.new_ids_of_plain_files(table) == [4]
    table.append(5)
    assert nights.new_ids() == [5]


@pytest.mark.parametrize("starts_plain", [False, True])
def test_a_compaction_neither_repeats_nor_loses_rows(nights, table, starts_plain):
    assert (nights.new_ids_of_plain_files(table) if starts_plain else nights.new_ids()) == [1, 2]
    table.append(3)
    table.compact()
    table.append(4)
    assert nights.new_ids() == [3, 4]
    table.compact()
    assert nights.new_ids() == []
    table.append(5)
    assert nights.new_ids() == [5]
    table.append(6)
    table.append(7)
    table.forget_history()
    assert nights.new_ids() == [6, 7]


@pytest.mark.parametrize("starts_plain", [False, True])
@pytest.mark.parametrize("change", ["rewrite", "mark_deleted"])
def test_a_delete_is_refused(nights, table, change, starts_plain):
    assert nights.new_ids_of_plain_files(table) if starts_plain else nights.new_ids()
    getattr(table, change)()
    table.append(3)
    assert "has deleted or changed rows" in nights.refusal()


def test_deletes_before_the_first_run_are_no_change(nights, table):
    table.mark_deleted()
    assert nights.new_ids() == [2]
    table.append(3)
    assert nights.new_ids() == [3]


def test_a_compaction_is_refused_once_its_history_or_its_input_is_gone(nights, table):
    nights.new_ids()
    exported = set(table.root.rglob("*.parquet"))
    table.append(3)
    [appended] = set(table.root.rglob("*.parquet")) - exported
    table.compact()
    appended.unlink()
    assert "is gone before it could be read" in nights.refusal()
    table.append(4)
    table.forget_history()
    assert "no longer tell" in nights.refusal()


def test_a_copied_table_goes_on_and_another_in_its_place_is_refused(nights, table, tmp_path):
    nights.new_ids()
    table.append(3)
    shutil.copytree(table.root, tmp_path / "copy", copy_function=shutil.copyfile)
    assert nights.new_ids("copy") == [3]
    shutil.rmtree(tmp_path / "copy")
    type(table)(tmp_path / "other/t").append(1)
    (tmp_path / "other/t").rename(tmp_path / "copy")
    assert "replaced by another table" in nights.refusal("copy")


def test_each_day_may_have_a_table_of_its_own(nights, tmp_path):
    for day in (1, 2):
        Delta(tmp_path / f"days/0{day}").append(day)
        assert nights.new_ids("days/{as_of:%d}", datetime(2024, 5, day, tzinfo=UTC)) == [day]


def test_a_column_that_is_dropped_or_replaced_is_a_change(nights, tmp_path):
    table = Iceberg(tmp_path / "data")
    for id in (1, 2):
        table.append(id)
        nights.new_ids()
    table.table.update_schema().delete_column("v").commit()
    assert 'the column "v" has been renamed or dropped' in nights.refusal()
    table.table.update_schema().add_column("v", StringType()).commit()
    assert 'the name "v" has passed to another column' in nights.refusal()
