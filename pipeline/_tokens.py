"""Resumption tokens on disk: one file for each run, with only what that run added."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from google.protobuf.any_pb2 import Any as Token

from slicebeam import _files
from slicebeam._crc import crc32c
from slicebeam.errors import DataError, JobError
from slicebeam.pipeline._folder import RunFolder
from slicebeam.pipeline._state import REMEDY, TokenFile, read_state
from slicebeam.protos.tokens_pb2 import RunTokens
from slicebeam.query._resume import TOKEN_TYPE

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Saved:
    """The job as it last exported, if that is known, and each query's token."""

    job: dict[str, Any] | None = None
    tokens: Sequence[Token] = ()


def write_tokens(
    folder: RunFolder, job: dict[str, Any] | None, tokens: Sequence[Token], fresh: bool
) -> TokenFile:
    message = RunTokens(format_version=FORMAT_VERSION, job=json.dumps(job) if job else "", queries=tokens)
    stored = message.SerializeToString(deterministic=True)
    _files.write_bytes(folder.tokens, stored)
    return TokenFile(name=folder.run_id, crc32c=crc32c(stored), fresh=fresh)


def read_tokens(output: str, files: Sequence[TokenFile]) -> Saved:
    start = max((at for at, file in enumerate(files) if file.fresh), default=0)
    with ThreadPoolExecutor(32) as pool:
        read = pool.map if _files.is_remote(output) else map
        runs = list(read(lambda file: _read(output, file), files[start:]))
    job = next((json.loads(run.job) for run in reversed(runs) if run.job), None)
    tokens = []
    for query in range(len(runs[-1].queries) if runs else 0):
        own = [run.queries[query] for run in runs if query < len(run.queries) and run.queries[query].type_url]
        if own and own[-1].type_url == TOKEN_TYPE:
            own = [
                Token(
                    type_url=TOKEN_TYPE,
                    value=b"".join(one.value for one in own if one.type_url == TOKEN_TYPE),
                )
            ]
        tokens.append(own[-1] if own else Token())
    return Saved(job, tokens)


def _read(output: str, file: TokenFile) -> RunTokens:
    path = RunFolder(output, file.name).tokens
    stored = _files.read_if_present(path)
    if stored is None or crc32c(stored) != file.crc32c:
        refresh = "Restore it from a backup, or read everything again with --full-refresh."
        raise DataError(
            f"{path}: the file is {'missing' if stored is None else 'damaged'}, so what was exported is not known.\n"
            + (REMEDY if read_state(output).is_sparse else refresh)
        )
    run = RunTokens.FromString(stored)
    if run.format_version > FORMAT_VERSION:
        raise JobError(f"{path}: this is format version {run.format_version}.\nUpgrade Slicebeam.")
    return run
