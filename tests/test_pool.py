"""Local runs on several cores."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slicebeam._steps.pool import machine, pool, process
from slicebeam._steps.pool.inline import run_inline
from slicebeam._steps.sink import send_changes
from slicebeam._steps.stage import Stage
from slicebeam.errors import DataError
from tests.support.emulator import ROOT
from tests.support.jobs import Project


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@dataclass
class Meeting(Stage):
    """The launcher's tasks last until a worker has begun one, which does what `trouble` says."""

    id = "meeting"
    folder: Path
    launcher: int
    trouble: str = ""

    def plan(self, given):
        return given

    def work(self, task):
        if os.getpid() == self.launcher:
            wait_for(lambda: any(self.folder.iterdir()))
        else:
            with suppress(FileExistsError):
                (self.folder / str(os.getpid())).symlink_to(tempfile.mkdtemp())
            if self.trouble == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.trouble == "hangs":
                time.sleep(600)
            assert self.trouble != "fails"
        if task < 0:
            raise DataError(f"Task {task} is bad.")
        return task, os.getpid()

    def gather(self, given, results):
        return results


def is_alive(pid):
    listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(listed.strip()) and "Z" not in listed


@pytest.fixture
def two_cores(set_sizes):
    set_sizes(local_cores=2, pool_delay_s=0)


@pytest.mark.parametrize("trouble", ["", "dies", "fails"])
def test_every_task_is_done_in_order_whatever_a_worker_meets(two_cores, tmp_path, caplog, trouble):
    results = run_inline(lambda flow: flow.spread(Meeting(tmp_path, os.getpid(), trouble)), range(5))
    [worker] = (int(path.name) for path in tmp_path.iterdir())
    assert [task for task, _ in results] == list(range(5))
    assert (worker in {pid for _, pid in results}) == (not trouble)
    assert ("A worker process has died" in caplog.text) == (trouble == "dies")
    assert not is_alive(worker)
    assert not (tmp_path / str(worker)).exists(), "Its temporary folder is left."


def test_the_error_is_the_first_in_input_order(two_cores, tmp_path):
    with pytest.raises(DataError, match="Task -1 is"):
        run_inline(lambda flow: flow.spread(Meeting(tmp_path, os.getpid())), [0, -1, -2, -3, 4])


def test_a_task_that_is_not_portable_stays_in_the_launcher(two_cores, tmp_path, monkeypatch):
    monkeypatch.setattr(Meeting, "is_portable", lambda _, task: task == 3)
    results = run_inline(lambda flow: flow.spread(Meeting(tmp_path, os.getpid())), range(5))
    assert [task for task, pid in results if pid != os.getpid()] == [3]


def test_a_worker_does_not_outlive_a_killed_launcher_whose_script_has_no_guard(tmp_path):
    (tmp_path / "met").mkdir()
    (tmp_path / "script.py").write_text(
        "import os, pathlib, threading\n"
        "from slicebeam._base import sizes\n"
        "from tests.test_pool import Meeting, run_inline\n"
        "print('started', flush=True)\n"
        "sizes._chosen = sizes.Sizes(local_cores=2)\n"
        "stage = Meeting(pathlib.Path('met'), os.getpid(), 'hangs')\n"
        "threading.Thread(target=run_inline, args=(lambda flow: flow.spread(stage), range(2))).start()\n"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, stdout=subprocess.PIPE
    ) as launcher:
        try:
            wait_for(lambda: any((tmp_path / "met").iterdir()))
        finally:
            launcher.kill()
        assert launcher.stdout.read() == b"started\n"
    [worker] = (tmp_path / "met").iterdir()
    wait_for(lambda: not is_alive(worker.name))
    assert not worker.exists(), "Its temporary folder is left."


def test_a_worker_imports_what_the_launcher_did_whatever_its_directory_and_path(tmp_path, monkeypatch):
    (tmp_path / "signal.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", str(ROOT))])
    worker = process.WorkerProcess()
    try:
        assert worker.is_ready(120)
        assert str(ROOT) in worker._process.args
    finally:
        worker.kill()


@pytest.mark.parametrize(("name", "value"), [("frozen", True), ("executable", None)])
def test_a_program_without_an_interpreter_starts_no_worker(monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    assert machine.usable_cores() == 1


def test_a_small_job_starts_no_worker(set_sizes, tmp_path, monkeypatch):
    set_sizes(local_cores=4, shard_files=1, pool_delay_s=60)
    monkeypatch.setattr(pool, "WorkerProcess", lambda: pytest.fail("A worker was started."))
    project = Project(tmp_path)
    for number in range(3):
        project.write(f"data/{number}", id=[number], x=[1])
    assert project.export()["rows_written"] == 3


def test_a_job_gives_the_same_bytes_on_two_cores_and_no_task_falls_back(set_sizes, tmp_path, monkeypatch):
    """The launcher waits for the worker to take a task of every stage that has several."""
    worked, work, for_launcher = [], process.WorkerProcess.work, pool._Tasks.for_launcher

    def noting(worker, stage, task):
        worked.append(None)
        result = work(worker, stage, task)
        worked[-1] = type(pickle.loads(stage)).__name__
        return result

    def after_the_worker(tasks):
        wait_for(lambda: len(tasks._for_anyone) < 2 or tasks.results or tasks._with_workers)
        return for_launcher(tasks)

    (tmp_path / "data").mkdir()
    for part in range(3):
        pq.write_table(
            pa.table({"id": np.arange(part, 60), "x": np.arange(part, 60) / 7}), tmp_path / f"data/{part}"
        )
    query = {
        "source": str(tmp_path / "data"),
        "aggregate": {"by": "id", "sum": {"total": "x"}, "contributors": "n"},
    }
    set_sizes(shard_files=1, chunk_rows=2, partition_bytes=100_000, data_file_bytes=500)
    one, two = (
        Project(tmp_path / name, queries=[query], snapshot=True, checkpoint_format="v2") for name in "12"
    )
    one.export("--as-of=2024-05-01")
    set_sizes(local_cores=2, pool_delay_s=0)
    monkeypatch.setattr(process.WorkerProcess, "work", noting)
    monkeypatch.setattr(pool._Tasks, "for_launcher", after_the_worker)
    monkeypatch.setattr(
        send_changes, "is_local", lambda _: False
    )  # So that it has several lanes, as Bigtable has.
    two.export("--as-of=2024-05-01")

    assert (two.tensors(), two.versions()) == (one.tensors(), one.versions())
    assert two.run("verify", "--strict").status == 0
    assert None not in worked
    assert {"AppendShards", "MergeGroups", "StoreDataFiles", "WriteRows", "CompareCells"} <= set(worked)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000", "memory.max": "max"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"memory.max": str(2 << 30)}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"memory/memory.limit_in_bytes": "1000"}, 1),
    ],
)
def test_a_containers_limits_bound_the_cores(tmp_path, monkeypatch, files, cores):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(os, "sysconf", lambda _: 1 << 20)
    assert machine.usable_cores() == cores
