"""A folder with a job in it, driven through the command line as a user would."""

import contextlib
import io
import json
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import yaml

from slicebeam import query
from slicebeam.pipeline._cli import main
from tests.support import stock
from tests.support.emulator import read_cells


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def slicebeam(*arguments):
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = main([str(argument) for argument in arguments])
    return Outcome(status, stdout.getvalue(), stderr.getvalue())


class Project:
    """By default its job reads `data/`, and writes rows keyed `k#{id}` to family `f` of a SQLite table."""

    def __init__(self, folder, **keys):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path, self.output = self.folder / "job.yaml", self.folder / "out"
        self.keys = {
            "queries": [{"source": "data"}],
            "output": "out",
            "rows": [{"key": "k#{id}", "family": "f"}],
        }
        self.set(**keys)

    def set(self, **keys):
        self.keys = {key: value for key, value in (self.keys | keys).items() if value is not None}
        self.path.write_text(yaml.safe_dump(self.keys, sort_keys=False))
        return self

    def write(self, name="data/a.tfrecord", rows_per_record=10_000, **columns):
        query.write_results(self.folder / name, pa.table(columns), rows_per_record=rows_per_record)
        return self.folder / name

    def run(self, command, *flags):
        return slicebeam(command, self.path, *flags)

    def export(self, *flags):
        outcome = self.run("export", "--json", *flags)
        assert outcome.status == 0, outcome.stderr
        return outcome.json

    def refused(self, status, *flags, command="export"):
        """The message of a command that must fail with this status."""
        outcome = self.run(command, *flags)
        assert (outcome.status, outcome.stdout) == (status, ""), outcome.stderr
        return outcome.stderr

    @property
    def table(self):
        return self.keys.get("table", f"sqlite:{self.output / 'table.sqlite'}")

    def versions(self):
        return read_cells(self.table)

    def cells(self):
        """The latest values, as {(key, "family:qualifier"): value}."""
        versions = self.versions().items()
        return {
            (key, f"{family}:{qualifier.decode()}"): all_[0][1] for (key, family, qualifier), all_ in versions
        }

    def tensors(self):
        return {name: values.tolist() for name, values in stock.load(self.output).items()}
