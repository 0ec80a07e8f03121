"""Output folders as earlier releases left them. Add one for each new format; never regenerate one.

In format-1, a.csv was exported as of 1 May 2024 and b.csv as of 2 May. The run of c.csv, as of 3 May, is pending.
"""

import shutil
from pathlib import Path

import pytest

from tests.support.jobs import Project

MAY_1_MICROS, DAY_MICROS = 1_714_521_600_000_000, 86_400_000_000


@pytest.fixture
def stored(tmp_path):
    project = Project(tmp_path)
    original = Path(__file__).parent / "stored" / "format-1"
    shutil.copytree(original, tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    return project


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
