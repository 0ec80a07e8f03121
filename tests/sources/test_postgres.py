"""PostgreSQL's own types, outages and passwords, on a real server."""

import contextlib
import logging
import socket
import traceback

import pytest

from slicebeam._base.passwords import without_password
from slicebeam.errors import DataError, Error, JobError, UnavailableError
from slicebeam.pipeline import load_job
from slicebeam.pipeline._planning.queries import find_inputs, read_queries
from tests.support.databases import Read, batches
from tests.support.jobs import Project, slicebeam
from tests.support.postgres import PASSWORD, USER
from tests.support.relay import Relay

ENDLESS = "SELECT generate_series(1, 10000000000) AS id"


@pytest.fixture(scope="module")
def database(postgres_server):
    made = postgres_server.new_database()
    made.run(
        "CREATE TYPE mood AS ENUM ('glad')",
        "CREATE TYPE pair AS (n numeric, tags text[])",
        "CREATE SEQUENCE counter",
        "CREATE TABLE users AS SELECT generate_series(1, 3) AS id, 'a' AS name",
        f"ALTER DATABASE {made.name} SET TimeZone = 'America/New_York'",
    )
    return made


@pytest.fixture
def read(database):
    return lambda sql, outputs=None: Read(outputs, source=database.url(), sql=sql)


@pytest.fixture(autouse=True)
def no_password_elsewhere(monkeypatch, tmp_path):
    monkeypatch.delenv("PGPASSWORD", raising=False)
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "pgpass"))


def test_postgresqls_types(read):
    uuid = "00000000-0000-0000-0000-00000000000a"
    expected = {
        "1::smallint": 1,
        "1.5::numeric(9, 2)": "1.50",
        "1e-9::numeric(50, 10)": "0.0000000010",
        "avg(2) / 3": 2 / 3,
        "1.5::money": 1.5,
        "4000000000::oid": 4_000_000_000,
        f"'{uuid}'::uuid": uuid,
        "'glad'::mood": "glad",
        "'10.0.0.0/8'::cidr": "10.0.0.0/8",
        "int4range(1, 3)": "[1,3)",
        "date '1970-01-02'": 86_400 * 10**6,
        "timestamptz '1970-01-01 00:00:01'": 10**6,
        "time '00:00:02'": 2 * 10**6,
        """'{"b": 1, "a": 2}'::json""": '{"a":2,"b":1}',
        """'{"b": 1, "a": 2}'::jsonb""": '{"a":2,"b":1}',
        "ARRAY['[1]'::jsonb]": "[[1]]",
        "(1.5, '{a}')::pair": '{"n":1.5,"tags":["a"]}',
        "ROW(1, 'a')": '{"f1":1,"f2":"a"}',
        "ARRAY[1, 2]": [1, 2],
        "'{}'::text[]": [],
        "NULL::real[]": None,
        "ARRAY[1.5, 2]": [1.5, 2],
        f"ARRAY['{uuid}'::uuid]": [uuid],
    }
    found = read("SELECT " + ", ".join(f"{sql} AS c{number}" for number, sql in enumerate(expected)))
    assert [value for (value,) in found.values.values()] == list(expected.values())


@pytest.mark.parametrize(
    ("cast", "declared", "values", "rejected"),
    [
        ("numeric", None, [2, 0.5, None], [2]),
        ("numeric", "int64", [2, 2**53 + 1, None], [1]),
        ("numeric", "string", ["2.0", "0.5", str(2**53 + 1), None], []),
        ("numeric(20, 1)", "double", [2, 0.5, None], [2]),
    ],
)
def test_a_numeric_takes_its_declared_type_or_is_rejected(read, cast, declared, values, rejected):
    sql = f"SELECT unnest(ARRAY[2.0, 0.5, {2**53 + 1}, NULL])::{cast} AS v"
    found = read(sql, declared and {"v": declared})
    assert (found.values["v"], list(found.rejects)) == (values, rejected)


@pytest.mark.parametrize(
    ("good", "bad", "cause"),
    [
        ("now()", "'infinity'", "an infinite time"),
        ("localtimestamp", "'-infinity'", "an infinite time"),
        ("ARRAY[current_date]", "'{infinity}'", "an infinite time"),
        ("1::numeric(3, 1)", "'NaN'::numeric(3, 1)", "NaN"),
        ("ARRAY[1.0, 2]", "ARRAY[1, 1e400]", "cannot hold exactly"),
        ("ARRAY[1]", "ARRAY[[1, 2], [3, 4]]", "several dimensions"),
    ],
)
def test_what_the_driver_would_garble_is_rejected(read, good, bad, cause):
    found = read(f"SELECT * FROM (VALUES ({good}), ({bad}), ({good})) AS t(v)")
    assert (len(found.values["v"]), list(found.rejects)) == (2, [1])
    assert cause in found.rejects[1]


def test_an_array_takes_a_width_or_json_and_init_finds_the_width(read, database):
    assert read("SELECT ARRAY[[1], [2]] AS v", {"v": "json"}).values == {"v": ["[[1],[2]]"]}
    sql = "SELECT id, ARRAY[id, 2]::real[] AS v FROM users"
    assert read(sql, {"v": {"type": "float", "width": 2}}).values["v"] == [[1, 2], [2, 2], [3, 2]]
    assert "v: {type: float, width: 2}" in slicebeam("init", database.url(), "--sql", sql).stdout


def test_columns_that_no_output_can_hold_are_named(read):
    with pytest.raises(DataError, match='column "v" has the type month_day_nano_interval'):
        read("SELECT interval '1 month' AS v")
    with pytest.raises(JobError, match='two columns called "v"'):
        read("SELECT 1 AS v, 2 AS v", {"v": "int64"})


def test_a_function_cannot_write(read):
    with pytest.raises(JobError, match="read-only transaction"):
        read("SELECT nextval('counter') AS id")


def test_an_export_runs_the_statement_once(database, tmp_path):
    database.run(
        "CREATE FUNCTION noisy() RETURNS int[] LANGUAGE plpgsql AS $$BEGIN RAISE LOG 'it runs'; RETURN '{1}'; END$$"
    )
    project = Project(tmp_path, queries=[{"source": database.url(), "sql": "SELECT 1 AS id, noisy()"}])
    project.export()
    assert database.log.read_text().count("LOG:  it runs") == 1


def test_rows_stream_with_a_parameter_and_a_terminated_session_is_unavailable(database):
    _, found = batches(source=database.url(), sql=f"{ENDLESS} WHERE $as_of > '2020-01-01'")
    assert next(found).rows
    database.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'COPY%'")
    with pytest.raises(UnavailableError, match="the read broke off"):
        sum(batch.rows for batch in found)


def test_a_dropped_or_refused_connection_and_a_timeout_are_unavailable(database):
    with contextlib.closing(Relay(database.port)) as relay:
        _, found = batches(source=f"postgresql://owner@{relay.address}/postgres", sql=ENDLESS)
        next(found)
        relay.drop_connections()
        with pytest.raises(UnavailableError, match="the read broke off"):
            sum(batch.rows for batch in found)
    with socket.socket() as closed, pytest.raises(UnavailableError, match="Connection refused"):
        closed.bind(("127.0.0.1", 0))
        Read(source=f"postgresql://127.0.0.1:{closed.getsockname()[1]}/a", sql="SELECT 1")
    with pytest.raises(UnavailableError, match="statement timeout"):
        Read(source=f"{database.url()}?options=-cstatement_timeout%3D300", sql="SELECT pg_sleep(60) AS v")


def test_a_read_that_is_left_early_ends(database):
    _, found = batches(source=database.url(), sql=ENDLESS)
    assert next(found).columns["id"][0].as_py() == 1
    found.close()


def test_libpq_finds_the_password_by_its_usual_means(database, tmp_path, monkeypatch):
    keys = {"source": database.url(USER), "sql": "SELECT id FROM users"}
    with pytest.raises(JobError, match=r"no password supplied.*\n.*PGPASSWORD"):
        Read(**keys)
    with monkeypatch.context() as patch:
        patch.setenv("PGPASSWORD", PASSWORD)
        assert Read(**keys).values == {"id": [1, 2, 3]}
    (tmp_path / "pgpass").touch(0o600)
    (tmp_path / "pgpass").write_text(f"*:*:*:{USER}:{PASSWORD}\n")
    assert Read(**keys).values == {"id": [1, 2, 3]}


@pytest.mark.parametrize("as_parameter", [False, True])
def test_a_password_is_in_nothing_that_a_run_writes_or_says(database, tmp_path, caplog, as_parameter):
    caplog.set_level(logging.DEBUG)
    url = f"{database.url(USER)}?password={PASSWORD}" if as_parameter else database.url(f"{USER}:{PASSWORD}")
    sql = "SELECT id, nullif(id, 2) AS n FROM users"
    outputs = {"id": "int64", "n": {"type": "int64", "required": True}, "file": {"column": "_file"}}
    project = Project(tmp_path, queries=[{"source": url, "sql": sql, "outputs": outputs}], snapshot=True)
    said = [project.refused(3)]
    project.set(max_rejected=1)
    outcomes = [project.run(command, "--json") for command in ("check", "export", "status", "verify")]
    outcomes += [slicebeam(command, url, "--sql", sql, "--json") for command in ("init", "inspect")]
    assert [one.status for one in outcomes] == [0] * 6
    job = load_job(project.path)
    (query,) = read_queries(job)
    connector = find_inputs(job, query)
    said += map(repr, [outcomes, job, query, connector, connector.open(None, aligned=True), caplog.text])
    said += [str(path.read_bytes()) for path in project.output.rglob("*") if path.is_file()]
    assert database.url(USER) in said[0]
    assert not [text for text in said if PASSWORD in text]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://reader:hunter2@{host}/postgres",
        "postgresql://reader:hunter%zz2@{host}/postgres",
        "postgresql://reader:a@hunter2@{host}/postgres",
        "postgresql://reader:a/hunter2@{host}/postgres",
        "postgresql://reader:a hunter2@{host}/postgres",
        "postgresql://reader:hunter2@{host}/postgres?nonsense=1",
        "postgresql://reader@{host}/postgres?password=a&hunter2",
        "postgresql+psycopg2://reader:hunter2@{host}/postgres",
        "jdbc:postgresql://{host}/postgres?user=reader&password=hunter2",
        "host={host} password=hunter2",
        "iceberg://reader:hunter2@{host}/ns/t",
    ],
)
def test_a_password_is_in_no_error(database, tmp_path, url):
    url = url.format(host=f"127.0.0.1:{database.port}")
    queries = [{"source": url, "sql": "SELECT 1"}, {"source": url}, {"source": url, "criteria": "all"}, url]
    outcomes = [Project(tmp_path, queries=[query]).run("check") for query in queries]
    outcomes += [
        slicebeam(name, url, *sql) for name in ("init", "inspect") for sql in ([], ["--sql=SELECT 1"])
    ]
    if url.startswith("postgresql://reader:hunter2@"):
        outcomes += [
            slicebeam(url),
            slicebeam("export", url),
            Project(tmp_path, queries=[{url: 1}]).run("check"),
        ]
    with pytest.raises(Error) as raised:
        Read(source=url, sql="SELECT 1")
    assert "only a factory reads criteria" in outcomes[2].stderr
    assert all(one.status in (2, 4) for one in outcomes)
    assert "hunter" not in repr(outcomes) + "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("postgresql://me:pw@host:5432/db?sslmode=require", "postgresql://me@host:5432/db?sslmode=require"),
        ("postgresql://host/db?password=pw&sslpassword=pw&host=/tmp", "postgresql://host/db?host=/tmp"),
        ("postgresql://me@host:5432/db", None),
        ("gs://bucket/a:b@c?", None),
        ("data/a?password=b", None),
    ],
)
def test_only_the_password_is_taken_from_an_address(address, shown):
    assert without_password(address) == (shown or address)


def test_a_refusal_that_no_retry_mends_is_the_jobs_mistake(database):
    wrong = (
        database.url(f"{USER}:wrong"),
        database.url("nobody"),
        database.url() + "x",
        database.url() + "?sslmode=x",
    )
    for url in wrong:
        with pytest.raises(JobError, match="there is no connection"):
            Read(source=url, sql="SELECT 1")


def test_a_database_has_no_markers_to_wait_for(database, tmp_path):
    project = Project(tmp_path, queries=[{"source": database.url(), "sql": "SELECT 1", "ready": "_SUCCESS"}])
    assert "(queries.0.ready): a postgresql source has no folders" in project.refused(2, command="check")


def test_an_array_may_start_at_any_subscript(database):
    sql = "SELECT unnest(ARRAY['[2:3]={1,2}', '[-1:-1]={3}', '{}', NULL])::int[] AS items"
    assert Read(source=database.url(), sql=sql).values == {"items": [[1, 2], [3], [], None]}
