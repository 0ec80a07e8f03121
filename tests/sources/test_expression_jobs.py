"""`where` and `expr` in a job: mistakes, counts, snapshots and edits."""

import json
import sys
from datetime import datetime

import pyarrow as pa
import pytest

from slicebeam.errors import JobError
from slicebeam.query._expressions import engine
from slicebeam.transforms import ReadExampleQueries
from tests.support import snapshots
from tests.support.beam import collect
from tests.support.expressions import parquet, read
from tests.support.jobs import Project


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("mistakes") / "a.parquet"
    return parquet(path, id=[1], country=["NO"], seen=[datetime(2024, 1, 1)], items=[[1]], up=[1], UP=[2])


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("id >", "not valid SQL"),
        ("true) OR (true", "not valid SQL"),
        ("contry = 'NO'", 'no column "contry".\nDid you mean "country"?'),
        ('country = "NO"', "text goes in 'single quotes'"),
        ("id + 1", "gives BIGINT, and a condition must be true or false"),
        ("country > 5", "Cannot compare values of type VARCHAR and type INTEGER"),
        ("lowr(country) = 'no'", 'Did you mean "lower"'),
        ("seen > '2024-13-01'", "2024-13-01"),
        ("id > 0 AND id = 'x'", "Could not convert string 'x'"),
        ("up = UP", "cannot tell the columns"),
        ("list_filter(items, x -> x > 0) = []", 'A lambda is written "lambda x'),
        pytest.param(" + ".join(["id"] * 300) + " > 0", "depth limit of 200 exceeded", id="deep"),
        ("id country", "gives its result a name"),
        ("country.lower() = 'no'", "Write lower(x)"),
        ("true, false", "more than one expression"),
        ("true; SELECT 1", "more than one expression"),
        ("true; SET threads = 2", "more than one expression"),
        ("true FROM a JOIN b USING (id)", "more than one expression"),
        ("true UNION SELECT false", "more than one expression"),
        ("true LIMIT 1", "more than one expression"),
        ("DISTINCT true", "more than one expression"),
        ("id IN (SELECT id FROM 'a.parquet')", "a subquery"),
        ("row_number() OVER () = 1", "a window function"),
        ("COLUMNS(*) IS NULL", "Name each column"),
        ("#1 = 1", "Name the column"),
        ("seen < $as_of", "a parameter"),
        ("sum(id) > 0", "an aggregate or an unnest"),
        ("count(*) > 0", "an aggregate or an unnest"),
        ("geomean(id) > 0", "an aggregate or an unnest"),
        ("unnest(items) > 0", "an aggregate or an unnest"),
        ("read_text('a.parquet') IS NULL", "table function"),
        ("st_point(1, 2) IS NULL", "not in the catalog"),
        ("random() < 0.5", "random may give another result"),
        ("[uuid() FOR x IN items] IS NULL", "uuid may give another result"),
        ("seen < now()", "now may give another result"),
        ("seen < current_date", "current_date may give another result"),
        ("seen < CURRENT_TIMESTAMP", "may give another result"),
        ("seen < ago(INTERVAL 1 DAY)", "ago may give another result"),
        ("age(seen) > INTERVAL 1 DAY", "age may give another result"),
        ("current_setting('threads') = 1", "current_setting may give another result"),
    ],
)
def test_a_mistake_in_a_condition_is_found_before_any_row_is_read(data, where, message):
    with pytest.raises(JobError, match=r"^where: ") as error:
        read(data, where, {"id": "int64"})
    assert message in str(error.value)
    assert str(error.value).count("\n") == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"expr": "country", "type": "int64"}, "gives string, and the output is declared int64"),
        ({"expr": "id / 2", "type": "string"}, "gives double, and the output is declared string"),
        ({"expr": "id", "width": 2}, "declared int64[2]"),
        ({"expr": "[id, id]::INT[2]", "width": 3}, "declared int32[3]"),
        ({"expr": "{'a': id}", "type": "int64"}, "gives json"),
        ({"expr": "NULL"}, 'Give the output a "type"'),
        ({"expr": "id::BIGNUM"}, "which no output can hold"),
        ({"expr": "md5_number(country)"}, "UHUGEINT, which no output can hold"),
        ({"expr": "renamed"}, "stored columns, not outputs"),
    ],
)
def test_a_mistake_in_an_expression_names_its_output(data, keys, message):
    with pytest.raises(JobError, match=r"^outputs\.x\.expr: ") as error:
        read(data, outputs={"renamed": {"column": "id"}, "x": keys})
    assert message in str(error.value)


def test_the_engine_itself_reads_no_file_and_loads_no_extension(data):
    with engine.new_cursor() as cursor:
        for statement in f"FROM '{data}'", "LOAD spatial", "SET enable_external_access = true":
            with pytest.raises(engine.library().Error, match=r"disabled|Cannot enable external access"):
                cursor.execute(statement).fetchall()


def test_a_missing_duckdb_is_named_with_its_command(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    engine._database.cache_clear()
    with pytest.raises(JobError, match=r"pip install 'slicebeam\[sql\]'"):
        read(data, "id > 0")
    assert read(data, outputs={"id": None}).columns == {"id": [1]}


def job(folder, where="x > 0", expr="100 // x", **keys):
    query = {"source": "data", "where": where, "outputs": {"id": "int64", "x": {"expr": expr}}}
    return Project(folder, queries=[query], rows=snapshots.TEXT_ROWS, **keys)


def test_a_mistake_has_the_line_of_its_key(tmp_path):
    snapshots.deliver(job(tmp_path), id=[1], x=[1])
    assert "line 3 (queries.0.where): there is no column" in job(tmp_path, where="y > 0").refused(2)
    assert "line 7 (queries.0.outputs.x.expr): this is not valid" in job(tmp_path, expr="x +").refused(2)


def test_filtered_rows_are_counted_and_shown(tmp_path):
    project = job(tmp_path, "x >= 0", max_rejected=1)
    snapshots.deliver(project, id=[1, 2, 3, 4, 5], x=[-1, 50, 0, None, 4])
    assert "filtered 2 rows" in " ".join(project.run("check").stdout.split())
    manifest = project.export()
    assert [manifest[f"rows_{kind}"] for kind in ("read", "filtered", "rejected", "written")] == [5, 2, 1, 2]
    assert project.tensors() == {"id": [2, 5], "x": [2, 25]}
    with open(manifest["rejected"]) as file:
        assert json.load(file)["row"] == 2
    assert project.run("verify").status == 0
    assert "filtered 2 rows" in " ".join(project.run("export").stdout.split())
    message = project.refused(3, "--set", "max_rejected=0")
    assert 'a.parquet, row 2: the expression of output "x" fails when "x" is 0' in message
    assert "Division by zero" in message


def test_a_key_counts_the_filtered_rows_of_results_too(tmp_path):
    query = {"source": "data", "where": "x <> 2 AND day = 7"}
    project = Project(
        tmp_path, queries=[query], rows=[{"key": "{day}#{_row}", "family": "f", "encoding": "text"}]
    )
    project.write("data/day=7/a", rows_per_record=2, x=[1, 2, 3])
    project.export()
    assert project.cells() == {(b"7#0", "f:x"): b"1", (b"7#2", "f:x"): b"3"}


def test_in_a_snapshot_a_filtered_row_is_removed_and_a_rejected_one_keeps_its_cells(tmp_path):
    outputs = {"id": {"expr": "id + 10"}, "x": {"expr": "100 // x"}}
    query = {"source": "data", "where": "live::BOOL", "outputs": outputs}
    project = Project(tmp_path, queries=[query], rows=snapshots.TEXT_ROWS, snapshot=True, max_rejected=5)
    snapshots.night(project, {1: 1, 2: 2, 3: 4, 4: 5}, live=["t"] * 4)
    manifest = snapshots.night(project, {1: 10, 2: 0, 3: 0, 4: 50}, live=["t", "f", "t", "?"])
    assert snapshots.counts(manifest) == {"changed": 1, "removed": 1, "carried": 2}
    assert snapshots.values(project) == {11: 10, 13: 25, 14: 20}
    assert project.run("verify", "--strict").status == 0


def test_an_incremental_job_reports_an_edit_and_passes_a_night_without_rows(tmp_path):
    project = job(tmp_path, incremental=True)
    snapshots.deliver(project, id=[1], x=[4])
    project.export()
    assert project.export()["status"] == "nothing_new"
    parquet(tmp_path / "data/b.parquet", id=pa.array([], pa.int64()), x=pa.array([], pa.int64()))
    assert project.export()["rows_read"] == 0
    parquet(tmp_path / "data/c.parquet", id=[2], x=[5])
    edited = job(tmp_path, None, "x / 2", incremental=True).refused(2)
    assert 'queries.0.where: saved "x > 0", current none' in edited
    assert 'output "x": saved "int64 from 100 // x", current "double from x / 2"' in edited
    job(tmp_path, incremental=True).export()
    assert snapshots.values(project) == {1: 25, 2: 20}


def test_read_example_queries_takes_both(tmp_path):
    path = parquet(tmp_path / "a.parquet", id=[1, 2, 3])
    transform = ReadExampleQueries(path, {"half": {"expr": "id / 2"}}, where="id > 1")
    assert [one.to_pydict() for one in collect(lambda pipeline: pipeline | transform)] == [
        {"half": [1.0, 1.5]}
    ]
