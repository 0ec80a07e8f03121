"""Row-key templates such as `trip#{id:020d}`, rendered a column at a time."""

import binascii
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._base.text import quote, suggest
from slicebeam._columns import arrays, byte_strings
from slicebeam._columns.crc import crc32c_of_rows
from slicebeam._columns.types import ValueType
from slicebeam.bigtable._layout import cell_encoding
from slicebeam.bigtable._table import limits
from slicebeam.errors import JobError

# An escaped brace, a field, a stray brace, or plain text.
_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]|[^{}]+")
_FORMAT = re.compile(r"|be|(0[1-9][0-9]{0,8})?[dx]")
# The text of 0000 to 9999, each as one word.
_FOUR_DIGITS = (np.indices([10] * 4, np.uint8).reshape(4, -1).T.copy() + ord("0")).view(np.uint32).ravel()


@dataclass(frozen=True)
class _Field:
    name: str
    format: str

    @property
    def digits(self) -> int:
        """The width that the number is padded to, including any minus sign."""
        return int(self.format[:-1]) if self.format.startswith("0") else 1


@dataclass(frozen=True)
class KeyTemplate:
    """Text with fields in braces. A field reads as Python's `format` gives it; `be` is raw big-endian."""

    text: str
    # Spreads keys over this many prefixes.
    salt: int | None = None
    _parts: tuple[bytes | _Field, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_parts", tuple(self._parse()))
        if self.salt is not None and not 0 < self.salt < 2**31:
            raise self._error(f"has the salt {self.salt}", "Use a number of prefixes, such as 16.")
        if not self.fields:
            raise self._error(
                "has no field, so every row would get the same key", 'Name an output in braces: "user#{id}".'
            )

    @property
    def fields(self) -> tuple[str, ...]:
        """The outputs that the key uses, each once, in order."""
        return tuple(dict.fromkeys(part.name for part in self._parts if isinstance(part, _Field)))

    def check(self, types: Mapping[str, ValueType]) -> None:
        """Raises JobError unless outputs of these types can fill the template."""
        for part in self._parts:
            if isinstance(part, bytes):
                continue
            kind, name = types.get(part.name), quote(part.name)
            if kind is None:
                raise self._error(f"uses {name}, which is not an output", suggest(part.name, types))
            if not kind.is_scalar or kind.name in ("float", "double", "json"):
                raise self._error(
                    f"uses {name}, which is {kind}",
                    "Build the key from single integers, strings, bytes or bools.",
                )
            if part.format and not kind.is_integer:
                raise self._error(
                    f"gives {name} the format {quote(part.format)}, but it is {kind}",
                    "Only integers take a format: remove it.",
                )

    def render(self, columns: Mapping[str, pa.Array]) -> pa.Array:
        """Each row's key, as a binary column: null where a field is null."""
        keys = byte_strings.join(
            *(part if isinstance(part, bytes) else _render(columns[part.name], part) for part in self._parts)
        )
        return self.salted(keys)

    def salted(self, keys: pa.Array) -> pa.Array:
        if self.salt is None:
            return keys
        buckets = arrays.from_numpy((crc32c_of_rows(keys) % self.salt).astype(np.int64))
        return byte_strings.join(_padded_number(buckets, False, len(str(self.salt - 1))), b"#", keys)

    @property
    def is_scattered(self) -> bool:
        return (self.salt or 1) > 1

    @property
    def salt_bytes(self) -> int:
        return 0 if self.salt is None else len(str(self.salt - 1)) + 1

    def _parse(self) -> Iterator[bytes | _Field]:
        for token in _TOKEN.finditer(self.text):
            if token[1] is not None:
                yield self._parse_field(token[1])
            elif token[0] in ("{", "}"):
                raise self._error(
                    f'has an unmatched "{token[0]}"',
                    f'Pair it, or write "{token[0] * 2}" for the brace itself.',
                )
            else:
                try:
                    yield (token[0][0] if token[0] in ("{{", "}}") else token[0]).encode()
                except UnicodeEncodeError:
                    raise self._error("is not valid Unicode", "Write it in UTF-8.") from None

    def _parse_field(self, content: str) -> _Field:
        part = _Field(*content.rsplit(":", 1)) if ":" in content else _Field(content, "")
        if not part.name:
            raise self._error("has a field with no name", "Name an output between the braces.")
        if not _FORMAT.fullmatch(part.format):
            raise self._error(
                f"has the unknown format {quote(part.format)}",
                "Use d or x, with zero padding as in 020d or 016x, or be for raw big-endian bytes.",
            )
        if part.digits > limits.KEY_BYTES:
            raise self._error(
                f"pads {quote(part.name)} past the {limits.KEY_BYTES:,} bytes that a key may have",
                "20 digits hold any integer.",
            )
        return part

    def _error(self, cause: str, remedy: str) -> JobError:
        return JobError(f"the key template {quote(self.text)} {cause}.\n{remedy}")


def _render(column: pa.Array, part: _Field) -> pa.Array:
    kind = ValueType.of(column)
    if kind.is_text or part.format == "be":
        return cell_encoding.encode(column, "binary")
    if kind.name == "bool":
        return pc.if_else(column, byte_strings.scalar(b"True"), byte_strings.scalar(b"False"))
    if part.format in ("", "d"):
        return cell_encoding.encode(column, "text")
    texts = _padded_number(column, part.format.endswith("x"), part.digits)
    return arrays.with_validity(texts, arrays.validity(column)) if column.null_count else texts


def _padded_number(column: pa.Array, hexadecimal: bool, digits: int) -> pa.Array:
    values = arrays.to_numpy(column)
    negative = values < 0
    if not hexadecimal and not negative.any() and int(values.max(initial=0)) < 10**digits:
        return _decimal_digits(values.astype(np.uint64), digits)
    # Negating as unsigned is right for -2**63 too.
    magnitudes = values.astype(np.uint64)
    np.negative(magnitudes, out=magnitudes, where=negative)
    if hexadecimal:
        nibbles = np.frombuffer(binascii.hexlify(magnitudes.astype(">u8").data), np.uint8).reshape(-1, 16)
        texts = pc.ascii_ltrim(byte_strings.from_rows(nibbles).view(pa.large_string()), "0")
    else:
        texts = arrays.from_numpy(magnitudes).cast(pa.large_string())
    padded = pc.ascii_lpad(texts, digits, "0").view(pa.large_binary())
    if not negative.any():
        return padded
    signed = byte_strings.join(b"-", pc.ascii_lpad(texts, digits - 1, "0").view(pa.large_binary()))
    return pc.if_else(arrays.from_numpy(negative), signed, padded)


def _decimal_digits(values: NDArray[np.uint64], digits: int) -> pa.Array:
    """Formats each value with exactly `digits` digits, looking up four at a time from the right."""
    words = np.full((len(values), -(-digits // 4)), _FOUR_DIGITS[0])
    for word in words.T[::-1]:
        if not values.any():
            break
        higher = values // 10_000
        word[:] = _FOUR_DIGITS.take((values - higher * 10_000).view(np.int64))
        values = higher
    return byte_strings.from_rows(words.view(np.uint8)[:, -digits:])
