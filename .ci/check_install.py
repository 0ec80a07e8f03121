"""Installs Slicebeam as a user would, from a wheel and from a git URL, and runs an export with each.

The wheel is built from the working tree, through the sdist. The git URL gives the latest commit. The small
distribution is installed alone, and reads what the first of those exports has published.
"""

import os
import subprocess
import sys
import tempfile
from importlib.metadata import requires
from pathlib import Path

from tests.support.emulator import ROOT, running_emulator

UV = Path(sys.executable).with_name("uv")

JOB = """
queries:
  - source: trips.tfrecord
output: out
rows:
  - {key: "trip#{id}", family: f, encoding: text}
snapshot: true
publish: {name: trips}
"""

WRITE_INPUT = """
import pyarrow
from slicebeam import query

query.write_results("trips.tfrecord", pyarrow.table({"id": [1, 2], "city": ["Oslo", "Lima"]}))
"""

CHECK_OUTPUT = """
import importlib.metadata, importlib.util, sqlite3, sys
from pathlib import Path
import slicebeam.transforms
from slicebeam import checkpoint

package = Path(slicebeam.__file__).parent
assert package.is_relative_to(sys.prefix), package
for pattern in ["py.typed", "protos/*.proto", "protos/*.pyi", "pipeline/job.schema.json"]:
    assert any(package.glob(pattern)), f"{pattern} was not installed"
installed = {file.parts[0] for file in importlib.metadata.files("slicebeam")}
assert all(name.startswith("slicebeam") or name == ".." for name in installed), installed
of_extras = ["adbc_driver_postgresql", "deltalake", "duckdb", "pyiceberg", "pyroaring", "safetensors"]
assert not any(map(importlib.util.find_spec, of_extras)), "An extra's library was installed."

[path] = Path("out").glob("runs/*/data.ckpt")
tensors = {name: values.tolist() for name, values in checkpoint.read(str(path)).items()}
assert tensors == {"id": [1, 2], "city": [b"Oslo", b"Lima"]}, tensors
table = sqlite3.connect("out/table.sqlite")
cells = table.execute("SELECT key, value FROM cells WHERE family = 'f' ORDER BY key").fetchall()
assert cells == [(b"trip#1", b"Oslo"), (b"trip#2", b"Lima")], cells
"""

# The best of five, and in CPU time, so that a busy machine does not fail it.
CHECK_IMPORT = """
import subprocess, sys

timed = "import time; start = time.thread_time(); import slicebeam.reader; print(time.thread_time() - start)"
seconds = min(float(subprocess.check_output([sys.executable, "-c", timed])) for _ in range(5))
print(f"slicebeam.reader imports in {seconds:.2f} s")
assert seconds < 1
"""

CHECK_READER = """
import importlib.metadata, importlib.util, sys
from slicebeam.reader import Reader

folder, table, *whole_requires = sys.argv[1:]
assert not any(map(importlib.util.find_spec, ["apache_beam", "tensorflow", "slicebeam.pipeline"]))
requires = {one.partition(";")[0] for one in importlib.metadata.requires("slicebeam-reader")}
assert requires <= set(whole_requires), requires
for source in [(f"sqlite:{folder}/table.sqlite", "trips"), (folder,), (table, "trips")]:
    with Reader(*source) as trips:
        assert trips.get(id=2) == {"city": "Lima"}
        assert trips.scan().read_all()["city"].to_pylist() == ["Oslo", "Lima"]
"""


def run(*command: str | Path, folder: Path) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if status := subprocess.run(command, cwd=folder, env=environment).returncode:
        sys.exit(f"{command[0]} {command[1]} exited with status {status}.")


def build(source: Path, folder: Path) -> str:
    """With neither --sdist nor --wheel, uv builds the sdist and then the wheel from that."""
    run(UV, "build", "--quiet", "--python", sys.executable, "--out-dir", folder, source, folder=ROOT)
    [wheel] = folder.glob("*.whl")
    return str(wheel)


def install(folder: Path, *arguments: str) -> Path:
    """Returns the programs of a new environment."""
    folder.mkdir()
    programs = folder / "venv" / "bin"
    run(UV, "venv", "--quiet", "--python", sys.executable, "venv", folder=folder)
    run(UV, "pip", "install", "--quiet", "--python", programs / "python", *arguments, folder=folder)
    return programs


def check(requirement: str, folder: Path) -> None:
    programs = install(folder, requirement)
    (folder / "job.yaml").write_text(JOB)
    run(programs / "python", "-c", WRITE_INPUT, folder=folder)
    run(programs / "slicebeam", "export", "job.yaml", folder=folder)
    run(programs / "python", "-c", CHECK_OUTPUT, folder=folder)
    print(f"Installed and ran {requirement}", flush=True)


def check_reader(wheel: str, folder: Path, exported: Path) -> None:
    python, table = install(folder, "--compile-bytecode", wheel) / "python", "bigtable://p/i/trips"
    run(python, "-c", CHECK_IMPORT, folder=folder)
    with running_emulator():
        flags = ["--set", f"table={table}", "--set", "output=emulated", "--create-table"]
        run(exported / "venv/bin/slicebeam", "export", "job.yaml", *flags, folder=exported)
        run(python, "-c", CHECK_READER, exported / "out", table, *requires("slicebeam"), folder=folder)
    print(f"Installed and ran {wheel}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        check(build(ROOT, scratch / "dist"), scratch / "from-wheel")
        small = build(ROOT / "deploy/reader", scratch / "reader-dist")
        check_reader(small, scratch / "reader", exported=scratch / "from-wheel")
        check(f"git+{ROOT.as_uri()}", scratch / "from-git")


if __name__ == "__main__":
    main()
