"""The service's rules that the emulator skips, from Google's quotas page and protos."""

import re
from urllib.parse import parse_qs

_FAMILY = re.compile(r"[-_.a-zA-Z0-9]{1,64}")
_TABLE_ID = re.compile(r"[_a-zA-Z0-9][-_.a-zA-Z0-9]{0,49}")


def broken_by_call(method, request, metadata):
    """Why the service would refuse the whole call, or None."""
    routing = parse_qs(metadata.get("x-goog-request-params", ""))
    for field in ("table_name", "name", "parent", "app_profile_id"):
        if (value := getattr(request, field, "")) and routing.get(field) != [value]:
            return f"the routing header lacks {field}={value}"
    if method == "MutateRows":
        if not request.entries or not all(entry.mutations for entry in request.entries):
            return "no mutations provided"
        if sum(len(entry.mutations) for entry in request.entries) > 100_000:
            return "more than 100000 mutations"
    if method == "CreateTable":
        if not _TABLE_ID.fullmatch(request.table_id):
            return "invalid table id"
        if not all(0 < len(split.key) <= 4 << 10 for split in request.initial_splits):
            return "invalid split key"
        return _broken_by_families(request.table.column_families)
    if method == "ModifyColumnFamilies":
        return _broken_by_families(change.id for change in request.modifications)
    return None


def broken_by_entry(entry):
    """Why the service would refuse this entry of a MutateRows request, or None."""
    if not 0 < len(entry.row_key) <= 4 << 10:
        return "row keys must have 1 to 4096 bytes"
    for mutation in entry.mutations:
        cell, deletion = mutation.set_cell, mutation.delete_from_column
        if max(len(cell.column_qualifier), len(deletion.column_qualifier)) > 16 << 10:
            return "the qualifier is too long"
        if len(cell.value) > 100 << 20:
            return "the value is too large"
        time = cell.timestamp_micros
        if time != -1 and (time < 0 or time % 1000):
            return "timestamp granularity mismatch"
    return None


def _broken_by_families(names):
    return next((f"invalid family name {name!r}" for name in names if not _FAMILY.fullmatch(name)), None)
