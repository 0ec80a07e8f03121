import contextlib
import sqlite3

import pytest
from google.cloud.bigtable import data
from grpc import StatusCode

from tests.support.jobs import Project
from tests.support.proxy import Fault

AS_OF, RUN_US = ("--as-of", "2024-01-01"), 1_704_067_200_000_000
KINDS = "rows_missing", "cells_differing", "cells_not_deleted", "rows_not_deleted", "cells_written_later"


def change(project, key, qualifier=None, value=None, time=RUN_US):
    """Sets a cell of family f, or deletes the row, with none of Slicebeam's code."""
    if project.table.startswith("sqlite:"):
        with contextlib.closing(sqlite3.connect(project.table.removeprefix("sqlite:"))) as database, database:
            if qualifier is None:
                database.execute("DELETE FROM cells WHERE key = ?", [key])
            else:
                database.execute("REPLACE INTO cells VALUES (?, 'f', ?, ?, ?)", [key, qualifier, time, value])
        return
    owner, instance, name = project.table.removeprefix("bigtable://").split("/")
    mutation = data.DeleteAllFromRow() if qualifier is None else data.SetCell("f", qualifier, value, time)
    with data.BigtableDataClient(project=owner) as client, client.get_table(instance, name) as table:
        table.mutate_row(key, mutation)


def number(value):
    return value.to_bytes(8, "big")


def verify(project, *flags):
    """The exit status, the counts that are not 0, and the report."""
    outcome = project.run("verify", "--json", *flags)
    assert outcome.status in (0, 1), outcome.stderr
    return outcome.status, {kind: outcome.json[kind] for kind in KINDS if outcome.json[kind]}, outcome.json


@pytest.fixture
def loaded(on_either_table):
    on_either_table.write(id=[1, 2, 3], n=[10, 20, 30], word=["a", "b", ""])
    on_either_table.export(*AS_OF)
    return on_either_table


def test_a_changed_cell_is_named_with_both_values(loaded):
    status, counts, report = verify(loaded)
    assert (status, counts, report["rows_checked"], report["cells_checked"]) == (0, {}, 3, 6)
    change(loaded, b"k#2", b"n", number(21))
    outcome = loaded.run("verify")
    assert outcome.status == 1
    assert outcome.stdout.splitlines()[-1].split()[:4] == ["k#2", "f:n", "20", "21"]


def test_a_deleted_row_is_named_and_an_older_version_does_not_stand_in(loaded):
    change(loaded, b"k#3")
    change(loaded, b"k#1")
    change(loaded, b"k#1", b"n", number(10), RUN_US - 1000)
    status, counts, report = verify(loaded)
    assert (status, counts) == (1, {"rows_missing": 1, "cells_differing": 2})
    assert report["listed"]["rows_missing"] == [{"key": "k#3"}]


def test_a_later_write_is_no_difference_but_hides_none(loaded):
    change(loaded, b"k#1", b"n", number(11), RUN_US + 1000)
    # As if garbage collection had taken the run's versions.
    change(loaded, b"k#2")
    change(loaded, b"k#2", b"n", number(22), RUN_US + 1000)
    change(loaded, b"k#2", b"word", b"z", RUN_US + 1000)
    assert verify(loaded)[:2] == (0, {"cells_written_later": 3})
    change(loaded, b"k#1", b"n", b"\xff")
    status, counts, report = verify(loaded)
    assert (status, counts) == (1, {"cells_written_later": 3, "cells_differing": 1})
    assert report["listed"]["cells_differing"][0]["found"] == {"hex": "ff"}


def test_rows_that_the_run_deleted_must_be_gone(on_either_table):
    project = on_either_table.set(
        queries=[{"source": "data"}, {"source": "gone"}],
        rows=[{"key": "k#{id}", "family": "f"}, {"key": "k#{old}", "delete": True}],
    )
    project.write(id=[1, 2], n=[1, 2])
    project.write("gone/a.tfrecord", old=[2, 9])
    project.export(*AS_OF)
    assert verify(project)[:2] == (0, {})
    change(project, b"k#9", b"x", b"", RUN_US + 1000)
    assert verify(project)[:2] == (0, {"cells_written_later": 1})
    change(project, b"k#9", b"x", b"", 0)
    assert verify(project)[2]["listed"]["rows_not_deleted"] == [{"key": "k#9"}]


def test_with_event_time_each_version_is_checked(on_either_table):
    entry = {"key": "k#{id}", "cells": {"f:n": "n"}, "timestamp": {"output": "t", "unit": "ms"}}
    project = on_either_table.set(rows=[entry])
    project.write(id=[1, 1, 1, 2, 2], t=[7, 5, 6, 5, 9], n=[1, 2, 3, 4, 5])
    project.export()
    assert verify(project)[0] == 0
    change(project, b"k#1", b"n", number(8), 6000)
    (wrong,) = verify(project)[2]["listed"]["cells_differing"]
    assert (wrong["key"], wrong["timestamp_ms"], wrong["expected"], wrong["found"]) == ("k#1", 6, 3, 8)


def test_counts_cover_all_parts_while_lists_and_samples_are_bounded(project):
    project.write(id=range(12_000), n=range(12_000))
    project.export()
    status, _, report = verify(project, "--sample", "50")
    assert (status, report["rows_checked"], report["rows_in_run"]) == (0, 50, 12_000)
    with contextlib.closing(sqlite3.connect(project.output / "table.sqlite")) as database, database:
        database.execute("DELETE FROM cells")
    _, counts, report = verify(project, "--direct_num_workers=2")
    assert (counts, len(report["listed"]["rows_missing"])) == ({"rows_missing": 12_000}, 20)
    assert verify(project, "--sample", "50")[:2] == (1, {"rows_missing": 50})


def test_what_prevents_a_comparison_is_an_error_and_no_difference(tmp_path, proxy, bigtable_url):
    project = Project(tmp_path, table=bigtable_url, bigtable={"total_timeout_s": 2, "app_profile": "batch"})
    project.write(id=[1], word=["needle"])
    assert "Export the job first" in project.refused(2, command="verify")
    assert "above 0" in project.refused(2, "--sample", "0", command="verify")
    checkpoint = tmp_path / project.export("--create-table")["checkpoint"]
    proxy.inject("ReadRows", Fault(StatusCode.UNAVAILABLE))
    assert "not available" in project.refused(4, command="verify")
    assert proxy.seen("ReadRows")[0].request.app_profile_id == "batch"
    checkpoint.write_bytes(checkpoint.read_bytes().replace(b"needle", b"noodle"))
    assert "data.ckpt" in project.refused(3, command="verify")


def test_get_builds_the_salted_key_and_decodes_the_row(on_either_table):
    rows = [{"key": "k#{id:03d}", "family": "f", "salt": 16}, {"key": "n#{word}#{id}", "cells": {"g:x": "x"}}]
    project = on_either_table.set(rows=rows)
    project.write(id=[7], word=["a=b"], x=[0.5])
    project.export(*AS_OF)
    (row,) = project.run("get", "id=7", "--json").json["rows"]
    assert (row["key"].encode(), "f:x") in project.cells()
    assert [(cell["cell"], cell["value"], cell["timestamp_ms"]) for cell in row["cells"]] == [
        ("f:word", "a=b", RUN_US // 1000),
        ("f:x", 0.5, RUN_US // 1000),
    ]
    shown = project.run("get", "id=7", "word=a=b").stdout
    assert "n#a=b#7" in shown
    assert shown.splitlines()[-1].split() == ["g:x", "double", "0.5", "2024-01-01T00:00:00.000Z"]
    missing = project.run("get", "id=8")
    assert missing.status == 1
    assert "has no row" in missing.stdout


def test_get_explains_wrong_fields(project):
    project.set(rows=[{"key": "{id}#{word}", "family": "f"}]).write(id=[1], word=["a"], n=[1])
    project.export()
    assert 'also needs "word"' in project.refused(2, "id=1", command="get")
    assert 'Did you mean "word"' in project.refused(2, "id=1", "wor=a", command="get")
    assert "whole number" in project.refused(2, f"id={2**63}", "word=a", command="get")
