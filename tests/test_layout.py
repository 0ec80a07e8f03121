"""Imports point one way, and the heavy ones are made only where they are needed."""

import ast
import subprocess
import sys

import pytest

from tests.support.emulator import ROOT

# Each layer, and what it may not import.
FORBIDDEN = {
    "transforms": ("slicebeam.pipeline",),
    "slicebeam": ("slicebeam.pipeline", "slicebeam.transforms", "apache_beam"),
    "protos": ("slicebeam",),
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", FORBIDDEN)
def test_no_layer_imports_one_above_it(layer):
    paths = [path for path in (ROOT / layer).rglob("*.py") if path.resolve() == path]
    found = {
        (path.name, name) for path in paths for name in imports(path) if name.startswith(FORBIDDEN[layer])
    }
    assert paths
    assert found <= {("beam.py", "apache_beam.io.filesystems.FileSystems")}


def test_a_slow_checksum_library_gets_a_warning():
    script = "import google_crc32c; google_crc32c.implementation = 'python'; import slicebeam._crc"
    ended = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert "fallen back to pure Python" in ended.stderr
