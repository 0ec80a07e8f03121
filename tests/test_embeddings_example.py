"""examples/embeddings, run as its reader would, on two weeks of flights."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from tests.support.jobs import slicebeam

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples" / "embeddings"


def test_the_loss_falls_and_the_table_serves_the_latest_embeddings(tmp_path, monkeypatch):
    # A checkout that is not installed has no `slicebeam` command.
    (tmp_path / "slicebeam").write_text(f"#!{sys.executable}\n{(ROOT / 'run.py').read_text()}")
    (tmp_path / "slicebeam").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    folder = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("data", "out"))
    command = [sys.executable, folder / "nightly.py", "--days", "14", "--nights", "2"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr

    guess, untrained, *_, trained = map(float, re.findall(r"loss (\d\.\d+)", done.stdout))
    assert trained < guess < untrained

    base, first, second = (
        {row["id"]: row["vector"] for row in pq.read_table(path).to_pylist()}
        for path in sorted((folder / "data").iterdir())
    )

    def get(id):
        return slicebeam("get", folder / "job.yaml", f"id={id}", "--json").json["rows"][0]

    changed = min(base.keys() & second.keys())
    assert base[changed] != second[changed]
    assert np.array_equal(np.float32(get(changed)["cells"][0]["value"]), np.float32(second[changed]))
    assert not get(min(base.keys() - first.keys() - second.keys()))["found"]
