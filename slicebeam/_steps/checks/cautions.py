"""The warnings of a job with no checks. They are few, since one that comes every night is soon ignored."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from slicebeam._base.text import listed, plural
from slicebeam._steps.checks.profile import Profile, QueryProfile
from slicebeam._steps.checks.rules import schema_changes
from slicebeam._steps.plan import Plan

# In an increment with fewer rows, an output may well be all null by chance.
_TELLING_ROWS = 100
_SHOWN_CHANGES = 12


def cautions(plan: Plan, queries: Sequence[QueryProfile], is_comparable: bool) -> Iterator[str]:
    now = {name: output for query in queries for name, output in query.outputs.items()}
    before = (plan.checks.baseline and plan.checks.baseline.profile) or {}
    for query in queries:
        yield from _of_rows(plan, query, is_comparable)
    if not plan.history.record.backfill:
        yield from _of_emptied_outputs(now, before, plan.checks.is_whole and is_comparable)
    # With no rows, the input may not have told the types.
    if any(query.rows for query in queries):
        yield from _of_schema(plan, now, before)


def _of_rows(plan: Plan, query: QueryProfile, is_comparable: bool) -> Iterator[str]:
    deletes = [entry.layout.deletes for entry in plan.entries if entry.query == query.number]
    if query.is_idle or (deletes and all(deletes)):  # Few rows to delete are no bad sign.
        return
    # An increment's size follows what has arrived, so only the first empty run of a series gets a warning.
    # An operator that keeps a state may rightly give no rows, so its query gets none.
    is_operated = any(
        operator.query == query.number and operator.state_description for operator in plan.operators
    )
    if not plan.checks.is_whole and (query.rows or not query.rows_before or is_operated):
        return
    subject = f"In {query.label}, this run" if query.label else "This run"
    if not query.rows:
        yield f'{subject} has no rows. To stop such a run, set "min_rows" under "checks".'
    elif is_comparable and query.rows_before and 2 * query.rows <= query.rows_before:
        yield (
            f"{subject} has {plural(query.rows, 'row')}, and the last had {query.rows_before:,}. "
            'To stop such a run, set "max_row_change" under "checks".'
        )


def _of_emptied_outputs(now: Profile, before: Profile, both_whole: bool) -> Iterator[str]:
    def is_emptied(name: str) -> bool:
        earlier = before[name].missing_share
        if now[name].missing_share != 1 or earlier is None:
            return False
        if both_whole:
            return earlier < 1
        return earlier < Fraction(1, 2) and now[name].rows >= _TELLING_ROWS

    if names := [name for name in now if name in before and is_emptied(name)]:
        yield (
            f"Every value of {listed(names)} is null or NaN, unlike in the last run. "
            'To stop such a run, set "max_null" or "finite" under "checks".'
        )


def _of_schema(plan: Plan, now: Profile, before: Profile) -> Iterator[str]:
    # The launcher has warned of these already, for their cells. In a snapshot it has not, as those are all rewritten.
    retyped = () if plan.snapshot else plan.history.record.retyped
    said = {cell.output for entry in plan.entries for cell in entry.layout.cells if str(cell) in retyped}
    if changes := [change for name, change in schema_changes(now, before).items() if name not in said]:
        more = f", and {len(changes) - _SHOWN_CHANGES:,} more" if len(changes) > _SHOWN_CHANGES else ""
        yield (
            f"The outputs differ from the last run's: {', '.join(changes[:_SHOWN_CHANGES])}{more}. "
            'To stop such a run, set "schema: additive" under "checks".'
        )
