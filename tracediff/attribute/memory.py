"""Each step's peak of memory, and the allocations that were alive at it."""

from typing import NamedTuple

import numpy as np

from tracediff.attribute.calls import steps_at
from tracediff.attribute.work import Work
from tracediff.trace.arrays import distinct, highest, lowest, members, pick
from tracediff.trace.columns import Ints, Mask, MemoryEvents

_CPU = -1


class Holdings(NamedTuple):
    """Bytes that one holder had at one step's peak."""

    step: Ints
    holder: Ints
    bytes: Ints


class Memory:
    """Of one device. `allocated` and `reserved` are each step's peak in bytes."""

    def __init__(self, work: Work, events: MemoryEvents) -> None:
        self.events = events = events.take(np.argsort(events.time_ns, kind="stable"))
        self._steps, self._step = len(work.steps), steps_at(work, events.time_ns)
        begin_ns = work.windows().calls_begin_ns
        self._before = np.searchsorted(events.time_ns, begin_ns, side="left") - 1
        self.has_addresses = bool((events.address != -1).all())
        self._freed_at, was_allocated = _lifetimes(events)
        # The CPU's totals count what was allocated under any profiler in the process, this one or not.
        has_totals = events.device[0] != _CPU and bool((events.total_allocated >= 0).all())
        if has_totals:
            level, at_start = events.total_allocated, int(events.total_allocated[0] - events.bytes[0])
        else:
            counts = (events.bytes > 0) | was_allocated | (not self.has_addresses)
            level, at_start = np.cumsum(np.where(counts, events.bytes, 0)), 0
        self.allocated, self._peak_at = self._peaks(level, at_start)
        self.reserved: Ints | None = None
        if has_totals and (events.total_reserved > 0).any():
            self.reserved = self._peaks(events.total_reserved, int(events.total_reserved[0]))[0]

    def _peaks(self, level: Ints, at_start: int) -> tuple[Ints, Ints]:
        """Each step's highest level, and the event that first brought it.

        What a step starts with is the step before's, unless it has no event and so keeps that level.
        """
        rows = np.flatnonzero(self._step >= 0)
        step = self._step[rows]
        has_events = np.bincount(step, minlength=self._steps) > 0
        peak = np.where(
            has_events, highest(step, level[rows], self._steps), pick(level, self._before, at_start)
        )
        at_peak = level[rows] == peak[step]
        peak_at = np.where(has_events, lowest(step[at_peak], rows[at_peak], self._steps), self._before)
        return peak.clip(min=0), peak_at

    def _steps_held(self, rows: Ints) -> tuple[Ints, Ints]:
        """For each allocation, the first step whose peak it is alive at, and the first after those."""
        peak_at = np.maximum.accumulate(self._peak_at)
        return np.searchsorted(peak_at, rows), np.searchsorted(peak_at, self._freed_at[rows])

    def held(self) -> Ints:
        """The allocations that are alive at some step's peak."""
        rows = np.flatnonzero((self.events.bytes > 0) & self.has_addresses)
        first, after = self._steps_held(rows)
        return rows[first < after]

    def holdings(self, rows: Ints, holder: Ints, others: int) -> Holdings:
        """`holder` is that of each allocation in `rows`. What they leave of a peak is held by `others`."""
        first, after = self._steps_held(rows)
        left, parts = self.allocated.copy(), []
        for number, own in members(holder):
            change = np.zeros(self._steps + 1, dtype=np.int64)
            np.add.at(change, first[own], self.events.bytes[rows[own]])
            np.subtract.at(change, after[own], self.events.bytes[rows[own]])
            held = np.cumsum(change)[:-1]
            left -= held
            parts.append(_where_held(number, held))
        parts.append(_where_held(others, left))
        return Holdings(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _where_held(holder: int, held: Ints) -> Holdings:
    steps = np.flatnonzero(held > 0)
    return Holdings(steps, np.full(len(steps), holder), held[steps])


def _lifetimes(events: MemoryEvents) -> tuple[Ints, Mask]:
    """For each event: the next one at its address, and whether the one before it there is an allocation."""
    order = np.argsort(events.address, kind="stable")
    same = events.address[order[1:]] == events.address[order[:-1]]
    following = np.full(len(events), len(events))
    following[order[:-1][same]] = order[1:][same]
    was_allocated = np.zeros(len(events), dtype=bool)
    was_allocated[order[1:][same]] = events.bytes[order[:-1][same]] > 0
    return following, was_allocated


def host_memory(work: Work) -> Memory | None:
    return _of_device(work, _CPU)


def device_memory(work: Work) -> Memory | None:
    """On a CPU-only trace, the CPU is the device."""
    if work.on_cpu:
        return host_memory(work)
    recorded = set(distinct(work.trace.memory.device).tolist()) - {_CPU}
    if not recorded or not len(work):
        return None
    numbers, events = np.unique(work.events.device, return_counts=True)
    device = int(numbers[events.argmax()])
    # ROCm numbers its devices in its own way, so the allocator's only device is that of most events.
    if len(recorded) == 1 and 2 * (work.trace.events.device == device).sum() > len(work.trace.events):
        device = recorded.pop()
    return _of_device(work, device)


def _of_device(work: Work, device: int) -> Memory | None:
    events = work.trace.memory.take(work.trace.memory.device == device)
    return Memory(work, events) if len(events) and work.steps else None
