"""Measures each step of one device: its times, its counts, and why it was idle."""

from functools import partial

import numpy as np

from tracediff.attribute.calls import find_calls
from tracediff.attribute.code_time import code_times_ns
from tracediff.attribute.coverage import Coverage
from tracediff.attribute.host_events import HostEvents
from tracediff.attribute.idle import GapExplainer, Idle, explain_holds
from tracediff.attribute.timeline import marked_times
from tracediff.attribute.work import Work
from tracediff.base.terms import NEVER_GATED, ROLES, CodeLevel, Reason
from tracediff.base.workers import meanwhile
from tracediff.snapshot import metrics
from tracediff.snapshot.build_counts import Counting
from tracediff.snapshot.build_host_rows import add_counted_rows, add_held_rows, add_idle_rows
from tracediff.snapshot.build_rows import Placed
from tracediff.snapshot.lanes import Collectives
from tracediff.snapshot.places import code_digests, costlier_code_us
from tracediff.snapshot.sampling import preferred
from tracediff.trace.arrays import members, sums
from tracediff.trace.columns import Interner, Ints

# What a lane keeps of its collectives, so that a rank adds about 10 KB. It always keeps one step.
MAX_COLLECTIVES, MAX_COLLECTIVE_STEPS = 1536, 16
_CALLS: tuple[Reason, ...] = ("sync", "allocator", "compile", "gc")


class HostMeasures:
    """What can be known of the host before the device's events have their rows. It changes nothing."""

    def __init__(self, work: Work) -> None:
        self.events, self.doings = HostEvents(work), Interner()
        self.code_ns = code_times_ns(work, self.events)
        self.calls = {reason: find_calls(work, self.events, reason, self.doings) for reason in _CALLS}


def measure_host(work: Work) -> HostMeasures | None:
    return None if work.trace.is_totals else HostMeasures(work)


class StepMeasures:
    """`columns` has each metric that the trace can give, by step. Times are nanoseconds."""

    def __init__(self, placed: Placed, host: HostMeasures | None, *, in_threads: bool) -> None:
        self._placed, self._work = placed, placed.work
        work, inside = placed.work, placed.work.step >= 0
        self._held = {metric: inside & placed.held_by(metric) for metric in metrics.TIMES if metric.holds}
        self.columns = {
            metric: self._by_step(work.step, work.events.duration_ns * rows)
            for metric, rows in self._held.items()
        }
        self.code = ""
        self.idle: Idle | None = None
        self.code_us: dict[CodeLevel, dict[str, float]] = {}
        if host:
            self.code = code_digests(host.events.code)
            self.code_us = {level: costlier_code_us(ns) for level, ns in host.code_ns.items()}
            count = partial(Counting, placed, host.events, host.calls, list(host.doings))
            if in_threads:
                counting = meanwhile(count)
                self._measure_timeline(host)
                self._add_counts(counting())
            else:
                self._add_counts(count())  # first, so that its columns are gone by then
                self._measure_timeline(host)

    def _by_step(self, step: Ints, values: Ints) -> Ints:
        return sums(step, values, len(self._work.steps))

    def _measure_timeline(self, host: HostMeasures) -> None:
        placed, work = self._placed, self._work
        events, syncs, doings = host.events, host.calls["sync"], host.doings
        held = explain_holds(work, placed.slots.slot >= 0, events, syncs, doings)
        add_held_rows(placed, held, list(doings))
        self.idle = idle = self._measure_coverage(GapExplainer(work, events, syncs, doings))
        excused = np.array([doing.reason in NEVER_GATED for doing in idle.doings], dtype=bool)
        self.columns[metrics.EXCUSED] = np.sum(
            [self._by_step(part.step, part.duration_ns * excused.take(part.doing)) for part in idle.parts], 0
        )
        add_idle_rows(placed, idle)

    def _measure_coverage(self, explainer: GapExplainer) -> Idle:
        placed, work, columns = self._placed, self._work, self.columns
        compute = self._held[metrics.COMPUTE]
        working = compute | self._held[metrics.COMMUNICATION]
        marked_ns = marked_times(work)
        sampled = placed.sampled[working[placed.sampled]]
        placed.set_hidden(Coverage(work, range(len(work.steps)), sampled, compute).hidden_ns())
        times_ns = []
        for batch in placed.batches:
            coverage = Coverage(work, batch.steps, batch.rows(work, working), compute)
            times_ns.append([coverage.wall_ns, coverage.working_ns(), coverage.computing_ns()])
            explainer.add(coverage.gaps())
        wall_ns, working_ns, computing_ns = np.concatenate(times_ns, axis=1)
        columns[metrics.WALL], columns[metrics.IDLE] = wall_ns, wall_ns - working_ns
        # On a CPU an op lasts through the collectives that it calls, as in DDP, but does not compute then.
        computing_ns = np.minimum(computing_ns, columns[metrics.COMPUTE])
        columns[metrics.EXPOSED] = working_ns - computing_ns
        columns[metrics.OVERLAP] = columns[metrics.COMPUTE] - computing_ns
        columns[metrics.MARKED] = np.maximum(marked_ns, 0 if work.on_cpu else working_ns)
        return explainer.idle()

    def _add_counts(self, counting: Counting) -> None:
        places = list(counting.places)
        for metric, anywhere in counting.counted.items():
            counted = anywhere.in_steps()
            self.columns[metric] = self._by_step(counted.step, counted.amount)
            add_counted_rows(self._placed, metric.name, counted, places)
        for name, counted in counting.others.items():
            add_counted_rows(self._placed, name, counted.in_steps(), places)

    def collectives(self) -> dict[int, Collectives]:
        """Of some steps, the same on every rank: each group's durations, in the order of their launches."""
        work, placed = self._work, self._placed
        rows = np.flatnonzero(self._held[metrics.COMMUNICATION] & (not work.trace.is_totals))
        if work.on_cpu:  # the op only hands the collective to the library's thread
            rows = rows[work.events.role[rows] == ROLES.index("collective")]
        rows = rows[np.argsort(work.launch_ns[rows], kind="stable")]
        by_step = {step: rows[own] for step, own in members(work.step[rows]) if work.steps[step].complete}
        kept: dict[int, Collectives] = {}
        room = MAX_COLLECTIVES
        for step in filter(by_step.__contains__, preferred(len(work.steps))):
            if kept and (len(by_step[step]) > room or len(kept) == MAX_COLLECTIVE_STEPS):
                break
            groups: dict[str, list[float]] = {}
            for row in by_step[step].tolist():
                duration_us = round(int(work.events.duration_ns[row]) / 1000, 1)
                groups.setdefault(placed.collective_group(row), []).append(duration_us)
            kept[step] = Collectives(step=step, groups_us=dict(sorted(groups.items())))
            room -= len(by_step[step])
        return kept
