"""Jobs on a real cluster, against the same jobs run locally. SLICEBEAM_ALL_FLIGHTS=1 takes the whole year."""

import os
import runpy
import socket
from pathlib import Path

import grpc
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import yaml
from google.cloud.bigtable_v2.types import ReadRowsRequest

from slicebeam import query
from tests.clusters import dask_cluster
from tests.clusters.worker import Signals
from tests.support.emulator import ROOT
from tests.support.jobs import Project

EXAMPLE = ROOT / "examples" / "flights"
ALL_FLIGHTS = os.environ.get("SLICEBEAM_ALL_FLIGHTS") == "1"
FLIGHTS = 336_776 if ALL_FLIGHTS else 28_135
# A ceiling that is never reached. It deals even a few rows out to several workers.
LANES = {"max_rows_per_second": 10_000_000}


@pytest.fixture(scope="module", params=[dask_cluster], ids=["dask"])
def running_cluster(request, emulator, tmp_path_factory):
    signals = Signals(tmp_path_factory.mktemp("signals"))
    with request.param.running(tmp_path_factory.mktemp("cluster"), signals) as (flags, wait_for_workers):
        yield flags, wait_for_workers, signals


@pytest.fixture
def signals(running_cluster):
    running_cluster[2].clear()
    return running_cluster[2]


@pytest.fixture
def cluster(running_cluster, signals, set_sizes):
    """The flags of a cluster with both workers up. Each input file is a shard of its own."""
    flags, wait_for_workers, _ = running_cluster
    set_sizes(shard_bytes=1)
    wait_for_workers()
    return flags


def job(folder, **keys):
    table = f"bigtable://test-project/test-instance/{folder.parent.name[-24:]}-{folder.name}"
    return Project(folder, **{"bigtable": LANES, **keys, "table": table})


def export(project, *flags, day=1):
    """All that a run leaves: its counts, the bytes of its files, and every cell version of the table."""
    manifest = project.export("--create-table", f"--as-of=2014-01-{day:02d}", *flags)
    run = Path(manifest["checkpoint"]).parent
    files = [*run.glob("data.ckpt*"), *run.glob("rejected.jsonl")]
    return {
        "counts": {name: count for name, count in manifest.items() if name.startswith(("rows_", "cells_"))},
        "files": {file.name: file.read_bytes() for file in files},
        "rows": stored_rows(project.table),
    }


def stored_rows(url):
    """The emulator's answer to a full scan, a message for each row. Parsing it would take ten times as long."""
    name = "projects/{}/instances/{}/tables/{}".format(*url.removeprefix("bigtable://").split("/"))
    with grpc.insecure_channel(os.environ["BIGTABLE_EMULATOR_HOST"]) as channel:
        scan = channel.unary_stream("/google.bigtable.v2.Bigtable/ReadRows")
        return list(scan(ReadRowsRequest.serialize(ReadRowsRequest(table_name=name))))


def assert_same(found, expected):
    assert found["counts"] == expected["counts"]
    assert [part for part in found if found[part] != expected[part]] == []


@pytest.fixture(scope="module")
def flights(emulator, tmp_path_factory):
    """The example's job keys over four files, and what a local run of it leaves."""
    folder = tmp_path_factory.mktemp("flights")
    table = runpy.run_path(str(EXAMPLE / "prepare.py"))["read_flights"]()
    table = table if ALL_FLIGHTS else table.filter(pc.field("month") == 12)
    for part in range(4):
        query.write_results(folder / f"data/{part}", table.take(np.arange(part, len(table), 4)))
    keys = yaml.safe_load((EXAMPLE / "job.yaml").read_text()) | {"queries": [{"source": f"{folder}/data"}]}
    local = export(job(folder / "local", **keys))
    assert local["counts"]["rows_written"] == len(local["rows"]) == FLIGHTS
    return keys, local


def test_flights_are_shared_by_both_workers_and_equal_a_local_run(cluster, signals, flights, tmp_path):
    keys, local = flights
    signals.wait_for_company_in("append")
    signals.wait_for_company_in("sink")
    assert_same(export(job(tmp_path / "job", **keys), *cluster), local)
    assert len(signals.workers("worked", "append")) == len(signals.workers("worked", "sink")) == 2


def test_flights_equal_a_local_run_though_workers_die_in_append_and_sink(cluster, signals, flights, tmp_path):
    keys, local = flights
    signals.kill_a_worker_in("append")
    signals.kill_a_worker_in("sink")
    project = job(tmp_path / "job", **keys)
    assert_same(export(project, *cluster), local)
    assert len(signals.workers("died", "append")) == len(signals.workers("died", "sink")) == 1
    assert not [*project.output.rglob("*.appended*"), *project.output.rglob("*.tmp*")]


def test_incremental_v2_runs_with_rejects_equal_local_ones(cluster, tmp_path):
    keys = {
        "queries": [{"source": f"{tmp_path}/data", "outputs": {"id": "int64", "x": "double"}}],
        "incremental": True,
        "max_rejected": 2,
        "checkpoint_format": "v2",
    }
    local, remote = job(tmp_path / "local", **keys), job(tmp_path / "remote", **keys)
    (tmp_path / "data").mkdir()
    for day in (1, 2):
        for part in range(2):
            lines = [f"{20 * part + row},{day if row != 7 else 'wrong'}\n" for row in range(20)]
            (tmp_path / f"data/{day}-{part}.csv").write_text("id,x\n" + "".join(lines))
        found = export(remote, *cluster, day=day)
        assert_same(found, export(local, day=day))
        assert (found["counts"]["rows_written"], found["counts"]["rows_rejected"]) == (38, 2)
        assert {"data.ckpt.index", "rejected.jsonl"} < found["files"].keys()
    assert remote.export(*cluster)["status"] == "nothing_new"


def test_sparse_steps_equal_local_ones_though_workers_die(cluster, signals, tmp_path):
    outputs = {"id": "int64", "g": {"type": "float", "width": 3}}
    sparse = {"name": "emb", "ids": "id", "values": "g", "optimizer": "adam", "shards": 3, "shrink_after": 2}
    keys = {"queries": [{"source": f"{tmp_path}/data", "outputs": outputs}], "incremental": True}
    local, remote = (job(tmp_path / name, sparse=sparse, **keys) for name in ("local", "remote"))
    rng = np.random.default_rng(1)
    # The second step builds on the first, so it would show a gradient that was applied twice.
    signals.kill_a_worker_in("sparse")
    signals.kill_a_worker_in("commit")
    for day in (1, 2):
        for part in range(2):
            gradients = pa.FixedSizeListArray.from_arrays(rng.normal(size=150).astype(np.float32), 3)
            columns = {"id": rng.integers(10 * day, 10 * day + 30, 50), "g": gradients}
            query.write_results(tmp_path / f"data/{day}-{part}", pa.table(columns))
        found = export(remote, *cluster, day=day)
        assert_same(found, export(local, day=day))
        assert found["counts"]["rows_written"] > 20
    assert found["counts"]["cells_deleted"] > 0
    assert len(signals.workers("died", "sparse")) == len(signals.workers("died", "commit")) == 1


def test_snapshot_nights_and_their_revert_equal_local_ones_though_a_worker_dies(
    cluster, signals, tmp_path, set_sizes
):
    queries = [{"source": f"{tmp_path}/data", "outputs": {"id": "int64", "x": "int64"}}]
    local, remote = (
        job(tmp_path / name, queries=queries, snapshot=True, max_rejected=2) for name in ("local", "remote")
    )
    (tmp_path / "data").mkdir()
    set_sizes(partition_bytes=50_000)
    for day in (1, 2):
        for part in range(2):
            xs = {row: row % 3 * day for row in range(day, 50 + day)} | ({7: "wrong"} if day == 2 else {})
            lines = [f"{100 * part + row},{x}\n" for row, x in xs.items()]
            (tmp_path / f"data/{part}.csv").write_text("id,x\n" + "".join(lines))
        found = export(remote, *cluster, day=day)
        assert_same(found, export(local, day=day))
    assert [found["counts"][f"rows_{kind}"] for kind in ("added", "removed", "carried")] == [2, 2, 2]
    signals.kill_a_worker_in("sink")
    for command in ("revert", "repair"):
        assert remote.run(command, *cluster).status == local.run(command).status == 0
        # Only the latest versions, since the emulator drops the third at a time of its own.
        assert remote.cells() == local.cells()
    assert len(signals.workers("died", "sink")) == 1


def test_bad_data_on_a_worker_is_reported_as_locally_and_commits_nothing(cluster, tmp_path):
    project = job(tmp_path / "job")
    project.write("data/a", id=[1, 2], x=[0, 0])
    project.write("data/b", id=[3, 1], x=[0, 0])
    message = project.refused(3, "--create-table", *cluster)
    assert "k#1" in message
    assert message.splitlines()[-2:] == project.refused(3, "--create-table").splitlines()[-2:]
    assert not (project.output / "checkpoint").exists()


def test_a_dask_scheduler_that_is_down_is_worth_trying_again(tmp_path):
    project = Project(tmp_path)
    project.write(id=[1], x=[0])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"--dask_client_address=tcp://127.0.0.1:{closed.getsockname()[1]}"
        message = project.refused(4, "--runner=DaskRunner", address, "--dask_connection_timeout=1")
    assert "could not be started" in message
    assert project.export()["rows_written"] == 1


def test_an_aggregate_of_floats_equals_a_local_run(cluster, tmp_path):
    rng = np.random.default_rng(0)
    for client in range(6):
        values = rng.normal(size=(500, 4)) * 10.0 ** rng.integers(-9, 9, (500, 1))
        columns = {"id": rng.integers(900, size=500), "x": values[:, 0].copy(), "update": values}
        query.write_results(tmp_path / f"data/{client}", columns)
    aggregate = {"by": ["id"], "sum": {"total": "x"}, "mean": {"average": "update"}, "min_contributors": 2}
    outputs = {"id": "int64", "x": "double", "update": {"type": "double", "width": 4}}
    queries = [{"source": f"{tmp_path}/data", "outputs": outputs, "aggregate": aggregate}]
    local = export(job(tmp_path / "local", queries=queries))
    assert 600 < local["counts"]["rows_written"] < 900
    assert_same(export(job(tmp_path / "job", queries=queries), *cluster), local)
