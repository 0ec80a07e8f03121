"""The exchange: every record arrives once and in order, and its requests grow in step with the records."""

from collections import defaultdict

import numpy as np
import pytest

from slicebeam._base.sizes import Sizes
from slicebeam._columns import byte_strings
from slicebeam._steps.exchange.key_records import KEY_RECORD, key_records
from slicebeam._steps.exchange.routing import Combine, Exchange
from slicebeam._steps.exchange.segments import new_segment_file
from slicebeam._steps.pool.inline import run_inline


def exchanged(folder, shards, partition_bytes, held_bytes=1 << 25):
    """Sends the keys of each shard through. Returns each partition's keys with their rows' numbers."""
    segments, first_row = [], 0
    for keys in shards:
        with new_segment_file(folder, held_bytes) as writer:
            for start in range(0, len(keys), 50):
                some = byte_strings.from_list(keys[start : start + 50])
                writer.add(key_records(KEY_RECORD, some, row=start + np.arange(len(some))))
        segments += [segment._replace(first_row=first_row) for segment in writer.segments]
        first_row += len(keys)
    combine = Combine(folder, Sizes(partition_bytes=partition_bytes))
    routed = run_inline(lambda flow: flow.spread(combine), Exchange(None, KEY_RECORD, tuple(segments)))
    read = [partition.read() for task in routed.tasks() for partition in task.partitions()]
    return [list(zip(one.strings.to_pylist(), one["row"].tolist(), strict=True)) for one in read]


@pytest.mark.parametrize("seed", range(8))
def test_each_key_reaches_one_partition_with_its_rows_in_input_order(tmp_path, seed):
    rng = np.random.default_rng(seed)
    pool = [rng.bytes(size) for size in rng.integers(0, 40, rng.choice([1, 2000]))]
    shards = [
        [pool[one] for one in rng.integers(len(pool), size=rng.integers(200))] for _ in range(10 * seed)
    ]
    partitions = exchanged(
        str(tmp_path), shards, int(rng.choice([50_000, 1 << 25])), int(rng.choice([1, 1 << 25]))
    )
    expected, found = defaultdict(list), defaultdict(list)
    for row, key in enumerate(key for keys in shards for key in keys):
        expected[key].append(row)
    for key, row in (record for records in partitions for record in records):
        found[key].append(row)
    assert found == expected
    assert sum(len(dict(records)) for records in partitions) == len(expected)


def test_ten_times_the_partitions_cost_about_ten_times_the_requests(storage, bucket):
    requests, partitions = [], []
    for count in (8, 80):
        before = storage.requests()
        shards = [[b"%d-%d" % (shard, row) for row in range(100)] for shard in range(count)]
        partitions.append(len(exchanged(f"{bucket.url}/{count}", shards, partition_bytes=70_000)))
        requests.append(storage.requests() - before)
    assert partitions == [8, 128]
    assert requests[1] <= 12 * requests[0], requests
