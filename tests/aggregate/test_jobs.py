"""Jobs with `aggregate`, as their users meet them."""

import runpy
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slicebeam import query
from slicebeam._steps.operators.aggregate import reports
from slicebeam._steps.operators.aggregate.withholding import withheld
from slicebeam.reader import Reader
from tests.support.emulator import ROOT
from tests.support.jobs import Project
from tests.support.snapshots import counts

RARE = "rare-7391"
HISTOGRAM = {"by": ["word"], "sum": {"total": "count"}, "contributors": "clients", "min_contributors": 2}


@pytest.fixture
def project(tmp_path):
    return aggregate(Project(tmp_path, rows=[{"key": "w#{word}", "family": "f"}]), HISTOGRAM)


def aggregate(project, keys, **others):
    return project.set(queries=[{"source": "data", "aggregate": keys, **others}])


def report(project, client, **words):
    return project.write(f"data/{client}", 1, word=list(words), count=list(words.values()))


def store(project, name="a", **columns):
    (project.folder / "data").mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), project.folder / "data" / name, row_group_size=100)


def totals(project):
    tensors = project.tensors()
    return dict(zip(map(bytes.decode, tensors["word"]), tensors["total"], strict=True))


def assert_nowhere(project, *outcomes):
    assert not any(RARE in outcome.stdout + outcome.stderr for outcome in outcomes)
    files = [path for path in project.output.rglob("*") if path.is_file()]
    assert files and not any(RARE.encode() in path.read_bytes() for path in files)


def test_reports_become_a_histogram_without_its_rare_keys(project):
    project.write("data/a", word=["the", RARE, RARE, "cat"], count=[1, 2, 3, 4])
    report(project, "b", the=10, cat=20)
    outcomes = [project.run("check"), project.run("check", "--json"), project.run("export", "--json")]

    assert project.tensors() == {"word": [b"cat", b"the"], "total": [24, 11], "clients": [2, 2]}
    assert project.cells()[b"w#cat", "f:total"] == struct.pack(">q", 24)
    manifest = outcomes[-1].json
    assert [manifest[name] for name in ("rows_read", "groups", "groups_suppressed", "rows_written")] == [
        6,
        2,
        1,
        2,
    ]
    assert "2 kept, 1 suppressed" in outcomes[0].stdout
    assert project.run("verify").status == 0
    assert_nowhere(project, *outcomes)


@pytest.mark.parametrize("max_rejected", [0, 5])
@pytest.mark.parametrize(
    ("name", "content", "keys"),
    [
        ("a.csv", f"word,count\nx,1\ny,{RARE}\n", {"outputs": {"word": "string", "count": "int64"}}),
        ("a.jsonl", f'{{"word": "x", "count": 1}}\n{{"word": "{RARE}", "count": }}\n', {}),
        (
            "a.csv",
            f"word,count\n1,1\n{RARE},2\n",
            {"outputs": {"word": {"expr": "word::INT"}, "count": None}},
        ),
        ("a.csv", f'word,count\nx,1\n"a ""{RARE}"" b",2\n', {"outputs": {"word": "json", "count": None}}),
    ],
)
def test_no_reject_or_error_quotes_a_value(project, name, content, keys, max_rejected):
    (project.folder / "data").mkdir()
    (project.folder / "data" / name).write_text(content)
    outcome = aggregate(project, HISTOGRAM, **keys).set(max_rejected=max_rejected, rows=None).run("export")
    assert outcome.status == (0 if max_rejected else 3), outcome.stderr
    assert max_rejected or name in outcome.stderr
    assert_nowhere(project, outcome, project.run("check"), project.run("status"))


@pytest.mark.parametrize(
    ("cause", "said"),
    [
        (
            'column "word" holds the number -7.5e+30, and is read as int64',
            "holds the number [withheld], and is",
        ),
        ('column "word" holds "count", which int64 cannot hold', '"word" holds [withheld], which int64'),
        ('on line 1,002, column "word" holds 7, which', 'line 1,002, column "word" holds [withheld], which'),
        ('"where" fails when "word" is 7391.', '"where" fails when "word" is [withheld].'),
        ("the row has 3 cells, and the header has 2", "has 3 cells, and the header has 2"),
        ("the file ends inside this record of 1,037 B", "of 1,037 B"),
    ],
)
def test_values_are_withheld_and_places_and_counts_stay(cause, said):
    assert said in withheld(cause, ["word", "count"])


def test_a_databases_reject_quotes_no_number(project):
    with closing(sqlite3.connect(project.folder / "a.db")) as database:
        database.executescript("CREATE TABLE t (word, count); INSERT INTO t VALUES ('a', 1), (7391.25, 1)")
    outputs = {"word": "string", "count": "int64"}
    aggregate(project, HISTOGRAM, source="sqlite:a.db", sql="SELECT * FROM t", outputs=outputs)
    assert "holds the number [withheld], and" in project.refused(3, command="check")


def test_similar_files_give_one_warning(project, caplog):
    for client in "ab":
        store(project, client, word=pa.array([1], pa.timestamp("ns")), count=[1])
    assert project.run("check").status == 0 and caplog.text.count("nanoseconds") == 1


def test_a_job_that_gives_its_format_sets_aside_reports_too_short_to_show_theirs(project):
    paths = [report(project, client, the=1) for client in "abcd"]
    for path in paths[0], paths[-1]:
        path.write_bytes(path.read_bytes()[:7])
    aggregate(project, HISTOGRAM, format="results")
    checked = project.set(max_rejected=2).run("check").stdout
    assert "2 records" in checked and "1 kept" in checked


def test_a_run_that_fails_its_checks_leaves_no_rare_key_behind(project):
    report(project, "a", **{RARE: 1})
    outcome = project.set(checks={"min_rows": 1}).run("export")
    assert outcome.status == 3
    assert_nowhere(project, outcome)
    assert "Every group is suppressed" in project.set(checks=None).export()["warnings"][0]


@pytest.mark.parametrize("held_bytes", [1, 1 << 20])
@pytest.mark.parametrize("damage", ["checksum", "cut"])
def test_a_damaged_report_counts_for_nothing(project, monkeypatch, set_sizes, damage, held_bytes):
    monkeypatch.setattr(reports, "_HELD_BYTES", held_bytes)
    set_sizes(shard_bytes=1)
    report(project, "a", the=1, cat=1)
    damaged = report(project, "b", cat=100, the=100, dog=100)
    report(project, "c", the=2)
    data = damaged.read_bytes()
    damaged.write_bytes(data[:-3] if damage == "cut" else data[:-1] + bytes([data[-1] ^ 1]))

    assert str(damaged) in project.refused(3)
    manifest = project.set(max_rejected=1).export()
    assert (totals(project), manifest["records_rejected"], manifest["rows_read"]) == ({"the": 3}, 1, 3)
    assert "the whole report is left out" in next(project.output.rglob("rejected.jsonl")).read_text()


@pytest.mark.parametrize(
    ("suffix", "whole", "rest"),
    [("csv", "word,count\nthe,1\n", "ca"), ("jsonl", '{"word": "the", "count": 1}\n', '{"word": "ca')],
)
def test_a_text_report_that_is_cut_short_counts_for_nothing(project, suffix, whole, rest):
    (project.folder / "data").mkdir()
    for client, text in {"a": whole, "b": whole + rest}.items():
        (project.folder / f"data/{client}.{suffix}").write_text(text)
    checked = project.set(max_rejected=1).run("check").stdout
    assert "0 kept, 1 suppressed" in checked and "the whole report is left out" in checked


@pytest.mark.parametrize("damaged", "ac")
def test_a_damaged_checkpoint_is_set_aside_as_a_report(project, damaged):
    from slicebeam import checkpoint

    (project.folder / "data").mkdir()
    for client in "abc":
        tensors = [np.array([b"the"], object), np.array([1])]
        checkpoint.append_slices(project.folder / "data" / client, ["word", "count"], ["", ""], tensors)
    (project.folder / "data" / damaged).write_bytes((project.folder / "data/c").read_bytes()[:-9])
    assert project.set(max_rejected=1).export()["records_rejected"] == 1
    assert totals(project) == {"the": 2}


def test_a_null_key_or_contributor_is_a_reject_that_names_its_row(project):
    store(project, word=["a", None, "a", "a"], count=[1, 2, None, 8], user=[1, 2, 3, None])
    aggregate(project, HISTOGRAM | {"contributor": "user"})
    assert 'data/a, row 1: output "word" is null' in project.refused(3)
    assert project.set(max_rejected=2).export()["rows_rejected"] == 2
    assert project.tensors() == {"word": [b"a"], "total": [1], "clients": [2]}


@pytest.mark.parametrize(
    "values",
    [
        pa.array([2**63 - 1, 1]),
        pa.array([-(2**63), -1]),
        pa.array([2**63, 0], pa.uint64()),
        pa.array([2**64 - 1, 1], pa.uint64()),
        pa.array([1e308, 1e308]),
        pa.array([[0, 2**63 - 1], [0, 1]]),
    ],
)
def test_an_overflow_names_the_output_and_the_group_unless_that_is_suppressed(project, values):
    store(project, word=[RARE] * 2, count=values)
    outcome = project.run("export")
    assert (
        outcome.status == 3
        and 'Output "total": the sum for a suppressed group is too large' in outcome.stderr
    )
    assert_nowhere(project, outcome)
    assert f'the sum for word = "{RARE}"' in aggregate(project, HISTOGRAM | {"min_contributors": 1}).refused(
        3
    )


def test_only_the_final_sum_has_to_fit(project):
    store(project, big=[2**63 - 1, 2**63 - 1, -(2**63)], all=[2**63 - 1] * 3, odd=[np.inf, 1e308, 1e308])
    aggregate(project, {"by": [], "sum": {"total": "big", "wild": "odd"}, "mean": {"mean": "all"}}).set(
        rows=None
    ).export()
    assert project.tensors() == {"total": [2**63 - 2], "wild": [np.inf], "mean": [2.0**63]}


def test_floats_are_added_in_input_order_however_they_are_exchanged(project, set_sizes, monkeypatch):
    from slicebeam._steps.exchange import routing

    rng = np.random.default_rng(0)
    files = [
        (rng.integers(40, size=90), rng.normal(size=90) * 10.0 ** rng.integers(-9, 9, 90)) for _ in range(12)
    ]
    expected = np.zeros(40)
    for number, (keys, values) in enumerate(files):
        store(project, f"{number:02}", word=keys, x=values, v=pa.FixedSizeListArray.from_arrays(values, 1))
        expected += np.bincount(keys, values, 40)
    aggregate(project, {"by": "word", "sum": {"total": "x", "vector": "v"}}).set(rows=None)
    for partition_bytes, direct_reads in ((1 << 25, 4_096), (100_000, 0)):
        monkeypatch.setattr(routing, "_DIRECT_LOCAL_READS", direct_reads)
        set_sizes(shard_files=1, partition_bytes=partition_bytes)
        project.export()
        assert (
            project.tensors()["total"] == np.ravel(project.tensors()["vector"]).tolist() == expected.tolist()
        )


def test_an_incremental_run_is_one_round(project):
    report(project, "a", the=1, cat=1), report(project, "b", the=1)
    project.set(incremental=True).export()
    assert project.export()["status"] == "nothing_new"
    report(project, "c", cat=5, the=7), report(project, "d", the=7)
    project.export()
    assert totals(project) == {"the": 14}
    assert project.run("revert").status == 0 and totals(project) == {"the": 2}
    assert "aggregate.sum of query 0" in aggregate(project, HISTOGRAM | {"sum": {"all": "count"}}).refused(2)
    assert aggregate(project, HISTOGRAM | {"min_contributors": 3}).export()["groups"] == 0


def test_a_published_snapshot_drops_a_key_that_has_become_rare(project):
    aggregate(project, HISTOGRAM, where="word <> 'spam'")
    project.set(
        snapshot=True, publish={"name": "words"}, max_rejected=1, checks={"outputs": {"total": {"max": 9}}}
    )
    for client in "abc":
        report(project, client, the=1, spam=50, **({} if client == "a" else {"cat": 1}))
    assert project.export()["rows_filtered"] == 3
    (project.folder / "data/c").write_bytes((project.folder / "data/c").read_bytes()[:-1])
    assert counts(project.export()) == {"changed": 1, "removed": 1}
    with Reader(project.table, name="words") as reader:
        assert [reader.get(word=word) for word in ("the", "cat")] == [{"total": 2, "clients": 2}, None]
    report(project, "c", the=8)
    assert "total.max" in project.refused(3)


def test_two_queries_aggregate_one_source_by_a_folder_and_by_an_expression(project):
    for name, words in {"day=1/a": ["x", "Y"], "day=2/a": ["y"]}.items():
        project.write(f"data/{name}", word=words)
    lower = {"word": {"expr": "lower(word)"}}
    project.set(
        queries=[
            {"source": "data", "aggregate": {"by": ["day"], "count": "of_day"}},
            {"source": "data", "outputs": lower, "aggregate": {"by": ["word"], "count": "of_word"}},
        ],
        rows=[{"key": "d#{day}", "family": "f"}, {"key": "w#{word}", "family": "f"}],
    )
    assert project.export()["groups"] == 4
    assert project.tensors() == {"day": [1, 2], "of_day": [2, 1], "word": [b"x", b"y"], "of_word": [1, 2]}


def test_groups_that_share_a_row_key_or_have_none_are_told(project):
    store(project, word=["", "a", "a"], size=[1, 1, 2])
    aggregate(project, {"by": ["word", "size"], "count": "rows"}).set(rows=[{"key": "{word}", "family": "f"}])
    assert "The groups of query 0, row 0: the row key is empty" in project.refused(3)
    assert 'row 2: the row "a" has the same key' in project.set(max_rejected=1).refused(3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"by": ["wrd"]}, '"by" takes "wrd", which is not an output.\nDid you mean "word"?'),
        ({"by": ["tags"]}, "which is string[]"),
        ({"by": [], "sum": {"x": "word"}}, '"sum" takes "word", which is string'),
        ({"by": ["word"], "count": "word"}, 'two of its outputs are called "word"'),
        ({"by": []}, "it gives no output"),
        ({"by": ["word"], "contributor": "user", "min_contributors": 2}, '"contributor" takes "user"'),
        ({"by": ["word"], "contributors": 10}, 'The threshold is "min_contributors"'),
        ({"by": ["word"], "count": True}, "Give a name for the new output"),
        ({"by": ["word"], "sum": "count"}, "as in {total: count}"),
        ({"by": ["word"], "min_contributors": 0}, "min_contributors"),
    ],
)
def test_a_mistake_in_the_keys_is_named(project, keys, message):
    store(project, word=["a", "b"], tags=[["a"], ["a", "b"]])
    refusal = aggregate(project, keys).refused(2)
    assert "queries.0.aggregate" in refusal and message in refusal


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl", "results", "output"])
def test_contributors_in_place_of_contributor_is_refused(project, kind):
    keys = {"by": ["word"], "contributors": "user", "min_contributors": 2}
    texts = {"csv": "word,user\na,ann\n", "jsonl": '{"word": "a", "user": "ann"}\n'}
    outputs = {"outputs": {"word": "string", "user": {"column": "who"}}} if kind == "output" else {}
    if kind == "results":
        project.write("data/a", word=["a"], user=["ann"])
    else:
        store(project, word=["a"], **{"who" if outputs else "user": ["ann"]})
    if kind in texts:
        (project.folder / "data" / "a").write_text(texts[kind])
    assert 'change the key to "contributor"' in aggregate(project, keys, **outputs).refused(2)


@pytest.mark.parametrize("more", [{"contributor": "_file"}, {"sum": {"total": "clients"}}])
def test_contributors_may_take_a_stored_name_on_purpose(project, more):
    for name in "ab":
        store(project, name, word=["a"], clients=[5])
    aggregate(project, {"by": ["word"], "contributors": "clients", "min_contributors": 2, **more}).export()
    assert project.tensors()["clients"] == [2]


def test_a_repair_that_changes_nothing_does_not_say_that_it_repairs(project):
    report(project, "a", the=1)
    report(project, "b", the=2)
    project.export()
    outcome = project.run("repair")
    assert "nothing was changed" in outcome.stdout
    assert "Checking 1 row" in outcome.stderr and "Repairing" not in outcome.stderr


def test_a_query_takes_no_second_operator(project):
    store(project, id=[1], x=[0.5])
    aggregate(project, {"by": ["id"], "sum": {"total": "x"}})
    project.set(incremental=True, sparse={"name": "e", "ids": "id", "values": "total"}, rows=None)
    assert "takes only one of them" in project.refused(2)


def test_no_rows_give_empty_tensors(project):
    query.write_results(
        project.folder / "data", {"word": pa.array([], pa.string()), "count": pa.array([], pa.int32())}
    )
    assert project.export()["groups"] == 0
    assert project.tensors() == {"word": [], "total": [], "clients": []}


def test_the_example_sums_its_clients_checkpoints(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["histogram.py", str(tmp_path), "--clients", "60"])
    runpy.run_path(str(ROOT / "examples/federated/histogram.py"), run_name="__main__")
    assert (
        "60 reports, of which 1 were damaged. 12 words are in the table, and 59 are"
        in capsys.readouterr().out
    )
