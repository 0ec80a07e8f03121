"""The Reader: typed rows, scans, following new runs, and its calls."""

import asyncio
import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from grpc import StatusCode

from slicebeam import DataError, JobError, UnavailableError
from slicebeam.reader import Reader, _reader
from tests.support import meddling
from tests.support.jobs import Project
from tests.support.proxy import Fault
from tests.support.published import PUBLISHED_ROW
from tests.support.snapshots import TEXT_ROWS, deliver, night

pytestmark = pytest.mark.slow

COLUMNS = {
    "small": pa.array([-(2**31), None, 7], pa.int32()),
    "large": pa.array([2**63 - 1, None, 0]),
    "share": pa.array([0.25, None, float("inf")], pa.float32()),
    "exact": pa.array([0.1, None, -1e300]),
    "flag": pa.array([True, None, False]),
    "name": pa.array(["Zoë", None, ""]),
    "blob": pa.array([b"\0\xff", None, b""]),
    "vector": pa.array([[1, 2], None, [-0.5, 3]], pa.list_(pa.float32(), 2)),
}


def keys_of(batches):
    return batches.read_all()["_key"].to_pylist()


@pytest.mark.parametrize("encoding", ["binary", "text"])
def test_every_type_comes_back_in_the_order_asked(on_either_table, encoding):
    project = on_either_table.set(
        rows=[{"key": "k#{id:05d}", "family": "f", "salt": 8, "encoding": encoding}]
    )
    deliver(project, id=[10, 11, 12], **COLUMNS)
    run_id, wanted = project.export()["run_id"], pa.table(COLUMNS).to_pylist()
    with Reader(project.table, "users") as reader:
        assert [reader.get(id=id) for id in (10, 11, 12, 13)] == [*wanted, None]
        rows = reader.get_many({"id": np.array([12, 99, 10, 12, 11])})
        assert reader.run_id == run_id == rows.schema.metadata[b"run_id"].decode()
    assert rows.column_names == ["id", *COLUMNS, "_found"]
    assert rows["_found"].to_pylist() == [True, False, True, True, True]
    assert rows.select(list(COLUMNS)).to_pylist() == [wanted[at] for at in (2, 1, 0, 2, 1)]
    assert rows["share"].type == pa.float32() and rows["vector"].type == COLUMNS["vector"].type


def test_a_row_is_found_even_if_the_chosen_outputs_are_null(on_either_table):
    night(on_either_table, {1: None, 2: 2}, y=[5, None])
    with Reader(on_either_table.table, "users") as reader:
        rows = reader.get_many({"id": [1, None, 3]}, outputs=["x"])
        assert rows.to_pydict() == {"id": [1, None, 3], "x": [None] * 3, "_found": [True, False, False]}
        assert reader.get_many({"id": []}).column_names == ["id", "x", "y", "_found"]
        assert keys_of(reader.scan(outputs=[])) == [b"k#1", b"k#2"]


def test_entries_are_chosen_by_their_key_fields(users):
    users.set(
        rows=[
            {"key": "a#{id}", "cells": {"f:x": "x"}},
            {"key": "b#{id}", "cells": {"g:y": "y"}, "encoding": "text"},
            {"key": "c#{y}#{x}", "cells": {"f:id": "id"}},
        ]
    )
    night(users, {1: 10}, y=["p"])
    with Reader(users.table, "users") as reader:
        assert reader.get(id=1) == {"x": 10, "y": "p"}
        assert reader.get(x=10, y="p") == {"id": 1}
        assert reader.scan(prefix="b#").read_all().to_pylist() == [
            {"_key": b"b#1", "x": None, "y": "p", "id": None}
        ]


@pytest.mark.parametrize("salt", [None, 16, 2_000])
def test_scans_go_by_keys_without_their_salt(on_either_table, salt, set_sizes):
    project = on_either_table.set(
        rows=[{"key": "k#{id:04d}", "family": "f"} | ({"salt": salt} if salt else {})]
    )
    night(project, {id: id for id in range(600)})
    meddling.put(project.table, b"k#theirs", "f:x", b"1", 1)
    every = [b"k#%04d" % id for id in range(600)]
    set_sizes(key_range_bytes=2_000)
    with Reader(project.table, "users") as reader:
        assert sorted(keys_of(reader.scan())) == sorted(keys_of(reader.scan(threads=3))) == every
        assert sorted(keys_of(reader.scan(prefix="k#001"))) == every[10:20]
        assert sorted(keys_of(reader.scan(start="k#0598"))) == every[598:]
        assert sorted(keys_of(reader.scan(start=b"k#0003", end=b"k#0007"))) == every[3:7]
        assert keys_of(reader.scan(prefix="z")) == []
        # Ten standard deviations.
        assert 175 < len(keys_of(reader.scan(sample=0.5))) < 425


def test_a_scan_fails_after_another_run_and_outlives_a_repair(users):
    night(users, dict.fromkeys(range(25_000), 1))
    with Reader(users.table, "users") as reader:
        repaired, replaced = reader.scan(), reader.scan()
        first = [scan.read_next_batch() for scan in (repaired, replaced)]
        assert len(first[0]) < 25_000
        meddling.delete_rows(users.table, b"k#9999")
        assert users.run("repair").status == 0
        assert len(first[0]) + len(repaired.read_all()) == 25_000
        night(users, {1: 2})
        with pytest.raises(UnavailableError, match="was published during a scan"):
            replaced.read_all()


def test_a_read_that_a_switch_overtakes_is_done_again(users, monkeypatch):
    night(users, {1: 1, 2: 2})
    look_up, nights = _reader.look_up, [{1: 10, 3: 30}]

    def late(*arguments):
        while nights:
            night(users, nights.pop())
        return look_up(*arguments)

    monkeypatch.setattr(_reader, "look_up", late)
    with Reader(users.table, "users") as reader:
        assert reader.get_many({"id": [1, 2, 3]})["x"].to_pylist() == [10, None, 30]


def test_threads_and_coroutines_share_one(on_either_table):
    night(on_either_table, {id: 2 * id for id in range(40)})

    async def gathered(reader):
        return await asyncio.gather(*(reader.get_many_async({"id": [id]}) for id in range(40)))

    with Reader(on_either_table.table, "users") as reader, ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda id: reader.get(id=id)["x"], range(40))) == list(range(0, 80, 2))
        assert [rows["x"][0].as_py() for rows in asyncio.run(gathered(reader))] == list(range(0, 80, 2))


@pytest.mark.parametrize("keys", [{}, {"snapshot": True}, {"snapshot": True, "publish": {"name": "a"}}])
def test_any_job_is_followed_by_its_folder(tmp_path, keys):
    project = Project(tmp_path, **keys)
    night(project, {1: 1})
    with Reader(project.output) as reader:
        assert reader.get(id=1) == {"x": 1}
        run_id = night(project, {1: 2}, y=["new"])["run_id"]
        assert (reader.get(id=1), reader.run_id) == ({"x": 2, "y": "new"}, run_id)
        assert keys_of(reader.scan()) == [b"k#1"]


def test_a_cell_of_a_former_type_is_not_decoded_as_the_new_one(tmp_path):
    project = Project(tmp_path)
    night(project, {1: 1, 2: 2})
    deliver(project, id=[2], x=[0.5])
    project.export("--full-refresh")
    with Reader(project.output) as reader:
        assert reader.get(id=2) == {"x": 0.5}
        with pytest.raises(DataError, match='row "k#1", cell "f:x": it was written before'):
            reader.get(id=1)


def test_a_batch_takes_two_calls_and_a_passing_fault_is_retried(proxy, on_bigtable):
    night(on_bigtable, {id: id for id in range(500)})
    with Reader(on_bigtable.table, "users") as reader:
        proxy.forget()
        assert reader.get_many({"id": list(range(500))})["x"].to_pylist() == list(range(500))
        assert [len(call.request.rows.row_keys) for call in proxy.seen("ReadRows")] == [500, 1]
        assert all(call.timeout_s <= 2.1 for call in proxy.seen("ReadRows"))
        proxy.inject("ReadRows", Fault(cut_after=7, code=StatusCode.UNAVAILABLE), calls=[0, 2])
        assert reader.get_many({"id": list(range(500))})["x"].to_pylist() == list(range(500))


def test_the_values_of_other_outputs_stay_on_the_server(proxy, on_bigtable):
    night(on_bigtable, {1: 1}, y=[2])
    with Reader(on_bigtable.table, "users") as reader:
        proxy.forget()
        reader.get_many({"id": [1]}, outputs=["x"])
    [*_, stripped] = proxy.seen("ReadRows")[0].request.filter.chain.filters[0].interleave.filters
    columns, transformer = stripped.chain.filters
    assert columns.column_range_filter.start_qualifier_closed == b"y" and transformer.strip_value_transformer


def test_the_calls_of_one_read_share_its_deadline(proxy, on_bigtable):
    night(on_bigtable, {1: 1})
    with Reader(on_bigtable.table, "users", total_timeout_s=0.5) as reader:
        proxy.forget()
        proxy.inject("ReadRows", lambda call: Fault(silent=True) if call.number else time.sleep(0.2))
        with pytest.raises(UnavailableError):
            reader.get(id=1)
        assert all(call.timeout_s < 0.35 for call in proxy.seen("ReadRows")[1:])


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda reader: reader.get(user=1), JobError, "no row key has just the fields"),
        (lambda reader: reader.get(id="seven"), DataError, 'column "id"'),
        (lambda reader: reader.get(id=2**70), DataError, "its type cannot hold"),
        (lambda reader: reader.get_many({"id": [], "label": []}), JobError, "no row key has just the fields"),
        (pickle.dumps, TypeError, "one in each process"),
        (lambda reader: reader.get_many([1, 2]), JobError, "the keys"),
        (lambda reader: reader.get_many({"id": [1]}, outputs=["z"]), JobError, 'no output "z"'),
        (lambda reader: reader.scan(outputs="x"), JobError, "Give a list"),
        (lambda reader: reader.scan(sample=2), JobError, "probability"),
        (lambda reader: reader.scan(prefix="a", end="b"), JobError, "one or the other"),
        (lambda reader: reader.close() or reader.get(id=1), JobError, "is closed"),
    ],
)
def test_a_wrong_call_names_its_cause(users, call, error, cause):
    night(users, {1: 1})
    with Reader(users.table, "users") as reader, pytest.raises(error, match=cause):
        call(reader)


def test_outputs_may_be_any_iterable_but_not_named_as_an_added_column(users):
    night(users, {1: 1}, _found=[7], _key=[8])
    with Reader(users.table, "users") as reader:
        for outputs in (iter(["x", "_key"]), np.array(["x", "_key"])):
            assert reader.get_many({"id": [1]}, outputs=outputs).column_names == ["id", "x", "_key", "_found"]
        for call in (lambda: reader.get(id=1), reader.scan):
            with pytest.raises(JobError, match="a column that the Reader adds"):
                call()


def test_a_wrong_source_names_its_cause_and_creates_nothing(users):
    night(users, {1: 1})
    missing = users.folder / "missing"
    for arguments, cause in [
        ([users.table], "Give the name"),
        ([users.table, "usres"], 'nothing is published as "usres"'),
        ([users.output, "users"], "not a table's URL"),
        ([missing], "no run has been committed"),
        ([f"sqlite:{missing}", "users"], "missing"),
    ]:
        with pytest.raises(JobError, match=cause):
            Reader(*arguments)
    assert not missing.exists()


def test_damage_and_a_later_format_are_named(users):
    time_ms = night(users.set(rows=TEXT_ROWS), {1: 1, 2: 2})["timestamp_ms"]
    meddling.put(users.table, b"k#2", "f:x", b"two", time_ms)
    with Reader(users.table, "users") as reader, pytest.raises(DataError, match='row "k#2", cell "f:x"'):
        reader.get_many({"id": [1, 2]})
    later = json.dumps({"format_version": 99}).encode()
    meddling.put(users.table, PUBLISHED_ROW, "slicebeam:job", later, time_ms)
    with pytest.raises((JobError, DataError), match="version 99"):
        Reader(users.table, "users")
