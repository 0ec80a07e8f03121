import pytest

from slicebeam import JobError
from slicebeam.pipeline import load_job

GOOD = "queries:\n  - source: data\noutput: out\n"


@pytest.fixture
def load(tmp_path):
    def load(text, overrides=None):
        (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_job(tmp_path / "job.yaml", overrides)

    return load


def test_text_stays_as_typed(load):
    job = load("queries:\n- source: 2024-01-02\n  outputs: {no: bool, 007: string, null: }\noutput: 1:30\n")
    assert (job.queries[0].source, job.output) == ("2024-01-02", "1:30")
    assert list(job.queries[0].outputs) == ["no", "007", "null"]


def test_anchors_and_merge_keys_work(load):
    job = load(GOOD + "rows:\n- &first {key: 'a{id}', family: f}\n- <<: *first\n  key: 'b{id}'\n")
    assert [(rows.key, rows.family) for rows in job.rows] == [("a{id}", "f"), ("b{id}", "f")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    assert load(GOOD.replace("\n", "\r\n").encode(encoding)).model_dump() == load(GOOD).model_dump()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GOOD + "tabel: x\n", r'line 4 \(tabel\): .*\nDid you mean "table"'),
        (GOOD + "rows:\n- kye: x\n", r'line 5 \(rows.0.kye\): .*\nDid you mean "key"'),
        (GOOD + "rows:\n- key: {id}\n", r"line 5 .*found a mapping.\nWrite text, in quotes"),
        (GOOD + "rows:\n- family: f\n", r'line 5 .*"key" is missing'),
        (GOOD + "rows:\n  key: x\n", r"line 4 .*\nWrite a list"),
        (GOOD + "output: again\n", 'line 4: "output" is already set on line 3'),
        (GOOD + "bigtable:\n\tbatch_rows: 1\n", "line 5: YAML does not allow a tab"),
        (GOOD + "bigtable: {batch_rows: 0}\n", "line 4 .*\nIt should be greater than 0"),
        (GOOD + "bigtable: {batch_rows: many}\n", "a whole number"),
        (GOOD + "plan: plan.pb\n", 'either "queries" or "plan"'),
        ("queries:\n- source: d\n  outputs: {x: flaot}\noutput: o", 'line 3 .*\nDid you mean "float"'),
        ("queries:\n- source: *.tfrecord\n", "line 2: this is not valid YAML"),
        ("a: &a [*a]\n", "too deeply nested"),
        (f"```yaml\n{GOOD}```\n", "line 1: this is a Markdown code fence"),
        (GOOD.replace("output: ", "output:\xa0"), "line 3: .*no-break space"),
        (GOOD.replace("source: ", "source:\xa0"), "line 2: .*no-break space"),
        (GOOD.replace("  - ", "\xa0\xa0- "), "line 2: .*no-break space"),
        (GOOD.replace("out\n", "out\u200b\n"), "line 3: .*zero width space"),
        (GOOD + "rows:\n- key: \u201ck#{id}\u201d\n", "line 5: .*left double quotation mark"),
        (GOOD + "rows:\n- key: k#{a} #{b}\n", "line 5: .*starts a comment"),
        (GOOD + "table: !env TABLE\n", 'line 4: .*tag "!env"'),
        (GOOD + "\x1a", "control character 0x1a"),
        ("", "not a job file"),
        (b"output: caf\xe9\n", "UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_line(load, text, expected):
    with pytest.raises(JobError, match=expected):
        load(text)


def test_overrides_keep_text_and_parse_only_where_a_key_holds_more(load):
    overrides = {
        "queries.0.source": "[ab]*",
        "queries.0.outputs": "{id: int64}",
        "rows.0.key": "{id}",
        "bigtable.batch_rows": "7",
        "table": "null",
    }
    job = load(GOOD + "table: sqlite:t\n", overrides)
    assert (job.queries[0].source, job.queries[0].outputs["id"].type) == ("[ab]*", "int64")
    assert (job.rows[0].key, job.bigtable.batch_rows, job.table) == ("{id}", 7, None)


@pytest.mark.parametrize("key", ["queries.5.source", "queries.first.source", "output.x", "bigtable.rows"])
def test_a_wrong_override_says_that_it_is_one(load, key):
    with pytest.raises(JobError, match="--set"):
        load(GOOD, {key: "1"})
