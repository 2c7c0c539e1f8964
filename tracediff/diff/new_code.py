"""Tells code that the base never ran from old code under a new name.

Idle time cannot tell them apart: while the base's host ran ahead, its code cost no idle time under any name.
The host's own time can, since what a renamed, moved or extracted function takes, other names have lost.
"""

from collections import defaultdict

from tracediff.base.module_paths import type_of
from tracediff.base.terms import HOST_REASONS, CodeLevel
from tracediff.diff.breakdown import Breakdown, Spot
from tracediff.snapshot.core import OPS_PROFILED
from tracediff.snapshot.places import OTHER_PLACES, code_digest

DOUBLED = 2
KEPT_SHARE = 0.75  # of its time; a name that keeps more may only have had a luckier run

Times = dict[str, float]  # by digest


class NewCode:
    """`one_sided` are the profiler's options that one side lacks."""

    def __init__(self, base: Breakdown, new: Breakdown, one_sided: set[str]) -> None:
        self._one_sided = one_sided
        self._unseen = new.code - base.code
        self._renamed = {
            level
            for level, new_us in new.code_us.items()
            if self._only_renamed(base.code_us.get(level, {}), new_us)
        }

    def runs_at(self, spot: Spot) -> bool:
        if spot.path == OTHER_PLACES or spot.reason not in HOST_REASONS:
            return False
        if spot.reason == "data_loading" and self._is_unseen(spot.op):  # another loader
            return True
        names: dict[CodeLevel, str] = {}
        if not (OPS_PROFILED in self._one_sided and spot.reason == "launch"):
            names["op"] = spot.op
        if "with_stack" not in self._one_sided:
            names |= {"function": spot.source, "module": type_of(spot.path)}
        return any(self._is_unseen(name) for level, name in names.items() if level not in self._renamed)

    def _is_unseen(self, name: str) -> bool:
        return bool(name) and code_digest(name) in self._unseen

    def _only_renamed(self, base_us: Times, new_us: Times) -> bool:
        """Whether the new names take less than twice the time that other names lost."""
        slowness = _slowness(base_us, new_us)
        lost_us = 0.0
        for digest, before_us in base_us.items():
            expected_us, now_us = slowness * before_us, new_us.get(digest, 0.0)
            if now_us < min(KEPT_SHARE * expected_us, before_us):
                lost_us += expected_us - now_us
        unseen_us = sum(time_us for digest, time_us in new_us.items() if digest in self._unseen)
        return unseen_us < DOUBLED * lost_us


def _slowness(base_us: Times, new_us: Times) -> float:
    """How many times as long the new side's host takes for the same code: a median, weighted by time."""
    ratios = sorted(
        (new_us[digest] / before_us, min(before_us, new_us[digest]))
        for digest, before_us in base_us.items()
        if before_us and digest in new_us
    )
    half_us = sum(weight_us for _, weight_us in ratios) / 2
    for ratio, weight_us in ratios:
        half_us -= weight_us
        if half_us <= 0:
            return max(ratio, 1)
    return 1


def renamed_spots(base: Breakdown, new: Breakdown) -> dict[Spot, Spot]:
    """Spots of the base that the new side has under another name, where only one spot can be meant."""
    gone, unseen = base.code - new.code, new.code - base.code

    def grouped(side: Breakdown, own_code: set[str], *, keeps_function: bool) -> dict[Spot, list[Spot]]:
        groups = defaultdict(list)
        for spot in side.idle:
            blanked = _blanked(spot, own_code, keeps_function=keeps_function)
            if blanked != spot:
                groups[blanked].append(spot)
        return groups

    renamed: dict[Spot, Spot] = {}
    for keeps_function in (True, False):  # a moved file keeps its functions' names
        successors = grouped(new, unseen, keeps_function=keeps_function)
        for key, spots in grouped(base, gone, keeps_function=keeps_function).items():
            if len(spots) == len(successors.get(key, [])) == 1:
                renamed.setdefault(spots[0], successors[key][0])
    return renamed


def _blanked(spot: Spot, code: set[str], *, keeps_function: bool) -> Spot:
    """With a star for each of its names that is in `code`."""

    def blank(name: str) -> str:
        return "*" if name and code_digest(name) in code else name

    source = blank(spot.source)
    if keeps_function and source != spot.source:
        source += spot.source.rpartition(" ")[2]
    return Spot(spot.reason, "/".join(map(blank, spot.path.split("/"))), blank(spot.op), source)
