"""The keys that a job file and the transforms' arguments share."""

from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from slicebeam._base.csv_options import Count, NonEmptyText

Amount = Annotated[float, Field(gt=0, lt=2**31)]
FormatName = Literal[
    "results",
    "parquet",
    "csv",
    "tfexample",
    "checkpoint",
    "fcv1",
    "paddle",
    "jsonl",
    "avro",
    "arrow",
    "npy",
    "safetensors",
]
FORMATS: tuple[str, ...] = get_args(FormatName)
TypeName = Literal["int32", "int64", "uint64", "bool", "float", "double", "string", "bytes", "json"]


class Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            key: value for key, value in given.items() if value is not None or key not in cls.model_fields
        }


class OutputKeys(Keys):
    column: NonEmptyText | None = None
    """The source's column or vector. Default: the output's name."""
    expr: NonEmptyText | None = None
    """Instead of `column`: DuckDB SQL over one row's stored columns."""
    type: TypeName | None = None
    """Default: the stored type."""
    width: Count | None = None
    """This many values a row. Default: the stored width."""
    list: bool = False
    """Any number of values a row."""
    required: bool = False
    """A null in this output rejects the row."""
    optional: bool = False
    """The output is null in a file that lacks its column."""

    @field_validator("expr")
    @classmethod
    def _not_also_a_column(cls, expr: str | None, info: ValidationInfo) -> str | None:
        if info.data.get("column"):
            raise PydanticCustomError("expr", 'An output cannot have both "column" and "expr": remove one')
        return expr

    @field_validator("width", "list")
    @classmethod
    def _one_shape(cls, given: int | None, info: ValidationInfo) -> int | None:
        if given and info.data.get("type") == "json":
            raise PydanticCustomError(
                "shape", "A json output holds a whole list as one value: remove this key"
            )
        if given and info.data.get("width"):
            raise PydanticCustomError("shape", 'An output cannot have both "width" and "list": remove one')
        return given

    @field_validator("optional")
    @classmethod
    def _not_also_required(cls, optional: bool, info: ValidationInfo) -> bool:
        if optional and info.data.get("required"):
            raise PydanticCustomError(
                "optional", 'An output cannot be both "optional" and "required": remove one'
            )
        return optional


def _long_form(output: Any) -> Any:
    return {"type": output} if output is None or isinstance(output, str) else output


Outputs = Annotated[
    dict[NonEmptyText, Annotated[OutputKeys, BeforeValidator(_long_form)]], Field(min_length=1)
]
