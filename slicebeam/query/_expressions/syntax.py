"""An expression as the tree that DuckDB's parser makes of it."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from slicebeam._base.text import printable
from slicebeam.errors import JobError
from slicebeam.query._expressions.engine import complaint

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Cursor

Node = dict[str, Any]
# The keys that lead to an expression, within its query.
Location = tuple[str, ...]
# The parts of a name such as `address.city`.
Reference = tuple[str, ...]

ONE_ROW = "An expression sees one row, and gives one value. Join and aggregate where the data is made."
_SELECT = "SELECT "
_REFUSED = {
    "SUBQUERY": ("a subquery", ONE_ROW),
    "WINDOW": ("a window function", ONE_ROW),
    "STAR": ("* or COLUMNS", "Name each column."),
    "POSITIONAL_REFERENCE": ("a column's position", "Name the column."),
    "PARAMETER": ("a parameter", "Write the value in its place. --set can change it for one run."),
}


class ExpressionError(JobError):
    """A mistake in one expression. A job file adds the line of its key."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(location, message)
        self.location, self.message = location, message

    def __str__(self) -> str:
        return f"{printable('.'.join(self.location))}: {self.message}"


@dataclass(frozen=True)
class Parsed:
    location: Location
    text: str
    # Of `SELECT text`.
    tree: Node

    @property
    def root(self) -> Node:
        return _selected(self.tree)[0]

    @cached_property
    def references(self) -> list[Reference]:
        return list(dict.fromkeys(tuple(node["column_names"]) for node in column_nodes(self.root)))

    def sql(self, renamed: Mapping[Reference, Reference]) -> str:
        """The text with each dotted name respelled, and ready to stand inside another statement."""
        dotted = {
            one["query_location"]: one for one in column_nodes(self.root) if len(one["column_names"]) > 1
        }
        text = (_SELECT + self.text).encode()
        for start, node in sorted(dotted.items(), reverse=True):
            parts = ('"{}"'.format(part.replace('"', '""')) for part in renamed[tuple(node["column_names"])])
            text = text[:start] + ".".join(parts).encode() + text[start + node["query_location_length"] :]
        return f"({text.decode().removeprefix(_SELECT)}\n)"  # It may end in a comment.

    def error(self, cause: str, remedy: str) -> ExpressionError:
        return ExpressionError(self.location, f"{cause}.\n{remedy}")


def parse(cursor: "Cursor", text: str, location: Location) -> Parsed:
    parsed = Parsed(location, text, tree := _tree(cursor, text))
    if tree.get("error_type") == "parser":
        raise parsed.error(
            f"this is not valid SQL ({complaint(tree['error_message'])})",
            "Write one DuckDB expression, with text in 'single quotes' and odd names in \"double quotes\".",
        )
    if tree["error"] or len(_selected(tree)) != 1 or _frame(tree) != _frame(_tree(cursor, "1")):
        raise parsed.error(
            "this is more than one expression",
            "Write only what would follow WHERE or SELECT: no list, clause or second statement.",
        )
    if parsed.root["alias"]:
        raise parsed.error(
            "this gives its result a name", "Remove the name, or add the operator that is missing before it."
        )
    for node in nodes(parsed.root):
        if refused := _REFUSED.get(node.get("class", "")):
            raise parsed.error(f"{refused[0]} cannot be used here", refused[1])
        if node.get("class") == "FUNCTION" and node["schema"]:
            name = node["function_name"]
            raise parsed.error(f"{name} is called after a dot", f"Write {name}(x) in place of x.{name}().")
    return parsed


def nodes(tree: Any) -> Iterator[Node]:
    """Every object in a parsed or a planned tree."""
    return (node for node, _ in _scoped(tree, ()))


def column_nodes(tree: Node, parameters: Collection[str] = ()) -> Iterator[Node]:
    """The names in a parsed tree that are neither these parameters nor a lambda's."""
    for node, bound in _scoped(tree, parameters):
        if node.get("class") == "COLUMN_REF" and node["column_names"][0].lower() not in bound:
            yield node


def _scoped(tree: Any, parameters: Collection[str]) -> Iterator[tuple[Node, set[str]]]:
    """Each object in written order, with the parameters that it can see."""
    stack = [(tree, {name.lower() for name in parameters})]
    while stack:
        node, bound = stack.pop()
        if isinstance(node, dict):
            yield node, bound
            # An arrow is parsed as a lambda too, but it looks into JSON.
            if node.get("syntax_type") == "LAMBDA_KEYWORD":
                bound = bound | {one["column_names"][0].lower() for one in column_nodes(node["lhs"])}
            node = list(node.values())
        if isinstance(node, list):
            stack += [(child, bound) for child in reversed(node)]


def _tree(cursor: "Cursor", text: str) -> Node:
    return json.loads(cursor.execute("SELECT json_serialize_sql(?)", [f"{_SELECT}{text}"]).fetchall()[0][0])


def _selected(tree: Node) -> list[Node]:
    return tree["statements"][0]["node"].get("select_list", [])


def _frame(tree: Node) -> list[Node]:
    """The statements without what they select."""
    return [statement["node"] | {"select_list": None} for statement in tree["statements"]]
