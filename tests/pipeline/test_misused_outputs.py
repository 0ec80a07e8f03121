"""Messages about columns that a job cannot use."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.jobs import slicebeam


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"key": "{item}", "query": "users"}, 'the key uses "item", an output of query 1, but'),
        ({"key": "{item}", "cells": {"f:c": "id"}}, 'the cell "f:c" uses "id", an output of query "users"'),
        (
            {"key": "{id}", "timestamp": {"output": "item", "unit": "s"}},
            'the timestamp uses "item", an output of query 1',
        ),
        ({"key": "{id}#{item}"}, '"id" is an output of query "users", and "item" is an output of query 1'),
    ],
)
def test_an_output_of_another_query_names_that_query(project, entry, message):
    project.write("a/a", id=[1], age=[2])
    project.write("b/a", item=[1], price=[2])
    project.set(queries=[{"source": "a", "name": "users"}, {"source": "b"}], rows=[{"family": "f", **entry}])
    assert message in project.refused(2)


def test_init_names_every_unusable_column(tmp_path):
    pq.write_table(pa.table({"tags": [[None], [None]], "gap": pa.nulls(2)}), tmp_path / "a")
    outcome = slicebeam("init", tmp_path / "a")
    assert outcome.status == 3
    assert 'column "tags" holds only nulls, of no type; column "gap" holds only nulls' in outcome.stderr
    assert "Give files that hold rows" not in outcome.stderr
