import os
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from slicebeam import JobError
from slicebeam.query._connectors.factories import GROUP, load_factory
from tests.support.jobs import Project

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "sqlite_factory"
ECHO = """
from google.protobuf.struct_pb2 import Struct
from slicebeam import UnavailableError
from tests.support.results import result

class Busy(UnavailableError):
    pass

class Echo:
    def __reduce__(self):
        raise TypeError("not to be pickled")

    def can_handle(self, selector):
        return selector.collection_uri.startswith("app:")

    def create_iterator(self, selector):
        criteria = Struct()
        selector.criteria.Unpack(criteria)
        for id in criteria["ids"] if "ids" in criteria else ["7"]:
            if id == "busy":
                raise Busy("busy.\\nWait.")
            yield result(id=("int64", [int(id)]), uri=("string", [selector.collection_uri]))

instance = Echo()
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a module and its entry points on sys.path, as pip would."""
    site, modules = tmp_path / "site", []

    def install(module, code, entry_points):
        info = site / f"{module}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        lines = [f"{name} = {target}" for name, target in entry_points.items()]
        (info / "entry_points.txt").write_text("\n".join([f"[{GROUP}]", *lines]))
        (site / f"{module}.py").write_text(code)
        monkeypatch.syspath_prepend(site)
        modules.append(module)
        return site

    yield install
    for module in modules:
        sys.modules.pop(module, None)


@pytest.fixture
def shop(tmp_path, monkeypatch, install):
    """The example, installed and prepared, with its folder as the current one."""
    entry_points = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"][GROUP]
    install("sqlite_factory", (EXAMPLE / "sqlite_factory.py").read_text(), entry_points)
    project = Project(tmp_path / "shop ?#", **yaml.safe_load((EXAMPLE / "job.yaml").read_text()))
    runpy.run_path(shutil.copy(EXAMPLE / "prepare.py", project.folder))
    monkeypatch.chdir(project.folder)
    return project


def test_the_example_answers_its_sql(shop):
    assert shop.export()["rows_written"] == 3
    assert shop.tensors() == {
        "product": [b"cocoa", b"coffee", b"tea"],
        "sold": [3, 5, 3],
        "revenue": [6.75, 20.0, 10.5],
    }
    assert shop.cells()[b"product#tea", "sales:sold"] == (3).to_bytes(8, "big")


def test_a_query_that_finds_nothing_commits_no_rows(shop):
    assert shop.export("--set", "queries.0.criteria=SELECT * FROM orders WHERE 0")["rows_read"] == 0
    assert shop.tensors() == {"product": [], "sold": [], "revenue": []}


@pytest.mark.parametrize(
    ("sql", "status", "words"),
    [
        ("SELECT nope FROM orders", 2, "no such column"),
        ("DELETE FROM orders", 2, "not authorized"),
        ("VACUUM INTO 'data/copy'", 2, "SQLite refused"),
        ("SELECT 1 AS a, 2 AS a", 2, "each with its own name"),
        ("SELECT NULL AS product", 3, "nulls or mixed types"),
    ],
)
def test_the_example_refuses_bad_sql_and_writes_nothing(shop, sql, status, words):
    before = Path("data/shop.sqlite").read_bytes()
    message = shop.refused(status, "--set", f"queries.0.criteria={sql}")
    assert 'Factory "sqlite"' in message and words in message
    assert (os.listdir("data"), Path("data/shop.sqlite").read_bytes()) == (["shop.sqlite"], before)


@pytest.mark.parametrize("target", ["echo:Echo", "echo:instance"])
def test_a_factory_gets_the_source_as_typed_and_mixes_with_files(project, install, target):
    install("echo", ECHO, {"echo": target})
    queries = [{"source": "app://x/../y", "criteria": {"ids": [4, 5]}}, {"source": "data"}]
    project.set(queries=queries, rows=[{"key": "{id}#{_row}", "family": "f"}]).write(other=[1])
    project.export()
    assert project.tensors() == {"id": [4, 5], "uri": [b"app://x/../y"] * 2, "_row": [0, 1], "other": [1]}
    assert sorted(project.cells()) == [(b"4#0", "f:uri"), (b"5#1", "f:uri")]


def test_worker_processes_load_the_factory_by_name(project, install):
    site = install("echo", ECHO, {"echo": "echo:Echo"})
    project.set(queries=[{"source": "app:/x"}])
    flags = ["--direct_running_mode=multi_processing", "--direct_num_workers=1"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), str(ROOT)])}
    subprocess.run(
        [sys.executable, ROOT / "run.py", "export", project.path, *flags], env=environment, check=True
    )
    assert project.cells() == {(b"k#7", "f:uri"): b"app:/x"}


@pytest.mark.parametrize(
    ("last", "status", "words"), [("x", 3, "the iterator failed (ValueError"), ("busy", 4, "busy.")]
)
def test_a_factory_that_fails_on_a_worker_is_named_and_nothing_is_committed(
    project, install, last, status, words
):
    install("echo", ECHO, {"echo": "echo:Echo"})
    project.set(queries=[{"source": "app:/x", "criteria": {"ids": [1, last]}}])
    assert f'Factory "echo", collection "app:/x", record 1: {words}' in project.refused(status)
    assert not (project.output / "checkpoint").exists()


def test_a_broken_factory_is_named_but_never_imported_for_files(project, install):
    install("broken", "raise ImportError('no driver')", {"db": "broken:Factory"})
    project.write(id=[1], x=[2])
    assert project.export()["rows_written"] == 1
    message = project.refused(2, "--set", "queries.0.source=app:/x")
    assert 'Factory "db": loading broken:Factory failed (ImportError: no driver)' in message


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"source": "other://x"}, 'no factory can handle "other://x" (installed: "echo"'),
        ({"source": "data", "criteria": "SELECT 1"}, "only a factory reads criteria"),
        ({"source": "app:/x", "criteria": ["a"]}, "(queries.0.criteria): a list is not allowed"),
        ({"source": "app:/x", "criteria": {"a": "\ud800"}}, "cannot be encoded"),
    ],
    ids=["scheme", "files", "list", "surrogate"],
)
def test_a_query_that_nothing_can_answer_is_refused(project, install, query, words):
    install("echo", ECHO, {"echo": "echo:Echo"})
    project.set(queries=[query]).write(id=[1], x=[2])
    assert words in project.refused(2)


def test_a_worker_without_the_package_says_so():
    with pytest.raises(JobError, match='"absent": it is not installed on this worker'):
        load_factory("absent")


LOG = """
from google.protobuf.wrappers_pb2 import Int64Value
from tests.support.results import result

class Log:
    entries = []

    def can_handle(self, selector):
        return selector.collection_uri == "app:log"

    def next_token(self, selector):
        return Int64Value(value=len(self.entries))

    def create_iterator(self, selector):
        done = Int64Value()
        selector.resumption_token.Unpack(done)
        return [result(id=("int64", [id]), x=("int64", [0])) for id in self.entries[done.value :]]
"""


def test_a_factory_resumes_from_its_own_token(install, project):
    install("log_factory", LOG, {"log": "log_factory:Log"})
    entries = load_factory("log").factory.entries
    project.set(incremental=True, queries=[{"source": "app:log"}])
    for added in ([1, 2], [3]):
        entries += added
        project.export()
        assert project.tensors()["id"] == added
    assert project.export()["status"] == "nothing_new"
    assert project.run("revert").status == 0
    assert project.export()["rows_written"] == 1


def test_a_factory_without_a_token_cannot_be_incremental(install, project):
    install("echo_factory", ECHO, {"echo": "echo_factory:Echo"})
    assert "no next_token" in project.set(incremental=True, queries=[{"source": "app:x"}]).refused(2)


def test_a_factorys_rows_are_filtered_and_computed(install, tmp_path):
    install("echo_for_sql", ECHO, {"echo": "echo_for_sql:Echo"})
    outputs = {"id": None, "size": {"expr": "len(uri) * id"}}
    query = {"source": "app:x", "criteria": {"ids": ["1", "2", "3"]}, "where": "id <> 2", "outputs": outputs}
    project = Project(tmp_path / "job", queries=[query])
    assert project.export()["rows_filtered"] == 1
    assert project.tensors() == {"id": [1, 3], "size": [5, 15]}
