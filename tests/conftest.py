"""Fixtures for every test. No test can reach Google: clients see the emulator or a closed local port."""

import contextlib
import gc
import os
import shlex
import socket
import sys
import uuid
from dataclasses import replace

import pytest

from slicebeam._base import sizes
from tests.support import postgres, storage_emulator
from tests.support.emulator import HOW_TO_GET, ROOT, clients_pointed_at, find_emulator, running_emulator


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="skip slow tests, and those that start a server or a process"
    )


def skip_unless_required(how_to_get):
    """For a server that is not installed. CI requires them all."""
    if os.environ.get("SLICEBEAM_REQUIRE_EMULATOR") == "1":
        pytest.fail(how_to_get, pytrace=False)
    pytest.skip(how_to_get)


def skip_child_processes(event, _):
    if event in ("subprocess.Popen", "os.posix_spawn", "os.fork") and "PYTEST_CURRENT_TEST" in os.environ:
        pytest.skip("Starts a child process: run `make test`.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        # The emulators are child processes too. Tests that start one themselves are skipped when they do.
        items[:] = [
            item
            for item in items
            if not (
                {"emulator", "storage", "postgres_server"} & set(item.fixturenames)
                or item.get_closest_marker("slow")
            )
        ]
        sys.addaudithook(skip_child_processes)


def pytest_configure(config):
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # With Beam and TensorFlow loaded, a full collection takes as long as a small export.
    gc.set_threshold(100_000, 20, 20)
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    # Bound but not listening: it refuses connections, and no other program can take it.
    closed = stack.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    os.environ["STORAGE_EMULATOR_HOST"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
    os.environ["BIGQUERY_STORAGE_EMULATOR_HOST"] = f"127.0.0.1:{closed.getsockname()[1]}"
    stack.enter_context(clients_pointed_at(f"127.0.0.1:{closed.getsockname()[1]}"))


@pytest.fixture(autouse=True)
def one_process_without_pauses(set_sizes):
    """What a test patches would not reach a worker process."""
    set_sizes(retry_pauses_s=(0, 0, 0), local_cores=1)


@pytest.fixture
def set_sizes(monkeypatch):
    """Changes the sizes that launchers in this process put into their plans, and so those of any worker."""
    return lambda **changes: monkeypatch.setattr(sizes, "_chosen", replace(sizes.chosen_sizes(), **changes))


@pytest.fixture(scope="session")
def emulator():
    """The "host:port" of Google's Bigtable emulator, which BIGTABLE_EMULATOR_HOST names from here on."""
    program = find_emulator()
    if program is None:
        skip_unless_required(HOW_TO_GET)
    with running_emulator(program) as address:
        yield address


@pytest.fixture
def proxy(emulator):
    """A proxy that all clients go through. The test fails if a call breaks one of the service's rules."""
    from tests.support.proxy import running_proxy

    with running_proxy(emulator) as running:
        yield running
    assert not running.broken_rules


@pytest.fixture
def bigtable_url(emulator):
    """The URL of a table on the emulator that does not exist yet."""
    return f"bigtable://test-project/test-instance/t-{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def storage():
    """A Cloud Storage emulator, which STORAGE_EMULATOR_HOST names from here on."""
    if storage_emulator.find() is None:
        skip_unless_required(storage_emulator.HOW_TO_GET)
    with storage_emulator.running() as running:
        yield running


@pytest.fixture
def bucket(storage):
    """An empty bucket."""
    return storage.new_bucket()


@pytest.fixture(scope="session")
def postgres_server():
    """A PostgreSQL server on a loopback port. `new_database()` gives an empty database."""
    if postgres.find() is None:
        skip_unless_required(postgres.HOW_TO_GET)
    with postgres.running() as running:
        yield running


@pytest.fixture(scope="session")
def shared():
    """The folder of files that other programs wrote, kept beside the checkout."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"Needs the files that other programs wrote, in {folder}.")
    return folder


@pytest.fixture
def slicebeam_on_path(tmp_path_factory, monkeypatch):
    """Puts this checkout's `slicebeam` and this `python` on the PATH, since it may not be installed."""
    folder = tmp_path_factory.mktemp("bin")
    for name, words in {"python": [sys.executable], "slicebeam": [sys.executable, f"{ROOT}/run.py"]}.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
