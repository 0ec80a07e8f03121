"""Converts a flat column of single values to one of our types. `casting` does the rest."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._base.text import quote
from slicebeam._columns import arrays, byte_strings
from slicebeam._columns.types import ARROW_TYPES, NUMPY_TYPES, TYPE_NAMES, ValueType

# Maps a row to why its value does not fit, in words that follow the column's name. The converted column's value in
# such a row is undefined.
Misfits = dict[int, str]

_TYPE_NAMES: dict[pa.DataType, str] = {
    **TYPE_NAMES,
    **dict.fromkeys([pa.int8(), pa.int16(), pa.uint8(), pa.uint16()], "int32"),
    pa.uint32(): "int64",
    pa.float16(): "float",
    **dict.fromkeys([pa.string(), pa.string_view()], "string"),
    **dict.fromkeys([pa.binary(), pa.binary_view()], "bytes"),
}
_MICROSECONDS = {"day": 86_400_000_000, "s": 1_000_000, "ms": 1_000, "us": 1}
BEYOND_MICROSECONDS = "holds a time beyond int64 microseconds"


class Mismatch(ValueError):
    """The whole column cannot have the type. The message is worded to follow the column's name."""


def own_type(arrow: pa.DataType) -> str | None:
    """Returns the name of our type that holds every value of this Arrow type, or None. Lists are not accepted."""
    if isinstance(arrow, pa.BaseExtensionType):
        return own_type(arrow.storage_type)
    if pa.types.is_dictionary(arrow):
        return own_type(arrow.value_type)
    if pa.types.is_decimal(arrow):
        return "string"
    if pa.types.is_temporal(arrow) and not pa.types.is_interval(arrow):
        return "int64"
    return "bytes" if pa.types.is_fixed_size_binary(arrow) else _TYPE_NAMES.get(arrow)


def cast_values(stored: pa.Array, name: str, uint64_as_bits: bool) -> tuple[pa.Array, Misfits]:
    if stored.type == ARROW_TYPES[name] and name != "string":
        return stored, {}
    if isinstance(stored.type, pa.BaseExtensionType):
        stored = stored.storage
    if pa.types.is_null(stored.type):
        return pa.nulls(len(stored), ARROW_TYPES[name]), {}
    own = own_type(stored.type)
    if own is None:
        raise Mismatch(f"has the type {stored.type}")
    if pa.types.is_dictionary(stored.type):
        # Strings are widened first: expanded, they might overflow 32-bit offsets.
        is_text = _TYPE_NAMES.get(stored.type.value_type) in ("string", "bytes")
        words = stored.dictionary.cast(ARROW_TYPES[own]) if is_text else stored.dictionary
        return cast_values(words.take(stored.indices), name, uint64_as_bits)
    if pa.types.is_decimal(stored.type):
        return _from_decimals(stored, name)
    values, misfits = (
        _microseconds(stored) if pa.types.is_temporal(stored.type) else (stored.cast(ARROW_TYPES[own]), {})
    )
    if (own, name) == ("int64", "uint64") and uint64_as_bits:
        return values.view(pa.uint64()), misfits
    if name in ("string", "bytes") and (own in ("string", "bytes") or ValueType(own).is_integer):
        texts = values if own in ("string", "bytes") else values.cast(pa.large_string())
        return texts.view(ARROW_TYPES[name]), misfits | (_not_utf8(texts) if name == "string" else {})
    if own not in NUMPY_TYPES or name not in NUMPY_TYPES:
        raise Mismatch(f"holds {own}")
    converted, fits = _numbers(arrays.to_numpy(values), NUMPY_TYPES[name])
    return _like(values, converted), _unfit(values, fits, name) | misfits


def _numbers(values: NDArray[Any], dtype: np.dtype[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Returns the converted values, and which of them survived the conversion."""
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
        # Rounding a double is accepted, but not making it infinite.
        if values.dtype.kind == dtype.kind == "f":
            return converted, np.isinf(converted) == np.isinf(values)
        fits = (converted.astype(values.dtype) == values) & ((converted < 0) == (values < 0))
    # Beyond an integer type's range, a cast may saturate and so seem to come back.
    floats, integers = (values, converted) if values.dtype.kind == "f" else (converted, values)
    if floats.dtype.kind == "f" and integers.dtype.kind in "iu":
        fits &= floats < float(np.iinfo(integers.dtype).max + 1)
    return converted, fits


def _microseconds(times: pa.Array) -> tuple[pa.Array, Misfits]:
    counts = times.view(pa.int32() if times.type.bit_width == 32 else pa.int64()).cast(pa.int64())
    unit = {pa.date32(): "day", pa.date64(): "ms"}.get(times.type) or times.type.unit
    values = arrays.to_numpy(counts)
    if unit == "ns":
        return _like(counts, values // 1000), {}
    most = (2**63 - 1) // _MICROSECONDS[unit]
    beyond = arrays.rows_where((values > most) | (values < -most))
    return _like(counts, values * _MICROSECONDS[unit]), dict.fromkeys(beyond, BEYOND_MICROSECONDS)


def _from_decimals(decimals: pa.Array, name: str) -> tuple[pa.Array, Misfits]:
    """A fraction is rounded to `float`, as a double is. Otherwise a decimal must come back digit for digit."""
    texts = _decimal_texts(decimals)
    if name in ("string", "bytes"):
        return texts.view(ARROW_TYPES[name]), {}
    if name == "bool":
        raise Mismatch("holds decimals")
    is_float = name in ("float", "double")
    converted = (texts if is_float else decimals).cast(ARROW_TYPES[name], safe=False)
    if name == "float" and decimals.type.scale > 0:
        return converted, _unfit(texts, np.isfinite(arrays.to_numpy(converted)), name)
    fits = _gives_back(converted, decimals)
    if name == "double" and decimals.type.scale > 0 and not fits.all():
        # Printed with 18 places, the double 0.1 ends in 6. Its shortest spelling is the decimal's own.
        fits |= _gives_back(converted.cast(pa.string()), decimals)
    return converted, _unfit(texts, fits, name)


def _gives_back(numbers: pa.Array, decimals: pa.Array) -> NDArray[np.bool_]:
    """Tells for each number whether it converts back to the original decimal."""
    same = pc.equal(numbers.cast(pa.decimal256(76, decimals.type.scale), safe=False), decimals)
    return arrays.to_numpy(same) | ~arrays.validity(decimals)


def _decimal_texts(decimals: pa.Array) -> pa.Array:
    """Plain digits. Arrow itself writes 0.0000001 as 1E-7."""
    scale = decimals.type.scale
    if scale <= 6:
        return decimals.cast(pa.large_string())
    wide = decimals.cast(pa.decimal256(76, scale))
    digits = wide.view(pa.decimal256(76, 0)).cast(pa.large_string())
    padded = pc.ascii_lpad(pc.ascii_ltrim(digits, "-"), scale + 1, "0").view(pa.large_binary())
    signs = pc.if_else(pc.starts_with(digits, "-"), byte_strings.scalar(b"-"), byte_strings.scalar(b""))
    return byte_strings.join(signs, pc.binary_replace_slice(padded, -scale, -scale, ".")).view(
        pa.large_string()
    )


def _not_utf8(texts: pa.Array) -> Misfits:
    raw = texts.view(pa.large_binary())
    if np.frombuffer(byte_strings.data(raw), np.uint8).max(initial=0) < 128:
        return {}
    bad = failing_rows(raw, lambda part: part.cast(pa.large_string()))
    return {index: f"holds {quote(raw[index].as_py())}, which is not UTF-8" for index in bad}


def failing_rows(column: pa.Array, convert: Callable[[pa.Array], object]) -> list[int]:
    """Finds the rows that make an Arrow conversion fail. Arrow does not name them, so this bisects."""
    try:
        convert(column)
    except pa.ArrowInvalid:
        if (half := len(column) // 2) == 0:
            return [0]
        return failing_rows(column[:half], convert) + [
            half + one for one in failing_rows(column[half:], convert)
        ]
    return []


def _like(original: pa.Array, values: NDArray[Any]) -> pa.Array:
    """Makes a column of `values` that has the nulls of `original`."""
    return arrays.with_nulls_of(original, arrays.from_numpy(values))


def _unfit(values: pa.Array, fits: NDArray[np.bool_], name: str) -> Misfits:
    return {
        index: f"holds {values[index].as_py()}, which {name} cannot hold exactly"
        for index in arrays.rows_where(~fits)
    }
