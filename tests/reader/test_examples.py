"""examples/publish, run as its reader would."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.emulator import ROOT
from tests.support.published import failing_at
from tests.support.snapshots import deliver, night

EXAMPLE = ROOT / "examples" / "publish"


def test_the_reader_sees_one_model_then_the_other_and_the_first_again(tmp_path, slicebeam_on_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("data", "out"))
    done = subprocess.run([sys.executable, folder / "switch_models.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"batches of (.+)", done.stdout) == ["model 1", "model 2", "model 1"]


@pytest.mark.skipif(
    "SLICEBEAM_JAVA" not in os.environ, reason="Needs a JDK and Maven: `make test-java-reader`."
)
@pytest.mark.parametrize(
    ("step", "values"), [("switch", ["1", "2", "3", "null"]), ("purge", ["10", "null", "null", "4"])]
)
def test_the_java_reader_follows_the_protocol(on_bigtable, tmp_path, step, values):
    night(on_bigtable, {1: 1, 2: 2, 3: 3})
    deliver(on_bigtable, id=[1, 2, 4], x=[10, None, 4])
    with failing_at(step):
        on_bigtable.refused(4)
    jars, keys = tmp_path / "classpath", ["k#1", "k#2", "k#3", "k#4"]
    fetch = ["dependency:build-classpath", f"-Dmdep.outputFile={jars}"]
    subprocess.run(["mvn", "-q", "-B", "-f", ROOT / "benchmarks/java/pom.xml", *fetch], check=True)
    table = on_bigtable.table.removeprefix("bigtable://").split("/")
    java = ["java", "-cp", jars.read_text(), EXAMPLE / "PublishedReader.java"]
    printed = subprocess.check_output([*java, *table, "users", "f", "x", *keys], text=True)
    assert printed.splitlines() == [f"{key} {value}" for key, value in zip(keys, values, strict=True)]
