import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from slicebeam import DataError, JobError
from slicebeam.sparse import SparseTable
from tests.sparse.plain import contents

MANY = np.arange(20_000)


@pytest.mark.parametrize(
    ("initializer", "mean", "deviation", "low", "high"),
    [
        ("uniform_random&0&-1&3", 1, 4 / 12**0.5, -1, 3),
        ("uniform_random&-1&3", 1, 4 / 12**0.5, -1, 3),
        ("gaussian_random&0&2&0.5", 2, 0.5, -1, 5),
        ("truncated_gaussian_random&0&2&0.5", 2, 0.5 * 0.8796, 1, 3),
    ],
)
def test_random_values_have_their_distribution_and_depend_only_on_seed_and_id(
    initializer, mean, deviation, low, high
):
    values = SparseTable("emb", 4, initializer=initializer, seed=5).pull(MANY)
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.01)
    assert low <= values.min() and values.max() <= high
    assert np.abs(np.corrcoef(np.hstack([values[1:], values[:-1]]).T) - np.eye(8)).max() < 0.03
    other = SparseTable("other", 4, "adam", initializer=initializer, seed=5)
    assert (other.pull([19_999, 7, 7]) == values[[19_999, 7, 7]]).all()
    assert (SparseTable("emb", 4, initializer=initializer, seed=6).pull([7]) != values[7]).all()


@pytest.mark.parametrize("probability", [0, 0.2, 1])
def test_a_probability_admits_that_share_however_often_an_id_comes(probability):
    def admitted(seed, pulls):
        table = SparseTable(
            "emb", 1, "sum", 1, "fill_constant&1", f"probability_entry:{probability}", seed=seed
        )
        return [table.pull(MANY) for _ in range(pulls)][-1]

    assert admitted(0, 1).mean() == pytest.approx(probability, abs=0.01)
    assert (admitted(0, 1) == admitted(0, 3)).all()
    assert (admitted(0, 1) * admitted(1, 1)).mean() == pytest.approx(probability**2, abs=0.01)


def test_new_ids_reuse_the_space_of_evicted_ones_and_start_fresh():
    table, sizes = SparseTable("emb", 16, initializer="fill_constant&0.5"), set()
    for night in range(4):
        ids = MANY + night * len(MANY)
        assert (table.pull(ids) == 0.5).all()
        table.push(ids, np.ones((len(ids), 16)))
        sizes.add(table.stats()["bytes"])
        assert table.shrink(1) == len(ids)
    assert len(sizes) == 1 and sizes.pop() <= 110 * len(MANY)


def test_ids_may_have_any_shape_and_integer_type():
    table = SparseTable("emb", 2, "sum")
    assert table.pull(np.array([[1, 2], [2, 3]], np.int8)).shape == (2, 2, 2)
    table.push([[1, 2], [2, 3]], np.ones((2, 2, 2)))
    table.push([], [])
    assert table.pull([2.0, np.int64(1), 2**64 - 1]).tolist() == [[2, 2], [1, 1], [0, 0]]
    assert table.pull(2).tolist() == [2, 2]
    assert list(contents(table)) == [1, 2, 3, 2**64 - 1]


def test_threads_lose_no_update_and_see_no_half_of_one(tmp_path):
    table, start = SparseTable("emb", 4, "sum"), threading.Barrier(4)
    common = np.arange(3000)

    def work(number):
        start.wait()
        for step in range(25):
            table.pull(common + len(common) * (1 + number * 25 + step))
            assert len(np.unique(table.pull(common))) == 1
            table.push(common, np.ones((len(common), 4)))
            if step % 10 == 0:
                table.shrink(1000)
                table.save(tmp_path / f"{number}-{step}", "delta", format="native")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    table.save(tmp_path / "last", "delta", format="native")
    loaded = SparseTable("emb", 4, "sum")
    loaded.load(tmp_path / "last")
    assert (loaded.pull(common) == 100).all()
    assert loaded.stats()["rows"] == 101 * len(common)


@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        ("pull", ([9, -4],), "position 1: the id -4 is negative"),
        ("pull", ([2**63, -4],), "the id -4 is negative"),
        ("pull", ([9, 1.5],), "the id 1.5 is not a whole number"),
        ("pull", (np.array([9, np.nan]),), "the id nan is not a whole number"),
        ("pull", (np.array([2**25], np.float32),), "too large for a float"),
        ("pull", ([2**64],), "the id 18446744073709551616 does not fit"),
        ("pull", (["7"],), 'the id "7" is not a number'),
        ("pull", ([9, None],), 'the id "None" is not a number'),
        ("pull", ([True],), "is not a number"),
        ("pull", ([[1], [2, 3]],), "ragged"),
        ("push", ([1, 9], [[1, 1], [1, 1]]), "id 9 at position 1: it was never pulled"),
        ("push", ([1, 2], [[1, 1], [1, np.nan]]), "id 2 at position 1: its gradient holds nan in column 1"),
        ("push", ([1, 2], [[1, 1], [1e300, 1]]), "id 2 at position 1: its gradient holds 1e.300"),
        ("push", ([1, 2, 2], [[1, 1], [3e38, 1], [3e38, 1]]), "id 2: .* not finite"),
        ("push", ([1, 2], [[1, 1, 1], [1, 1, 1]]), r"id 1: the gradients have the shape \[2, 3\]"),
        ("push", ([1, 2], [[1, 1], [1]]), "id 2: its gradient is not 2 wide"),
        ("push", ([1, 2], [[1, 1]]), r"the shape \[1, 2\]"),
        ("push", ([1], [["1", "2"]]), "not numbers"),
        ("push_param", ([9, 1], [[1, 1], [np.inf, 1]]), "id 1 at position 1: its value holds inf"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, arguments, message, sync):
    table = SparseTable("emb", 2, "adam", sync=sync)
    table.pull([1, 2])
    before = contents(table)
    with pytest.raises(DataError, match=f'table "emb".*{message}'):
        getattr(table, call)(*arguments)
    table.pour()
    assert contents(table) == before


def test_a_step_that_overflows_in_its_last_row_changes_no_row():
    table, gradients = SparseTable("emb", 16, "adam"), np.ones((len(MANY), 16))
    before = table.pull(MANY)
    gradients[-1, 3] = 1e30
    with pytest.raises(DataError, match="id 19999: this step"):
        table.push(MANY, gradients)
    assert (table.pull(MANY) == before).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "../emb"}, "file's name"),
        ({"dim": 0}, "dim is 0"),
        ({"optimizer": "adamw"}, 'Did you mean "adam"'),
        ({"learning_rate": float("nan")}, "learning_rate is nan"),
        ({"initializer": "uniform"}, 'Did you mean "uniform_random"'),
        ({"initializer": "fill_constant"}, "Write fill_constant&VALUE"),
        ({"initializer": "fill_constant&inf"}, "Write fill_constant&VALUE"),
        ({"initializer": "uniform_random&0&1&-1"}, "minimum above"),
        ({"initializer": "gaussian_random&0&0&-1"}, "negative standard deviation"),
        ({"entry": "probability_entry:1.5"}, "not an entry rule"),
        ({"entry": "count_filter_entry:2.5"}, "not an entry rule"),
    ],
)
def test_a_wrong_setting_is_refused(settings, message):
    with pytest.raises(JobError, match=message):
        SparseTable(**{"name": "emb", "dim": 2} | settings)


def test_a_wrong_argument_is_refused(tmp_path):
    table = SparseTable("emb", 2)
    for wrong in ({"mode": "full"}, {"format": "text"}, {"shards": 0}):
        with pytest.raises(JobError, match=next(iter(wrong))):
            table.save(tmp_path, **wrong)
    with pytest.raises(JobError, match="threshold is -1"):
        table.shrink(-1)
    with pytest.raises(JobError, match="rate is inf"):
        table.set_global_lr(float("inf"))
    assert not list(tmp_path.iterdir())
