"""Every command on Arrow, JSON Lines, Avro, npy and safetensors files, on disk and in a bucket."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from safetensors.numpy import save_file

from benchmarks import file_formats
from benchmarks.harness import Bench
from tests.support import counting_storage
from tests.support.file_formats import declare, read_split, write_arrow, write_avro, write_jsonl
from tests.support.jobs import Project, slicebeam
from tests.support.results import read_columns

VALUES = np.arange(40.0).reshape(20, 2) + 0.5
TABLE = pa.table({"values": VALUES.tolist()})
WRITERS = {
    "arrow": lambda folder: write_arrow(TABLE, folder),
    "jsonl": lambda folder: write_jsonl(TABLE, folder),
    "avro": lambda folder: write_avro(TABLE, folder),
    "npy": lambda folder: np.save(folder / "a", VALUES),
    "safetensors": lambda folder: save_file({"values": VALUES}, folder / "a"),
}


@pytest.fixture(params=WRITERS)
def format(request, tmp_path):
    (folder := tmp_path / "data" / "day=3").mkdir(parents=True)
    WRITERS[request.param](folder)
    return request.param


def test_the_job_that_init_writes_exports_the_file(tmp_path, format):
    assert slicebeam("inspect", tmp_path / "data", "--json").json["kind"] == format
    drafted = slicebeam("init", tmp_path / "data", "--json").json
    project = Project(tmp_path, **yaml.safe_load(drafted["job"]) | {"output": "out", "snapshot": True})
    assert (drafted["format"], project.run("check").status) == (format, 0)
    assert project.export()["rows_added"] == 20
    tensors = project.tensors()
    assert (tensors["day"], tensors["values"]) == ([3] * 20, VALUES.tolist())
    assert project.run("verify").status == 0


def test_a_file_in_a_bucket_is_read_alike(tmp_path, format):
    with counting_storage.running() as store:
        store.put("data/a", next((tmp_path / "data").glob("*/*")).read_bytes())
        columns = read_split(f"{counting_storage.URL}/data", 100)[1]
    assert columns == {"values": VALUES.tolist(), "_row": list(range(20))}


def test_where_sees_a_label_that_is_the_only_output(tmp_path, format):
    (tmp_path / "vocab.txt").write_text("".join(f"w{row}\n" for row in range(20)))
    query = {
        "source": "data",
        "labels": {"word": "vocab.txt"},
        "where": "word LIKE '%7'",
        "outputs": {"word": "string"},
    }
    project = Project(tmp_path, queries=[query], rows=None)
    assert project.export()["rows_filtered"] == 18
    assert read_columns(project.output)["word"] == ["w7", "w17"]


@pytest.mark.parametrize("write", [write_arrow, write_avro, write_jsonl])
def test_lists_and_nested_values_are_those_of_parquet(tmp_path, write):
    table = pa.table(
        {
            "recent": [[1, 2, 3], [], None],
            "tags": [["é"], ["a", ""], None],
            "visits": [[{"page": "a", "s": 1.5}], [], None],
            "counts": pa.array([{"b": 1, "a": 2}, {}, None], pa.map_(pa.string(), pa.int64())),
            "user": [{"id": 2**63 - 1, "home": {"city": "Köln"}}, {"id": 1, "home": None}, None],
        }
    )
    source = write(table, tmp_path)["source"]
    pq.write_table(table, tmp_path / "parquet")
    whole = declare(recent={}, tags="string", visits={}, counts="json", user="json", user__home__city={})
    expected = read_columns(tmp_path / "parquet", whole)
    assert (expected["recent"], expected["counts"]) == ([[1, 2, 3], [], None], ['{"a":2,"b":1}', "{}", None])
    assert read_columns(source, whole) == expected


@pytest.mark.parametrize("write", [write_arrow, write_avro, write_jsonl])
def test_a_list_that_varies_only_in_a_later_file_has_no_width(tmp_path, write):
    write(pa.table({"v": [[1, 2]]}), tmp_path / "a")
    write(pa.table({"v": [[3], []]}), tmp_path / "b")
    assert read_columns(tmp_path) == {"v": [[1, 2], [3], []]}


def test_the_benchmark_finds_equal_results(tmp_path, monkeypatch):
    monkeypatch.setattr(file_formats, "measure_with_memory", lambda _: (None, 1))
    assert len(list(file_formats.run(Bench(tmp_path, scale=0.001, repeats=1)))) == 12
