import pytest
from apache_beam.internal.gcp import auth

from tests.support import dataflow
from tests.support.emulator import create_table
from tests.support.jobs import Project


@pytest.fixture
def service(monkeypatch):
    # Nothing may look for credentials.
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setattr(auth._Credentials, "_credentials_init", True)
    with dataflow.running() as running:
        yield running


@pytest.fixture
def flags(service, bucket):
    return [
        "--runner=DataflowRunner",
        "--project=test-project",
        "--region=us-central1",
        f"--temp_location={bucket.url}/tmp",
        f"--dataflow_endpoint={service.endpoint}",
        "--no_auth",
        # It runs pip, which takes a second.
        "--experiments=disable_logging_submission_environment",
    ]


class CloudProject(Project):
    def deliver(self, name="a", **columns):
        self.write(f"data/{name}.tfrecord", **columns)
        self.bucket.upload(self.folder / "data", "data")

    def status(self):
        return self.run("status", "--json").json

    def runs(self):
        return [run["status"] for run in self.status()["runs"]]


@pytest.fixture
def project(tmp_path, bucket, bigtable_url):
    """An incremental job on gs://, with three rows waiting."""
    create_table(bigtable_url, ["f"])
    project = CloudProject(
        tmp_path / "job",
        queries=[{"source": f"{bucket.url}/data"}],
        output=f"{bucket.url}/out",
        table=bigtable_url,
        incremental=True,
    )
    project.bucket = bucket
    project.deliver(id=[1, 2, 3], s=["a", "b", "c"])
    return project
