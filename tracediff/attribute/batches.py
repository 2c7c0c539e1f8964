"""Parts a device's steps into batches, so that what is worked out for each event is never held for all."""

from typing import NamedTuple

import numpy as np

from tracediff.attribute.work import Work
from tracediff.trace.arrays import constant, highest, lowest, run_starts, sums
from tracediff.trace.columns import Ints, Mask

ROWS_A_BATCH = 100_000  # device events and host ranges; each takes up to 300 bytes while it is worked on


class Batch(NamedTuple):
    """Steps that follow one another."""

    steps: range
    near: slice  # all their events are in here, perhaps among those of other steps

    def rows(self, work: Work, wanted: Mask) -> Ints:
        step = work.step[self.near]
        own = wanted[self.near] & (step >= self.steps.start) & (step < self.steps.stop)
        rows: Ints = np.flatnonzero(own) + self.near.start
        return rows


def batches_of(work: Work) -> list[Batch]:
    """There is always one. A step is never parted."""
    steps = len(work.steps)
    rows = sums(work.step, constant(len(work), 1), steps) + len(work.trace.ranges) // max(steps, 1)
    if rows.sum() <= ROWS_A_BATCH:
        return [Batch(range(steps), slice(0, len(work)))]
    starts = run_starts((np.cumsum(rows) - rows) // ROWS_A_BATCH)
    events = np.arange(len(work))
    firsts = np.minimum.reduceat(lowest(work.step, events, steps), starts).clip(max=len(work))
    lasts = np.maximum.reduceat(highest(work.step, events, steps), starts).clip(min=-1)
    return [
        Batch(range(start, stop), slice(first, last + 1))
        for start, stop, first, last in zip(
            starts.tolist(), [*starts[1:].tolist(), steps], firsts.tolist(), lasts.tolist(), strict=True
        )
    ]
