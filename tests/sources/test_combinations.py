"""Lists, JSON and SQL together, over sources that store them in different ways."""

import json
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather
import pytest

from slicebeam.errors import DataError, JobError
from tests.support.expressions import computed, parquet, read
from tests.support.jobs import Project

VIEW = pa.string_view()
VISITS = [{"id": 1, "visits": [{"page": 5}, {"page": 6}]}, {"id": 2, "visits": []}]


def jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(
    ("column", "kept"),
    [
        (pa.array(["a", "b", None], VIEW), "b"),
        (pa.array([[], ["b"], None], pa.list_(VIEW)), ["b"]),
        (pa.array([[], ["b"], None], pa.list_view(VIEW)), ["b"]),
        (pa.array([[], [("k", "b")], None], pa.map_(VIEW, VIEW)), '{"k":"b"}'),
        (pa.array([[], [{"k": "b"}], None], pa.large_list(pa.struct([("k", VIEW)]))), '[{"k":"b"}]'),
        (pa.json_(VIEW).wrap_array(pa.array(["1", "[2]", None], VIEW)), "[2]"),
        (pa.DictionaryArray.from_arrays(pa.array([0, 1, None]), pa.array(["a", "b"], VIEW)), "b"),
    ],
)
def test_views_as_polars_writes_them_are_filtered_and_computed(tmp_path, column, kept):
    pyarrow.feather.write_feather(pa.table({"id": [1, 2, 3], "x": column}), tmp_path / "a")
    found = read(tmp_path / "a", "id > 1", {"x": None, "y": {"expr": "x"}})
    assert found.columns == {"x": [kept, None], "y": [kept, None]}


def test_runs_of_values_are_refused_by_name(tmp_path):
    pyarrow.feather.write_feather(pa.table({"x": pc.run_end_encode(pa.array([1, 1]))}), tmp_path / "a")
    with pytest.raises(DataError, match='column "x" has the type run_end_encoded'):
        read(tmp_path / "a")


def test_json_is_not_taken_for_a_list_until_it_is_cast(tmp_path):
    path = jsonl(tmp_path / "a", VISITS)
    for expr in "len(visits)", "visits[1].page", "visits[-1]", "visits[1:2]":
        with pytest.raises(JobError, match=r"visits is JSON here.*\n.*visits::JSON\[\]"):
            computed(path, expr)
    assert computed(path, "len(visits::JSON[])") == ("int64", [2, 0])
    assert computed(path, "(visits::JSON[])[1].page::INT") == ("int32", [5, None])


def test_a_json_output_of_json_lines_leaves_the_others_and_their_rejects_as_they_are(tmp_path):
    path = jsonl(tmp_path / "a", [*VISITS, {"id": 2**53 + 1}, {"id": 4, "visits": "[1]"}])
    found = read(path, outputs={"id": "double", "visits": "json"})
    assert found.columns == {"id": [1, 2, 4], "visits": ['[{"page":5},{"page":6}]', "[]", '"[1]"']}
    assert found.rejected_rows == [2]


@pytest.mark.parametrize("where", [None, "len(x) > 0"])
def test_an_empty_file_has_lists_and_json_too(tmp_path, where):
    outputs = {"id": "int64", "x": {"type": "int64", "list": True}, "y": "json"}
    project = Project(
        tmp_path, queries=[{"source": "a", "outputs": outputs, **({"where": where} if where else {})}]
    )
    (tmp_path / "a").touch()
    project.export()
    assert project.tensors() == {"id": [], "x/values": [], "x/row_splits": [0], "y": []}


def test_a_struct_and_a_list_of_no_type_are_told_what_to_declare(tmp_path):
    with pytest.raises(DataError, match=r'such as "home\.city"\. The type "json" takes it whole'):
        read(parquet(tmp_path / "a", home=[{"city": "Oslo"}]), outputs={"home": None})
    for where in None, "len(x) > 0":
        with pytest.raises(DataError, match=r'only empty lists.*\n.*ive it a "type"'):
            read(jsonl(tmp_path / "b", [{"id": 1, "x": []}]), where)


def test_sql_takes_a_file_whose_lists_are_all_empty_and_so_have_no_type(tmp_path):
    outputs = {"x": {"expr": "x", "type": "int64", "list": True}}
    parquet(tmp_path / "a", x=[[], None])
    assert read(tmp_path, "len(x) = 0", outputs).columns == {"x": [[]]}
    parquet(tmp_path / "b", x=[[date(1970, 1, 2)], [date(1970, 1, 1)] * 2])
    found = read(tmp_path, "len(x) = 0 OR x[1] > DATE '1970-01-01'", outputs)
    assert found.columns == {"x": [[], [86_400_000_000]]}


def test_a_number_in_a_csv_list_does_not_become_infinite(tmp_path):
    (tmp_path / "a.csv").write_text("id,x\n1,[0.5]\n2,[1e39]\n")
    found = read(tmp_path / "a.csv", outputs={"x": {"type": "float", "list": True}})
    assert (found.columns, found.rejected_rows) == ({"x": [[0.5]]}, [1])
