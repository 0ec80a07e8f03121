"""Output folders as earlier releases left them. Add one for each new format; never regenerate one.

In format-1, a.csv was exported as of 1 May 2024 and b.csv as of 2 May. The run of c.csv, as of 3 May, is pending.

Each format-1-KIND folder also has `next/`, the input of a further night, and `expected.json`: the cells and tensors
that the release itself gave when it exported that night, and when it reverted instead.

In format-2-snapshot, the first night had the ids 1 to 5. The second changed 2, rejected 3, removed 4 and added 6.
"""

import json
import shutil
from pathlib import Path

import pytest

from slicebeam.reader import Reader
from tests.support.jobs import Project
from tests.support.snapshots import counts, values

MAY_1_MICROS, DAY_MICROS = 1_714_521_600_000_000, 86_400_000_000
STORED = Path(__file__).parent / "stored"
KINDS = ["sparse", "v2", "duplicates-last", "event-time", "pending", "half-reverted", "partitions"]


def copied(name, folder):
    project = Project(folder)
    shutil.copytree(STORED / name, folder, dirs_exist_ok=True, copy_function=shutil.copy)
    return project


@pytest.fixture
def stored(tmp_path):
    return copied("format-1", tmp_path)


def assert_as_the_release_left_it(project, step):
    expected = json.loads((project.folder / "expected.json").read_text())[step]
    assert expected["cells"] == {
        f"{key.decode()} {family}:{qualifier.decode()}": [
            [time // 1000, value.hex()] for time, value in versions
        ]
        for (key, family, qualifier), versions in project.versions().items()
    }
    assert expected["tensors"] == json.loads(json.dumps(project.tensors(), default=bytes.decode))


def days_and_values(project):
    return {
        key: [(1 + (micros - MAY_1_MICROS) / DAY_MICROS, value) for micros, value in versions]
        for (key, _, _), versions in project.versions().items()
    }


def test_a_stored_output_is_finished_and_continued(stored):
    (stored.folder / "data" / "d.csv").write_text("id,x\n4,d\n")
    manifest = stored.export("--as-of", "2024-05-04")

    assert manifest["finished_run"] and manifest["files_read"] == 1
    assert days_and_values(stored) == {
        b"k#1": [(2, b"b"), (1, b"a")],
        b"k#3": [(3, b"c")],
        b"k#4": [(4, b"d")],
    }


def test_a_stored_output_is_reverted(stored):
    assert [stored.run("revert").status for _ in range(2)] == [0, 0]

    assert days_and_values(stored) == {b"k#1": [(1, b"a")]}
    assert stored.tensors() == {"id": [1], "x": [b"a"]}
    assert stored.run("status", "--json").json["waiting"]["files"] == 2


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_output_is_continued_as_the_release_would(tmp_path, kind):
    project = copied(f"format-1-{kind}", tmp_path)
    assert project.run("status").status == 0
    shutil.copytree(tmp_path / "next", tmp_path / "data", dirs_exist_ok=True)
    warnings = project.export("--as-of", "2024-05-09")["warnings"]
    # That job's next night has one row, after four.
    assert ["the last had 4" in one for one in warnings] == [True] * (kind == "pending")
    assert_as_the_release_left_it(project, "exported")
    assert project.run("verify").status == 0


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "sparse"])
def test_each_kind_of_output_is_reverted_as_the_release_would(tmp_path, kind):
    project = copied(f"format-1-{kind}", tmp_path)
    assert project.run("revert").status == 0
    assert_as_the_release_left_it(project, "reverted")


@pytest.mark.parametrize("kind", ["sparse", "v2", "duplicates-last", "event-time", "partitions"])
def test_a_finished_output_is_verified_and_has_nothing_new(tmp_path, kind):
    project = copied(f"format-1-{kind}", tmp_path)
    assert project.run("verify", "--json").json["status"] == "verified"
    assert project.export()["status"] == "nothing_new"


def test_a_stored_snapshots_index_still_holds_and_its_nights_are_reverted(tmp_path):
    project = copied("format-2-snapshot", tmp_path)
    assert project.run("verify", "--strict").status == 0
    (tmp_path / "data" / "a.csv").write_text("id,x\n1,1\n2,20\n3,3\n6,60\n")
    assert counts(project.export()) == {"unchanged": 3, "changed": 1, "removed": 1}
    assert [project.run("revert").status for _ in range(2)] == [0, 0]
    assert values(project) == {one: one for one in range(1, 6)}


def test_a_stored_snapshot_for_feast_is_read_and_continued(tmp_path):
    project = copied("format-4-feast", tmp_path)
    with Reader(project.output) as reader:
        assert reader.get(id=1) == {"at": MAY_1_MICROS + 1, "x": 2, "seen": MAY_1_MICROS, "tags": ["a", "bc"]}
    assert project.run("verify", "--strict").status == 0
    assert counts(project.export()) == {"unchanged": 2}


def test_a_stored_snapshot_of_lists_and_json_is_read_and_continued(tmp_path):
    project = copied("format-3-lists", tmp_path)
    with Reader(project.table, name="users") as reader:
        assert reader.get(id=1) == {"recent": [3, 9], "tags": ["a", "bc"], "prefs": '{"a":1}'}
    assert project.run("verify", "--strict").status == 0
    assert counts(project.export()) == {"unchanged": 3}
