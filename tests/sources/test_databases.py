"""What holds for every database."""

import contextlib
import json
import sqlite3
import sys
from datetime import UTC, datetime, timedelta, timezone
from functools import partial

import apache_beam as beam
import duckdb
import pyarrow as pa
import pytest
import yaml
from apache_beam.testing.util import assert_that, equal_to

from slicebeam.errors import DataError, JobError
from slicebeam.query._connectors.databases.statement import Statement
from slicebeam.transforms import ReadExampleQueries
from tests.support import databases
from tests.support.databases import Read, batches, write_duckdb
from tests.support.jobs import Project, slicebeam

USERS = pa.table(
    {
        "id": [1, 2, 3],
        "name": ["Zoë", None, ""],
        "score": [0.5, 1e300, None],
        "active": [True, False, None],
        "photo": [b"\0\xff", b"", None],
        "seen": [datetime(1970, 1, 1, 0, 0, 1, 5, UTC), None, datetime(1969, 12, 31, 23, 59, 59, 0, UTC)],
    }
)
VALUES = USERS.to_pydict() | {"seen": [1_000_005, None, -1_000_000]}
TYPES = {
    "id": "int64",
    "name": "string",
    "score": "double",
    "active": "bool",
    "photo": "bytes",
    "seen": "int64",
}
each_file = pytest.mark.parametrize("write", ["sqlite", "duckdb"], indirect=True)


@pytest.fixture(params=["sqlite", "duckdb", pytest.param("postgres", marks=pytest.mark.slow)])
def write(request, tmp_path):
    """Stores a table called `source`, and gives the query's keys."""
    function = partial(getattr(databases, f"write_{request.param}"), folder=tmp_path / "a b#%")
    if request.param == "postgres":
        return partial(function, server=request.getfixturevalue("postgres_server"))
    return function


def test_everyday_types(write):
    read = Read(**write(USERS))
    assert (read.types, read.values, read.rejects) == (TYPES, VALUES, {})


def test_init_drafts_a_job_that_every_command_takes(write, tmp_path):
    keys = write(USERS)
    drafted = slicebeam("init", keys["source"], "--sql", keys["sql"])
    assert yaml.safe_load(drafted.stdout)["queries"] == [keys | {"outputs": TYPES}], drafted.stderr
    project = Project(tmp_path, **yaml.safe_load(drafted.stdout)).set(output="out")
    assert project.run("check").status == 0
    assert project.export()["rows_written"] == 3
    assert project.tensors()["id"] == [1, 2, 3]
    assert project.run("verify").status == 0
    inspected = slicebeam("inspect", keys["source"], "--sql", keys["sql"], "--json").json
    assert inspected["tensors"]["id"]["first_values"] == [1, 2, 3]
    assert '"snapshot: true"' in project.set(incremental=True).refused(2)


def test_where_and_expr_see_a_statements_columns(write):
    where = "seen > TIMESTAMPTZ '1970-01-01' AND active"
    assert Read({"twice": {"expr": "2 * id"}}, where=where, **write(USERS)).values == {"twice": [2]}


def test_the_transform_reads_a_statement(write):
    keys = write(USERS)
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        read = pipeline | ReadExampleQueries(keys["source"], {"id": "int64"}, sql=keys["sql"])
        assert_that(read | beam.Map(lambda batch: batch.to_pydict()), equal_to([{"id": [1, 2, 3]}]))


def test_a_snapshot_keeps_a_rejected_row_though_the_order_differs_in_every_read(write, tmp_path):
    keys = write(pa.table({"id": range(200), "n": range(200)})) | {"outputs": {"id": "int64", "n": "int32"}}
    project = Project(tmp_path, queries=[keys], snapshot=True, max_rejected=3)
    project.export()
    before = project.cells()
    sql = "SELECT id, CASE WHEN id IN (7, 8, 9) THEN 5000000000 ELSE n END AS n FROM source WHERE id > 0"
    manifest = project.set(queries=[keys | {"sql": f"{sql} ORDER BY random()"}]).export()
    assert (manifest["rows_rejected"], manifest["rows_removed"]) == (3, 1)
    assert before.keys() - project.cells().keys() == {(b"k#0", "f:n")}


def test_as_of_is_bound_and_stays_text_within_quotes_and_comments(write):
    sql = """SELECT id, '$as_of;' AS "$as_of" -- it's $as_of
        FROM source /* ; */ WHERE seen < $as_of AND $as_of IS NOT NULL ORDER BY id DESC; -- The end."""
    keys = write(USERS) | {"sql": sql}
    epoch = datetime(1970, 1, 1, 5, tzinfo=timezone(timedelta(hours=5)))
    assert Read(**keys, as_of=epoch).values == {"id": [3], "$as_of": ["$as_of;"]}
    assert Read(**keys).values["id"] == [3, 1]


@pytest.mark.parametrize(
    "kept", [r"E'\'$as_of'", "'a''$as_of'", "$$;$as_of$$", "$a$ $$ $as_of $a$", "$as_off", "a$as_of"]
)
def test_only_the_parameter_itself_is_spelled_anew(kept):
    assert Statement(f"{kept} $as_of;", datetime.now(UTC)).spelled("P", "") == f"{kept} P"


def test_a_statement_that_writes_is_refused(write, tmp_path):
    keys = write(USERS)
    for sql in (
        "DELETE FROM source",
        "DELETE FROM source RETURNING id",
        "WITH gone AS (DELETE FROM source RETURNING id) SELECT * FROM gone",
        "SELECT 1 AS id; DROP TABLE source",
        "CREATE TABLE other AS SELECT 1",
        f"COPY source TO '{tmp_path}/made'",
        f"ATTACH '{tmp_path}/made' AS other",
        f"VACUUM INTO '{tmp_path}/made'",
    ):
        with pytest.raises(JobError):
            Read(**keys | {"sql": sql})
    assert Read(**keys).values == VALUES
    assert not (tmp_path / "made").exists()


def test_a_wrong_statement_gets_the_databases_own_words(write):
    keys = write(USERS)
    for sql, message in {
        "SELECT nam FROM source": "the statement failed .*nam",
        "SELECT * FROM nowhere": "the statement failed .*nowhere",
        "SELEC 1": "the statement failed .*SELEC",
        "SELECT $other AS id": "the statement failed",
        "SELECT 1 AS id\0": "NUL",
        None: 'a database needs "sql"',
    }.items():
        with pytest.raises(JobError, match=message) as raised:
            Read(**keys | {"sql": sql})
        assert len(str(raised.value).splitlines()) == 2


def test_planning_does_not_run_the_statement_and_its_failure_is_a_job_error(write):
    sql = "SELECT id, abs(-9223372036854775807 - id) AS n FROM source"
    _, found = batches({"id": "int64", "n": "int64"}, **write(USERS) | {"sql": sql})
    with pytest.raises(JobError, match=r"(?i)the statement failed .*(overflow|out of range)"):
        list(found)


def test_no_rows_still_have_types(write):
    read = Read(**write(USERS) | {"sql": "SELECT id, name FROM source WHERE id < 0"})
    assert (read.types, read.values) == ({"id": "int64", "name": "string"}, {"id": [], "name": []})


@each_file
def test_a_missing_file_is_not_created_and_a_damaged_one_is_named(write, tmp_path):
    keys = write(pa.table({"id": range(50_000)}))
    scheme, _, path = keys["source"].partition(":")
    project = Project(tmp_path, queries=[keys | {"source": f"{scheme}:none.db"}])
    assert f"{tmp_path}/none.db: there is no such file" in project.refused(2)
    assert "no such file" in project.set(queries=[keys | {"source": f"{scheme}:{{as_of}}.db"}]).refused(4)
    assert not list(tmp_path.glob("*.db"))
    assert "is not a" in project.set(queries=[keys | {"source": f"{scheme}:job.yaml"}]).refused(3)
    assert f"Write {scheme}:PATH" in project.set(queries=[keys | {"source": f"{scheme}:///a.db"}]).refused(2)
    with open(path, "r+b") as file:
        file.truncate(20_000)
    with pytest.raises(DataError, match="it cannot be read"):
        Read(**keys)


def test_a_missing_extra_is_named_and_sqlite_needs_none(tmp_path, monkeypatch):
    duck = databases.write_duckdb(USERS, tmp_path)
    for module in ("duckdb", "adbc_driver_postgresql.dbapi"):
        monkeypatch.setitem(sys.modules, module, None)
    for source in (duck["source"], f"postgresql:///shop?host={tmp_path}"):
        with pytest.raises(JobError, match=r"pip install 'slicebeam\[sql\]'"):
            Read(source=source, sql="SELECT 1")
    assert Read(**databases.write_sqlite(USERS, tmp_path)).values == VALUES


def sqlite_with(folder, definition, values):
    with contextlib.closing(sqlite3.connect(folder / "a.db")) as database, database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute(f"CREATE TABLE t (v {definition})")
        database.executemany("INSERT INTO t VALUES (?)", ([value] for value in values))
    return {"source": f"sqlite:{folder}/a.db", "sql": "SELECT v FROM t"}


@pytest.mark.parametrize(
    ("definition", "stored", "declared", "kind", "values", "rejected"),
    [
        ("INTEGER", [1, "", None, 2.5, 2**63 - 1, b"1"], None, "int64", [1, None, 2**63 - 1], [1, 3, 5]),
        ("INTEGER", [1, 2.5], "double", "double", [1, 2.5], []),
        ("DECIMAL(9,2)", [1, 2.5, 2**53 + 1, "n/a"], None, "double", [1, 2.5], [2, 3]),
        ("BOOLEAN", [1, 0, 2, "true"], None, "bool", [True, False], [2, 3]),
        ("TEXT", ["a", b"b", b"\xff", 7], None, "string", ["a", "b", "7"], [2]),
        ("", [1, 2.5, None], None, "double", [1, 2.5, None], []),
        ("", [1, "a", 2.5], "string", "string", ["1", "a"], [2]),
        ("", [None] * 6_000 + ["a"], None, "string", [None] * 6_000 + ["a"], []),
        ("", [1] * 6_000 + [2.5], None, "int64", [1] * 6_000, [6_000]),
        (
            "DATE",
            ["1970-01-02", "1970-01-01T01:00+01:00", "soon", 5],
            None,
            "int64",
            [86_400 * 10**6, 0],
            [2, 3],
        ),
        ("TEXT", ["[1, 2]", "[]", "3"], {"type": "int64", "list": True}, "int64[]", [[1, 2], []], [2]),
        ("DATETIME", ["1970-01-02"], "string", "string", ["1970-01-02"], []),
        ("TIMESTAMP", [1_700_000_000], "int64", "int64", [1_700_000_000], []),
        ("JSON", ['{"a": 1}', "1.5", "2", None], None, "json", ['{"a":1}', "1.5", "2", None], []),
    ],
)
def test_sqlites_mixed_values_fit_or_are_rejected(
    tmp_path, definition, stored, declared, kind, values, rejected
):
    read = Read(declared and {"v": declared}, **sqlite_with(tmp_path, definition, stored))
    assert (read.types["v"], read.values["v"], list(read.rejects)) == (kind, values, rejected)


def test_init_looks_at_all_of_sqlites_rows(tmp_path):
    keys = sqlite_with(tmp_path, "INTEGER", [1] * 6_000 + [2.5])
    assert "v: double" in slicebeam("init", keys["source"], "--sql", keys["sql"]).stdout


def test_a_write_during_a_read_of_sqlite_is_not_seen(tmp_path):
    _, found = batches(**sqlite_with(tmp_path, "INTEGER", range(12_000)))
    rows = next(found).rows
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as database, database:
        database.execute("DELETE FROM t")
    assert rows < 12_000 == rows + sum(batch.rows for batch in found)


@pytest.fixture
def duck(tmp_path):
    source = databases.write_duckdb(USERS, tmp_path)["source"]
    return lambda sql, outputs=None: Read(outputs, source=source, sql=sql)


def test_duckdbs_types(duck):
    expected = {
        "sum(2)": 2,
        "1.50::DECIMAL(9, 2)": "1.50",
        "'00000000-0000-0000-0000-00000000000a'::UUID": "00000000-0000-0000-0000-00000000000a",
        "'a'::ENUM('a')": "a",
        f"{2**128 - 1}::UHUGEINT": str(2**128 - 1),
        "'101'::BIT": "101",
        "'01:00:00+02'::TIMETZ": "01:00:00+02",
        "DATE '1970-01-02'": 86_400 * 10**6,
        "[1, 2]": [1, 2],
        "[1, 2]::FLOAT[2]": [1, 2],
        """'{"b": 1, "a": 2}'::JSON""": '{"a":2,"b":1}',
        "['[1]'::JSON]": "[[1]]",
        "{'a': 1}::VARIANT": '{"a":1}',
        "MAP {'a': 1}": '{"a":1}',
    }
    read = duck("SELECT " + ", ".join(f"{sql} AS c{number}" for number, sql in enumerate(expected)))
    assert [value for (value,) in read.values.values()] == list(expected.values())
    assert duck('SELECT {\'a\': 1} AS s, 1 AS "a""b"').values == {"s.a": [1], 'a"b': [1]}
    assert json.loads(duck("SELECT '[1, 2]' AS v", {"v": "json"}).values["v"][0]) == [1, 2]


@pytest.mark.parametrize(
    "value", ["t::TIMESTAMP", "t::DATE", "[t::TIMESTAMPTZ]", "MAP {'a': {'b': t::TIMESTAMP_NS}}"]
)
def test_duckdbs_infinite_times_are_rejected(duck, value):
    read = duck(f"SELECT {value} AS v FROM (VALUES ('infinity'), ('2020-01-01'), ('-infinity')) AS x(t)")
    assert read.rejects == dict.fromkeys([0, 2], 'column "v" holds an infinite time')


def test_duckdb_installs_and_loads_no_extension(duck):
    settings = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    assert duck(settings).values == {"value": ["false", "false"]}
    with pytest.raises(JobError, match="loads no extension"):
        duck("SELECT * FROM read_xlsx('a.xlsx')")
    with pytest.raises(JobError, match="no plain SELECT"):
        duck("LOAD json")


def test_a_duckdb_file_that_is_open_for_writing_is_unavailable(tmp_path):
    keys = databases.write_duckdb(USERS, tmp_path)
    with duckdb.connect(keys["source"].removeprefix("duckdb:")):
        assert "it is open elsewhere" in Project(tmp_path, queries=[keys]).refused(4)


def test_a_damaged_duckdb_file_is_not_taken_for_a_locked_one_by_its_name(tmp_path):
    (tmp_path / "clock.duckdb").write_bytes(bytes(8) + b"DUCK" + bytes(100))
    with pytest.raises(DataError, match="Restore the file"):
        Read(source=f"duckdb:{tmp_path}/clock.duckdb", sql="SELECT 1")


def test_a_sum_beyond_int64_and_csv_options_get_a_remedy_that_works(tmp_path):
    keys = write_duckdb(pa.table({"n": [2**63 - 1] * 2}), tmp_path) | {
        "sql": "SELECT sum(n) AS n FROM source"
    }
    with pytest.raises(JobError, match="give the column the type string"):
        Read(**keys)
    assert Read({"n": "string"}, **keys).values == {"n": [str(2**64 - 2)]}
    with pytest.raises(JobError, match='"csv" is not for a database'):
        Read(**keys, options={"separator": ";"})
