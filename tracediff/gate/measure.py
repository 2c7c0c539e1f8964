"""Estimates of one phase's change, rank by rank."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from statistics import fmean
from weakref import WeakKeyDictionary

from tracediff.base.module_paths import type_of
from tracediff.diff.aligned import Aligned
from tracediff.diff.samples import KindPair, Rank, Samples, Steps
from tracediff.diff.selectors import Selector
from tracediff.diff.successors import handovers
from tracediff.gate.statistics import Estimate, estimate, range_of_three, weighted, without_lone_outlier
from tracediff.query.tree import with_ancestors
from tracediff.snapshot.metrics import Metric
from tracediff.snapshot.tables import Row

ByRank = dict[Rank | None, Estimate]  # None stands for all ranks, pooled
# They do not depend on the threshold, and `noise` tries many.
_ROW_ESTIMATES: WeakKeyDictionary[Aligned, dict[tuple[str, Selector, bool], dict[str, ByRank]]] = (
    WeakKeyDictionary()
)


def _by_rank(
    kinds: list[tuple[float, Samples, Samples]],
    estimator: Callable[[Sequence[float], Sequence[float]], Estimate] = estimate,
) -> ByRank:
    """Each rank against its counterpart. Where no rank has one, each side's ranks are pooled."""
    parts: dict[Rank | None, list[tuple[float, Estimate]]] = defaultdict(list)
    for weight, base, new in kinds:
        for rank in sorted(base.keys() & new.keys()):
            parts[rank].append((weight, estimator(base[rank], new[rank])))
        if base and new and not base.keys() & new.keys():
            old, now = ([value for values in side.values() for value in values] for side in (base, new))
            parts[None].append((weight, estimator(old, now)))
    return {rank: weighted(own) for rank, own in parts.items()}


def _by_mean(base: Sequence[float], new: Sequence[float]) -> Estimate:
    return Estimate(fmean(base), fmean(new), fmean(new) - fmean(base), len(base), len(new))


def of_steps(pairs: list[KindPair], metric: Metric) -> ByRank:
    return _by_rank([(pair.weight, pair.base.samples(metric), pair.new.samples(metric)) for pair in pairs])


def of_means(
    pairs: list[KindPair], metric: Metric, of_base: Callable[[Sequence[float]], Sequence[float]] = list
) -> ByRank:
    """The means of all steps, or in the base of those that `of_base` keeps. They have no bound."""
    kinds = [
        (pair.weight, pair.base.samples(metric, every_step=True), pair.new.samples(metric, every_step=True))
        for pair in pairs
    ]
    return _by_rank(kinds, lambda base, new: _by_mean(of_base(base), new))


def range_us(pairs: list[KindPair], of_runs: Callable[[Steps], Samples], rank: Rank | None) -> float:
    """How far three runs lie apart, on the side where that is further."""

    def of_side(steps: Steps) -> float:
        ranks_us = [times_us for own, times_us in of_runs(steps).items() if rank in (None, own)]
        return range_of_three([us for times_us in ranks_us for us in without_lone_outlier(times_us)])

    ranges_us = sum(pair.weight * max(of_side(pair.base), of_side(pair.new)) for pair in pairs)
    return ranges_us / sum(pair.weight for pair in pairs)


def is_beyond_range(pairs: list[KindPair], of_runs: Callable[[Steps], Samples], rank: Rank | None) -> bool:
    """Whether the growth is surely more than `range_us`."""
    kinds = [(pair.weight, of_runs(pair.base), of_runs(pair.new)) for pair in pairs]
    return _by_rank(kinds)[rank].lower_us > range_us(pairs, of_runs, rank)


def of_rows(aligned: Aligned, phase: str, selector: Selector, *, by_mean: bool = False) -> dict[str, ByRank]:
    """For each name that the selector matches. A module is found by its name on either side."""
    known = _ROW_ESTIMATES.setdefault(aligned, {})
    if (phase, selector, by_mean) not in known:
        known[phase, selector, by_mean] = _of_rows(aligned, phase, selector, by_mean=by_mean)
    return known[phase, selector, by_mean]


def _of_rows(aligned: Aligned, phase: str, selector: Selector, *, by_mean: bool) -> dict[str, ByRank]:
    pairs, alignment = aligned.phases[phase], aligned.alignments[phase]
    vectors: dict[str, dict[tuple[int, int], list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    names = _other_names(aligned, phase) if selector.scope == "module" else {}
    followed = _followed(aligned, phase, selector) if selector.scope == "kernel" else {}
    for number, pair in enumerate(pairs):
        for side, steps in enumerate((pair.base, pair.new)):
            for node, row, vector in steps.rows(net=selector.needs_parts):
                place = alignment.places[side].get(node.path, node.path)
                if selector.needs_parts:
                    subjects = selector.of_job(aligned.roles[phase].job(row))
                else:
                    subjects = _subjects(selector, _aliased(row, aligned, side), names.get(place, [place]))
                for subject in followed.get((side, id(row)), subjects):
                    vectors[subject][number, side].append(vector)
    samples = partial(Steps.row_samples, every_step=by_mean)
    return {
        subject: _by_rank(
            [(p.weight, samples(p.base, own[n, 0]), samples(p.new, own[n, 1])) for n, p in enumerate(pairs)],
            _by_mean if by_mean else estimate,
        )
        for subject, own in sorted(vectors.items())
    }


def _followed(aligned: Aligned, phase: str, selector: Selector) -> dict[tuple[int, int], set[str]]:
    """By side and row: kernels that replace one another count as one, if the selector matches any."""
    base, new = ([entry for entry in side if entry.phase == phase] for side in aligned.entries)
    followed = {}
    for handover in handovers(base, new):
        name = handover.name_under(selector)
        if name and handover.is_whole:
            for side, entries in enumerate(handover.sides):
                followed.update({(side, id(entry.row)): {name} for entry in entries})
    return followed


def _aliased(row: Row, aligned: Aligned, side: int) -> Row:
    aliases = aligned.aliases
    if side or not (row.op in aliases or row.kernel in aliases):
        return row
    stack = " > ".join(aliases.get(op, op) for op in row.ops)
    return row.model_copy(update={"stack": stack, "kernel": aliases.get(row.kernel, row.kernel)})


def _subjects(selector: Selector, row: Row, paths: Iterable[str]) -> set[str]:
    return {subject for path in paths for subject in selector.subjects(row, path)}


def _other_names(aligned: Aligned, phase: str) -> dict[str, list[str]]:
    """Each place with the paths that it has on the two sides, so that a renamed class keeps its rule."""
    alignment = aligned.alignments[phase]
    places = {place for side in alignment.places for place in side.values()}
    renamed: dict[tuple[str, ...], list[str]] = {(): []}
    names = {}
    for path in with_ancestors(tuple(place.split("/")) for place in places):
        place = "/".join(path)
        renamed[path] = [*renamed[path[:-1]], type_of(alignment.paths[1].get(place, place))]
        names[place] = [place, "/".join(renamed[path])]
    return {place: names[place] for place in places}
