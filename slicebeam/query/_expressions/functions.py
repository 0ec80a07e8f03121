"""Finds the functions whose result is not fixed by their arguments. A step must be able to run twice."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from slicebeam.errors import JobError
from slicebeam.query._expressions.syntax import Node, column_nodes, nodes, parse

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Cursor

# DuckDB says CONSISTENT_WITHIN_QUERY of the clock, and also of all that uses the time zone, which is fixed here.
_UNSTABLE = """
    SELECT function_name FROM duckdb_functions() WHERE stability <> 'CONSISTENT' GROUP BY ALL
    HAVING bool_or(stability = 'VOLATILE')
        OR NOT (bool_or(parameter_types::VARCHAR LIKE '%TIME%') OR function_name = 'make_timestamptz')
"""
_MACROS = """
    SELECT function_name, parameters, macro_definition FROM duckdb_functions() WHERE function_type = 'macro'
"""
# The catalog calls these consistent.
_ALSO_UNSTABLE = {"version", "json_serialize_plan"}


class Catalog:
    def __init__(self, cursor: "Cursor") -> None:
        self._cursor = cursor
        self._unstable = {name for (name,) in cursor.sql(_UNSTABLE).fetchall()} | _ALSO_UNSTABLE
        self._macros = cursor.sql(_MACROS).fetchall()

    def unstable_calls(self, tree: Node, expanding: Collection[str] = ()) -> Iterator[str]:
        for node in nodes(tree):
            if node.get("class") != "FUNCTION":
                continue
            name = node["function_name"].lower()
            # With one argument, `age` counts up to today.
            if (
                name in self._unstable
                or (name, len(node["arguments"])) == ("age", 1)
                or (name not in expanding and self._is_unstable_macro(name, expanding))
            ):
                yield name

    def _is_unstable_macro(self, name: str, expanding: Collection[str]) -> bool:
        for _, parameters, definition in (macro for macro in self._macros if macro[0] == name):
            try:
                body = parse(self._cursor, definition, ()).root
            except JobError:  # It has a subquery, and so looks at the database.
                return True
            # A name that is no parameter is a keyword such as current_timestamp.
            if any(column_nodes(body, parameters)) or any(self.unstable_calls(body, {*expanding, name})):
                return True
        return False
