"""`slicebeam check`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from slicebeam._base.text import byte_size, plural, printable
from slicebeam.pipeline._cli.commands import Answer
from slicebeam.pipeline._cli.progress_display import progress
from slicebeam.pipeline._cli.terminal import (
    facts,
    grid,
    short_table,
    shown_difference,
    shown_groups,
    shown_json,
    shown_key,
    shown_shape,
    stacked,
)
from slicebeam.pipeline._config.job_file import load_job

# From none of a stretch's keys to all of them.
_SHADES = " .:+*##@@"
_SHOWN_CHARACTERS = 40
_SHOWN_LINES = 100
_WINNERS = {"last": "the last row wins", "latest": "the latest event time wins"}


def run(arguments: Namespace) -> Answer:
    job = load_job(arguments.job, dict(arguments.set))
    with progress() as watcher:
        # After the job is read, so that a mistake in it is reported without waiting for Beam.
        from slicebeam.pipeline._cli.preview import preview
        from slicebeam.pipeline._config.options import RunOptions
        from slicebeam.pipeline._dry_run import dry_run

        with dry_run(job, RunOptions.of(vars(arguments)), watcher) as (planned, done, pool):
            data = preview(planned, done, pool)
    entries = [part for number, entry in enumerate(data["rows"]) for part in _entry(number, entry)]
    return Answer(data, stacked(*_overview(data), *entries, _estimate(data["estimate"])))


def _overview(data: dict[str, Any]) -> Iterator[RenderableType]:
    counts = {"row": data["rows_rejected"], "record": data["records_rejected"]}
    rejected = " and ".join(plural(count, noun) for noun, count in counts.items() if count)
    yield facts(
        f"Checked {plural(data['rows_read'], 'row')}, and wrote nothing.",
        {
            "filtered": plural(data["rows_filtered"], "row") if data["rows_filtered"] else None,
            "rejected": f"{rejected}, first {data['first_rejected']}" if rejected else "none",
            "groups": shown_groups(data),
            "rows": shown_difference(data),
            **{
                kind: ", ".join(map(shown_key, keys)) or None
                for kind, keys in (data["examples"] or {}).items()
            },
            "checkpoint": byte_size(sum(tensor["bytes"] for tensor in data["tensors"].values())),
            "table": short_table(data["table"]),
        },
    )
    lines = [
        [
            name,
            tensor["type"],
            shown_shape(tensor["shape"]),
            f"{tensor['nulls']:,}",
            byte_size(tensor["bytes"]),
        ]
        for name, tensor in data["tensors"].items()
    ]
    yield grid(["Tensor", "Type", "Shape", "Nulls", "Size"], _first(lines))
    # Those that did not simply pass come first, since the list may be cut.
    if checks := sorted(data["checks"], key=lambda one: one["status"] == "passed"):
        lines = [[one["name"], one["status"], one["limit"], one["found"]] for one in checks]
        yield grid(["Check", "Result", "Limit", "Found"], _first(lines))


def _entry(number: int, entry: dict[str, Any]) -> Iterator[RenderableType]:
    winner = _WINNERS.get(entry["duplicates_policy"], "any one row may win")
    yield facts(
        f"rows.{number} would {'delete' if entry['delete'] else 'write'} {plural(entry['rows'], 'row')} "
        f"under {printable(entry['key'])}",
        {
            "duplicates": f"{plural(entry['duplicates'], 'more row')}; {winner}"
            if entry["duplicates"]
            else "none",
            "keys and values": byte_size(entry["bytes"]),
            "longest key": byte_size(entry["longest_key_bytes"]),
            "largest row": byte_size(entry["largest_row_bytes"]),
        },
    )
    if samples := entry["samples"]:
        keys = ["key", *(shown_key(one["key"]) for one in samples)]
        cells = [
            [name, *(_cut(shown_json(one["cells"][name])) for one in samples)] for name in samples[0]["cells"]
        ]
        yield grid(["Samples", *[""] * len(samples)], [keys, *_first(cells)])
    if spread := entry["spread"]:
        bars = [
            "|" + "".join(_SHADES[round(share * (len(_SHADES) - 1))] for share in shares) + "|"
            for shares in spread["shares"]
        ]
        labels = [_cut(shown_key(key)) for key in spread["first_keys"]]
        yield grid(["Keys from", "Writes, first to last"], list(zip(labels, bars, strict=True)), wraps=False)


def _estimate(estimate: dict[str, Any]) -> RenderableType:
    rows, disk = estimate["rows_to_send"], estimate["task_disk_bytes"]
    times = [
        f"{f'{minutes:,.0f}' if minutes >= 1 else 'under 1'} on {plural(int(nodes), 'node')}"
        for nodes, minutes in estimate["minutes_by_nodes"].items()
    ]
    if max(estimate["minutes_by_nodes"].values()) < 1:
        times = times[:1]
    return facts(
        f"An export would send {plural(rows, 'row')} in {byte_size(estimate['bytes_to_send'])}",
        {
            "minutes on Bigtable": ", ".join(times) if rows else None,
            "temporary disk": f"up to {byte_size(disk)} for each core of a worker" if disk else "none",
        },
    )


def _first(lines: list[list[str]]) -> list[list[str]]:
    if len(lines) <= _SHOWN_LINES:
        return lines
    rest = f"and {len(lines) - _SHOWN_LINES:,} more: see --json"
    return [*lines[:_SHOWN_LINES], [rest, *[""] * (len(lines[0]) - 1)]]


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "..."
