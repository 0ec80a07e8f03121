"""The command line's grammar. It imports nothing heavy, so that `--help` answers at once."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from slicebeam import __version__
from slicebeam._base.passwords import without_password
from slicebeam._base.text import quote, suggest
from slicebeam.errors import JobError

_EXIT_STATUSES = (
    "Exit status: 0 done, 1 verify found a difference or get found no row, 2 a wrong job or call, "
    "3 bad data, 4 worth trying again."
)
_EXPORT_SWITCHES = {
    "--full-refresh": "read everything again, whatever was exported before",
    "--require-new": "exit with status 4 if there is nothing new",
    "--backfill": "export the whole source beneath the newer cells, under an older --as-of",
    "--force": "backfill even if that could bring deleted cells back",
}

# What people try as flags, though the job file says it.
_JOB_KEYS = {"--output": "output", "--table": "table", "--source": "queries.0.source"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise JobError(f"{without_password(message)}.\nSee {self.prog} --help.")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="slicebeam",
        description="Exports query results to a TensorFlow checkpoint and to Bigtable.",
        epilog=_EXIT_STATUSES,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"slicebeam {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, summary: str, takes_job: bool = True, runs_beam: bool = False
    ) -> argparse.ArgumentParser:
        beam = "Any other flag goes to Beam, such as --runner or --direct_num_workers. " if runs_beam else ""
        own = commands.add_parser(
            name, help=summary, description=summary, epilog=beam + _EXIT_STATUSES, allow_abbrev=False
        )
        own.set_defaults(runs_beam=runs_beam)
        if takes_job:
            own.add_argument("job", metavar="JOB", help="the job file")
            own.add_argument(
                "--set",
                action="append",
                default=[],
                type=_assignment,
                metavar="KEY=VALUE",
                help="change a job key, as in queries.0.source=PATH; may be repeated",
            )
        own.add_argument("--json", action="store_true", help="print one JSON object on standard output")
        own.add_argument("--verbose", action="store_true", help="show Beam's, gRPC's and TensorFlow's logs")
        return own

    init = command("init", "Print a job file for this source.", takes_job=False)
    init.add_argument(
        "source", metavar="SOURCE", help="a file, a folder, a glob in quotes, a table or a database"
    )
    init.add_argument(
        "--key", metavar="TEMPLATE", help="the row key, as in 'trip#{id}'; default: a unique one"
    )
    init.add_argument("--format", metavar="FORMAT", help="as in a job; default: told from the content")
    init.add_argument(
        "--csv",
        action="append",
        default=[],
        type=_assignment,
        metavar="KEY=VALUE",
        help="settle an ambiguous CSV file, as in dates=day_first; may be repeated",
    )

    check = command("check", "Read the job's data and show what an export would write. Writes nothing.")
    export = command("export", "Write the job's rows to a checkpoint and to its table.", runs_beam=True)
    for own, creates in (
        (check, "accept a missing table or family"),
        (export, "create the table or its missing families"),
    ):
        own.add_argument("--create-table", action="store_true", help=creates)
        own.add_argument(
            "--as-of", metavar="TIME", help="the cells' timestamp, in ISO 8601; UTC unless it says otherwise"
        )
        own.add_argument(
            "--save", choices=["base", "delta"], help="with sparse: base exports every admitted row"
        )
        own.add_argument(
            "--accept",
            action="append",
            metavar="NAME",
            help="let this check pass for this run, as in min_rows or ctr.max_null; may be repeated",
        )
        for flag, meaning in _EXPORT_SWITCHES.items():
            own.add_argument(flag, action="store_true", help=meaning)
    export.add_argument(
        "--no-wait", action="store_true", help="on Dataflow: launch the job, which commits by itself"
    )

    status = command("status", "Show the job's runs and failures, and what waits.")
    status.add_argument("--as-of", metavar="TIME", help="the time that fills in the dates of a source")

    revert = command(
        "revert", "Undo the latest run: its changes to the table, the pointer and the tokens.", runs_beam=True
    )
    revert.add_argument("--run", metavar="ID", help="refuse unless this is the latest run")
    revert.add_argument(
        "--keep-cells", action="store_true", help="leave the table alone, as when it is out of reach"
    )
    revert.add_argument(
        "--create-table", action="store_true", help="for a snapshot: create what the table lacks"
    )

    verify = command("verify", "Compare the latest checkpoint with the table, cell by cell.", runs_beam=True)
    verify.add_argument("--sample", type=_count, metavar="N", help="check only N rows, chosen at random")
    verify.add_argument(
        "--strict",
        action="store_true",
        help="also count newer values, and a snapshot's extra rows, as differences",
    )

    repair = command("repair", "Write and remove rows until `verify --strict` passes.", runs_beam=True)
    repair.add_argument(
        "--accept", action="append", metavar="NAME", help="max_removed: remove however many rows"
    )
    repair.add_argument(
        "--create-table", action="store_true", help="create the table or its missing families"
    )

    get = command("get", "Show one row of the table, decoded.")
    get.add_argument(
        "fields", nargs="+", type=_field, metavar="FIELD=VALUE", help="the key's fields, as in trip_id=1042"
    )

    inspect = command("inspect", "Show what a checkpoint, appended-slices file or source holds.", False)
    inspect.add_argument(
        "path", metavar="PATH", help="a file, a V2 prefix, a folder with a checkpoint, or a source"
    )
    for own in (init, inspect):
        own.add_argument("--sql", metavar="SELECT", help="for a database: the statement that gives the rows")

    merge = command("merge", "Make an appended-slices file a checkpoint.", takes_job=False)
    merge.add_argument("file", metavar="FILE", help="the appended-slices file")
    merge.add_argument("--output", metavar="PATH", help="write the checkpoint here, and leave FILE as it is")

    if not argv or argv[0] == "help":
        argv = [*argv[1:2], "--help"]
    if not argv[0].startswith("-") and argv[0] not in commands.choices:
        raise JobError(f"{quote(argv[0])} is not a command.\n{suggest(argv[0], commands.choices)}")
    arguments, others = parser.parse_known_args(argv)
    chosen = commands.choices[arguments.command]
    _refuse_common_slips(arguments, others)
    if others and not arguments.runs_beam:
        chosen.error(f"unrecognized arguments: {' '.join(others)}")
    arguments.beam_args, arguments.own_flags = others, list(chosen._option_string_actions)
    return arguments


def _refuse_common_slips(arguments: argparse.Namespace, others: Sequence[str]) -> None:
    for flag in (other.partition("=")[0] for other in others):
        # Beam accepts the second spelling, and all its runners but Dataflow's would write in spite of it.
        if flag in ("--dry-run", "--dry_run"):
            raise JobError(
                f"{arguments.command} has no {flag}.\n"
                "`slicebeam check` shows what an export would write, and `slicebeam status` the latest run."
            )
        if flag in _JOB_KEYS and "job" in arguments:
            raise JobError(
                f"{flag} is not a flag.\nEdit the job file, or pass --set {_JOB_KEYS[flag]}=VALUE."
            )
    if others and not others[0].startswith("-") and arguments.command in ("init", "inspect"):
        raise JobError(
            f"{arguments.command} takes one path, and {quote(without_password(others[0]))} is a second.\n"
            "Give their folder, or put the glob in quotes, as in 'data/*.parquet'."
        )


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _field(text: str) -> tuple[str, str]:
    if "=" not in text:
        raise JobError(
            f"{quote(text)} names no field.\n"
            "Give each field of the key as FIELD=VALUE: trip_id=1042 for the key 'trip#{trip_id}'."
        )
    return _assignment(text)


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value
