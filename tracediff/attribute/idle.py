"""Gives every idle microsecond of a step a reason and a place."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracediff.attribute.batches import ROWS_A_BATCH
from tracediff.attribute.calls import HostCalls
from tracediff.attribute.coverage import Gaps
from tracediff.attribute.host import Doing, Host, Spent
from tracediff.attribute.host_events import HostEvents, Stretches
from tracediff.attribute.request_waits import with_request_waits
from tracediff.attribute.timeline import launch_ends_of, linked_steps
from tracediff.attribute.work import Work
from tracediff.base.terms import REASONS, Reason
from tracediff.trace.arrays import among, constant, group, lowest, narrow, pick, sums
from tracediff.trace.columns import Interner, Ints, Mask

LONG_HOLD_SHARE = 0.01  # of a step, between two launches; the host is not followed through less
_NEVER = np.iinfo(np.int64).min


class IdleTime(NamedTuple):
    """Pieces of gaps, in the order of their steps."""

    step: Ints
    doing: Ints  # the number of a `Doing`
    after: Ints  # that of the sync which last drained the queue, or -1
    event: Ints  # the device event that was waited for, or -1
    duration_ns: Ints


def _joined(parts: Sequence[IdleTime]) -> IdleTime:
    return IdleTime(*map(np.concatenate, zip(*parts, strict=True)))


class Idle(NamedTuple):
    """Together its parts hold all of the steps' gaps."""

    parts: list[IdleTime]
    doings: list[Doing]

    def of_step(self, step: int) -> IdleTime:
        """The waits for the host come first."""
        own = []
        for part in self.parts:
            rows = slice(*np.searchsorted(part.step, np.array([step, step + 1], dtype=part.step.dtype)))
            own.append(IdleTime(*(column[rows] for column in part)))
        return _joined(own)

    def main_reasons(self, step: int, events: Ints) -> dict[int, Reason]:
        """For those of a step's events that end a gap, what most of that gap was for."""
        pieces = self.of_step(step)
        own = among(pieces.event, events)
        event, duration_ns = pieces.event[own], pieces.duration_ns[own]
        reason = np.array([REASONS.index(doing.reason) for doing in self.doings])[pieces.doing[own]]
        number, first = group(event, reason)
        longest_last = first[np.lexsort((-reason[first], sums(number, duration_ns, len(first))))]
        pairs = zip(event[longest_last].tolist(), reason[longest_last].tolist(), strict=True)
        return {row: REASONS[why] for row, why in pairs}


class GapExplainer:
    """Up to the end of its launch call an event waits for the host. After that it is queued."""

    def __init__(self, work: Work, events: HostEvents, syncs: HostCalls, doings: Interner) -> None:
        self._work, self._events, self._syncs, self._doings = work, events, syncs, doings
        self._device_gap, self._unknown = (np.int32(doings[Doing(why)]) for why in ("device_gap", "unknown"))
        self._has_launches = bool(work.linked.any())
        self._inside_replay = work.replayed & ~work.first_of_launch
        self._lead_ns = _clock_leads(work)
        self._windows = work.windows()
        self._queued: list[IdleTime] = []
        self._waiting: list[IdleTime] = []
        self._before_mark: list[Ints] = []  # of `_waiting`, as in `Spent`

    def add(self, gaps: Gaps) -> None:
        """Those of the next batch of steps."""
        closes = gaps.event < 0
        known = np.full(len(closes), self._has_launches)
        launched_ns = np.full(len(closes), self._closed_ns())
        event = gaps.event[~closes].astype(np.intp)
        known[~closes] = self._work.linked[event]
        launched_ns[~closes] = np.where(self._inside_replay[event], _NEVER, launch_ends_of(self._work, event))

        start_ns, length_ns = gaps.start_ns + self._lead_ns.take(gaps.step), gaps.end_ns - gaps.start_ns
        waited_ns = (launched_ns.clip(start_ns, start_ns + length_ns) - start_ns) * known
        rows = np.flatnonzero(length_ns > waited_ns)
        doing = np.where(known[rows], self._device_gap, self._unknown)
        queued_ns = narrow((length_ns - waited_ns)[rows])
        self._queued.append(
            IdleTime(gaps.step[rows], doing, constant(len(rows)), gaps.event[rows], queued_ns)
        )
        rows = np.flatnonzero(waited_ns > 0)
        self._add_waits(gaps.step[rows], gaps.event[rows], start_ns[rows], waited_ns[rows])

    def _closed_ns(self) -> int:
        """Only a lone step's window goes on after its last event, to the end of its mark."""
        mark_ns = self._work.steps[0].mark_ns if len(self._work.steps) == 1 else None
        return mark_ns[1] if mark_ns else _NEVER

    def _add_waits(self, step: Ints, event: Ints, start_ns: Ints, waited_ns: Ints) -> None:
        """`start_ns` is on the host's clock."""
        syncs = self._syncs
        thread = np.where(event >= 0, pick(self._work.thread, event), self._events.own_threads[step])
        stretches = Stretches(thread, start_ns, start_ns + waited_ns)
        row, spent = _spent(self._events, stretches, step, self._windows.host_begin_ns, self._doings)

        sync = np.searchsorted(syncs.start_ns, stretches.end_ns, side="left") - 1
        drained = pick(syncs.end_ns, sync) >= self._windows.begin_ns[step] + self._lead_ns[step]
        after = narrow(np.where(drained, pick(syncs.doing, sync), -1))
        self._waiting.append(IdleTime(spent.step, spent.doing, after[row], event[row], spent.duration_ns))
        self._before_mark.append(spent.before_mark)

    def idle(self) -> Idle:
        """Only all steps together show which pauses are a server's waits for requests."""
        waiting = _joined(self._waiting)
        spent = Spent(waiting.step, waiting.doing, np.concatenate(self._before_mark), waiting.duration_ns)
        waiting = waiting._replace(doing=with_request_waits(self._work, self._events, spent, self._doings))
        return Idle([waiting, *self._queued], list(self._doings))


def explain_holds(work: Work, steps: Mask, events: HostEvents, syncs: HostCalls, doings: Interner) -> Spent:
    """What held the host up between two launches, for long or in a sync.

    The device may be busy meanwhile. But the host loses its lead, and the device waits for it later.
    """
    rows = np.flatnonzero(work.linked & (pick(steps.astype(np.int8), work.step, 0) > 0) & (not work.on_cpu))
    rows = rows[group(work.launch_ns[rows])[1]]
    step, end_ns = work.step[rows], launch_ends_of(work, rows)
    windows = work.windows()
    wall_ns, mark_ns = (windows.end_ns - windows.begin_ns)[step], windows.host_begin_ns[step]
    all_ends_ns = launch_ends_of(work)[work.first_of_launch]
    all_ends_ns.sort(kind="stable")  # they are nearly in order
    before = np.searchsorted(all_ends_ns, end_ns, side="left") - 1
    start_ns = np.where(before >= 0, pick(all_ends_ns, before), mark_ns)
    start_ns = np.where(windows.opens[step], np.maximum(start_ns, mark_ns), start_ns)
    has_sync = np.searchsorted(syncs.start_ns, start_ns) < np.searchsorted(syncs.start_ns, end_ns)
    held = has_sync | (end_ns - start_ns > LONG_HOLD_SHARE * wall_ns)
    stretches = Stretches(work.thread[rows], start_ns, end_ns).take(held)
    _, spent = _spent(events, stretches, step[held], windows.host_begin_ns, doings)
    return spent._replace(doing=with_request_waits(work, events, spent, doings))


def _clock_leads(work: Work) -> Ints:
    """How far the host's clock is ahead of the device's in each step: no event starts before its launch."""
    latency_ns = lowest(linked_steps(work), work.events.start_ns - work.launch_ns, len(work.steps))
    return -latency_ns.clip(max=0)


def _spent(
    events: HostEvents, stretches: Stretches, step: Ints, marks_ns: Ints, doings: Interner
) -> tuple[Ints, Spent]:
    """Each row's stretch, and the rows. `step` is each stretch's, and `marks_ns` are of all steps."""
    own_thread, mark_ns, parts = events.own_threads[step], marks_ns[step], []
    # Even one step can hold more ranges than a batch.
    for rows in np.array_split(np.arange(len(step)), 1 + events.count_near(stretches) // ROWS_A_BATCH):
        row, pieces, doing = _on_host(events, stretches.take(rows), own_thread[rows], doings)
        keys = narrow(rows[row]), narrow(doing), (pieces.start_ns < mark_ns[rows[row]]).astype(np.int8)
        number, first = group(*keys)
        duration_ns = sums(number, pieces.end_ns - pieces.start_ns, len(first))
        order = np.lexsort((lowest(number, pieces.start_ns, len(first)), row[first]))
        parts.append([*(key[first[order]] for key in keys), duration_ns[order]])
    stretch, *columns = map(np.concatenate, zip(*parts, strict=True))
    return stretch, Spent(step[stretch], *columns)


def _on_host(
    events: HostEvents, stretches: Stretches, own_thread: Ints, doings: Interner
) -> tuple[Ints, Stretches, Ints]:
    """Pieces, with their stretches' rows and what was done in them.

    Where the launching thread has nothing open, as autograd's before backward, the step's own thread counts.
    """
    elsewhere = stretches.thread != own_thread
    also = stretches._replace(thread=own_thread).take(elsewhere)
    host = Host(events, Stretches(*map(np.concatenate, zip(stretches, also, strict=True))))
    row, pieces = host.cut(stretches)
    if elsewhere.any():
        thread = np.where(host.has_open(pieces.thread, pieces.start_ns), pieces.thread, own_thread[row])
        inner_row, pieces = host.cut(pieces._replace(thread=thread))
        row = row[inner_row]
    return row, pieces, host.doing(pieces.thread, pieces.start_ns, doings)
