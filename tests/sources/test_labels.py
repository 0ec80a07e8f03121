"""`labels`: a vocabulary whose line i names row i."""

import gzip
import pickle

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.testing.util import assert_that, equal_to

from slicebeam import DataError, JobError, UnavailableError
from slicebeam._base import run_warnings
from slicebeam._columns.batch import refuse
from slicebeam.query._connectors.registry import connect
from slicebeam.query._formats.text import lines
from slicebeam.query._interface.connector import SourceSpec
from slicebeam.query._interface.source import Span
from slicebeam.transforms import ReadExampleQueries
from tests.support import formats
from tests.support.file_formats import declare, write_arrow, write_avro, write_jsonl
from tests.support.jobs import Project
from tests.support.lakes import write_delta

WORDS = ["the", " ", "a\u2028b", "\x85\x0b\x0c\x1c", "x\ry", "ñ"]
TEXT = "".join(f"{word}\n" for word in WORDS)


def write(folder, vocabulary=None, rows=6):
    np.save(folder / "m.npy", np.arange(2.0 * rows).reshape(rows, 2))
    (folder / "vocab.txt").write_bytes(TEXT.encode() if vocabulary is None else vocabulary)


def shards(folder, source="m.npy", declared=None, shard_bytes=50):
    connector = connect(SourceSpec(source, str(folder), labels={"word": "vocab.txt"}))
    opened = pickle.loads(pickle.dumps(connector.open(declared, aligned=True)))
    return opened, opened.split((Span(connector.files[0]),), shard_bytes)


def read(*arguments, on_reject=refuse, **keywords):
    source, parts = shards(*arguments, **keywords)
    tables = [pa.table(dict(batch.columns)) for part in parts for batch in source.read(part, on_reject)]
    return pa.concat_tables(tables).to_pydict()


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT[:-1].encode(),
        TEXT.encode() + b"\n\r\n",
        gzip.compress(TEXT.encode()),
    ],
    ids=range(7),
)
def test_a_vocabulary_as_people_save_it_gives_the_same_labels(tmp_path, saved):
    write(tmp_path, saved)
    assert read(tmp_path)["word"] == WORDS


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"a\nb\n\nc\nd\ne\nf\n", "line 3 is blank"),
        ("a\né\nb\nc\nd\ne\n".encode("cp1252"), r'line 2 holds "\\xe9", which is not UTF-8'),
        (b"a\nb\n", "it has 2 labels, but .*m.npy has 6 rows"),
        (b"word\n" + TEXT.encode(), "it has 7 labels, but .*m.npy has 6 rows"),
        (b"", "it has 0 labels, but .*m.npy has 6 rows"),
    ],
)
def test_a_vocabulary_that_does_not_fit_is_refused_by_name(tmp_path, saved, cause):
    write(tmp_path, saved)
    with pytest.raises(DataError, match=f"vocab.txt: {cause}"):
        read(tmp_path)


def test_a_second_column_stays_in_the_label_with_a_warning(tmp_path):
    write(tmp_path, b"a\t-1.5\n", rows=1)
    with run_warnings.collecting() as warnings:
        assert read(tmp_path)["word"] == ["a\t-1.5"]
    assert "A label is its whole line" in str(*warnings.values())


def test_each_worker_reads_its_own_part_of_a_long_vocabulary(tmp_path):
    words = [f"{'w' * 100}{row}" for row in range(3 * lines.BLOCK_BYTES // 100)]
    write(tmp_path, "\r\n".join(words).encode("utf-8-sig"), len(words))
    assert len(shards(tmp_path, shard_bytes=100_000)[1]) > 5
    assert read(tmp_path, declared=declare(word="string"), shard_bytes=100_000) == {"word": words}


@pytest.mark.parametrize(
    "format", ["parquet", "csv", "fcv1", "checkpoint", write_arrow, write_avro, write_jsonl]
)
@pytest.mark.parametrize("names", [["id"], ["word"]])
def test_rejected_rows_keep_their_lines_in_any_format(tmp_path, format, names):
    write(tmp_path)
    ids, rejects = [0, 2**40, 2, 3, 4, 2**40], []
    if isinstance(format, str):
        formats.write(format, tmp_path / "data" / "a", id=ids)
    else:
        format(pa.table({"id": ids}), tmp_path / "data")
    declared = declare(**{name: {"id": "int32", "word": "string"}[name] for name in names})
    kept = {"id": [0, 2, 3, 4], "word": [WORDS[row] for row in (0, 2, 3, 4)]}
    assert read(tmp_path, "data", declared, on_reject=rejects.append) == (
        kept if "id" in names else {"word": WORDS}
    )
    assert [one.place.row for one in rejects] == [1, 5] * ("id" in names)


def test_a_vocabulary_that_changes_during_the_run_stops_it(tmp_path):
    write(tmp_path)
    source, parts = shards(tmp_path)
    (tmp_path / "vocab.txt").write_text("new\n")
    with pytest.raises(UnavailableError, match="the labels changed"):
        list(source.read(parts[-1], refuse))


def test_a_name_that_is_taken_and_several_files_are_refused(tmp_path):
    write(tmp_path)
    formats.write("parquet", tmp_path / "data" / "a", word=[1] * 6)
    with pytest.raises(JobError, match='already a column "word"'):
        read(tmp_path, "data")
    formats.write("parquet", tmp_path / "data" / "b", word=[1])
    with pytest.raises(JobError, match="rows of one file, and the source has 2"):
        read(tmp_path, "data")


def test_a_label_is_a_row_key_and_a_snapshot_follows_its_changes(tmp_path, set_sizes):
    set_sizes(shard_bytes=50)
    write(tmp_path, b"a\nb\nc\n", rows=3)
    (tmp_path / "vocab.txt").rename(tmp_path / "2024-05-01.txt")
    (tmp_path / "2024-05-02.txt").write_text("a\nb\nd\n")
    query = {"source": "m.npy", "labels": {"word": "{as_of}.txt"}, "outputs": {"values": "float"}}
    project = Project(tmp_path, queries=[query], rows=[{"key": "{word}", "family": "f"}], incremental=True)
    assert "would not notice new labels" in project.refused(2)
    project.set(incremental=None, snapshot=True).export("--as-of", "2024-05-01")
    manifest = project.export("--as-of", "2024-05-02")
    assert [manifest[f"rows_{one}"] for one in ("added", "removed", "unchanged")] == [1, 1, 2]
    assert sorted(key for key, _ in project.cells()) == [b"a", b"b", b"d"]
    assert project.run("verify").status == 0
    assert "there is no such file of labels" in project.refused(2, "--as-of", "2024-05-03")


def test_the_transform_takes_labels(tmp_path):
    write(tmp_path)
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        batches = pipeline | ReadExampleQueries(tmp_path / "m.npy", labels={"word": tmp_path / "vocab.txt"})
        assert_that(batches | beam.FlatMap(lambda batch: batch["word"].to_pylist()), equal_to(WORDS))


def test_a_table_has_no_order_to_label(tmp_path):
    source = write_delta(pa.table({"a": [1]}), tmp_path)["source"]
    with pytest.raises(JobError, match="no fixed order of rows"):
        connect(SourceSpec(source, str(tmp_path), labels={"word": "vocab.txt"}))
