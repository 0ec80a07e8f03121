"""Has DuckDB judge an expression against the types of its columns, before any row is read."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from slicebeam._base.text import printable, quote, suggest
from slicebeam.errors import JobError
from slicebeam.query._expressions import engine
from slicebeam.query._expressions.evaluation import Expression, guarded
from slicebeam.query._expressions.functions import Catalog
from slicebeam.query._expressions.inputs import Input, input_table
from slicebeam.query._expressions.json_uses import refuse_json_as_list
from slicebeam.query._expressions.syntax import ONE_ROW, Parsed, Reference, nodes

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Cursor

WHERE = ("where",)
# Types that would reach Arrow as DuckDB's own bytes, or without their zone.
_OPAQUE = {"bit", "uhugeint", "bignum", "variant", "geometry", "union", "interval", "time with time zone"}
_CORRECT = "Correct it, or cast a column, as in x::DATE."


def check_functions(catalog: Catalog, parsed: Parsed) -> None:
    for name in catalog.unstable_calls(parsed.root):
        raise _unstable(parsed, name)


def unknown_column(
    cursor: "Cursor", parsed: Parsed, reference: Reference, columns: Collection[str]
) -> JobError:
    name = ".".join(reference)
    if is_keyword(cursor, reference):
        return _unstable(parsed, name)
    hint = (
        'A lambda is written "lambda x: x + 1".'
        if any(node.get("syntax_type") == "SINGLE_ARROW" for node in nodes(parsed.root))
        else "An expression sees stored columns, not outputs, and text goes in 'single quotes'."
    )
    return parsed.error(f"there is no column {quote(name)}", f"{suggest(name, columns)} {hint}")


def is_keyword(cursor: "Cursor", reference: Reference) -> bool:
    """Whether the name means something without a table, as current_date does."""
    duckdb = engine.library()
    with suppress(duckdb.Error):
        cursor.sql("SELECT 1").select(duckdb.ColumnExpression(*reference))
        return True
    return False


def bind(
    cursor: "Cursor", parsed: Parsed, renamed: Mapping[Reference, Reference], known: Mapping[str, Input]
) -> Expression:
    inputs = [known[name] for name in dict.fromkeys(renamed[one][0] for one in parsed.references)]
    refuse_json_as_list(parsed, [one for one in parsed.references if known[renamed[one][0]].is_json])
    sql = parsed.sql(renamed)
    nulls = input_table({one.column: pa.nulls(1, one.type) for one in inputs}, 1)
    types = ""
    try:
        cursor.register("nulls", nulls)
        # A plan can be shown only for a table of DuckDB's own.
        cursor.execute("CREATE OR REPLACE TEMP TABLE row AS FROM nulls LIMIT 0").fetchall()
        typed = zip(inputs, cursor.table("row").types, strict=False)
        types = "".join(f" {quote(one.column)} is {printable(str(kind))}." for one, kind in typed)
        [result] = cursor.sql(f"SELECT {sql} FROM row").types
        _check_plan(cursor, parsed, sql)
        if parsed.location == WHERE:
            if result.id != "boolean":
                raise parsed.error(
                    f"this gives {result}, and a condition must be true or false", "Compare it, as in x > 0."
                )
            # Only inside a CASE do AND and OR stop at the first part that settles them.
            sql = f"CASE WHEN {sql} THEN true ELSE false END"
        elif result.id == "interval":
            sql = f"epoch_us({sql})"
        elif result.id == "hugeint":  # Arrow's decimal is a little narrower.
            sql = f"{sql}::DECIMAL(38, 0)"
        elif _OPAQUE.intersection(_type_ids(result)):
            raise parsed.error(f"this gives {result}, which no output can hold", "Cast it, as in x::VARCHAR.")
        [struct] = cursor.sql(f"SELECT {guarded(sql)} FROM row").to_arrow_table().schema.types
    except engine.library().Error as error:
        raise parsed.error(f"DuckDB cannot run this ({engine.complaint(error)})", _CORRECT + types) from None
    subject = (
        '"where"' if parsed.location == WHERE else f"the expression of output {quote(parsed.location[1])}"
    )
    arrow = pa.json_(struct[0].type) if str(result) == "JSON" else struct[0].type
    return Expression(subject, sql, tuple(inputs), arrow)


def _check_plan(cursor: "Cursor", parsed: Parsed, sql: str) -> None:
    steps = [node["type"] for node in nodes(_plan(cursor, sql, False)) if _is_step(node)]
    if steps != ["LOGICAL_PROJECTION", "LOGICAL_GET"]:
        raise parsed.error("an aggregate or an unnest cannot be used here, as it changes the rows", ONE_ROW)
    # The optimizer computes each constant part, and leaves those that fail, such as the date in at > '2024-13-01'.
    calls = [node.get("children") for node in nodes(_plan(cursor, sql, True)) if "qname" in node]
    if any(parts and all(one["type"] == "VALUE_CONSTANT" for one in parts) for parts in calls):
        cursor.sql(f"SELECT {sql} FROM nulls").to_arrow_table()


def _plan(cursor: "Cursor", sql: str, is_optimized: bool) -> Any:
    statement = f"SELECT json_serialize_plan(?, optimize := {is_optimized})"
    return json.loads(cursor.execute(statement, [f"SELECT {sql} FROM row"]).fetchall()[0][0])


def _is_step(node: Mapping[str, Any]) -> bool:
    return isinstance(node.get("type"), str) and node["type"].startswith("LOGICAL_")


def _type_ids(kind: Any) -> Iterator[str]:
    yield kind.id
    for _, part in kind.children if kind.id in ("list", "array", "struct", "tuple", "map") else ():
        if not isinstance(part, int):  # An array's size.
            yield from _type_ids(part)


def _unstable(parsed: Parsed, name: str) -> JobError:
    return parsed.error(
        f"{name} may give another result each time, and a task that is tried again must give the same rows",
        "Write the value in its place, which --set can change for each run. To sample, use hash(id) % 100 < 5.",
    )
