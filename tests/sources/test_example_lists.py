"""Lists in tf.Examples, and the feature lists of tf.SequenceExamples."""

import pytest
import yaml

from slicebeam._base.tensorflow import tf
from slicebeam.reader import Reader
from tests.support.expressions import read
from tests.support.jobs import Project, slicebeam


def feature(values, kind=None):
    kind = kind or {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
    return {kind: {"value": values}}


def write(project, messages):
    with tf.io.TFRecordWriter(str(project.folder / "data")) as writer:
        for message in messages:
            writer.write(message.SerializeToString())


def sequence(id, **lists):
    steps = {name: {"feature": list(map(feature, steps))} for name, steps in lists.items()}
    context = {"feature": {"id": feature([id])}}
    return tf.train.SequenceExample(context=context, feature_lists={"feature_list": steps})


def read_back(project, rows):
    with Reader(project.output) as reader:
        return reader.get_many({"id": list(range(rows))}).drop_columns(["id", "_found"]).to_pydict()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_a_ragged_feature_is_a_list_and_an_empty_one_is_no_null(project):
    recent = [feature([300]), feature([], "int64_list"), None, feature([4, 5])]
    features = [
        {"id": feature([id]), "prefs": feature([b'{"b": 1, "a": 2}'])} | ({"recent": one} if one else {})
        for id, one in enumerate(recent)
    ]
    write(project, [tf.train.Example(features={"feature": one}) for one in features])
    project.export()
    assert read_back(project, 4)["recent"] == [[300], [], None, [4, 5]]

    project.set(queries=[{"source": "data", "outputs": {"id": None, "recent": "int64"}}])
    assert '"list: true"' in project.refused(3)
    project.set(queries=[{"source": "data", "outputs": {"id": None, "prefs": "json"}}]).export()
    assert read_back(project, 1) == {"prefs": ['{"a":2,"b":1}']}


def test_feature_lists_are_exported_once_they_are_declared(project):
    write(
        project,
        [
            sequence(0, clicks=[[3], [9]], words=[[b"a", b"b"], [b"c"]], scores=[[0.5]]),
            sequence(1, clicks=[], words=[[b"d"]], scores=[[1.5], [2.5]]),
        ],
    )
    manifest = project.set(rows=None).export()
    assert list(manifest["tensors"]) == ["id"] and '"clicks"' in manifest["warnings"][0]

    job = yaml.safe_load(slicebeam("init", project.folder / "data").stdout)
    project.set(queries=job["queries"], rows=job["rows"]).export()
    assert read_back(project, 2) == {
        "clicks": [[3, 9], []],
        "scores": [[0.5], [1.5, 2.5]],
        "words": ['[["a","b"],["c"]]', '[["d"]]'],
    }


def test_a_step_that_does_not_fit_rejects_its_record(project):
    write(
        project,
        [sequence(0, x=[[1]]), sequence(1, x=[[1, 2]]), sequence(2, x=[[0.5]]), sequence(3, x=[[4], [5]])],
    )
    project.set(queries=[{"source": "data", "outputs": {"id": None, "x": {"type": "int32", "list": True}}}])
    assert 'record 1: a step of "x" has 2 values, not 1' in project.refused(3)
    project.set(max_rejected=2).export()
    assert project.tensors() == {"id": [0, 3], "x/row_splits": [0, 1, 3], "x/values": [1, 4, 5]}


@pytest.mark.parametrize("first", [[b"abc"], [b"abc", b"d"]])
def test_sql_sees_a_declared_list_as_one_whatever_its_lengths(project, first):
    rows = [
        {"tags": feature(tags, "bytes_list"), "ids": feature([7] * len(tags), "int64_list")}
        for tags in (first, [])
    ]
    write(project, [tf.train.Example(features={"feature": row}) for row in rows])
    outputs = {"tags": {"type": "string", "list": True}, "count": {"expr": "len(tags)"}, "ids": "json"}
    found = read(project.folder / "data", "len(ids) < 3", outputs).columns
    assert (found["count"], found["ids"][1]) == ([len(first), 0], "[]")
