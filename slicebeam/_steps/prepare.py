"""The last step before the first write: it readies the table, and makes the run pending.

From then on the run is finished from its own files, and never discarded.
"""

from google.protobuf.any_pb2 import Any as Token

from slicebeam._base.file_tokens import TOKEN_TYPE, count_opened
from slicebeam._output.manifest import Manifest, blank_manifest, write_manifest
from slicebeam._output.state import Pending, TokenFile
from slicebeam._output.tokens import write_tokens
from slicebeam._steps import rejects, timing
from slicebeam._steps.checks.feast_sample import feast_warnings
from slicebeam._steps.descriptors import Merged, Report, Sending
from slicebeam._steps.plan import Plan
from slicebeam._steps.survey import split_keys, time_warnings
from slicebeam.bigtable._client.opening import open_table, prepare_table
from slicebeam.bigtable._table.interface import Family
from slicebeam.checkpoint._chunks import list_pieces


def prepare(plan: Plan, merged: Merged) -> Sending:
    families = _ready_table(plan, merged)
    if merged.rerun_of is None:
        rejects.publish(merged.staged.report.rejects, plan.folder.rejected)
        write_manifest(plan.folder.pending_manifest, _pending_manifest(plan, merged, families))
        _make_pending(plan, merged)
    return Sending(merged.changes, merged.rerun_of)


def draft_manifest(plan: Plan, report: Report, status: str) -> Manifest:
    """All that the plan and this report tell."""
    types, record = plan.types, plan.history.record
    return blank_manifest(plan.folder, status, types.values(), plan.encoder.layouts) | {
        "timestamp_ms": record.timestamp_ms,
        "backfill": record.backfill,
        "table": plan.table.url,
        "publish": record.published_as and record.published_as.name,
        "tensors": {},
        "rows": [entry.layout.describe(types) for entry in plan.entries],
        "files_read": sum(map(count_opened, report.consumed)),
        "files_changed": list(report.files_changed),
        "files_waiting": report.files_waiting,
        "rows_read": report.rows_read,
        "rows_filtered": report.rows_filtered,
        "rows_rejected": sum(one.rows for one in report.rejects),
        "records_rejected": sum(one.records for one in report.rejects),
        "accepted": sorted(plan.accepted),
        "duration_s": timing.durations(),
        "warnings": list(report.warnings.values()),
        **report.fields,
    }


def _ready_table(plan: Plan, merged: Merged) -> dict[str, Family]:
    """Creates what is missing, if the run may. Returns the families that were there already."""
    if plan.table.url is None or not (plan.entries or merged.changes.rows):
        return {}
    with open_table(plan.table.url, plan.table.settings) as table:
        splits = split_keys(merged.staged.surveys)
        return prepare_table(table, plan.families, plan.table.may_create, splits)


def _pending_manifest(plan: Plan, merged: Merged, families: dict[str, Family]) -> Manifest:
    staged, encoder = merged.staged, plan.encoder
    warnings = [
        *time_warnings(encoder.layouts, staged.surveys, encoder.timestamp_ms, families),
        *feast_warnings(plan, merged.changes),
    ]
    types = {
        list_pieces.tensor_name(piece, encoder.types): kind.name
        for piece, kind in list_pieces.piece_types(encoder.types).items()
    }
    tensors = {
        name: {
            # Any other tensor is an output's validity mask.
            "type": types.get(name, "bool"),
            "dtype": info.dtype,
            "shape": list(info.shape),
        }
        for name, info in merged.tensors.items()
    }
    return draft_manifest(plan, staged.report.with_warnings(warnings), "pending") | {
        "tensors": tensors,
        # With no table, a row is written once it is in the checkpoint.
        "rows_written": 0 if plan.table.url else staged.rows,
    }


def _make_pending(plan: Plan, merged: Merged) -> None:
    assert plan.lease is not None
    record = plan.history.record.replace(
        rows=merged.staged.rows, deletes=merged.changes.deletes, fingerprint=merged.fingerprint
    )
    pending = Pending(run=record, tokens=_save_tokens(plan, merged.staged.report))
    # A late second attempt at this step may find the run committed.
    plan.lease.update(lambda state: state if state.has(record.run_id) else state.replace(pending=pending))


def _save_tokens(plan: Plan, report: Report) -> TokenFile:
    history = plan.history
    tokens = [
        Token(type_url=TOKEN_TYPE, value=files)
        if query.own_token is None
        else Token.FromString(query.own_token)
        for query, files in zip(plan.queries, report.consumed, strict=True)
    ]
    is_another_jobs = history.one_off and not history.hashes_files
    fresh = history.reads_all and not history.one_off
    return write_tokens(
        plan.folder, history.signature, [] if is_another_jobs else tokens, fresh, history.one_off
    )
