import gzip
import io
import random
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from slicebeam import DataError, JobError
from slicebeam.query._connectors.listing import list_inputs
from slicebeam.query._formats.detect import detect_format
from slicebeam.query._formats.records.tfrecord import write_records
from slicebeam.query._interface.source import Declared
from tests.query.test_tfexample import example
from tests.support.reports import report
from tests.support.results import result

CSV = "id,name\n1,Zoë\n"


def zipped(**members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def detect(folder, content, declared=None):
    """`content` is a file's bytes, or a list of its records."""
    path = folder / "f"
    write_records(str(path), content) if isinstance(content, list) else path.write_bytes(content)
    return detect_format(list_inputs(str(folder)), declared)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: zipped(a=data)])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be", "utf-32"])
def test_text_is_csv(tmp_path, pack, encoding):
    assert detect(tmp_path, pack(CSV.encode(encoding))) == "csv"


@pytest.mark.parametrize(
    "start", ["PAR1,", "ORCID,", "FCv1,", "\n\n", "[x],", "BZh,", "{x},", "ARROW1,", "Objects,"]
)
def test_text_that_starts_like_something_else_is_csv(tmp_path, start):
    assert detect(tmp_path, (start + CSV).encode()) == "csv"


@pytest.mark.parametrize(
    ("content", "seems"),
    [
        (zipped(**{"[Content_Types].xml": "", "xl/a": ""}), "a spreadsheet"),
        (zipped(a=CSV, b=CSV), "a zip archive of 2 files"),
        (zipped(a=CSV)[:-9], "a damaged or encrypted zip"),
        (gzip.compress(b"Obj\x01\x04\x14avro.codec"), "an Avro file within gzip"),
        (b"ORC\x11\0\0\n", "an ORC file"),
        (gzip.compress(b'[\n  {"a": 1}\n]'), "a JSON array"),
        (gzip.compress(b"PAR1\x15\4\x15"), "a compressed Parquet file"),
        (random.Random(0).randbytes(500), "binary data"),
    ],
    ids=range(8),
)
def test_another_kind_of_file_is_named_for_what_it_is(tmp_path, content, seems):
    with pytest.raises(DataError, match=f"seems to be {seems}"):
        detect(tmp_path, content)


def test_records_are_told_by_what_only_one_format_writes(tmp_path):
    both = example(x=("bytes", [b"abc"]))
    assert both == result(x=("int32", [97, 98, 99]))
    for proof in [("int64", [2]), ("float", [-1.0]), ("bytes", [b"a", b"b"]), ("bytes", [b""])]:
        assert detect(tmp_path, [both, b"\xff", example(y=proof)]) == "tfexample"
    for proof in [("int64", [2]), ("float", [1.0]), ("string", [])]:
        assert detect(tmp_path, [both, b"\xff", result(y=proof)]) == "results"
    with pytest.raises(JobError, match="`format: tfexample` or `format: results`"):
        detect(tmp_path, [both])
    assert detect(tmp_path, [both], [Declared("x", "x", "string")]) == "tfexample"
    assert detect(tmp_path, [both], [Declared("x", "x", "int32")]) == "results"


def test_no_format_needs_tensorflow_to_be_told(tmp_path, shared):
    (tmp_path / "f").write_bytes(gzip.compress(report(x=np.ones(1))))
    names = ["taxi.parquet", "taxi_examples.tfrecord.gz", "taxi_model.ckpt", "half_plus_two.ckpt"]
    program = (
        "import sys; from slicebeam.query._formats import detect; from slicebeam.query._connectors import listing;"
        "print(*(detect.detect_format(listing.list_inputs(p)) for p in sys.argv[1:]), 'tensorflow' in sys.modules)"
    )
    paths = [tmp_path, *(shared / "public" / name for name in names)]
    printed = subprocess.run([sys.executable, "-c", program, *paths], capture_output=True, text=True).stdout
    assert printed == "fcv1 parquet tfexample checkpoint checkpoint False\n"
