"""Every format with rows and columns, by its name in a job. `results` has vectors instead, and is not listed."""

import importlib
from dataclasses import dataclass

from slicebeam.query._interface.file_format import ColumnTypes, Format, OpenRequest


@dataclass(frozen=True)
class FormatTraits:
    """What must be known about a format before its module is imported."""

    # The module that has its `open_format`. Only a job that uses the format imports it.
    module: str
    # Its files hold named tensors. They state no row count, and the first file gives the types.
    holds_tensors: bool = False
    # It has no schema, so it reads records until it has seen every declared column.
    searches_for_columns: bool = False
    # Partition folders become columns even without `outputs`, because other readers of the format do that.
    includes_partitions: bool = False
    # Its values are text, so SQL sees a column in the type that an output declares for it.
    stores_text: bool = False


TRAITS = {
    "parquet": FormatTraits("parquet.reader", includes_partitions=True),
    "csv": FormatTraits("csv.reader", stores_text=True),
    "tfexample": FormatTraits("records.tfexample", searches_for_columns=True),
    "checkpoint": FormatTraits("tensors.checkpoint", holds_tensors=True),
    "fcv1": FormatTraits("tensors.fcv1", holds_tensors=True),
    "paddle": FormatTraits("paddle.reader"),
    "jsonl": FormatTraits("jsonl.reader", searches_for_columns=True, stores_text=True),
    "avro": FormatTraits("batches.avro", includes_partitions=True),
    "arrow": FormatTraits("batches.arrow", includes_partitions=True),
    "npy": FormatTraits("tensors.npy", holds_tensors=True),
    "safetensors": FormatTraits("tensors.safetensors_file", holds_tensors=True),
    # No job names these. A table's connector does.
    "delta": FormatTraits("lake.reader", includes_partitions=True),
    "iceberg": FormatTraits("lake.reader"),
}


def open_reader(format: str, request: OpenRequest) -> tuple[Format, ColumnTypes]:
    return importlib.import_module(f"{__package__}.{TRAITS[format].module}").open_format(request)
