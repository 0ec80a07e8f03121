"""Thousands of simulated clients each run a plan over the words they typed, and one job sums their checkpoints."""

import argparse
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from slicebeam.pipeline import export, load_job
from slicebeam.protos.example_query_result_pb2 import ExampleQueryResult
from slicebeam.protos.plan_pb2 import ExampleQuerySpec, ExampleSelector
from slicebeam.query import run_plan
from slicebeam.reader import Reader

HERE = Path(__file__).parent
COMMON = ["the", "you", "and", "see", "soon", "thanks", "home", "late", "lunch", "sorry", "train", "tomorrow"]
PLAN = ExampleQuerySpec(
    example_queries=[
        {
            "example_selector": {"collection_uri": "app:/keyboard/words"},
            "output_vector_specs": {
                "word": {"vector_name": "word", "data_type": "STRING"},
                "count": {"vector_name": "count", "data_type": "INT64"},
            },
        }
    ]
)


@dataclass
class Keyboard:
    """A client's own store of examples, as a factory."""

    typed: Counter[str]

    def can_handle(self, selector: ExampleSelector) -> bool:
        return selector.collection_uri == "app:/keyboard/words"

    def create_iterator(self, selector: ExampleSelector) -> Iterator[bytes]:
        result = ExampleQueryResult()
        result.vector_data.vectors["word"].string_values.value.extend(self.typed)
        result.vector_data.vectors["count"].int64_values.value.extend(self.typed.values())
        yield result.SerializeToString()


def write_reports(folder: Path, clients: int) -> Counter[str]:
    """Returns what the clients typed whose reports arrive whole."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    rng, weights = np.random.default_rng(0), 1 / np.arange(1, len(COMMON) + 1)
    arrived: Counter[str] = Counter()
    for client in range(clients):
        # Everybody also types something that nobody else does.
        typed = Counter([*rng.choice(COMMON, 20, p=weights / weights.sum()).tolist(), f"password-{client}"])
        report = folder / f"client-{client:05}.ckpt"
        run_plan(PLAN, report, [Keyboard(typed)])
        if client % 500 == 7:
            report.write_bytes(report.read_bytes()[:-20])
        else:
            arrived += typed
    return arrived


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=HERE)
    parser.add_argument("--clients", type=int, default=3000)
    arguments = parser.parse_args()
    reports, output = arguments.folder.resolve() / "data/reports", arguments.folder.resolve() / "out"

    arrived = write_reports(reports, arguments.clients)
    manifest = export(load_job(HERE / "job.yaml", {"queries.0.source": reports, "output": output}))
    print(
        f"{manifest['files_read']:,} reports, of which {manifest['records_rejected']} were damaged. "
        f"{manifest['groups']} words are in the table, and {manifest['groups_suppressed']:,} are suppressed."
    )
    with Reader(output) as table:
        rows = sorted(table.scan().read_all().to_pylist(), key=lambda row: -row["total"])
    for row in rows:
        word = row["_key"].decode().removeprefix("word#")
        assert row["total"] == arrived[word], word
        bar = "#" * (40 * row["total"] // rows[0]["total"])
        print(f"{word:10}{row['total']:8,} from {row['clients']:6,} clients  {bar}")


if __name__ == "__main__":
    main()
