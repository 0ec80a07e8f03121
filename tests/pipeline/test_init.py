import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from slicebeam import checkpoint
from slicebeam.pipeline._cli.drafting import key_search, row_hashes
from slicebeam.protos.example_query_result_pb2 import ExampleQueryResult
from slicebeam.query._formats.records import tfrecord
from tests.support.emulator import ROOT
from tests.support.jobs import slicebeam


@pytest.fixture
def init(tmp_path):
    def init(columns, *flags, name="a.parquet"):
        pq.write_table(pa.table(columns), tmp_path / name)
        return drafted(tmp_path / name, *flags)

    return init


def drafted(source, *flags):
    outcome = slicebeam("init", source, "--json", *flags)
    assert outcome.status == 0, outcome.stderr
    return outcome.json


def checked(draft, folder):
    (folder / "job.yaml").write_text(draft["job"])
    outcome = slicebeam("check", folder / "job.yaml", "--json")
    assert outcome.status == 0, outcome.stderr
    return outcome.json


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ({"amount": [5, 6, 7], "name": ["a", "b", "c"], "tripId": [3, 1, 2]}, "{tripId}"),
        ({"id": [1, None, 3], "name": ["a", "b", "c"]}, "{name}"),
        ({"id": ["", "a", "b"], "n": [1, 2, 3]}, "{n}"),
        ({"id": ["a" * 5000, "b", "c"], "x": [1.0, 2.0, 3.0]}, "{_file}#{_row}"),
        ({"day": ["2024-01-01"] * 2 + ["2024-01-02"], "shop": [1, 2, 1], "x": [0.5] * 3}, "{shop}#{day}"),
        ({"a": ["x#y", "x", "x", "z"], "b": ["z", "y#z", "z", "z"]}, "{_file}#{_row}"),
        ({"id": [1, 2, 3]}, "{id}"),
        ({"id": [1, 2], "tags": [["a", "b"], ["c", "d"]], "x": [0.5, 0.5]}, "{id}"),
        ({"id": pa.array([], pa.int64())}, "{_file}#{_row}"),
    ],
)
def test_the_proposed_key_fits_the_data_and_the_job_runs(init, tmp_path, columns, key):
    draft = init(columns)
    assert draft["key"] == key
    assert checked(draft, tmp_path)["rows"][0]["rows"] == pa.table(columns).num_rows


def test_a_repeat_in_the_last_row_of_many_passes_is_found(init, monkeypatch):
    monkeypatch.setattr(row_hashes, "_HELD_ROWS", 4_000)
    monkeypatch.setattr(key_search, "_FIRST_ROWS", 10)
    names = [f"user-{number % 25_000}" for number in range(25_001)]
    columns = {"id": names, "late": np.arange(25_001) > 20_000, "x": np.zeros(25_001)}
    assert init(columns)["key"] == "{id}#{late}"
    assert "recurs in 24,999 rows" in init(columns, "--key", "{late}")["warnings"][0]


def test_odd_names_and_paths_stay_text_and_unusable_columns_are_named(init, tmp_path):
    names = ["no", "007", "null", "<<", "a: b", "a_ b", "x\nrows: []", "é #", "x", "x/valid", "n" * 2000]
    columns = {"{id}": [1, 2]} | {name: [0.5, 1.5] for name in names}
    draft = init(columns | {"gap\n": [None, None], "": [1, 1], "_row": [7, 7]}, name="[a] #: '\"\n.parquet")
    outputs = yaml.safe_load(draft["job"])["queries"][0]["outputs"]
    assert [name if isinstance(one, str) else one["column"] for name, one in outputs.items()] == list(columns)
    assert '# Left out: "gap\\n" holds only nulls, of no type.' in draft["job"]
    assert list(draft["left_out"]) == ["gap\n", "", "_row"]
    assert len(checked(draft, tmp_path)["rows"][0]["cells"]) == len(names)


def test_the_job_is_utf8_in_any_locale(tmp_path):
    pq.write_table(pa.table({"id": [1], "Zoë": [2]}), tmp_path / "a.parquet")
    command = [sys.executable, ROOT / "run.py", "init", tmp_path / "a.parquet"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "latin-1"})
    assert "Zoë" in yaml.safe_load(printed.decode())["queries"][0]["outputs"]


def test_a_given_key_is_kept_and_its_faults_are_told(init):
    draft = init({"id": [1, 1, None, 2], "x": [0.5] * 4}, "--key", "k#{id:03d}")
    assert yaml.safe_load(draft["job"])["rows"][0]["key"] == "k#{id:03d}"
    unusable, repeated = draft["warnings"]
    assert 'row 2: output "id" is null' in unusable
    assert "not unique" in repeated
    assert not init({"id": [1, 2], "x": [0.5] * 2}, "--key", "k#{id}")["warnings"]


def test_only_sequential_keys_get_the_comment_about_salt(init):
    assert "# salt: 16" in init({"id": np.arange(500)})["job"]
    assert "salt" not in init({"id": np.random.default_rng(0).permutation(500)})["job"]


def test_longer_vectors_get_a_width_and_damaged_records_are_allowed_for(tmp_path):
    def record(first):
        result = ExampleQueryResult()
        for name, count in {"id": 2, "emb": 6, "total": 1}.items():
            result.vector_data.vectors[name].int64_values.value.extend(range(first, first + count))
        return result.SerializeToString()

    tfrecord.write_records(str(tmp_path / "a"), [record(0), record(2), b"\xff", record(4)])
    draft = drafted(tmp_path / "a")
    assert "record 2" in draft["warnings"][0]
    found = checked(draft, tmp_path)
    assert {name: one["shape"] for name, one in found["tensors"].items()} == {"emb": [6, 3], "id": [6]}
    assert (list(draft["left_out"]), found["records_rejected"]) == (["total"], 1)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--key", "{di}"], "not an output"),
        (["--key", "{x}"], "is double"),
        (["--format", "parqet"], "parquet"),
    ],
)
def test_a_wrong_call_prints_no_job(init, tmp_path, flags, expected):
    init({"id": [1], "x": [0.5]})
    outcome = slicebeam("init", tmp_path / "a.parquet", *flags)
    assert (outcome.status, outcome.stdout, expected in outcome.stderr) == (2, "", True)


def test_a_missing_source_and_one_with_no_usable_column_are_refused(tmp_path):
    assert slicebeam("init", tmp_path / "a.parquet").status == 2
    pq.write_table(pa.table({"none": [None]}), tmp_path / "a.parquet")
    outcome = slicebeam("init", tmp_path / "a.parquet")
    assert (outcome.status, 'column "none" holds only nulls' in outcome.stderr) == (3, True)


def test_inspect_names_the_format_and_the_unusable_columns(tmp_path):
    pq.write_table(pa.table({"id": [4, 5], "gap": [None, None]}), tmp_path / "a")
    found = slicebeam("inspect", tmp_path / "a", "--json").json
    assert (found["kind"], found["tensors"]["id"]["first_values"]) == ("parquet", [4, 5])
    assert '"gap" holds only nulls' in slicebeam("inspect", tmp_path / "a").stdout


def test_a_checkpoints_tensors_of_another_length_are_left_out(tmp_path):
    tensors = {"bias": np.zeros(2), "embedding": np.ones((5, 2)), "count": np.arange(5), "step": np.int64(7)}
    checkpoint.append_slices(tmp_path / "c", list(tensors), [""] * 4, list(tensors.values()))
    checkpoint.merge_appended_slices(tmp_path / "c")
    draft = drafted(tmp_path / "c")
    assert list(draft["left_out"]) == ["bias"]
    assert checked(draft, tmp_path)["tensors"]["embedding"]["shape"] == [5, 2]


def test_a_csv_key_settles_an_ambiguous_column_and_goes_into_the_job(tmp_path):
    source = tmp_path / "a.csv"
    source.write_text("id;day;note\n007;02/01/1970;NA\n")
    assert list(drafted(source)["left_out"]) == ["day"]
    draft = drafted(source, "--csv", "dates=day_first", "--csv", "nulls=[NA]", "--csv", "separator=;")
    sample = checked(draft, tmp_path)["rows"][0]["samples"][0]
    assert (sample["key"], sample["cells"]["f:day"]) == ("007", 86_400_000_000)
    assert 'Did you mean "dates"' in slicebeam("init", source, "--csv", "date=x").stderr
