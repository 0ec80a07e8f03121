"""What Dataflow cannot run is refused before anything is staged or held."""

import pyarrow as pa
import pytest

from slicebeam import JobError
from slicebeam.pipeline import export
from tests.support.databases import write_sqlite
from tests.support.jobs import Project


@pytest.fixture(autouse=True)
def nothing_is_touched(project, service, bucket):
    yield
    assert (service.jobs, bucket.names(), project.output.exists()) == ([], ["data/a.tfrecord"], False)


@pytest.mark.parametrize("source", ["data", "absent/*"])
def test_a_local_source_is_refused(project, flags, source):
    message = project.set(queries=[{"source": source}]).refused(2, *flags)
    assert f"{project.folder / source} is on this machine" in message


def test_a_local_database_is_refused(project, flags, tmp_path):
    keys = write_sqlite(pa.table({"id": [1]}), tmp_path)
    assert f"{keys['source']} is on this machine" in project.set(queries=[keys]).refused(2, *flags)


@pytest.mark.parametrize("command", ["export", "verify", "revert"])
@pytest.mark.parametrize(
    ("keys", "expected"),
    [({"output": "out"}, "Use a gs:// folder"), ({"table": "sqlite:t"}, "a SQLite table")],
)
def test_a_local_output_or_table_is_refused(project, flags, command, keys, expected):
    assert expected in project.set(**keys).refused(2, *flags, command=command)


@pytest.mark.parametrize("command", ["export", "verify", "revert"])
@pytest.mark.parametrize("flag", ["--project", "--region", "--temp_location"])
def test_a_missing_flag_is_named(project, flags, command, flag):
    rest = [one for one in flags if not one.startswith(flag)]
    assert f"needs {flag}" in project.refused(2, *rest, command=command)


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--temp_location=/tmp/beam", "not a Cloud Storage folder"),
        ("--temp_location=gs://b/tmp", "not a Cloud Storage folder"),
        ("--staging_location=gs://only-a-bucket", "not a Cloud Storage folder"),
        ("--staging_location=s3://bucket/staging", "not a Cloud Storage folder"),
        ("--staging_location=gs://no-such-bucket/staging", "its bucket is missing"),
        ("--job_name=Not_A_Name", "Invalid job_name"),
        ("--setup_file=absent/setup.py", "no such file"),
        ("--extra_package=absent.whl", "no such file"),
        ("--template_location=gs://bucket/template", "no job to wait for"),
        ("--dry_run=True", "slicebeam check"),
    ],
)
def test_a_bad_flag_is_refused(project, flags, flag, expected):
    assert expected in project.refused(2, *flags, flag)


def test_no_wait_is_refused_on_a_local_runner(project, tmp_path):
    assert "--no-wait" in project.refused(2, "--no-wait")
    local = Project(tmp_path / "local")
    with pytest.raises(JobError, match="--no-wait"):
        export(local.path, no_wait=True, beam_args=["--runner=DirectRunner"])
    assert not local.output.exists()
