"""A Dask scheduler and two workers on localhost. The `dev` extra installs Dask."""

import contextlib
import os
import subprocess
import sys

from tests.clusters.worker import SIGNALS, watch_steps
from tests.support.emulator import ROOT

_ON_LOCALHOST = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


def dask_setup(worker):
    """Dask calls this in each worker process, also in one that replaces a dead one."""
    watch_steps()


@contextlib.contextmanager
def running(folder, signals):
    """Yields the flags that choose this cluster, and a function that waits until both workers are up."""
    from distributed import Client

    environment = os.environ | {SIGNALS: str(signals.folder), "PYTHONPATH": str(ROOT)}
    address_file = folder / "scheduler.json"

    def start(role, *flags):
        command = [sys.executable, "-m", "dask", role, f"--scheduler-file={address_file}", *_ON_LOCALHOST]
        log = stack.enter_context((folder / f"{role}.log").open("wb"))
        process = subprocess.Popen([*command, *flags], cwd=folder, env=environment, stdout=log, stderr=log)
        stack.callback(process.wait)
        stack.callback(process.kill)  # Worker processes end with their parent.

    with contextlib.ExitStack() as stack:
        start("scheduler", "--port=0")
        start(
            "worker", "--nworkers=2", "--nthreads=1", f"--local-directory={folder}", f"--preload={__name__}"
        )
        client = stack.enter_context(Client(scheduler_file=address_file, set_as_default=False))
        flags = ["--runner=DaskRunner", f"--dask_client_address={client.scheduler.address}"]
        yield flags, lambda: client.wait_for_workers(2, timeout=120)
