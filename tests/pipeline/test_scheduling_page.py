"""The recipes of docs/scheduling.md, run on the page's own job."""

import re
import subprocess
import sys

import pytest
import yaml

from slicebeam import DataError, JobError
from tests.support.emulator import ROOT
from tests.support.jobs import slicebeam

PAGE = (ROOT / "docs" / "scheduling.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.M | re.S)


@pytest.fixture
def trips(project):
    project.path.write_text(blocks("yaml")[0])
    project.write("data/day1/a", id=[1], x=[b"one"])
    (project.folder / "data/day1/_SUCCESS").touch()
    return project


def test_the_cron_line_is_silent_until_an_export_fails(trips):
    line = blocks("crontab")[0].splitlines()[-1]
    assert "%" not in line  # Cron would end the command there.
    command = line.split(maxsplit=5)[5].replace("/srv/trips", str(trips.folder))
    command = command.replace("/opt/slicebeam/bin/slicebeam", f"{sys.executable} {ROOT / 'run.py'}")

    def mailed():
        ended = subprocess.run(["/bin/sh", "-c", command], cwd="/", env={}, capture_output=True, text=True)
        return ended.stdout + ended.stderr

    assert (mailed(), mailed()) == ("", "")
    assert [len(versions) for versions in trips.versions().values()] == [1]
    (trips.output / "state.json").write_text("{")
    assert mailed().startswith("Export ended with 3")
    assert "state.json: the file is damaged" in (trips.folder / "export.log").read_text()


def test_the_cronjob_exports_and_gives_up_only_where_a_retry_cannot_help(trips):
    job = yaml.safe_load(blocks("yaml")[1])["spec"]["jobTemplate"]["spec"]
    (container,), (rule,) = job["template"]["spec"]["containers"], job["podFailurePolicy"]["rules"]
    assert rule["onExitCodes"]["containerName"] == container["name"]
    assert rule["onExitCodes"]["values"] == [JobError.exit_status, DataError.exit_status]

    mount = container["volumeMounts"][0]["mountPath"]
    outcome = slicebeam(*(word.replace(mount, str(trips.folder)) for word in container["command"][1:]))
    assert outcome.json["status"] == "committed"
    assert trips.cells() == {(b"trip#1", "f:x"): b"one"}
