"""Every command on Arrow, JSON Lines, Avro, npy and safetensors files, on disk and in a bucket."""

import numpy as np
import pyarrow as pa
import pytest
import yaml
from safetensors.numpy import save_file

from tests.support.file_formats import write_arrow, write_avro, write_jsonl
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


def test_a_file_in_a_bucket_is_read_alike(tmp_path, bucket, format):
    bucket.upload(tmp_path / "data", "data")
    assert read_columns(f"{bucket.url}/data")["values"] == VALUES.tolist()
