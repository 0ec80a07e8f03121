"""Exports the flights on three nights: the first sends them all, the second its changes, and the third is stopped."""

import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from prepare import read_flights, write_months
from show import show

HERE = Path(__file__).parent
PROGRAM = shutil.which("slicebeam", path=Path(sys.executable).parent) or "slicebeam"
FAILED_CHECK = 3


def night(story: str, flights: pa.Table, status: int = 0) -> None:
    write_months(flights, HERE / "data")
    print(f"\n{story}\n$ slicebeam export job.yaml", flush=True)
    if subprocess.run([PROGRAM, "export", "job.yaml"], cwd=HERE).returncode != status:
        sys.exit(f"That export was to end with the status {status}.")


def replaced(flights: pa.Table, name: str, values: pa.ChunkedArray) -> pa.Table:
    return flights.set_column(flights.column_names.index(name), name, values)


def main(flights: pa.Table) -> None:
    shutil.rmtree(HERE / "out", ignore_errors=True)  # Each demonstration starts afresh.
    night("The first night brings every flight.", flights)

    flights = flights.filter((pc.field("month") != 12) | (pc.field("day") != 25))
    flights = replaced(flights, "dest", pc.replace_substring(flights["dest"], "OAK", "SFO"))
    night("By the second, Christmas Day is cancelled, and Oakland's flights go to San Francisco.", flights)

    broken = flights[: len(flights) // 2]
    broken = replaced(broken, "distance", pc.multiply(broken["distance"], 0))
    night("On the third, a fault upstream loses half the flights, and every distance.", broken, FAILED_CHECK)

    print("\nThe table and the checkpoint still hold the second night:", flush=True)
    show(HERE / "out")


if __name__ == "__main__":
    main(read_flights())
