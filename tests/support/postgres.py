"""Starts a PostgreSQL server of our own, on a loopback port.

`python -m tests.support.postgres` prints the folder of its programs, or fails if there is none.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from tests.support.emulator import ROOT

HOW_TO_GET = (
    "PostgreSQL's server was not found. Run `make postgres`, which needs root on Debian or else micromamba. "
    "Or install it yourself, as with `sudo apt-get install postgresql`, or put initdb on PATH."
)
# An account that may only sign in with its password. The owner needs none.
USER, PASSWORD = "reader", "s3cret-w0rd"
_RULES = f"host all {USER} 127.0.0.1/32 scram-sha-256\nhost all owner 127.0.0.1/32 trust\n"


def find():
    """The folder of the server's programs, or None. Debian keeps them off PATH."""
    folders = [ROOT / ".tools/postgres/bin", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
    found = next(filter(None, map(shutil.which, [*(one / "initdb" for one in folders), "initdb"])), None)
    return found and Path(found).resolve().parent


@dataclass(frozen=True)
class Database:
    port: int
    log: Path
    name: str = "postgres"

    def url(self, user="owner"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{self.name}"

    def connect(self):
        from adbc_driver_postgresql import dbapi

        return dbapi.connect(self.url(), autocommit=True)

    def run(self, *statements):
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.executescript(statement)

    def rows(self, query):
        with self.connect() as connection, connection.cursor() as cursor:
            return cursor.execute(query).fetchall()

    def new_database(self):
        name = f"d_{uuid.uuid4().hex}"
        self.run(f"CREATE DATABASE {name}")
        return Database(self.port, self.log, name)


@contextlib.contextmanager
def running():
    programs = find()
    if programs is None:
        raise FileNotFoundError(HOW_TO_GET)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with (
        tempfile.TemporaryDirectory(prefix="slicebeam-postgres-") as folder,
        tempfile.NamedTemporaryFile() as log,
    ):
        how = {"cwd": folder, "stdout": log, "stderr": log}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            how["user"] = "nobody"
        create = [programs / "initdb", "--no-sync", "--no-locale", "-E", "UTF8", "-U", "owner", "data"]
        assert subprocess.run(create, **how).returncode == 0, _text(log)
        Path(folder, "data/pg_hba.conf").write_text(_RULES)
        serve = [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with subprocess.Popen(serve, **how) as server:
            try:
                ask = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port), "-U", "owner"]
                while subprocess.run(ask).returncode:
                    assert server.poll() is None, _text(log)
                    time.sleep(0.05)
                database = Database(port, Path(log.name))
                database.run(f"CREATE USER {USER} PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data")
                yield database
            finally:
                server.send_signal(signal.SIGQUIT)


def _text(log):
    return Path(log.name).read_text()


if __name__ == "__main__":
    print(find() or sys.exit(HOW_TO_GET))
