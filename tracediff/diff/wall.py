"""The change of wall time a step, and causes that add up to it."""

from collections import defaultdict
from functools import cached_property
from itertools import takewhile

from tracediff.diff.breakdown import Basis, Spot, breakdowns
from tracediff.diff.claims import Claim, Claims, lost_overlap_us
from tracediff.diff.model import REMAINDER, WallCause, WallChange
from tracediff.diff.new_code import renamed_spots
from tracediff.diff.samples import KindPair, Rank, mean_figure, weighted_figure
from tracediff.diff.terms import change
from tracediff.query.groups import group_by
from tracediff.query.idle import KERNELS
from tracediff.query.waiting import late_rank
from tracediff.snapshot.core import OPS_PROFILED, Core
from tracediff.snapshot.lanes import lane_label
from tracediff.snapshot.metrics import COMPUTE, EXPOSED, GATED_WALL, IDLE, LAUNCHES, WALL
from tracediff.snapshot.places import OTHER_PLACES, place_text

MAX_PLACES = 40  # a phase; the rest are folded by reason
# Of the step. Where the mean moved by this much more than the median, a few steps may hold the change.
FEW_STEPS_SHARE = 0.05
_COSTLY_OPTIONS = ("with_stack", "record_shapes", "profile_memory")


def slowing_options(base: Core, new: Core) -> list[str]:
    """What the profiler did on the new side only, which slows the host."""
    if base.format != new.format:
        return ["another profiler"]
    slowing = [
        each
        for each in _COSTLY_OPTIONS
        if each in new.options and each not in (*base.options, *base.profiled)
    ]
    # Version 1 does not say what was profiled, and a step that is all one graph may well have no op.
    launches = any(each.counts.get(LAUNCHES.name) for lane in base.lanes for each in lane.series)
    if launches and OPS_PROFILED in new.profiled and OPS_PROFILED not in base.profiled:
        slowing.append(OPS_PROFILED)
    return slowing


def _common_path(paths: list[str]) -> str:
    levels = zip(*(path.split("/") for path in paths), strict=False)
    return "/".join(types[0] for types in takewhile(lambda types: len(set(types)) == 1, levels))


def _by_op(growth_us: dict[Spot, float]) -> dict[Spot, float]:
    by_op: dict[Spot, float] = defaultdict(float)
    for spot, time_us in growth_us.items():
        by_op[spot._replace(path="", source="")] += time_us
    return by_op


class WallDiff:
    """Of one phase: on one rank, or as the mean of the ranks. Times are of a step of that phase."""

    def __init__(self, pairs: list[KindPair], basis: Basis, rank: Rank | None = None) -> None:
        self.pairs, self.basis = pairs, basis
        self.base, self.new = breakdowns(pairs, basis, rank)
        cores = pairs[0].base.core, pairs[0].new.core
        self._one_sided = set(cores[0].profiled) ^ set(cores[1].profiled)
        # Without stacks a place has no function and no module, so the same wait has two names.
        lost_stacks = "with_stack" in self._one_sided and "with_stack" in cores[0].profiled
        self._places_match = not lost_stacks and "with_stack" not in slowing_options(*cores)
        self.worker = "CPU" if cores[1].clock == "cpu" else "device"
        self._several_devices = any(lane.device for lane in cores[1].lanes)

    @classmethod
    def of_phase(cls, pairs: list[KindPair]) -> "WallDiff":
        """By medians, unless a few steps hold the change."""
        base_us = weighted_figure(pairs, 0, GATED_WALL)
        median_us = abs(weighted_figure(pairs, 1, GATED_WALL) - base_us)
        growth_us = mean_figure(pairs, 1, GATED_WALL) - mean_figure(pairs, 0, GATED_WALL)
        mean_us, least_us = abs(growth_us), FEW_STEPS_SHARE * base_us
        by_median = cls(pairs, "median")
        if mean_us <= least_us:
            return by_median
        by_mean = cls(pairs, "mean")
        if mean_us > median_us + max(median_us, least_us):
            return by_mean
        # Stalls move the median too, to a step that shows no cause: a slower one, or the one after a stall.
        hidden_us = by_mean.proven_us(grew=growth_us > 0) - by_median.proven_us(grew=growth_us > 0)
        return by_mean if hidden_us > max(mean_us / 2, median_us / 2, least_us) else by_median

    @cached_property
    def figures_us(self) -> tuple[float, float]:
        figure = mean_figure if self.basis == "mean" else weighted_figure
        return figure(self.pairs, 0, WALL), figure(self.pairs, 1, WALL)

    @cached_property
    def losses(self) -> list[Claim]:
        return Claims(self.base, self.new, self._one_sided).found

    @cached_property
    def gains(self) -> list[Claim]:
        """The claims with the two sides swapped."""
        return Claims(self.new, self.base, self._one_sided).found

    def proven_us(self, *, grew: bool) -> float:
        return sum(claim.cost_us for claim in (self.losses if grew else self.gains) if claim.proven)

    @property
    def more_waiting_us(self) -> float:
        """For other ranks. Waiting that compute hides costs no wall time."""
        base_us, new_us = (min(side.waiting_us, side.times_us[EXPOSED]) for side in (self.base, self.new))
        return new_us - base_us if self.base.waits and self.new.waits else 0.0

    @property
    def late(self) -> Rank | None:
        return late_rank((self.new if self.more_waiting_us > 0 else self.base).waits)

    def rank_name(self, rank: Rank) -> str:
        return lane_label(*rank, several_devices=self._several_devices)

    def source_of(self, spot: Spot) -> str:
        if not spot.source:
            return ""
        known = (self.new.idle, self.base.idle, self.new.held, self.base.held)
        return next(spots[spot].source for spots in known if spot in spots)

    def causes(self, phase: str) -> list[WallCause]:
        """The largest first."""
        base, new = self.base.times_us, self.new.times_us
        compute_us, unhidden_us = lost_overlap_us(self.base, self.new)
        changes_us = {
            (KERNELS, "", ""): new[COMPUTE] - base[COMPUTE],
            ("overlap", "", ""): compute_us + unhidden_us,
            ("communication", "", ""): new[EXPOSED] - base[EXPOSED] - unhidden_us - self.more_waiting_us,
            ("waiting_for_rank", self.rank_name(self.late) if self.late else "", ""): self.more_waiting_us,
            **self._idle_changes(),
        }
        causes = [
            WallCause.model_validate(
                {
                    "phase": phase,
                    "reason": reason,
                    "place": place,
                    "source": source or None,
                    "delta_us": delta_us,
                }
            )
            for (reason, place, source), delta_us in changes_us.items()
            if round(delta_us, 3)
        ]
        return sorted(causes, key=lambda cause: (-abs(cause.delta_us), cause.reason, cause.place))

    def _idle_changes(self) -> dict[tuple[str, str, str], float]:
        """By reason, place and source line."""
        if not (self.base.idle or self.new.idle):
            return {("unknown", "", ""): self.new.times_us[IDLE] - self.base.times_us[IDLE]}
        growth_us: dict[Spot, float] = defaultdict(float)
        for sign, side in ((-1, self.base), (1, self.new)):
            for spot, idle in side.idle.items():
                growth_us[spot] += sign * idle.time_us
        changes_us: dict[tuple[str, str, str], float] = defaultdict(float)
        # The idle time that a sync or new code brings about later is theirs, wherever the host spent it.
        for sign, claims in ((1, self.losses), (-1, self.gains)):
            for claim in claims:
                for spot, time_us in (claim.spots if claim.site else claim.exposed).items():
                    growth_us[spot] -= sign * time_us
                if claim.site:
                    changes_us["sync", claim.site.row.place, claim.site.row.source] += sign * sum(
                        claim.spots.values()
                    )
        if self._places_match:
            for old, renamed in renamed_spots(self.base, self.new).items():
                growth_us[renamed] += growth_us.pop(old)
        else:
            growth_us = _by_op(growth_us)
        for number, (key, delta_us) in enumerate(self.by_function(growth_us)):
            changes_us[key if number < MAX_PLACES else (key[0], OTHER_PLACES, "")] += delta_us
        return changes_us

    def by_function(self, growth_us: dict[Spot, float]) -> list[tuple[tuple[str, str, str], float]]:
        """Reason, place and source line, the largest first. A function in many modules is one place."""

        def function(spot: Spot) -> tuple[object, ...]:
            source = self.source_of(spot)
            return spot.reason, spot.op, source, growth_us[spot] > 0, "" if source else spot.path

        changes = []
        for spots in group_by(sorted(filter(growth_us.__getitem__, growth_us)), function).values():
            path = _common_path([spot.path for spot in spots])
            source = self.source_of(spots[0])
            key = spots[0].reason, place_text(path, spots[0].op, source), source
            changes.append((key, sum(map(growth_us.__getitem__, spots))))
        return sorted(changes, key=lambda change: -abs(change[1]))


def wall_change(phases: dict[str, WallDiff]) -> tuple[WallChange, list[WallCause]]:
    """Over all phases, weighted as the total is."""
    if not phases:
        return WallChange(**change(None, None)), []
    base_us = new_us = 0.0
    causes = []
    for phase, diff in phases.items():
        weight = sum(pair.weight for pair in diff.pairs)
        base_us, new_us = base_us + weight * diff.figures_us[0], new_us + weight * diff.figures_us[1]
        for cause in diff.causes(phase):
            cause.delta_us = round(weight * cause.delta_us, 3)
            causes += [cause] if cause.delta_us else []
    basis: Basis = "mean" if any(diff.basis == "mean" for diff in phases.values()) else "median"
    wall = WallChange(basis=basis, **change(base_us, new_us))
    causes.sort(key=lambda cause: -abs(cause.delta_us))
    if left_us := round((wall.delta_us or 0) - sum(cause.delta_us for cause in causes), 3):
        phase = next(iter(phases)) if len(phases) == 1 else "all"
        # It explains nothing, so it never leads.
        at = max(sum(abs(cause.delta_us) >= abs(left_us) for cause in causes), 1)
        causes.insert(at, WallCause(phase=phase, reason="remainder", place=REMAINDER, delta_us=left_us))
    return wall, causes
