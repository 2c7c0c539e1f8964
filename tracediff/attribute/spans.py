"""Which host range encloses a moment on a thread: one sort, then a walk up the nesting."""

from functools import cached_property

import numpy as np

from tracediff.trace.arrays import constant, members, no_rows, pick, run_starts, sorted_rows
from tracediff.trace.columns import HostRanges, Ints

_NEVER = np.iinfo(np.int64).max


class Spans:
    """`ranges` sorted so that an outer range comes before those inside it. Results index `self.ranges`."""

    def __init__(self, ranges: HostRanges) -> None:
        order = sorted_rows(
            (ranges.thread, ranges.start_ns), lambda tied: (-ranges.duration_ns[tied], ranges.order[tied])
        )
        self.ranges = ranges.take(order)
        self.end_ns: Ints = self.ranges.start_ns + self.ranges.duration_ns
        firsts = run_starts(self.ranges.thread)
        bounds = zip(firsts.tolist(), [*firsts[1:].tolist(), len(ranges)], strict=False)
        self._threads = dict(zip(self.ranges.thread[firsts].tolist(), bounds, strict=True))
        self._previous = np.arange(-1, len(ranges) - 1)
        self._previous[firsts] = -1
        self._outlasting = self._find_outlasting()

    def __len__(self) -> int:
        return len(self.end_ns)

    def _find_outlasting(self) -> Ints:
        """For each range, the last earlier one on its thread that ends no sooner."""
        found, end_ns = self._previous.copy(), np.append(self.end_ns, _NEVER)  # the last is that of -1
        active = np.flatnonzero(end_ns[found] < self.end_ns)
        further = found[active]
        while len(active):
            found[active] = further = found.take(further)
            going_on = np.flatnonzero(end_ns.take(further) < end_ns.take(active))
            active, further = active.take(going_on), further.take(going_on)
        return found

    def _open_at(self, last_started: Ints, time_ns: Ints) -> Ints:
        found = last_started.copy()
        active = np.flatnonzero(found >= 0)
        while len(active := active[self.end_ns[found[active]] <= time_ns[active]]):
            found[active] = self._outlasting[found[active]]
            active = active[found[active] >= 0]
        return found

    @cached_property
    def parent(self) -> Ints:
        # Judged at the midpoint, since rounding lets a child outlast its parent in old traces.
        return self._open_at(self._previous, self.ranges.start_ns + self.ranges.duration_ns // 2)

    def enclosing(self, thread: Ints, time_ns: Ints) -> Ints:
        """The innermost range open at each moment, or -1."""
        if not len(self) or not len(thread):
            return constant(len(thread))
        # All kernels of a graph replay ask for the moment of its launch.
        asked = run_starts(thread, time_ns)
        if 2 * len(asked) > len(thread):
            return self._enclosing(thread, time_ns)
        return np.repeat(self._enclosing(thread[asked], time_ns[asked]), np.diff(asked, append=len(thread)))

    def _enclosing(self, thread: Ints, time_ns: Ints) -> Ints:
        last_started = no_rows(len(thread))
        for number, rows in members(thread):
            if number in self._threads:
                first, after = self._threads[number]
                before = np.searchsorted(self.ranges.start_ns[first:after], time_ns[rows], side="right")
                last_started[rows] = np.where(before > 0, first + before - 1, -1)
        return self._open_at(last_started, time_ns)

    def start_of(self, rows: Ints) -> Ints:
        return pick(self.ranges.start_ns, rows, np.iinfo(np.int64).min)
