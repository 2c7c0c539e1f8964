"""Lets counts inform a verdict on time: they say whether a slowdown has a cause in the program."""

from collections import defaultdict
from functools import cached_property
from math import isclose

from tracediff.base.terms import NOT_COMPUTE
from tracediff.base.units import format_amount, format_time
from tracediff.diff.aligned import Aligned
from tracediff.diff.counters import counter_change
from tracediff.diff.entries import Entry, kernel_calls, time_of
from tracediff.diff.model import CounterChange
from tracediff.gate.judging import over
from tracediff.gate.model import Check, Topic, doubted
from tracediff.kernels.names import without_origin
from tracediff.snapshot import metrics
from tracediff.snapshot.metrics import Metric

# Of the base's time. Less unchanged work than this says nothing of the machine's speed.
MIN_UNCHANGED_SHARE = 0.2
# On a CPU, new host code is a cause only if idle time grew this many times as much as the machine slowed.
IDLE_TIMES_MACHINE = 2
_SAME_CALLS = 0.01  # relative; a first step's set-up is in the rows' counts
_OF_SHAPES = (metrics.FLOPS, metrics.BYTES)
_OF_WORK = (*_OF_SHAPES, metrics.KERNELS, metrics.OPS)
_RECORD_RUNS = "Record three or more runs a side to gate CPU time, or gate the work itself with count:*=0."

_Pair = tuple[list[Entry], list[Entry]]


class WorkEvidence:
    """Of one phase. Times are of a step of it."""

    def __init__(self, aligned: Aligned, phase: str) -> None:
        self._aligned, self._phase, self._pairs = aligned, phase, aligned.phases[phase]
        self._weight = sum(pair.weight for pair in self._pairs)

    def weighed(self, check: Check) -> Check:
        """More work settles what noise left open, and on a CPU the same work unsettles a fail."""
        if check.topic not in (Topic.COMPUTE, Topic.WALL, Topic.ROWS) or check.delta_us is None:
            return check
        if check.verdict == "inconclusive":
            return self._settled(check)
        by_runs = all(pair.base.by_runs for pair in self._pairs)
        if check.verdict == "fail" and self._aligned.new.clock == "cpu" and not by_runs:
            return self._unsettled(check)
        return check

    def _settled(self, check: Check) -> Check:
        if check.evidence is None:  # only the mean grew, which a step's usual counts do not explain
            return check
        if check.topic is Topic.WALL:
            grown = self._grown(metrics.LAUNCHES)
            cost_us = self._more_launching_us(grown) if grown else 0.0
        else:
            grown = max(filter(None, map(self._grown, _OF_WORK)), key=_relative_growth, default=None)
            # New shapes bring their own noisy times, so they explain no more than the counter grew by.
            step_us = sum(time_of(base) for base, _ in self._work) / self._weight
            cost_us = min(self._changed_work_us(check), _relative_growth(grown) * step_us) if grown else 0.0
        if not grown or not over(cost_us, check.limit_us or 0):
            return check
        figures = " -> ".join(format_amount(each or 0, grown.unit) for each in (grown.base, grown.new))
        label = next(metric.label for metric in metrics.COUNTERS if metric.name == grown.name)
        explained = format_time(min(cost_us, check.delta_us or 0))
        message = f"{check.message[:-1]}; more work explains {explained} of that ({label}: {figures})."
        return check.model_copy(update={"verdict": "fail", "message": message, "advice": None})

    def _unsettled(self, check: Check) -> Check:
        changed_us = self._changed_work_us(check)
        if check.topic is Topic.WALL:
            changed_us += self._proven_idle_us()
        if over(changed_us, check.limit_us or 0):
            return check
        reason = "the ops that slowed do the same work, so suspect the machine"
        if any(map(self._grown, _OF_WORK)):
            reason = "the time of the added work is within this machine's noise"
        return doubted(check, reason, _RECORD_RUNS)

    def _grown(self, metric: Metric) -> CounterChange | None:
        if any(pair.base.is_scaled or pair.new.is_scaled for pair in self._pairs):
            return None
        change = counter_change(self._phase, self._pairs, metric)
        return change if change.trend == "grew" else None

    @cached_property
    def _work(self) -> list[_Pair]:
        """Both sides' entries of each op and shape, or kernel, wherever in the model they are."""
        sides = [
            [each for each in side if each.phase == self._phase and each.category not in NOT_COMPUTE]
            for side in self._aligned.entries
        ]
        by_op = all(any(each.op for each in side) for side in sides)
        by_shape = all(any(each.row.inputs for each in side) for side in sides)
        # A file that lacks shapes may also lack what its ops came from.
        knows_origins = by_shape or not any(each.row.inputs for side in sides for each in side)
        # Shapes that follow the data differ between runs of the same work.
        trends = {counter_change(self._phase, self._pairs, each).trend for each in _OF_SHAPES}
        by_shape = by_shape and trends != {"same"}
        groups: dict[tuple[str, str], _Pair] = defaultdict(lambda: ([], []))
        for number, side in enumerate(sides):
            for entry in side:
                name = entry.op if by_op and entry.op else entry.kernel
                name = name if knows_origins else without_origin(name)
                groups[name, entry.row.inputs if by_shape else ""][number].append(entry)
        return list(groups.values())

    @cached_property
    def _machine_factor(self) -> float:
        """How much slower the work ran that did not change."""
        same = [(base, new) for base, new in self._work if _has_same_calls(base, new)]
        base_us, new_us = (sum(time_of(pair[side]) for pair in same) for side in (0, 1))
        if not new_us or base_us <= MIN_UNCHANGED_SHARE * sum(time_of(base) for base, _ in self._work):
            return 1
        return new_us / base_us

    def _changed_work_us(self, check: Check) -> float:
        """What the calls that came and went cost, at the speed of the base's machine."""
        cost_us = 0.0
        for pair in self._work:
            if _has_same_calls(*pair):
                continue
            base, new = ([entry for entry in side if _is_covered(entry, check)] for side in pair)
            if kernel_calls(base):
                cost_us += time_of(base) * (kernel_calls(new) / kernel_calls(base) - 1)
            else:
                cost_us += time_of(new) / self._machine_factor
        return cost_us / self._weight

    def _more_launching_us(self, launches: CounterChange) -> float:
        """The device's wait for more launches, each at what one cost in the base."""
        wall = self._aligned.walls.get(self._phase)
        if wall is None or not launches.base:
            return 0.0
        launching_us = sum(idle.time_us for spot, idle in wall.base.idle.items() if spot.reason == "launch")
        return launching_us * ((launches.new or 0) / launches.base - 1)

    def _proven_idle_us(self) -> float:
        """A busy machine slows renamed code too, which would then pass for new and slow.

        It also has fewer cores to run ops side by side, so lost overlap proves nothing here.
        """
        wall = self._aligned.walls[self._phase]
        base_us, new_us = (side.times_us[metrics.IDLE] for side in (wall.base, wall.new))
        stands_out = new_us > IDLE_TIMES_MACHINE * max(self._machine_factor, 1) * base_us
        claims = [claim for claim in wall.losses if claim.proven and claim.topic != "overlap"]
        return sum(claim.cost_us for claim in claims if stands_out or claim.topic != "new_code")


def _relative_growth(change: CounterChange) -> float:
    return (change.new or 0) / change.base - 1 if change.base else 1


def _has_same_calls(base: list[Entry], new: list[Entry]) -> bool:
    return isclose(kernel_calls(base), kernel_calls(new), rel_tol=_SAME_CALLS)


def _is_covered(entry: Entry, check: Check) -> bool:
    rows = check.rows
    return rows is None or any(rows.subjects(entry.row, path) for path in (entry.place, entry.path))
