"""A list of objects is JSON in one format and a list in another, and the same SQL must not mean two things."""

from collections.abc import Collection

from slicebeam._base.text import printable
from slicebeam.query._expressions.syntax import Node, Parsed, Reference, column_nodes, nodes

# DuckDB lets these take JSON: they see its text, or count its items from 0.
_LIST_FUNCTIONS = {"len", "length", "array_slice", "list_slice"}
_INDEXING_FUNCTIONS = {"array_extract", "list_extract", "list_element"}


def refuse_json_as_list(parsed: Parsed, json_columns: Collection[Reference]) -> None:
    columns = [node for node in column_nodes(parsed.root) if tuple(node["column_names"]) in json_columns]
    for node in nodes(parsed.root):
        operands = node.get("children") or [one["expression"] for one in node.get("arguments", ())]
        if operands and operands[0] in columns and _is_for_lists(node, operands[1:]):
            name = printable(".".join(operands[0]["column_names"]))
            raise parsed.error(
                f"{name} is JSON here, so len would count its characters, and [1] would be its second item",
                f"Make it a list first, as in len({name}::JSON[]) or ({name}::JSON[])[1].",
            )


def _is_for_lists(node: Node, others: list[Node]) -> bool:
    name = (node.get("function_name") or node["type"]).lower()
    if name in _INDEXING_FUNCTIONS:  # With a key, it looks into an object.
        return any(one.get("kind") == "INTEGER" for one in nodes(others))
    return name in _LIST_FUNCTIONS
