"""Installs Slicebeam as a user would, from a wheel and from a git URL, and runs an export with each.

The wheel is built from the working tree, through the sdist. The git URL gives the latest commit.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UV = Path(sys.executable).with_name("uv")

JOB = """
queries:
  - source: trips.tfrecord
output: out
rows:
  - {key: "trip#{id}", family: f, encoding: text}
"""

WRITE_INPUT = """
import pyarrow
from slicebeam import query

query.write_results("trips.tfrecord", pyarrow.table({"id": [1, 2], "city": ["Oslo", "Lima"]}))
"""

CHECK_OUTPUT = """
import importlib.metadata, sqlite3, sys
from pathlib import Path
import slicebeam.transforms
from slicebeam import checkpoint

package = Path(slicebeam.__file__).parent
assert package.is_relative_to(sys.prefix), package
for pattern in ["py.typed", "protos/*.proto", "protos/*.pyi", "pipeline/job.schema.json"]:
    assert any(package.glob(pattern)), f"{pattern} was not installed"
installed = {file.parts[0] for file in importlib.metadata.files("slicebeam")}
assert all(name.startswith("slicebeam") or name == ".." for name in installed), installed

[path] = Path("out").glob("runs/*/data.ckpt")
tensors = {name: values.tolist() for name, values in checkpoint.read(str(path)).items()}
assert tensors == {"id": [1, 2], "city": [b"Oslo", b"Lima"]}, tensors
cells = sqlite3.connect("out/table.sqlite").execute("SELECT key, value FROM cells ORDER BY key").fetchall()
assert cells == [(b"trip#1", b"Oslo"), (b"trip#2", b"Lima")], cells
"""


def run(*command: str | Path, folder: Path) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if status := subprocess.run(command, cwd=folder, env=environment).returncode:
        sys.exit(f"{command[0]} {command[1]} exited with status {status}.")


def check(requirement: str, folder: Path) -> None:
    folder.mkdir()
    programs = folder / "venv" / "bin"
    run(UV, "venv", "--quiet", "--python", sys.executable, "venv", folder=folder)
    run(UV, "pip", "install", "--quiet", "--python", programs / "python", requirement, folder=folder)
    (folder / "job.yaml").write_text(JOB)
    run(programs / "python", "-c", WRITE_INPUT, folder=folder)
    run(programs / "slicebeam", "export", "job.yaml", folder=folder)
    run(programs / "python", "-c", CHECK_OUTPUT, folder=folder)
    print(f"Installed and ran {requirement}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        # With neither --sdist nor --wheel, uv builds the sdist and then the wheel from that.
        run(UV, "build", "--quiet", "--python", sys.executable, "--out-dir", "dist", ROOT, folder=scratch)
        [wheel] = scratch.glob("dist/*.whl")
        check(str(wheel), scratch / "from-wheel")
        check(f"git+{ROOT.as_uri()}", scratch / "from-git")


if __name__ == "__main__":
    main()
