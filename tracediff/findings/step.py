"""The figures of one phase's step, from which the findings are derived."""

from collections.abc import Callable, Collection, Container, Hashable, Iterable
from dataclasses import dataclass, replace
from math import isclose
from statistics import median

from tracediff.base.module_paths import is_within
from tracediff.base.terms import is_made_up
from tracediff.diff.aligned import Aligned
from tracediff.diff.entries import Entry, op_calls, time_of
from tracediff.diff.likeness import Profile, found_differently, hold_same_work
from tracediff.diff.matching import MATRIX_CATEGORIES, Unit, has_ops
from tracediff.diff.model import CounterChange, Diff
from tracediff.diff.samples import KindPair, Steps
from tracediff.diff.selectors import Selector
from tracediff.diff.wall import WallDiff
from tracediff.query.groups import group_sides
from tracediff.snapshot.metrics import COPIES, DEVICE, KERNELS, OPS, Metric

STEADY_RANGE = 0.25  # of the median; a CPU whose steps lie further apart was busy with something else
# Counts a step are means. Whole ones are exact. Others follow the data, which moves them by less.
DATA_DEPENDENT_RATIO = 1.25
MIN_STEPS_FOR_COST = 3
SAME_MODEL = 0.5  # of a side's time, in ops or kernels that both sides run
_ROUNDING = 0.01


@dataclass(frozen=True)
class StepDiff:
    """Times and counts are of one step of the phase, on one rank."""

    phase: str
    pairs: list[KindPair]
    whole: Unit  # all work that comes in most steps
    work: Unit  # the part of it that no finding has explained yet
    counters: dict[str, CounterChange]  # those that can be compared
    module_calls: dict[str, tuple[float, float]]  # by place, of the modules that both sides have
    wall: WallDiff | None
    on_cpu: bool
    same_device: bool
    same_cut: bool  # a step is the same part of the job on both sides, so their counts can be compared

    @property
    def weight(self) -> float:
        return sum(pair.weight for pair in self.pairs)

    @property
    def step_us(self) -> float:
        return min(time_of(self.whole.base), time_of(self.whole.new))

    @property
    def knows_ops(self) -> bool:
        """A graph replay has none, and so an op that it lacks may well run."""
        return has_ops(self.whole.base) and has_ops(self.whole.new)

    @property
    def is_noisy(self) -> bool:
        """Whether the time of unchanged work can differ between the sides by more than a little."""
        return self.on_cpu and not all(pair.base.by_runs for pair in self.pairs)

    @property
    def is_steady(self) -> bool:
        return all(_is_steady(steps) for pair in self.pairs for steps in (pair.base, pair.new))

    @property
    def has_medians(self) -> bool:
        """With fewer steps, one interruption of the process is in an op's time."""
        return all(
            steps.count >= MIN_STEPS_FOR_COST for pair in self.pairs for steps in (pair.base, pair.new)
        )

    @property
    def counts_moved(self) -> bool:
        """Rows also count the first step, whose one-off set-up the counters leave out."""
        known = [
            self.counters[metric.name] for metric in (OPS, KERNELS, COPIES) if metric.name in self.counters
        ]
        return self.same_cut and (not known or any(each.trend != "same" or each.places for each in known))

    @property
    def is_same_model(self) -> bool:
        """Whether an op of one side can stand for its namesake on the other."""
        if self.module_calls:
            return True
        shared = [named for named in split(self.whole, name_of) if named.base and named.new]
        if all(any(not is_made_up(entry.path) for entry in side) for side in self.whole.sides):
            # Modules on both sides, and none in common: any two models share the names of ops.
            shared = [each for each in shared if not counts_differ(op_calls(each.base), op_calls(each.new))]
        common = joined(shared)
        return any(
            time_of(part) >= SAME_MODEL * time_of(side)
            for part, side in zip(common.sides, self.whole.sides, strict=True)
        )

    @property
    def has_same_matrix_calls(self) -> bool:
        products = only(self.whole, lambda entry: entry.category in MATRIX_CATEGORIES)
        products = self.working(products)
        return isclose(op_calls(products.base), op_calls(products.new), rel_tol=_ROUNDING)

    def changed(self, metric: Metric) -> CounterChange | None:
        counter = self.counters.get(metric.name)
        return counter if counter and counter.trend != "same" and self.same_cut else None

    def working(self, work: Unit) -> Unit:
        """On a CPU, wrappers and views have rows too. This leaves the ops that do work themselves."""
        if not self.on_cpu or OPS.name not in self.counters:
            return work
        sides = [steps for pair in self.pairs for steps in (pair.base, pair.new)]
        ops = {row.op for steps in sides for rows in steps.count_rows(OPS.name) for row in rows}
        return only(work, lambda entry: entry.row.op in ops or entry.row.kernel in ops)

    def without(self, explained: Unit) -> "StepDiff":
        taken = set(map(id, explained.base + explained.new))
        return replace(self, work=only(self.work, lambda entry: id(entry) not in taken))


def _is_steady(steps: Steps) -> bool:
    return all(
        len(values) > 1 and max(values) - min(values) <= STEADY_RANGE * median(values)
        for values in steps.samples(DEVICE).values()
    )


def step_diff(aligned: Aligned, diff: Diff, phase: str, ignores: Collection[Selector]) -> StepDiff:
    pairs = aligned.phases[phase]
    weight = sum(pair.weight for pair in pairs)

    def of_a_step(entries: list[Entry]) -> list[Entry]:
        return [
            replace(entry, us=entry.us / weight, per_step=entry.per_step / weight)
            for entry in _in_most_steps([entry for entry in entries if entry.phase == phase])
            if not any(selector.subjects(entry.row, entry.path) for selector in ignores)
        ]

    whole = Unit(of_a_step(aligned.entries[0]), of_a_step(aligned.entries[1]), "name")
    return StepDiff(
        phase=phase,
        pairs=pairs,
        whole=whole,
        work=whole,
        counters={each.name: each for each in diff.counters if each.phase == phase and each.trend},
        module_calls=_module_calls(aligned, phase),
        wall=aligned.walls.get(phase),
        on_cpu=aligned.new.clock == "cpu",
        same_device=diff.same_device,
        same_cut=not found_differently(aligned.base, aligned.new) or all(map(_holds_same_work, pairs)),
    )


def _in_most_steps(entries: list[Entry]) -> list[Entry]:
    """With all its shapes. One that came in no sampled step has no time, but its calls count."""

    def work_of(entry: Entry) -> Hashable:
        return entry.path, entry.direction, entry.job, entry.op, entry.kernel

    timed = {work_of(entry) for entry in entries if entry.us > 0}
    return [entry for entry in entries if work_of(entry) in timed]


def _holds_same_work(pair: KindPair) -> bool:
    return hold_same_work(Profile(pair.base.tables), Profile(pair.new.tables), in_flops=False)


def _module_calls(aligned: Aligned, phase: str) -> dict[str, tuple[float, float]]:
    pairs, alignment = aligned.phases[phase], aligned.alignments[phase]
    weight = sum(pair.weight for pair in pairs)
    sides: list[dict[str, float]] = [{}, {}]
    for side, calls in enumerate(sides):
        for pair in pairs:
            steps = pair.new if side else pair.base
            for node in (node for table in steps.tables for node in table.nodes):
                place = alignment.places[side].get(node.path, "")
                # A wrapper or an inlined module shares its place with another, whose calls are its own.
                is_own = node.type == alignment.paths[side].get(place, "").rpartition("/")[2]
                if is_own and node.direction == "forward" and not node.inferred and not is_made_up(node.type):
                    calls[place] = calls.get(place, 0) + node.calls * pair.weight / weight / steps.lane_steps
    return {place: (calls, sides[1][place]) for place, calls in sides[0].items() if place in sides[1]}


def only(work: Unit, test: Callable[[Entry], object]) -> Unit:
    return Unit(list(filter(test, work.base)), list(filter(test, work.new)), work.match)


def in_places(work: Unit, places: Container[str]) -> Unit:
    return only(work, lambda entry: entry.place in places)


def in_module(work: Unit, place: str) -> Unit:
    return only(work, lambda entry: is_within(entry.place, place))


def in_category(work: Unit, category: str) -> Unit:
    return only(work, lambda entry: entry.category == category)


def flops_of(entries: list[Entry]) -> float:
    return sum((entry.row.flops or 0) * entry.per_step for entry in entries)


def joined(units: Iterable[Unit]) -> Unit:
    """An entry that is in several of them counts once."""
    base: dict[int, Entry] = {}
    new: dict[int, Entry] = {}
    for unit in units:
        base.update((id(entry), entry) for entry in unit.base)
        new.update((id(entry), entry) for entry in unit.new)
    return Unit(list(base.values()), list(new.values()), "name")


def split(work: Unit, key: Callable[[Entry], Hashable]) -> list[Unit]:
    return [Unit(old, now, work.match) for old, now in group_sides(work.base, work.new, key).values()]


def swapped(work: Unit) -> Unit:
    return Unit(work.new, work.base, work.match)


def name_of(entry: Entry) -> str:
    return entry.op or entry.kernel


def is_backward(entry: Entry) -> bool:
    """Where the sides have no modules in common, only the ops around it tell."""
    return entry.direction != "forward" or "".join(entry.row.ops[:1]).startswith("autograd::engine")


def is_whole(count: float) -> bool:
    return abs(count - round(count)) < _ROUNDING


def counts_differ(base: float, new: float) -> bool:
    if is_whole(base) and is_whole(new):
        return round(base) != round(new)
    return abs(new - base) >= 0.5 and max(base, new) > DATA_DEPENDENT_RATIO * min(base, new)
