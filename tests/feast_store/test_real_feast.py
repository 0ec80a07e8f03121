"""A real Feast serves the same values after an export as after its own `materialize`.

`make test-feast` runs this, and with it the example script of docs/feast.md.
"""

import pickle
import subprocess

import pyarrow.parquet as pq
import pytest
import yaml

from tests.support.emulator import ROOT, create_table, delete_table, read_cells
from tests.support.feast_repository import HOW_TO_GET, QUIET, find_programs, write_repository
from tests.support.feast_views import VIEWS, as_vectors, stored_vectors
from tests.support.jobs import Project

pytestmark = pytest.mark.skipif(find_programs() is None, reason=HOW_TO_GET)

# Feast takes long to import, so one process does all that comes before the exports.
MATERIALIZE = """
import contextlib, datetime, runpy, sys
from feast import FeatureStore, FeatureView, Entity

repository, script = sys.argv[1:]
defined = runpy.run_path(f"{repository}/definitions.py").values()
with contextlib.redirect_stdout(sys.stderr):
    store = FeatureStore(repository)
    store.apply([one for one in defined if isinstance(one, FeatureView | Entity)])
    store.materialize(*(datetime.datetime(year, 1, 1, tzinfo=datetime.UTC) for year in (2025, 2026)))
for view in store.list_feature_views():
    sys.argv = [script, repository, view.name]
    with open(f"{repository}/{view.name}.yaml", "w") as job, contextlib.redirect_stdout(job):
        runpy.run_path(script, run_name="__main__")
"""
# Prints, for each feature, its values with their statuses and event times.
SERVE = """
import pickle, sys
from feast import FeatureStore

store = FeatureStore(sys.argv[1])
for features, entities in pickle.load(sys.stdin.buffer):
    answer = store.get_online_features(features, entities)
    results = dict(zip(answer.proto.metadata.feature_names.val, answer.proto.results))
    for name, values in sorted(answer.to_dict().items()):
        print(name, values, results[name].statuses, [one.ToJsonString() for one in results[name].event_timestamps])
"""


def run(*command, given=None):
    ended = subprocess.run(command, input=given, capture_output=True)
    assert ended.returncode == 0, ended.stderr.decode()
    return ended.stdout.decode()


def definitions(folder):
    lines = ["from feast import Entity, FeatureView, Field, FileSource", "from feast.types import *"]
    for view in VIEWS:
        pq.write_table(view.table, path := folder / f"{view.name}.parquet")
        for name in view.entities:
            lines.append(
                f"{name} = Entity(name={name!r}, value_type={view.feast_types[name]}.to_value_type())"
            )
        schema = ", ".join(f"Field(name={name!r}, dtype={kind})" for name, kind in view.feast_types.items())
        lines.append(
            f"{view.name} = FeatureView(name={view.name!r}, entities=[{', '.join(view.entities)}], "
            f"schema=[{schema}], source=FileSource(path={str(path)!r}, timestamp_field='at'))"
        )
    return "\n".join(lines)


@pytest.mark.parametrize("key_version", [2, 3])
def test_feast_serves_the_same_after_an_export(emulator, tmp_path, key_version):
    repository, python = tmp_path / f"shop{key_version}", [*QUIET, find_programs() / "python"]
    write_repository(repository, definitions(tmp_path), key_version)
    requests = [
        ([f"{view.name}:{name}" for name in view.features], view.table.select(view.entities).to_pydict())
        for view in VIEWS
    ]

    def served(first=""):
        script = ROOT / "examples" / "feast_job.py"
        return run(*python, "-c", first + SERVE, repository, script, given=pickle.dumps(requests))

    expected = served(MATERIALIZE)
    assert all(
        line in expected for line in ("count [1, 2, 3]", "count [4, 5]", "bool [False, True, True, None")
    )

    for view in VIEWS:
        job = yaml.safe_load((repository / f"{view.name}.yaml").read_text())
        project = Project(tmp_path / view.name, **job)
        theirs = as_vectors(read_cells(project.table))
        assert theirs == stored_vectors(view, key_version)
        assert project.run("check", "--json").json["warnings"] == []
        (warning,) = project.run("check", "--json", "--as-of", "2025-07-01").json["warnings"]
        assert "Feast goes on serving" in warning
        delete_table(project.table)
        create_table(project.table, ["features"])
        assert project.export()["warnings"] == []
        assert as_vectors(read_cells(project.table)) == theirs
    assert served() == expected
