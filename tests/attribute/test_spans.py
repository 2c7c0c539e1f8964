import random

import numpy as np
import pytest

from tracediff.attribute.spans import Spans
from tracediff.attribute.timeline import union_ns
from tracediff.trace.arrays import group
from tracediff.trace.columns import HostRanges, from_rows


@pytest.mark.parametrize("seed", range(20))
def test_enclosing_range_is_the_last_started_that_is_still_open(seed):
    rng = random.Random(seed)
    starts = rng.sample(range(300), 60)
    rows = [(start, rng.choice([0, 1, 5, 40, 200]), rng.randrange(3), 0, 0, 0, 0, 0) for start in starts]
    spans = Spans(from_rows(HostRanges, rows))
    moments = [(rng.randrange(4), rng.randrange(400)) for _ in range(200)]
    found = spans.enclosing(*np.array(moments).T)
    for (thread, time), row in zip(moments, found, strict=True):
        open_starts = [s for s, d, t, *_ in rows if t == thread and s <= time < s + d]
        assert (spans.ranges.start_ns[row] if row >= 0 else None) == max(open_starts, default=None)


def test_a_long_range_encloses_past_any_number_of_short_ones():
    rows = [(0, 10**6, 0, 0, 0, 0, 0, 0)] + [(10 + 10 * n, 5, 0, 0, 0, 0, 0, 0) for n in range(50_000)]
    assert Spans(from_rows(HostRanges, rows)).enclosing(np.array([0]), np.array([999_999])) == [0]


def test_a_child_that_rounding_lets_outlast_its_parent_stays_its_child():
    rows = [(0, 10, 0, 0, 0, 0, 0, 0), (4, 7, 0, 0, 0, 0, 0, 0), (10, 8, 0, 0, 0, 0, 0, 0)]
    assert Spans(from_rows(HostRanges, rows)).parent.tolist() == [-1, 0, -1]


@pytest.mark.parametrize("seed", range(10))
def test_unions_count_each_moment_once(seed):
    rng = random.Random(seed)
    events = sorted((rng.randrange(200), rng.randrange(30), rng.randrange(4)) for _ in range(40))
    start, duration, groups = np.array(events).T
    expected = [len({t for s, d, g in events if g == n for t in range(s, s + d)}) for n in range(5)]
    assert [union_ns(start[groups == n], duration[groups == n]) for n in range(5)] == expected


def test_grouping_survives_columns_whose_product_overflows():
    column = np.array([0, 1 << 40, 0, 1 << 40])
    number, first = group(column, column, column[::-1])
    assert (number.tolist(), first.tolist()) == ([0, 1, 0, 1], [0, 1])
