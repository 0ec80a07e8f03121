"""Tells a source's format from its content."""

import codecs
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from slicebeam._storage import filesystem
from slicebeam.checkpoint._formats.opening import is_checkpoint_file
from slicebeam.errors import DataError, JobError
from slicebeam.query._formats.paddle import save_files
from slicebeam.query._formats.records import lookalikes, tfrecord
from slicebeam.query._formats.records.items import bare_message
from slicebeam.query._formats.records.lookalikes import BOTH, EXAMPLE, RESULTS
from slicebeam.query._interface.source import Declared, InputFile, Span

_HEAD_BYTES = 4096
_PROBED_FILES = 8
_NOUNS = {
    None: "a TFRecord file",
    RESULTS: "a query result",
    "parquet": "a Parquet file",
    "csv": "a text file",
    "checkpoint": "a checkpoint",
    "fcv1": "an FCv1 report",
    "jsonl": "a JSON Lines file",
    "avro": "an Avro file",
    "arrow": "an Arrow file",
    "npy": "a NumPy array",
    "safetensors": "a safetensors file",
}
# Each goes on beyond the magic, to bytes that no text has there. The rest of the head may well look like text.
_SIGNATURES = {
    "avro": rb"(?s)Obj\x01.*(\x16avro\.schema|\x14avro\.codec)",
    "arrow": rb"(?s)ARROW1\0\0|\xff{4}...\0",
    "npy": rb"\x93NUMPY[\x01-\x03]\0",
    "safetensors": rb'(?s).{4}\0{4}\{\s*["}]',
}
_JSON_OBJECT = re.compile(r'\s*\{\s*["}]')
# How much is searched for proof of what the records are.
_SEARCHED_RECORDS, _SEARCHED_BYTES = 1_000, 8 << 20
# UTF-32 first, since its little-endian mark starts with UTF-16's.
_WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
# Not white space, nor what some programs separate fields with or end a file with.
_CONTROL = re.compile("[\0\2-\x08\x0e-\x19]")

_CONVERT = "Convert it to Parquet or CSV."
_SAVE_AS_CSV = "Save the sheet as CSV."
_UNPACK = "Unpack it first."
_FOREIGN_TEXT = {
    r"\s*\[(\s*[{\[]|\s*\n)": (
        "a JSON array",
        "Write it as JSON Lines, one object a line, as `jq -c '.[]'` does.",
    ),
    r"\s*<(\?xml|!(?i:doctype)|(?i:html|table)\b)": ("XML or HTML", _CONVERT),
    r"%PDF-": ("a PDF document", _CONVERT),
    r"version https://git-lfs": ("a Git LFS pointer", "Fetch the file itself with `git lfs pull`."),
}
_FOREIGN_BINARY = {
    rb"ORC": ("an ORC file", _CONVERT),
    rb"FEA1": ("a Feather 1 file", "Write it as Feather 2, which is Arrow's IPC file."),
    rb"SQLite format 3": ("a SQLite database", _CONVERT),
    rb"\x89HDF": ("an HDF5 file", _CONVERT),
    rb"\x80[\x02-\x05]": ("a Python pickle", _CONVERT),
    rb"%PDF-": ("a PDF document", _CONVERT),
    rb"PARE": ("an encrypted Parquet file", "Write it without encryption."),
    rb"\xd0\xcf\x11\xe0": ("an Excel 97 or other Office file", _SAVE_AS_CSV),
    rb"\x28\xb5\x2f\xfd|BZh|\xfd7zXZ|\x04\x22\x4d\x18|\x78[\x01\x5e\x9c\xda]|\x1f\x8b": (
        "compressed in another way than once with gzip",
        _UNPACK,
    ),
    rb"(?s).{257}ustar|7z\xbc\xaf|Rar!|PK\x03\x04": ("an archive", _UNPACK),
    rb"PAR1": ("a compressed Parquet file", _UNPACK),
    rb"\x00\x00[\x80-\xff]*[\x01-\x7f]\n": ("a compressed checkpoint", _UNPACK),
}


def detect_format(files: Sequence[InputFile], declared: Sequence[Declared] | None = None) -> str:
    """The format of the first file that holds anything. `declared` settles records that read both ways."""
    for index, file in enumerate(files):
        with tfrecord.open_records(file.path) as content:
            head = content.head(_HEAD_BYTES)
            if save_files.is_shard(file.path, head):
                return "paddle"
            if not head:
                continue
            unframed = None if content.is_framed else _unframed_format(file.path, content, head)
        _refuse_mixture(file, unframed, files[index + 1 :])
        if unframed:
            return unframed
        types = {one.column.encode(errors="replace"): one.type for one in declared or () if one.type}
        return _record_format(files[index:], types)
    return RESULTS


def _refuse_mixture(first: InputFile, format: str | None, others: Sequence[InputFile]) -> None:
    """Refuses files of different formats, by probing one file of each suffix.

    Without this, a stray README could make the data be read as CSV, and be reported as damaged.
    """
    by_suffix = {os.path.splitext(file.name)[1]: file for file in others if file.size}
    for other in list(by_suffix.values())[:_PROBED_FILES]:
        found = format
        # Damage is reported by the reader, in input order.
        with suppress(DataError), tfrecord.open_records(other.path) as content:
            if head := content.head(_HEAD_BYTES):
                found = None if content.is_framed else _unframed_format(other.path, content, head)
        # Among CSV files, one that starts like JSON is left to their reader, as its header may start so.
        if (found or RESULTS) != (format or RESULTS) and (format, found) != ("csv", "jsonl"):
            raise DataError(
                f"{other.path}: this seems to be {_NOUNS[found]}, but {first.path} {_NOUNS[format]}.\n"
                'A source has one format: choose its files with a glob, such as "data/*.parquet".'
            )


def _unframed_format(path: str, content: tfrecord.RecordFile, head: bytes) -> str:
    for format, signature in _SIGNATURES.items():
        if re.match(signature, head):
            if content.is_compressed:
                raise _foreign(path, f"{_NOUNS[format]} within gzip", _UNPACK)
            return format
    text = _as_text(head)
    if head.startswith(b"FCv1") and (text is None or b"\x08" in head):
        return "fcv1"
    if head[0] in b"\x0a\x12\x18\x1a":  # The fields of a result.
        whole = content.whole()
        with suppress(DataError):
            if lookalikes.readings(bare_message(path, whole), {}) != {EXAMPLE}:
                return RESULTS
            text = None
    if text is not None:
        return _text_format(path, text)
    if not content.is_compressed:
        if head.startswith(b"PAR1"):
            return "parquet"
        if head.startswith(b"Obj\x01"):  # Other metadata fills its head.
            return "avro"
        if head.startswith((b"PK\3\4", b"PK\5\6")):
            return _zip_format(path)
        if is_checkpoint_file(path):
            return "checkpoint"
    for pattern, (seems, remedy) in _FOREIGN_BINARY.items():
        if re.match(pattern, head):
            raise _foreign(path, seems, remedy)
    raise DataError(
        f"{path}: neither a TFRecord file (record 0, offset 0: no valid header) nor one ExampleQueryResult.\n"
        "It seems to be binary data, and is in no other format that Slicebeam reads either. "
        "If it is damaged, write it again. If it is something else, keep it out of the source with a glob."
    )


def _as_text(head: bytes) -> str | None:
    """Decodes the head of a text file, or returns None for binary data. Only ASCII is sure to be decoded right."""
    if b"\0" in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        for encoding in _WIDE_ENCODINGS:
            text = head.decode(encoding, "replace")
            # Nearly any bytes decode as UTF-16, but not to this much ASCII.
            is_likely = text.startswith("\ufeff") or 4 * len(text.encode("ascii", "ignore")) > len(text)
            if is_likely and "\ufffd" not in text[:-1] and not _CONTROL.search(text):
                return text.removeprefix("\ufeff")
    text = head.removeprefix(codecs.BOM_UTF8).decode("latin-1")
    # A stray control character in a cell does not make a file binary.
    is_binary = _CONTROL.search(text[:12]) or len(_CONTROL.findall(text)) > 1 + len(text) // 200
    return None if is_binary else text


def _text_format(path: str, text: str) -> str:
    for pattern, (seems, remedy) in _FOREIGN_TEXT.items():
        if re.match(pattern, text):
            raise _foreign(path, seems, f"{remedy} If it is CSV after all, give the query `format: csv`.")
    return "jsonl" if _JSON_OBJECT.match(text) else "csv"


def _zip_format(path: str) -> str:
    try:
        with filesystem.open_read(path) as stream, zipfile.ZipFile(stream) as archive:
            names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", name)]
            if {"[Content_Types].xml", "mimetype"} & set(names):
                raise _foreign(path, "a spreadsheet (xlsx or ods) or another Office file", _SAVE_AS_CSV)
            if len(names) != 1:
                raise _foreign(path, f"a zip archive of {len(names):,} files", _UNPACK)
            with archive.open(names[0]) as member:
                text = _as_text(member.read(_HEAD_BYTES))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise _foreign(path, "a damaged or encrypted zip archive", "Copy it again, or unpack it.") from error
    if text is None:
        raise _foreign(path, "a zip archive of a file that is not text", _UNPACK)
    if _JSON_OBJECT.match(text):
        raise _foreign(path, "a zip archive of JSON", f"{_UNPACK} JSON Lines may be compressed with gzip.")
    return _text_format(path, text)


def _foreign(path: str, seems: str, remedy: str) -> DataError:
    return DataError(f"{path}: this seems to be {seems}, which Slicebeam does not read.\n{remedy}")


def _record_format(files: Sequence[InputFile], declared: Mapping[bytes, str]) -> str:
    ambiguous = None
    for path, record in _first_records(files):
        readings = lookalikes.readings(record, declared)
        if len(readings) == 1:
            return min(readings)
        if readings == BOTH:
            ambiguous = ambiguous or path
    if ambiguous:
        raise JobError(
            f"{ambiguous}: the records read both as tf.Examples and as ExampleQueryResults, with different "
            "values.\nSay which they are: give the query `format: tfexample` or `format: results`."
        )
    return RESULTS


def _first_records(files: Sequence[InputFile]) -> Iterator[tuple[str, bytes]]:
    """Yields the first records with their paths. Damage is skipped, since reading reports it later in input order."""
    count = size = 0
    for file in files[:_SEARCHED_RECORDS]:
        with suppress(DataError), tfrecord.open_records(file.path) as content:
            for _, record in content.records(Span(file), lambda _: None):
                yield file.path, record
                count, size = count + 1, size + len(record)
                if count == _SEARCHED_RECORDS or size > _SEARCHED_BYTES:
                    return
