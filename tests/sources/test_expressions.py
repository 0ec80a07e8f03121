"""`where` and `expr` over each kind of source: their values, their types and their rejects."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import deltalake
import duckdb
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from slicebeam import query
from slicebeam.errors import DataError
from slicebeam.query._formats.records.tfrecord import write_records
from slicebeam.query._sources import computed as computed_module
from tests.support import formats
from tests.support.expressions import computed, parquet, read

DAY = 86_400_000_000


@pytest.mark.parametrize("format", formats.FORMATS)
def test_every_format_is_filtered_and_computed_in_order_with_its_folders_and_places(tmp_path, format):
    for day, ids in (1, [1, 2, 3]), (2, [4, 5, 6]):
        formats.write(format, tmp_path / f"day={day}/part", id=ids, word=["a", "b", "c"], n=[10, 20, 30])
    outputs = {
        "id": {"expr": "id * 100 + day"},
        "n": None,
        "tag": {"expr": "upper(word) || _row || '@' || _file"},
        "row": {"column": "_row"},
    }
    found = read(tmp_path, "word <> 'a' AND NOT (day = 2 AND _row = 2)", outputs)
    assert found.columns == {
        "id": [201, 301, 502],
        "n": [20, 30, 20],
        "tag": ["B1@day=1/part", "C2@day=1/part", "B1@day=2/part"],
        "row": [1, 2, 1],
    }
    assert (found.filtered, found.rejects) == (3, [])


@pytest.mark.parametrize("format", formats.FORMATS)
def test_without_outputs_every_column_is_kept(tmp_path, format):
    path = formats.write(format, tmp_path / "part", id=[1, 2, 3], word=["a", "b", "c"])
    assert read(path, "ID > 1").columns == {"id": [2, 3], "word": ["b", "c"]}


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    return parquet(
        tmp_path_factory.mktemp("typed") / "a.parquet",
        n=pa.array([1, 3, None], pa.int8()),
        text=pa.array(["a", "7", None]).dictionary_encode(),
        seen=pa.array([datetime(1970, 1, 1, 23), datetime(1970, 1, 3), None], pa.timestamp("ms")),
        zoned=pa.array([datetime(1970, 1, 1, 23, tzinfo=UTC)] * 3, pa.timestamp("ns", "Asia/Tokyo")),
        day=[date(1970, 1, 2), date(1970, 2, 1), None],
        clock=pa.array([time(1), time(13), None], pa.time32("s")),
        took=[timedelta(seconds=90), timedelta(days=1), None],
        price=[Decimal("1.10"), Decimal("0.20"), None],
        half=np.array([0.5, 1.5, 2.5], np.float16),
        home=[{"city": "Oslo", "at": {"lat": 60.0}}, {"city": "Rome", "at": {"lat": 42.0}}, None],
        items=[[1, 2, 3], [], None],
        pair=pa.array([[1.0, 2.0], [3.0, 4.0], None], pa.list_(pa.float32(), 2)),
        prefs=pa.array([{"k": 1}, {}, None], pa.map_(pa.string(), pa.int64())),
        doc=pa.array(['{"a": {"b": 5}}', "{}", None], pa.json_()),
        nothing=pa.nulls(3),
        **{"odd name": [1, 2, 3]},
    )


@pytest.mark.parametrize(
    ("expr", "kind", "values"),
    [
        ("n * 100", "int32", [100, 300, None]),
        ("n / 2  -- a comment", "double", [0.5, 1.5, None]),
        ("n * 1.5", "double", [1.5, 4.5, None]),
        ("text || '?'", "string", ["a?", "7?", None]),
        ("try_cast(text AS BIGINT)", "int64", [None, 7, None]),
        ("seen >= DATE '1970-01-02'", "bool", [False, True, None]),
        ("seen > '1970-01-02'", "bool", [False, True, None]),
        ("seen::DATE", "int64", [0, 2 * DAY, None]),
        ("hour(zoned)", "int64", [23] * 3),
        ("hour(zoned AT TIME ZONE 'Asia/Tokyo')", "int64", [8] * 3),
        ("seen - zoned", "int64", [0, DAY + DAY // 24, None]),
        ("month(day)", "int64", [1, 2, None]),
        ("clock < TIME '12:00'", "bool", [True, False, None]),
        ("took > INTERVAL 1 HOUR", "bool", [False, True, None]),
        ("price + 0.1 = 0.3", "bool", [False, True, None]),
        ("half * 2", "float", [1.0, 3.0, 5.0]),
        ("home.city || home.at.lat", "string", ["Oslo60.0", "Rome42.0", None]),
        ("CASE 'é' || Home . \"city\" WHEN 'éOslo' THEN 1 WHEN 'éRome' THEN 2 END", "int32", [1, 2, None]),
        pytest.param(" + ".join(["home.at.lat / 2"] * 180), "double", [5400.0, 3780.0, None], id="long"),
        ("list_sum([n * 2 FOR n IN items IF n > 1])", "int64", [10, None, None]),
        ("prefs['k']", "int64", [1, None, None]),
        ("home IS NULL", "bool", [False, False, True]),
        ("items[:2]", "int64[]", [[1, 2], [], None]),
        ("string_split(text, '7')", "string[]", [["a"], ["", ""], None]),
        (
            "{'b': n, 'a': [text]}",
            "json",
            ['{"a":["a"],"b":1}', '{"a":["7"],"b":3}', '{"a":[null],"b":null}'],
        ),
        ("home.at", "json", ['{"lat":60}', '{"lat":42}', None]),
        ("doc.a", "json", ['{"b":5}', None, None]),
        ("items[-1]", "int64", [3, None, None]),
        ("list_dot_product(pair, pair)", "float", [5.0, 25.0, None]),
        ("(doc -> 'a' ->> 'b')::INT", "int32", [5, None, None]),
        ('"odd name" + "ODD NAME"', "int64", [2, 4, 6]),
        ("[n, 5]::INT[2] IS NULL", "bool", [False] * 3),
        ("['a', 'b' || \"odd name\"]::VARCHAR[2]", "string[2]", [["a", f"b{n}"] for n in (1, 2, 3)]),
    ],
)
def test_sql_sees_stored_types_and_an_output_takes_the_type_of_its_result(typed, expr, kind, values):
    assert computed(typed, expr) == (kind, values)


def test_a_declared_type_converts_the_result(typed):
    assert computed(typed, "n / 2", type="float") == ("float", [0.5, 1.5, None])
    assert computed(typed, "price * 2", type="string") == ("string", ["2.20", "0.40", None])
    assert computed(typed, "coalesce(nothing, n)", type="int64") == ("int64", [1, 3, None])


def test_a_condition_that_is_null_leaves_the_row_out(typed):
    found = read(typed, "n > 1", {"n": None})
    assert (found.columns, found.filtered) == ({"n": [3]}, 2)


def test_the_machines_zone_and_calendar_change_nothing(typed):
    code = "from tests.support.expressions import computed; import sys; print(computed(*sys.argv[1:]))"
    machine = os.environ | {"TZ": "Asia/Tokyo", "LC_ALL": "th_TH.UTF-8"}
    command = [sys.executable, "-c", code, typed, "year(zoned) || ' ' || zoned::VARCHAR"]
    shown = subprocess.run(command, env=machine, capture_output=True, text=True, check=True).stdout
    assert "'1970 1970-01-01 23:00:00+00'" in shown


def test_only_the_columns_in_use_are_read(tmp_path):
    path = parquet(tmp_path / "a.parquet", unused=np.arange(1000), id=np.arange(1000), n=np.arange(1000))
    stored = bytearray(path.read_bytes())
    stored[4:64] = b"\xff" * 60
    path.write_bytes(stored)
    assert read(path, "n = 5", {"id": None}).columns == {"id": [5]}
    with pytest.raises(DataError, match="not a sound Parquet file"):
        read(path, "unused = 5", {"id": None})


def test_a_filtered_row_is_never_a_reject(tmp_path):
    path = parquet(
        tmp_path / "a.parquet", keep=[0, 1, 1, 0, 1], n=[2**40, 1, 2**40, None, None], s=list("x1234")
    )
    outputs = {"n": {"type": "int32", "required": True}, "s": {"expr": "s::INT"}}
    found = read(path, "keep = 1", outputs)
    assert (found.columns, found.filtered, found.rejected_rows) == ({"n": [1], "s": [1]}, 2, [2, 4])


def test_a_filtered_row_of_csv_may_hold_what_its_columns_cannot(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("kind,n,m\na,1,1\nb,none yet,2\na,oops,3\nb,4,?\nb,5\na,6,6\nb,7,7\n")
    found = read(path, "kind = 'a'", {"n": "int64", "m": "int64", "sum": {"expr": "n + m"}})
    assert (found.columns["sum"], found.filtered, found.rejected_rows) == ([2, 12], 3, [2, 4])
    found = read(path, "_row <> 1", {"n": "int64"})
    assert (found.filtered, found.rejected_rows) == (1, [2, 4])


def test_a_column_of_csv_has_its_declared_type_or_else_the_one_of_its_values(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("zip;seen;fare\n10115;31.01.2024 10:00;1,5\n20095;01.02.2024 11:00;2,5\n")
    assert read(path, "zip LIKE '1%'", {"zip": "string"}).columns == {"zip": ["10115"]}
    assert read(path, "seen >= DATE '2024-02-01' AND zip > 0", {"fare": None}).columns == {"fare": [2.5]}
    found = read(path, "day(seen) = 31", {"seen": "int64", "cents": {"expr": "fare * 100", "type": "int32"}})
    assert found.columns == {"seen": [1706695200_000000], "cents": [150]}


def test_and_stops_at_the_first_part_that_is_false(tmp_path):
    path = parquet(tmp_path / "a.parquet", s=["x", "5", "1"] * 30_000)
    found = read(path, "s <> 'x' AND s::INT > 2")
    assert (len(found.columns["s"]), found.rejects) == (30_000, [])


def test_a_row_on_which_sql_fails_is_a_reject_with_its_true_place(tmp_path):
    parquet(tmp_path / "a.parquet", s=["0", "1", "x", "3"], n=[1, 1, 1, 1])
    parquet(tmp_path / "b.parquet", s=["0", "5", "6", "7"], n=[2**62, 2**62, 1, None])
    found = read(tmp_path, "s::INT > 0", {"s": None, "big": {"expr": "n * 4", "required": True}})
    assert (found.columns, found.filtered) == ({"s": ["1", "3", "6"], "big": [4, 4, 4]}, 2)
    assert [f"{one.place}: {one.reason}".removeprefix(f"{tmp_path}/") for one in found.rejects] == [
        'a.parquet, row 2: "where" fails when "s" is "x"',
        f'b.parquet, row 1: the expression of output "big" fails when "n" is {2**62}',
        'b.parquet, row 3: output "big" is null, and required',
    ]
    assert "Could not convert string 'x' to INT32" in found.rejects[0].remedy


def test_many_failing_rows_take_few_queries(tmp_path, monkeypatch):
    path = parquet(tmp_path / "a.parquet", s=["x", "1"] * 5_000)
    select, queries = computed_module.Evaluator._select, []
    monkeypatch.setattr(computed_module.Evaluator, "_select", lambda *a: queries.append(1) or select(*a))
    found = read(path, outputs={"n": {"expr": "s::INT"}})
    assert (found.columns["n"], found.rejected_rows) == ([1] * 5_000, list(range(0, 10_000, 2)))
    assert len(queries) < 10


def test_an_error_that_try_does_not_catch_is_a_reject_too(tmp_path):
    path = parquet(
        tmp_path / "a.parquet",
        zone=["UTC", "Mars", "Asia/Tokyo"],
        seen=[datetime(2024, 1, 1, tzinfo=UTC)] * 3,
    )
    found = read(path, outputs={"z": {"expr": "lower(zone)"}, "hour": {"expr": "hour(timezone(zone, seen))"}})
    assert (found.columns, found.rejected_rows) == ({"z": ["utc", "asia/tokyo"], "hour": [0, 9]}, [1])
    assert 'output "hour" fails' in found.rejects[0].reason


def test_text_that_is_not_utf8_is_rejected_before_sql_sees_it(tmp_path):
    path = parquet(
        tmp_path / "a.parquet", id=[0, 1, 2], s=pa.array([b"a", b"\xff", b"\xfe"]).view(pa.string())
    )
    found = read(path, "id < 2", {"s": {"expr": "upper(s)"}})
    assert (found.columns, found.filtered, found.rejected_rows) == ({"s": ["A"]}, 1, [1])


def test_a_column_has_one_type_in_all_files(tmp_path):
    parquet(tmp_path / "a.parquet", n=pa.array([2**30], pa.int32()), seen=pa.nulls(1, pa.float64()))
    parquet(tmp_path / "b.parquet", n=[1], seen=pa.array([10**9 * 3600], pa.timestamp("ns")))
    parquet(tmp_path / "c.parquet", n=[2], seen=pa.array([7200_000], pa.timestamp("ms")))
    assert computed(tmp_path, "n * 4 + coalesce(hour(seen), 0)") == ("int64", [2**32, 5, 10])


def test_a_file_whose_column_is_of_another_kind_is_named(tmp_path):
    (tmp_path / "a.csv").write_text("id,seen\n1,2024-01-01\n")
    (tmp_path / "b.csv").write_text("id,seen\n2,1704067200\n")
    with pytest.raises(DataError, match=r'b.csv: column "seen" has the type int64, but .* timestamp'):
        read(tmp_path, "year(seen) = 2024", {"seen": "int64"})


@pytest.mark.parametrize("format", formats.FORMATS)
def test_a_missing_column_is_null_only_for_an_optional_output(tmp_path, format):
    formats.write(format, tmp_path / "a", id=[1])
    formats.write(format, tmp_path / "b", id=[2], n=[5])
    outputs = {"id": None, "x": {"expr": "n + 1", "optional": True}}
    outputs |= {"y": {"expr": "never + 1", "type": "int64", "optional": True}}
    assert read(tmp_path, outputs=outputs).columns == {"id": [1, 2], "x": [None, 6], "y": [None, None]}
    found = read(tmp_path, "n IS NULL", {"id": None, "n": {"type": "int64", "optional": True}})
    assert found.columns == {"id": [1], "n": [None]}


def test_a_file_that_lacks_a_column_of_the_condition_stops_the_run(tmp_path):
    parquet(tmp_path / "a.parquet", id=[1], n=[1])
    parquet(tmp_path / "b.parquet", id=[2])
    with pytest.raises(DataError, match=r'b.parquet: there is no column "n"'):
        read(tmp_path, "n > 0", {"id": None})


def test_a_vector_of_results_is_a_list_if_an_output_gives_its_width(tmp_path):
    query.write_results(tmp_path / "a", {"id": [1, 2], "v": np.array([[1.0, 2.0], [3.0, 4.0]])})
    found = read(tmp_path, "v[2] > 2", {"id": None, "v": {"width": 2}, "sum": {"expr": "list_sum(v)"}})
    assert found.columns == {"id": [2], "v": [[3.0, 4.0]], "sum": [7.0]}


@pytest.mark.parametrize("seed", range(3))
def test_any_files_and_batches_give_what_duckdb_gives(tmp_path, monkeypatch, seed):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(computed_module, "_JOINED_ROWS", int(random.integers(1, 200)))
    a, b = (pa.array(random.integers(-3, 4, 500), mask=random.random(500) < 0.1) for _ in range(2))
    table = pa.table({"id": np.arange(500), "a": a, "b": b})
    cuts = [0, *sorted(random.integers(0, 500, 4)), 500]
    for number in range(5):
        part = table[cuts[number] : cuts[number + 1]]
        parquet(
            tmp_path / f"{number}.parquet",
            int(random.integers(20, 90)),
            **{n: part[n] for n in part.schema.names},
        )
    found = read(tmp_path, "a <> b OR a IS NULL", {"id": None, "q": {"expr": "id // b"}})
    kept = duckdb.connect().from_arrow(table).filter("a <> b OR a IS NULL")
    assert (
        found.columns
        == kept.filter("b IS DISTINCT FROM 0").select("id, id // b AS q").to_arrow_table().to_pydict()
    )
    places = [cuts[int(one.place.file[-9])] + one.place.row for one in found.rejects]
    assert [(place,) for place in places] == kept.filter("b = 0").select("id").fetchall()
    assert found.filtered == 500 - len(kept.fetchall())


def test_json_lines_are_typed_and_filtered_as_csv_is(tmp_path):
    lines = [
        '{"kind": "a", "n": 1, "seen": "2024-01-31T10:00:00Z", "home": {"city": "Oslo"}}',
        '{"kind": "b", "n": "none yet", "seen": "2024-01-31T10:00:00Z"}',
        '{"kind": "a", "n": "oops", "seen": "2024-01-31T10:00:00Z"}',
        '{"kind": "a", "n": 4, "seen": "2024-02-01T10:00:00Z"}',
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    outputs = {"n": "int64", "seen": "int64", "city": {"expr": "lower(home.city)"}}
    found = read(tmp_path, "kind = 'a' AND seen < DATE '2024-02-01'", outputs)
    assert found.columns == {"n": [1], "seen": [1706695200_000000], "city": ["oslo"]}
    assert (found.filtered, found.rejected_rows) == (2, [2])


def test_sql_sees_labels(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[3, 4], [1, 1], [0, 2]], np.float32))
    (tmp_path / "words.txt").write_text("a\n<pad>\nc\n")
    outputs = {"norm": {"expr": "sqrt(list_dot_product(values, values))"}}
    found = read(tmp_path / "a.npy", "word <> '<pad>'", outputs, labels={"word": str(tmp_path / "words.txt")})
    assert found.columns == {"norm": [5.0, 2.0], "word": ["a", "c"]}


def test_a_table_is_judged_by_its_schema_and_keeps_its_partitions(tmp_path):
    seen = pa.array([datetime(2024, 1, day, tzinfo=UTC) for day in (1, 2, 3)])
    home = [{"city": "Oslo"}, None, {"city": "Rome"}]
    table = pa.table({"id": [1, 2, 3], "seen": seen, "home": home, "day": [date(2024, 1, 1)] * 3})
    deltalake.write_deltalake(tmp_path, table, partition_by=["day"])
    outputs = {"id": "int64", "tag": {"expr": "home.city || (seen::DATE - day)"}}
    found = read(tmp_path, "home IS NOT NULL AND seen >= DATE '2024-01-02'", outputs)
    assert (found.columns, found.filtered) == ({"id": [3], "tag": ["Rome2"]}, 2)


def test_a_list_of_csv_or_of_examples_is_a_list_in_sql(tmp_path):
    (tmp_path / "a.csv").write_text('id,items\n1,"[1, 2]"\n2,[3]\n3,[oops]\n')
    found = read(tmp_path / "a.csv", "len(items) > 1", {"items": {"type": "int64", "list": True}})
    assert (found.columns, found.filtered, found.rejected_rows) == ({"items": [[1, 2]]}, 1, [2])
    examples = [tf.train.Example() for _ in range(2)]
    for example, words in zip(examples, ([b"a", b"b"], [b"c"]), strict=True):
        example.features.feature["words"].bytes_list.value.extend(words)
    write_records(str(tmp_path / "examples"), [one.SerializeToString() for one in examples])
    assert computed(tmp_path / "examples", "[upper(one) FOR one IN words]") == (
        "string[]",
        [["A", "B"], ["C"]],
    )


def test_a_database_runs_through_the_same_sql(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.executescript("CREATE TABLE t (id INT, n INT); INSERT INTO t VALUES (1, 0), (2, 5), (3, 0)")
    found = read(f"sqlite:{tmp_path}/a.db", "id > 1", {"q": {"expr": "10 // n"}}, sql="SELECT * FROM t")
    assert (found.columns, found.filtered, found.rejected_rows) == ({"q": [2]}, 1, [2])


@pytest.mark.parametrize("format", ["parquet", "csv", "results"])
def test_a_folder_of_dates_is_a_date_in_sql_and_text_as_an_output(tmp_path, format):
    for id, day in enumerate(["2024-01-31", "2024-02-01", "2024-02-30", "__HIVE_DEFAULT_PARTITION__"]):
        formats.write(format, tmp_path / f"day={day}/a", id=[id])
    found = read(tmp_path, "day >= DATE '2024-02-01' AND day < '2024-03-01'", {"id": None, "day": None})
    assert (found.columns, found.filtered) == ({"id": [1], "day": ["2024-02-01"]}, 2)
    assert [one.place.file for one in found.rejects] == [f"{tmp_path}/day=2024-02-30/a"]


def test_a_struct_that_gains_a_field_is_not_cut_in_silence(tmp_path):
    parquet(tmp_path / "a.parquet", home=[{"city": "Oslo"}])
    parquet(tmp_path / "b.parquet", home=[{"city": "Rome", "zip": 118}])
    assert computed(tmp_path, "home.city") == ("string", ["Oslo", "Rome"])
    with pytest.raises(DataError, match=r'b\.parquet: column "home" has the type struct<city: string, zip'):
        computed(tmp_path, "home")
