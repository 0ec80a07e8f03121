"""The pools of this process's local runs. A DoFn is pickled even there, and so knows its pool only by name."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager

from slicebeam._steps.pool.pool import Pool

POOLS: dict[str, Pool] = {}


@contextmanager
def local_pool(input_bytes: int) -> Iterator[str]:
    name = uuid.uuid4().hex
    with closing(Pool(input_bytes)) as POOLS[name]:
        try:
            yield name
        finally:
            del POOLS[name]
