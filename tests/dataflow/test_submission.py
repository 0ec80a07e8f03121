"""Jobs sent to a stand-in for the service, waited for and not."""

import io
import zipfile

import pytest
from grpc import StatusCode

from slicebeam._storage import filesystem
from slicebeam.pipeline import export
from tests.support.dataflow import staged_packages
from tests.support.postgres import PASSWORD, USER
from tests.support.proxy import Fault

LINK = "https://console.cloud.google.com/dataflow/jobs/us-central1/job-0?project=test-project"
CELLS = {(b"k#1", "f:s"): b"a", (b"k#2", "f:s"): b"b", (b"k#3", "f:s"): b"c"}


def interrupted(project, proxy, command):
    proxy.inject("MutateRows", Fault(code=StatusCode.PERMISSION_DENIED))
    project.refused(2, command=command)
    proxy.heal()


def test_the_command_prints_the_job_waits_and_prints_the_manifest(project, flags, bucket):
    outcome = project.run("export", "--json", *flags)
    assert f"Dataflow job job-0: {LINK}" in outcome.stderr
    found = [outcome.json[field] for field in ("status", "rows_written", "job_id", "job_url")]
    assert found == ["committed", 3, "job-0", LINK]
    assert (project.cells(), project.status()["held_by"]) == (CELLS, None)
    assert not [name for name in bucket.names("out") if "scratch" in name]
    assert [project.run(command, *flags).status for command in ("verify", "revert")] == [0, 0]
    assert project.cells() == {}


def test_our_package_is_staged_before_the_users_own(project, flags, service, tmp_path):
    (tmp_path / "theirs-1-py3-none-any.whl").write_bytes(b"theirs")
    project.export("--no-wait", *flags, f"--extra_package={tmp_path}/theirs-1-py3-none-any.whl")
    staged = staged_packages(service.jobs[0])
    ours, theirs = filesystem.read_bytes(staged["extra_packages.txt"]).decode().split()
    assert filesystem.read_bytes(staged[theirs]) == b"theirs"
    wheel = zipfile.ZipFile(io.BytesIO(filesystem.read_bytes(staged[ours])))
    assert {"slicebeam/pipeline/_graph.py", "slicebeam/protos/plan_pb2.py"} < set(wheel.namelist())
    (metadata,) = [wheel.read(name) for name in wheel.namelist() if name.endswith("/METADATA")]
    assert b"Requires-Dist: pyarrow" in metadata and b"pytest" not in metadata


def test_workers_get_the_extra_and_only_the_graph_has_a_databases_password(
    project, flags, service, bucket, postgres_server, caplog
):
    query = {"source": postgres_server.url(f"{USER}:{PASSWORD}"), "sql": "SELECT 1 AS id, 'a' AS s"}
    outcome = project.set(queries=[query], incremental=None).run("export", *flags)
    assert project.cells() == {(b"k#1", "f:s"): b"a"}
    said = outcome.stdout + outcome.stderr + caplog.text
    assert "goes to the workers within the job's graph" in said and PASSWORD not in said
    for name in bucket.names("out"):
        assert PASSWORD.encode() not in filesystem.read_bytes(f"{bucket.url}/{name}")
    (ours,) = [path for name, path in staged_packages(service.jobs[0]).items() if name.endswith(".whl")]
    wheel = zipfile.ZipFile(io.BytesIO(filesystem.read_bytes(ours)))
    (metadata,) = [wheel.read(name) for name in wheel.namelist() if name.endswith("/METADATA")]
    assert b"Requires-Dist: adbc-driver-postgresql" in metadata


def test_an_error_of_ours_fails_the_job_and_keeps_its_message_and_status(project, flags, service):
    project.deliver(id=[1, 1], s=["a", "b"])
    assert '"k#1"' in project.refused(3, *flags)
    assert (service.states, project.status()["held_by"]) == ({"job-0": "JOB_STATE_FAILED"}, None)


def test_another_failure_is_worth_trying_again_and_gives_the_link(project, flags, service):
    service.states["job-0"] = "JOB_STATE_FAILED"
    assert project.refused(4, *flags).endswith(f"its state is FAILED.\nSee {LINK}, and run again.\n")
    assert project.status()["held_by"] is None


def test_a_job_that_the_service_refuses_leaves_the_output_free(project, flags, service):
    service.refusals["POST"] = 403
    assert "Dataflow refused the job" in project.refused(2, *flags)
    assert project.status()["held_by"] is None


def test_a_launcher_that_loses_contact_leaves_the_job_its_hold(project, flags, service):
    service.refusals["GET"] = 403
    message = project.refused(4, *flags)
    assert "Contact with the job is lost" in message and f"See {LINK}" in message
    assert "it is held by" in project.refused(4)
    assert (service.run(), project.runs(), project.cells()) == ("JOB_STATE_DONE", ["committed"], CELLS)


def test_without_waiting_the_job_commits_and_lets_go_and_the_next_export_cleans_up(
    project, flags, service, bucket
):
    project.set(keep_runs=1).export()
    project.deliver("b", id=[4], s=["d"])
    manifest = export(project.path, no_wait=True, beam_args=flags)
    assert [manifest[field] for field in ("status", "job_id", "job_url")] == ["launched", "job-0", LINK]
    assert project.status()["held_by"]["run_id"] == manifest["run_id"]
    assert service.run() == "JOB_STATE_DONE"
    status = project.status()
    assert (status["published"], status["held_by"], status["failures"]) == (manifest["run_id"], None, [])
    assert project.export("--no-wait", *flags)["status"] == "nothing_new"
    kept = {name.removeprefix(f"out/runs/{manifest['run_id']}/") for name in bucket.names("out/runs")}
    assert (kept, len(service.jobs)) == ({"data.ckpt", "index.json", "manifest.json"}, 1)


def test_without_waiting_a_failure_shows_in_status_once(project, flags, service):
    project.deliver(id=[1, 1], s=["a", "b"])
    assert LINK in project.run("export", "--no-wait", *flags).stderr
    assert [service.run(), service.run()] == ["JOB_STATE_FAILED"] * 2
    status = project.status()
    (failure,) = status["failures"]
    assert '"k#1"' in failure["message"] and status["held_by"] is None


@pytest.mark.parametrize("has_more", [True, False])
def test_one_job_finishes_a_pending_run_and_exports_the_rest(project, proxy, flags, service, has_more):
    interrupted(project, proxy, "export")
    if has_more:
        project.deliver("b", id=[3], s=["new"])
    (pending,) = project.status()["runs"]
    assert project.export("--no-wait", *flags)["finished_run"] == pending["run_id"]
    assert (len(service.jobs), service.run()) == (1, "JOB_STATE_DONE")
    assert project.runs() == ["committed"] * (1 + has_more)
    assert project.cells() == CELLS | ({(b"k#3", "f:s"): b"new"} if has_more else {})


def test_a_pending_run_is_finished_though_the_new_input_is_bad(project, proxy, flags, service, bucket):
    interrupted(project, proxy, "export")
    filesystem.write_bytes(f"{bucket.url}/data/b.tfrecord", b"\x00\xff" * 50)
    assert "b.tfrecord" in project.refused(3, "--no-wait", *flags)
    assert (service.run(), project.runs(), project.cells()) == ("JOB_STATE_FAILED", ["committed"], CELLS)
    assert "b.tfrecord" in project.status()["failures"][-1]["message"]


def test_one_job_finishes_a_revert_and_exports_again(project, proxy, flags, service):
    project.export()
    interrupted(project, proxy, "revert")
    project.deliver(id=[7], s=["x"])
    project.export("--no-wait", *flags)
    assert (len(service.jobs), service.run()) == (1, "JOB_STATE_DONE")
    assert (project.runs(), project.cells()) == (["committed"], {(b"k#7", "f:s"): b"x"})


def test_one_job_finishes_a_snapshots_revert_and_sends_the_next_difference(
    project, proxy, flags, service, bucket
):
    project.set(incremental=None, snapshot=True, keep_runs=2).export()
    project.deliver(id=[1, 2, 4], s=["a", "wrong", "d"])
    project.export()
    interrupted(project, proxy, "revert")
    project.deliver(id=[1, 3], s=["a", "c"])
    project.export("--no-wait", *flags)
    assert (len(service.jobs), service.run()) == (1, "JOB_STATE_DONE")
    assert project.cells() == {(b"k#1", "f:s"): b"a", (b"k#3", "f:s"): b"c"}
    assert [project.status()["trend"][-1][f"rows_{kind}"] for kind in ("unchanged", "removed")] == [2, 1]
    assert project.run("repair", "--json", *flags).json["status"] == "verified"
    assert len({name.split("/")[2] for name in bucket.names("out/runs") if "/snapshot/" in name}) == 2


def test_the_metrics_mirror_the_manifest(project, proxy, flags, service):
    project.deliver(id=["", *"abcdefghij"], s=["x"] * 11)
    proxy.inject("MutateRows", Fault(code=StatusCode.RESOURCE_EXHAUSTED), calls=[0])
    manifest = project.set(rows=[{"key": "{id}", "family": "f"}], max_rejected=1).export(*flags)
    counters = service.metrics.query()["counters"]

    def total(name):
        return sum(counter.committed for counter in counters if counter.key.metric.name == name)

    names = ["rows_read", "rows_written", "rows_rejected", "rows_retried"]
    assert [total(name) for name in names] == [manifest[name] for name in names] == [11, 10, 1, 10]
    assert 0 < total("throttled_ms") == round(manifest["throttled_s"] * 1000)
