import numpy as np
import pytest

from slicebeam import checkpoint
from tests.support import stock
from tests.support.jobs import slicebeam


@pytest.fixture
def appended(tmp_path):
    path = tmp_path / "f"
    checkpoint.append_slices(path, ["w", "[b]\x1b"], ["4 0,2", ""], [[np.nan, 1.5], [b"\xff", b"ok"]])
    checkpoint.append_slices(path, ["w"], ["4 2,1"], [[3.0]])
    return path


def test_inspect_lists_chunks_slices_gaps_and_first_values(appended):
    found = slicebeam("inspect", appended, "--json").json
    assert [chunk["tensors"] for chunk in found["chunks"]] == [["[b]\x1b", "w"], ["w"]]
    assert found["tensors"]["w"] == {
        "dtype": "float64",
        "shape": [4],
        "slices": ["0,2", "2,1"],
        "covered": False,
        "first_values": ["nan", 1.5],
    }
    assert found["tensors"]["[b]\x1b"]["first_values"] == [{"hex": "ff"}, "ok"]
    shown = slicebeam("inspect", appended).stdout
    assert "0,2 2,1 (gaps)" in shown
    assert "[b]\\x1b" in shown


def test_inspect_opens_results_an_output_folder_and_its_v1_file(project):
    source = project.write(id=range(7), rows_per_record=2)
    manifest = project.set(rows=None).export()
    for path, kind in [(source, "results"), (project.output, "v1"), (manifest["checkpoint"], "v1")]:
        found = slicebeam("inspect", path, "--json").json
        assert (found["kind"], found["tensors"]["id"]["shape"]) == (kind, [7])
        assert found["tensors"]["id"]["first_values"] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("suffix", ["", ".index"])
def test_inspect_opens_a_v2_prefix_or_index(shared, suffix):
    found = slicebeam("inspect", shared / f"public/taxi_model.ckpt{suffix}", "--json").json
    assert found["tensors"].keys() == stock.load(shared / "public/taxi_model.ckpt").keys()


@pytest.mark.parametrize("command", ["inspect", "merge"])
def test_a_cut_file_is_bad_data_with_its_offset(appended, command):
    appended.write_bytes(appended.read_bytes()[:-20])
    outcome = slicebeam(command, appended)
    assert (outcome.status, outcome.stderr.startswith(f"{appended}, offset ")) == (3, True)


def test_merge_works_in_place_or_to_an_output(appended, tmp_path):
    before = appended.read_bytes()
    assert slicebeam("merge", appended, "--output", tmp_path / "out", "--json").json["not_covered"] == ["w"]
    assert appended.read_bytes() == before
    assert slicebeam("merge", appended).status == 0
    assert appended.read_bytes() == (tmp_path / "out").read_bytes()
    assert stock.restore(appended, "[b]\x1b", "string").tolist() == [b"\xff", b"ok"]
