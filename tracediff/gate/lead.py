"""Which side of a phase is faster, and whether that is beyond the noise. It decides no verdict."""

from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from tracediff.base.units import percent
from tracediff.diff.model import Change, Diff, PhaseChange, WallChange
from tracediff.diff.samples import KindPair, mean_figure
from tracediff.diff.terms import change
from tracediff.gate.measure import of_steps
from tracediff.query.typical import rank_name
from tracediff.snapshot.metrics import BUSY_WALL, DEVICE, WALL, Metric


class Lead(NamedTuple):
    metric: Metric
    figures: Change
    by_mean: bool  # a few steps hold the change, and a mean has no bound
    is_sure: bool | None  # by the gate's 95% bound; None with too few samples
    samples: tuple[int, int]
    by_runs: bool
    ranks_pct: dict[str, float]  # the change of each rank that both sides have


def wall_of(diff: Diff, phase: PhaseChange) -> WallChange:
    """A step's wall time, as the phase's causes add up to it."""
    if diff.evidence and phase.name in diff.evidence.mean_phases:
        means_us = (mean_figure(diff.evidence.phases[phase.name], side, WALL) for side in (0, 1))
        return WallChange(basis="mean", **change(*means_us))
    return WallChange(**dict(phase.wall))


def has_like_hosts(diff: Diff) -> bool:
    """Otherwise idle time tells of two hosts or profilers, and not of the change."""
    return diff.same_device and not any(notice.code == "host_left_out" for notice in diff.notices)


def lead(diff: Diff, phase: PhaseChange) -> Lead | None:
    """By wall time, or by busy time where idle time cannot be compared."""
    if diff.evidence is None:
        return None
    pairs, wall = diff.evidence.phases[phase.name], wall_of(diff, phase)
    figures: Change
    if wall.delta_us is None:
        metric, figures = DEVICE, phase
    elif has_like_hosts(diff):
        metric, figures = WALL, wall
    else:
        metric, figures = BUSY_WALL, phase.busy
    by_mean = metric is WALL and wall.basis == "mean"
    is_faster = (figures.delta_us or 0) < 0
    by_rank = of_steps(pairs, metric)
    estimates = list((of_steps(_swapped(pairs), metric) if is_faster else by_rank).values())
    is_bounded = not by_mean and all(estimate.bounded for estimate in estimates)
    first = next(iter(by_rank.values()))
    ranks = [rank for rank in by_rank if rank]
    return Lead(
        metric,
        figures,
        by_mean,
        is_sure=fmean(estimate.lower_us for estimate in estimates) > 0 if is_bounded else None,
        samples=(first.base_samples, first.new_samples),
        by_runs=all(pair.base.by_runs for pair in pairs),
        ranks_pct={rank_name(r, ranks): percent(by_rank[r].delta_us, by_rank[r].base_us) or 0 for r in ranks},
    )


def _swapped(pairs: list[KindPair]) -> list[KindPair]:
    return [replace(pair, base=pair.new, new=pair.base) for pair in pairs]
