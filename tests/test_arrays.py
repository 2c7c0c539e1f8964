import numpy as np
import pytest

from tracediff.readers.columns import each_distinct
from tracediff.trace import arrays

EXTREMES = np.array([-(1 << 63), -1, 0, 1 << 40, (1 << 63) - 1])


@pytest.mark.parametrize("few_distinct", [2, 1000])
def test_rows_are_numbered_in_sorted_order_whatever_their_range(monkeypatch, few_distinct):
    monkeypatch.setattr(arrays, "_FEW_DISTINCT", few_distinct)
    chance = np.random.default_rng(0)
    for size in [1, 2, 5, 127, 128, 129, 300] * 10:
        choices = [
            chance.choice(EXTREMES, size),
            chance.integers(-128, 128, size).astype(np.int8),
            chance.integers(-1, 3, size).astype(np.int32),
            chance.integers(0, 10**6, size),
            np.full(size, 7),
        ]
        columns = [choices[at] for at in chance.integers(0, len(choices), chance.integers(1, 6))]
        rows = list(zip(*(column.tolist() for column in columns), strict=True))
        distinct = sorted(set(rows))
        number, first = arrays.group(*columns)
        assert [distinct[each] for each in number] == rows
        assert first.tolist() == [rows.index(row) for row in distinct]


@pytest.mark.parametrize("run", [1, 9])
def test_long_runs_of_equal_rows_give_the_results_of_any_others(monkeypatch, run):
    monkeypatch.setattr(arrays, "_RUNS_SAMPLED", 16)
    chance = np.random.default_rng(run)
    groups, other = (np.repeat(chance.integers(-1, 5, 40), run).astype(np.int32) for _ in range(2))
    values = chance.integers(-(1 << 31), 1 << 31, len(groups)).astype(np.int32)
    own = [values[groups == number].tolist() for number in range(5)]
    assert arrays.sums(groups, values, 5).tolist() == list(map(sum, own))
    assert arrays.lowest(groups, values, 5).tolist() == list(map(min, own))
    assert arrays.highest(groups, values, 5).tolist() == list(map(max, own))
    rows = list(zip(groups.tolist(), other.tolist(), strict=True))
    number, first = arrays.group(groups, other)
    assert [rows[row] for row in first[number]] == rows
    assert first.tolist() == [rows.index(row) for row in sorted(set(rows))]
    assert arrays.distinct(groups).tolist() == sorted(set(groups.tolist()))
    last_edges = [{-1: -1, 0: 0, 1: 0, 2: 2, 3: 2, 4: 3}[value] for value in groups.tolist()]
    assert arrays.last_up_to(np.array([0, 2, 2, 4]), groups).tolist() == last_edges


@pytest.mark.parametrize("rows", [[2, -1], [2, -1, 0, 0, 1, -1, 2]])
def test_a_missing_row_is_picked_as_the_given_value(rows):
    values = np.array([10, 20, 30])
    assert arrays.pick(values, np.array(rows), 7).tolist() == [values[row] if row >= 0 else 7 for row in rows]
    assert values.tolist() == [10, 20, 30]


def test_a_constant_column_is_copied_only_to_be_changed():
    column = arrays.constant(3)
    assert arrays.with_rows(column, np.array([], dtype=int), []) is column
    assert arrays.with_rows(column, np.array([1]), [5]).tolist() == [-1, 5, -1]
    assert column.tolist() == [-1, -1, -1]


@pytest.mark.parametrize("size", [0, 1, 2, 50])
def test_tied_rows_are_sorted_by_further_keys_and_then_stay_in_order(size):
    keys = np.random.default_rng(size).integers(0, 3, (4, size))
    order = arrays.sorted_rows(list(keys[:2]), lambda tied: list(keys[2:, tied]))
    assert order.tolist() == sorted(range(size), key=lambda row: keys[:, row].tolist())


def test_only_values_that_fit_are_narrowed():
    for values, dtype in (([-(1 << 31), (1 << 31) - 1], np.int32), ([0, 1 << 31], np.int64)):
        narrowed = arrays.narrow(np.array(values, dtype=np.int64))
        assert (narrowed.tolist(), narrowed.dtype) == (values, dtype)


def test_among_finds_values_at_and_past_either_end():
    values = np.array([0, 1, 4, 9, 10])
    assert arrays.among(values, np.array([9, 1, 1])).tolist() == [False, True, False, True, False]
    assert not arrays.among(values, values[:0]).any()


def test_each_distinct_row_is_computed_once_in_order_of_first_sight():
    seen = []

    def compute(*row):
        seen.append(row)
        return len(seen)

    assert each_distinct(compute, np.array([9, 2, 9, 2]), ["b", "a", "b", "c"]).tolist() == [1, 2, 1, 3]
    assert seen == [(9, "b"), (2, "a"), (2, "c")]
