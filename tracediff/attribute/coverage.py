"""How a step's events cover its window: what runs beside what, and where nothing runs."""

from typing import NamedTuple

import numpy as np

from tracediff.attribute.timeline import ends_of
from tracediff.attribute.work import Work
from tracediff.trace.arrays import last_up_to, narrow, sums
from tracediff.trace.columns import Ints, Mask


class Gaps(NamedTuple):
    """Stretches of a window in which none of its step's events runs, on the device's clock."""

    step: Ints
    start_ns: Ints
    end_ns: Ints
    event: Ints  # the one that ends the gap; -1 at the end of a window


def _reach_before(start: Ints, end: Ints) -> Ints:
    """For intervals sorted by start: how far those before each one reach."""
    return np.concatenate([start[:1], np.maximum.accumulate(end)[:-1]])


class _Cover:
    """The union of intervals that are sorted by start."""

    def __init__(self, start: Ints, end: Ints) -> None:
        start = np.maximum(start, _reach_before(start, end))
        adds = end > start
        self._start, self._length = np.append(-1, start[adds]), np.append(0, (end - start)[adds])
        self._before = np.cumsum(self._length) - self._length

    def _up_to(self, moment: Ints) -> Ints:
        last = last_up_to(self._start, moment)
        covered: Ints = self._before[last] + np.minimum(moment - self._start[last], self._length[last])
        return covered

    def within(self, start: Ints, end: Ints) -> Ints:
        return self._up_to(end) - self._up_to(start)


def _beside_another(start: Ints, end: Ints) -> Ints | int:
    """For intervals sorted by start: how much of each one some other covers."""
    if not (start[1:] < end[:-1]).any():
        return 0
    return _Cover(start, np.minimum(end, _reach_before(start, end))).within(start, end)


class Coverage:
    """Windows are laid end to end, so that one sweep serves all steps, even those that run side by side."""

    def __init__(self, work: Work, steps: range, rows: Ints, compute: Mask) -> None:
        """`rows` are the events of those steps that count as work. Its results for steps are of `steps`."""
        windows = np.array([work.steps[step].window[:2] for step in steps], dtype=np.int64).reshape(-1, 2)
        self._begin_ns, self.wall_ns = windows[:, 0], windows[:, 1] - windows[:, 0]
        self._offset = np.cumsum(self.wall_ns + 1) - self.wall_ns - 1
        step = work.step[rows] - np.intp(steps.start)
        start = self._laid_out(step, work.events.start_ns[rows])
        if (start[1:] < start[:-1]).any():
            order = np.argsort(start, kind="stable")
            rows, step, start = rows[order], step[order], start[order]
        self._work, self._steps, self._rows, self._computes = work, steps, rows, compute[rows]
        self._step, self._start, self._end = step, start, self._laid_out(step, ends_of(work, rows))

    def computing_ns(self) -> Ints:
        return self._covered_ns(self._computes)

    def working_ns(self) -> Ints:
        return self._covered_ns(slice(None))

    def _covered_ns(self, rows: Mask | slice) -> Ints:
        """For each step, the time in which any of these rows runs."""
        start, end = self._start[rows], self._end[rows]
        added_ns = end - np.maximum(start, _reach_before(start, end))
        return sums(self._step[rows], added_ns.clip(min=0, out=added_ns), len(self.wall_ns))

    def _laid_out(self, step: Ints, time_ns: Ints) -> Ints:
        moment: Ints = time_ns - self._begin_ns[step]
        np.minimum(np.maximum(moment, 0, out=moment), self.wall_ns[step], out=moment)
        moment += self._offset[step]
        return moment

    def hidden_ns(self) -> Ints:
        """For each event, its time beside another compute event, or outside its step's window."""
        hidden = np.zeros(len(self._work), dtype=np.int64)
        start, end = self._start[self._computes], self._end[self._computes]
        others = ~self._computes
        if others.any():
            hidden[self._rows[others]] = _Cover(start, end).within(self._start[others], self._end[others])
        if not self._work.on_cpu:
            hidden[self._rows[self._computes]] = _beside_another(start, end)
            outside_ns = self._work.events.duration_ns[self._rows] - (self._end - self._start)
            rows = np.flatnonzero(outside_ns)
            hidden[self._rows[rows]] += outside_ns[rows]
        return hidden

    def gaps(self) -> Gaps:
        steps = np.arange(len(self.wall_ns))
        at = np.searchsorted(self._step, steps, side="right")
        closes, shift = self._offset + self.wall_ns, self._begin_ns - self._offset
        # Each window is closed by an event of no length.
        step = np.insert(self._step, at, steps)
        free_from = np.append(0, np.maximum.accumulate(np.insert(self._end, at, closes)))[:-1]
        np.maximum(free_from, self._offset[step], out=free_from)
        start = np.insert(self._start, at, closes)
        is_gap = start > free_from
        step, free_from, start = step[is_gap], free_from[is_gap], start[is_gap]
        free_from += shift[step]
        start += shift[step]
        return Gaps(
            narrow(step + self._steps.start), free_from, start, narrow(np.insert(self._rows, at, -1)[is_gap])
        )
