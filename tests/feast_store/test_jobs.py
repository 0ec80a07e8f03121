"""Jobs that fill Feast's store: their nights, their commands, their warnings and their mistakes."""

import json

import numpy as np
import pyarrow as pa
import pytest

from slicebeam.reader import Reader
from tests.support.emulator import create_table
from tests.support.jobs import Project
from tests.support.snapshots import counts, deliver

JUNE = 1_750_000_000_000_000
KEYS = {"view": "stats", "entities": ["id"], "event_time": "at"}


def feast(**keys):
    return [{"feast": KEYS | keys}]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "job", rows=feast(), table=f"sqlite:{tmp_path / 'table.sqlite'}")


def neighbour(project, name, **keys):
    """Another job on the same table, which stands in for Feast's own writes."""
    return Project(project.folder.parent / name, rows=feast(**keys), table=project.table)


def given(project, xs, id_type="int64"):
    deliver(project, id=pa.array(list(xs), id_type), at=[JUNE] * len(xs), x=pa.array(xs.values(), pa.int64()))
    return project


def served(project, ids=range(10)):
    with Reader(project.output) as reader:
        return {
            row["id"]: row["x"] for row in reader.get_many({"id": list(ids)}).to_pylist() if row["_found"]
        }


@pytest.mark.parametrize("snapshot", [False, True])
def test_the_latest_event_time_wins_across_shards_and_then_the_last_row(project, set_sizes, snapshot):
    set_sizes(shard_bytes=1_500, partition_bytes=1_500)
    random = np.random.default_rng(0)
    ids, times = random.integers(10, size=180) ** 2 // 10, JUNE + random.integers(5, size=180)
    for part, rows in enumerate(np.split(np.arange(180), 3)):
        project.write(f"data/{part}.tfrecord", id=ids[rows], at=times[rows], x=rows)
    expected = {int(ids[row]): int(row) for row in np.argsort(times, kind="stable")}

    assert "the latest event time wins" in project.set(snapshot=snapshot).run("check").stdout
    manifest = project.export()
    assert (manifest["rows_written"], manifest["rows_superseded"]) == (len(expected), 180 - len(expected))
    assert served(project) == expected
    assert project.run("verify", "--strict").status == 0


def test_a_snapshot_removes_its_own_entities_and_leaves_other_views(project, bigtable_url):
    create_table(bigtable_url, ["features"])
    project.set(table=bigtable_url, snapshot=True, bigtable={"max_rows_per_second": 1_000})
    other = given(neighbour(project, "other", view="stats2"), {1: 5, 3: 5, 8: 5})
    other.export()
    given(project, {1: 1, 2: 2, 3: 3}).export()
    manifest = given(project, {1: 1, 2: None, 4: 4}).export()
    assert counts(manifest) == {"unchanged": 1, "changed": 1, "added": 1, "removed": 1}
    assert served(project) == {1: 1, 2: None, 4: 4} and b"" in project.cells().values()
    assert project.run("verify", "--strict").status == 0

    given(neighbour(project, "materialize"), {1: 100, 9: 9}).export()
    found = project.run("verify", "--strict", "--json").json
    assert (found["rows_extra"], found["cells_differing"]) == (1, 1)
    assert [(one["expected"], one["found"]) for one in found["listed"]["cells_differing"]] == [(1, 100)]
    assert project.run("repair").status == 0
    assert served(project) == {1: 1, 2: None, 4: 4}
    with Reader(project.output) as reader:
        keys = [key for batch in reader.scan() for key in batch["_key"].to_pylist()]
    assert len(keys) == 3 and all(key.endswith(b"#stats") for key in keys)

    assert project.run("revert").status == 0
    assert served(project) == {1: 1, 2: 2, 3: 3} and served(other) == {1: 5, 3: 5, 8: 5}


def test_without_an_event_time_rows_get_the_runs_time_also_when_restored(project):
    deliver(project, id=["a", "a"], x=[1, 2])
    assert "has the same key" in project.set(rows=feast(event_time=None)).refused(3)
    project.set(rows=[feast(event_time=None)[0] | {"duplicates": "last"}]).export("--as-of", "2025-07-01")
    cells = project.cells()
    assert sorted(cells.values()) == [b"\x20\x02", b"2025-07-01T00:00:00+00:00"]
    shown = project.run("get", "id=a", "--json").json["rows"][0]["cells"]
    assert [(one["output"], one["value"]) for one in shown] == [(None, 1_751_328_000_000_000), ("x", 2)]
    assert served(project, "ab") == {"a": 2}

    deliver(project, id=["a"], at=[JUNE], x=[3])
    project.set(rows=feast(), snapshot=True).export()
    assert project.run("revert").status == 0
    assert project.cells() == cells and project.run("verify", "--strict").status == 0


def test_two_views_take_their_features_from_one_query(project):
    deliver(project, id=[1], at=[JUNE + 1], x=[2], y=[0.5])
    second = feast(view="other", features=["y", "at"], timestamps=["at"])
    project.set(rows=feast(features=["x"]) + second, checks={"outputs": {"y": {"max": 0.1}}})
    assert "y.max" in project.refused(3)
    samples = [
        entry["samples"][0]["cells"] for entry in project.set(checks=None).run("check", "--json").json["rows"]
    ]
    assert samples == [
        {"features:event_ts": JUNE + 1, "features:x": 2},
        {"features:event_ts": JUNE + 1, "features:y": 0.5, "features:at": JUNE},
    ]
    manifest = project.export()
    index = json.loads((project.output / "runs" / manifest["run_id"] / "index.json").read_text())
    assert (manifest["format_version"], index["format_version"]) == (3, 4)
    with Reader(project.output) as reader:
        assert reader.get(id=1) == {"at": JUNE + 1, "x": 2, "y": 0.5}


def test_a_row_that_feast_could_not_read_is_rejected(project):
    times = [[JUNE], [], [], [], [JUNE, 2**62]]
    deliver(project, id=[1, None, 3, 4, 5], at=[JUNE, JUNE, None, JUNE * 1000, JUNE], x=times)
    outputs = {"id": "int64", "at": "int64", "x": {"list": True}}
    project.set(queries=[{"source": "data", "outputs": outputs}])
    manifest = project.set(rows=feast(timestamps=["x"]), max_rejected=4).export()
    with open(manifest["rejected"]) as lines:
        reasons = [json.loads(line)["reason"] for line in lines]
    starts = ['"id" is null', '"at" is null', f'"at" has the time {JUNE * 1000}', f'"x" has the time {2**62}']
    assert all(start in reason for start, reason in zip(starts, reasons, strict=True))
    assert served(project) == {1: [JUNE]}


def warnings(project, *flags):
    found = project.run("check", "--json", *flags).json["warnings"]
    assert project.export(*flags)["warnings"] == found
    return found


def test_newer_cells_that_would_hide_the_runs_get_a_warning(project):
    given(neighbour(project, "materialize"), {1: 1}).export("--as-of", "2025-08-01")
    (warning,) = warnings(given(project, {1: 2, 2: 2}), "--as-of", "2025-07-01")
    assert "1 of 2 sampled entities have cells from as late as 2025-08-01" in warning
    assert warnings(project) == []


@pytest.mark.parametrize(
    ("theirs", "id_type", "said"),
    [
        ({}, "int32", 'made with "id" as int32, such as'),
        ({"view": "another"}, "int32", 'made with "id" as int32, such as'),
        ({"key_version": 2}, "int64", "made with key_version 2, such as"),
        ({"key_version": 2}, "int32", '"id" as int32 and key_version 2'),
        ({"entities": ["x"]}, "int64", 'has rows of the view "stats", but none for 30 sampled'),
    ],
)
def test_keys_that_feast_would_not_find_get_a_warning(project, theirs, id_type, said):
    rows = {one: one for one in range(30)}
    given(neighbour(project, "materialize", **theirs), rows, id_type).export()
    (warning,) = warnings(given(project, rows))
    assert said in warning


def test_a_first_run_warns_of_features_that_it_would_leave_stale(project):
    theirs = neighbour(project, "materialize")
    deliver(theirs, id=[1], at=[JUNE], x=[1], y=[2])
    theirs.export()
    (warning,) = given(project, {1: 5}).export()["warnings"]
    assert 'features that this job does not write: "y".' in warning
    assert given(project, {1: 6}).export()["warnings"] == []


def test_times_in_seconds_get_a_warning(project):
    deliver(project, id=[1], at=[JUNE // 10**6], x=[1])
    (warning,) = warnings(project)
    assert 'output "at" is read as microseconds' in warning


def test_an_incremental_job_may_not_change_its_keys_or_timestamps(project):
    given(project, {1: JUNE}).set(incremental=True).export()
    assert "feast_v2" in project.set(rows=feast(key_version=2)).refused(2)
    assert "x as feast timestamp" in project.set(rows=feast(timestamps=["x"])).refused(2)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"snapshot": True, "publish": {"name": "a"}}, 'Remove "publish"'),
        ({"snapshot": True, "rows": feast(event_time=None)}, 'Add "event_time"'),
        ({"rows": [feast()[0] | {"family": "f"}]}, "(rows.0.family): Feast's layout settles"),
        ({"rows": [feast()[0] | {"duplicates": "last"}]}, "latest event time wins"),
        ({"rows": feast(key_version=1)}, "rows.0.feast.key_version"),
        ({"rows": feast(entities=["di"])}, '"entities" names "di", which is not an output'),
        ({"rows": feast(entities=["id", "id"], features=["f"])}, "twice"),
        ({"rows": feast(entities=["f"], features=["id"])}, 'the entity "f" is double'),
        ({"rows": feast(event_time="f", features=["at"])}, 'the event time "f" is double'),
        ({"rows": feast(timestamps=["f"], features=["f"])}, 'the timestamp "f" is double'),
        ({"rows": feast(timestamps=["at"], features=["f"])}, "neither a feature nor an entity"),
        ({"rows": feast(features=["u"])}, 'the feature "u" is uint64'),
        ({"rows": feast()}, "no feature can have that name"),
        ({"rows": feast(entities=["id", "f", "u", "event_ts"])}, "leaves no feature"),
        ({"rows": feast(features=["f"]) * 2}, "an earlier entry has the same key"),
    ],
)
def test_a_mistake_in_the_job_is_named(project, keys, said):
    deliver(project, id=[1], at=[JUNE], f=[0.5], u=pa.array([1], pa.uint64()), event_ts=[1])
    assert said in project.set(**keys).refused(2)
