"""BigQuery, against a loopback server."""

from datetime import UTC, datetime
from decimal import Decimal

import apache_beam as beam
import grpc
import pyarrow as pa
import pytest
import yaml
from apache_beam.testing.util import assert_that, equal_to

from slicebeam.errors import JobError, UnavailableError
from slicebeam.query._connectors.bigquery import service
from slicebeam.transforms import ReadExampleQueries
from tests.support import bigquery
from tests.support.bigquery import URL
from tests.support.databases import Read, batches
from tests.support.jobs import Project, slicebeam

IDS = list(range(30))
USERS = pa.table({"id": IDS, "name": [f"n{one}" for one in IDS], "score": [one / 2 for one in IDS]})
Code = grpc.StatusCode


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(service, "_PATIENCE_S", 0.5)
    with bigquery.running() as running:
        running.store(USERS)
        yield running


@pytest.fixture
def project(server, tmp_path):
    return Project(tmp_path, queries=[{"source": URL, "outputs": {"score": "double", "id": "int64"}}])


def failing(code, message, *places):
    """Fails once at each (stream, offset), or always if none is given."""
    left = list(places)

    def before_message(context, *place):
        if not places or place in left:
            left[:] = [one for one in left if one != place]
            context.abort(code, message)

    return before_message


def test_an_export_reads_each_stream_once_and_only_the_columns_in_use(server, project):
    assert project.export()["rows_read"] == 30
    assert project.tensors() == {"id": IDS, "score": USERS["score"].to_pylist()}
    assert sorted(server.reads) == [(0, 0), (1, 0), (2, 0)]
    assert list(server.sessions[-1].read_session.read_options.selected_fields) == ["id", "score"]
    assert project.run("verify").status == 0


@pytest.mark.parametrize("tells_time", [True, False])
def test_a_write_after_planning_is_not_read(server, tells_time):
    server.tells_time = tells_time
    server.before_session = lambda _: len(server.sessions) == 2 and server.store(USERS[:1])
    assert Read(source=URL).values["id"] == IDS
    assert Read(source=URL).values["id"] == [0]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (Code.UNAVAILABLE, "gone"),
        (Code.INTERNAL, "Received RST_STREAM with error code 2"),
        (Code.UNKNOWN, ""),
    ],
)
def test_a_broken_stream_is_resumed_at_its_offset(server, code, message):
    server.before_message = failing(code, message, (1, 4), (1, 8), (2, 8))
    assert Read(source=URL).values == USERS.to_pydict()
    assert server.reads == [(0, 0), (1, 0), (1, 4), (1, 8), (2, 0), (2, 8)]


def test_a_stream_that_cannot_be_resumed_is_read_again_by_the_tasks_next_attempt(server, project):
    server.before_message = failing(Code.INTERNAL, "oops", (1, 8))
    project.export()
    assert project.tensors()["id"] == IDS
    assert server.reads.count((1, 0)) == 2


def test_an_outage_ends_in_an_unavailable_error(server):
    server.before_message = failing(Code.UNAVAILABLE, "down")
    with pytest.raises(UnavailableError, match=r"users: the read broke off \(down\)"):
        Read(source=URL)


def test_an_expired_session_commits_nothing_and_the_next_run_succeeds(server, project):
    server.before_message = failing(Code.FAILED_PRECONDITION, "session expired at 06:00", (2, 4))
    assert "the read session has ended (session expired at 06:00)" in project.refused(4)
    assert not (project.output / "table.sqlite").exists()
    assert project.export()["rows_written"] == 30


def test_a_batch_of_another_length_than_announced_is_refused(server, project):
    server.miscount = 1
    assert "4 rows where 5 are announced" in project.refused(3)


def test_an_empty_table_has_no_stream_and_gives_empty_tensors(server, project):
    server.store(USERS[:0])
    assert project.export()["rows_read"] == 0
    assert project.tensors() == {"id": [], "score": []}


def test_a_snapshot_keeps_the_cells_of_a_rejected_row(server, project):
    outputs = {"id": "int64", "score": {"type": "double", "required": True}}
    project.set(snapshot=True, max_rejected=1, queries=[{"source": URL, "outputs": outputs}]).export()
    before = project.cells()
    server.store(pa.table({"id": IDS[::-1], "score": [None if one == 7 else one / 2 for one in IDS[::-1]]}))
    manifest = project.export()
    assert (manifest["rows_rejected"], manifest["rows_removed"], project.cells()) == (1, 0, before)


def test_bigquerys_types(server):
    json = {"ARROW:extension:name": "google:sqlType:json"}
    fields = {
        pa.field("price", pa.decimal128(38, 9)): [Decimal("1.5"), None],
        pa.field("at", pa.timestamp("us", "UTC")): [datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC), None],
        pa.field("prefs", pa.string(), metadata=json): ['{"a":1}', None],
        pa.field("recent", pa.list_(pa.int64())): [[3, 9], []],
        pa.field("home", pa.struct([pa.field("tags", pa.string(), metadata=json)])): [{"tags": "[1]"}, None],
    }
    server.store(pa.table(list(fields.values()), schema=pa.schema(list(fields))))
    read = Read(source=URL)
    assert read.values == {
        "price": ["1.500000000", None],
        "at": [1_000_000, None],
        "prefs": ['{"a":1}', None],
        "recent": [[3, 9], []],
        "home.tags": ["[1]", None],
    }
    assert read.types["prefs"] == read.types["home.tags"] == "json"


def test_the_row_that_comes_first_does_not_fix_the_length_of_a_list(server):
    server.store(pa.table({"tags": [["a"], ["b", "c"]]}))
    assert Read(source=URL).values == {"tags": [["a"], ["b", "c"]]}


def test_init_inspect_and_check_take_a_table_that_another_project_pays_for(server, tmp_path):
    address = f"{URL}?billing_project=payer"
    (tmp_path / "job.yaml").write_text(job := slicebeam("init", address).stdout)
    assert yaml.safe_load(job)["queries"] == [
        {"source": address, "outputs": {"id": "int64", "name": "string", "score": "double"}}
    ]
    assert slicebeam("check", tmp_path / "job.yaml").status == 0
    assert slicebeam("inspect", address, "--json").json["tensors"]["name"]["shape"] == [30]
    assert {request.parent for request in server.sessions} == {"projects/payer"}


def test_the_transform_reads_a_table(server):
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        read = pipeline | ReadExampleQueries(URL, {"id": "int64"})
        assert_that(read | beam.FlatMap(lambda batch: batch["id"].to_pylist()), equal_to(IDS))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"source": "bigquery://shop.sales.users"}, "Write bigquery://PROJECT/DATASET/TABLE"),
        ({"source": URL + "s"}, "Not found: Table"),
        ({"source": URL, "sql": "SELECT 1"}, "Store its result as a table"),
    ],
)
def test_a_wrong_source_is_a_job_error(server, keys, message):
    with pytest.raises(JobError, match=message):
        batches(**keys)


def test_a_refusal_names_the_roles_and_incremental_is_refused(server, project):
    assert "snapshot: true" in project.set(incremental=True).refused(2)
    server.before_session = lambda context: context.abort(Code.PERMISSION_DENIED, "Access Denied")
    assert "roles/bigquery.readSessionUser" in project.refused(2)


def test_missing_credentials_are_named(monkeypatch):
    from google.auth.exceptions import DefaultCredentialsError

    def client(transport):
        raise DefaultCredentialsError("none found")

    monkeypatch.setattr(service, "BigQueryReadClient", client)
    with pytest.raises(JobError, match=r"no usable Google credentials \(none found\)"):
        batches(source=URL)
