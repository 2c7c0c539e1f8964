"""What made a step wait longer, and which of that is proven.

Host time is noisy, so time only says how much. A cause is proven when its calls changed too, and its time at
least doubled.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from tracediff.base.module_paths import type_of
from tracediff.base.terms import HOST_REASONS
from tracediff.diff.breakdown import Breakdown, Calls, Idle, Spot
from tracediff.diff.new_code import DOUBLED, NewCode
from tracediff.snapshot import metrics
from tracediff.snapshot.tables import COLLECTIONS

MORE_CALLS = 1.5  # times the base's; calls that depend on the data or on the cache vary by less
SAME_WORK = 0.1  # of the kernels a step, by which the same work may differ
# Time moves between these when code is renamed, inlined or reordered.
_RUNNING = frozenset({"python", "launch", "sync", "copy"})
_WARMING_UP = frozenset({"compile", "allocator"})  # what a cold start does in unchanged code
_LOADS_CODE = re.compile(r"^(cu|hip|acl)\w*load|(function|module)[ _]loading|^dlopen", re.IGNORECASE)
_WAITING = frozenset({"sync", "copy"})
_NO_IDLE = Idle()

Topic = Literal["compile", "data_loading", "gc", "allocator", "graphs", "sync", "new_code", "host", "overlap"]


@dataclass
class Claim:
    """Times are of a step."""

    topic: Topic
    cost_us: float
    proven: bool
    recurs: bool = True  # it came in several steps, and so is no chance event such as a checkpoint
    spots: dict[Spot, float] = field(default_factory=dict)  # the growth that it stands for
    calls: tuple[float, float] | None = None  # in the base, and on the new side
    site: Calls | None = None  # where most of the new calls are
    # What `spots` took over from other spots, and, negative, where it went. The host lost its lead there.
    exposed: dict[Spot, float] = field(default_factory=dict)

    @property
    def largest(self) -> Spot | None:
        return max(sorted(self.spots), key=self.spots.__getitem__, default=None)


class Claims:
    """Each microsecond of growth goes to at most one claim. `one_sided` are options that one side lacks."""

    def __init__(self, base: Breakdown, new: Breakdown, one_sided: set[str]) -> None:
        self._base, self._new = base, new
        self._is_new_code = NewCode(base, new, one_sided).runs_at
        spots = list(base.idle | new.idle)
        self._growth = {
            spot: self._idle(new, spot).time_us - self._idle(base, spot).time_us for spot in spots
        }
        self._freed_us = -sum(us for spot, us in self._growth.items() if us < 0 and spot.reason in _RUNNING)
        self._unproven: list[Claim] = []
        claims = list(self._claims())
        self.found = [claim for claim in claims if claim and claim.cost_us > 0]

    @staticmethod
    def _idle(side: Breakdown, spot: Spot) -> Idle:
        return side.idle.get(spot, _NO_IDLE)

    def _claims(self) -> Iterator[Claim | None]:
        activities = [
            self._of_activity("compile", metrics.COMPILES.name),
            self._of_activity("allocator", metrics.ALLOCATOR_CALLS.name),
            self._of_activity("gc", COLLECTIONS),
            self._of_activity("data_loading", ""),
        ]
        self._unproven = [claim for claim in activities if not claim.proven]
        yield from activities
        yield self._lost_graphs()
        yield self._new_syncs()
        yield self._new_code()
        rest = {spot: us for spot, us in self._growth.items() if spot.reason in HOST_REASONS}
        yield Claim("host", sum(rest.values()), proven=False, spots=rest)
        yield self._lost_overlap()

    def _calls(self, counter: str) -> tuple[float, float]:
        base, new = (
            sum(calls.per_step for (name, _), calls in side.calls.items() if name == counter)
            for side in (self._base, self._new)
        )
        return base, new

    def _added_calls(self, counter: str) -> dict[str, float]:
        """By place, where they grew."""
        added = {}
        for key, calls in self._new.calls.items():
            before = self._base.calls[key].per_step if key in self._base.calls else 0.0
            if key[0] == counter and calls.per_step > MORE_CALLS * before:
                added[key[1]] = calls.per_step - before
        return added

    def _recurs(self, spots: dict[Spot, float]) -> bool:
        recurring_us = sum(us for spot, us in spots.items() if self._comes_often(spot))
        return self._new.steps == 1 or 2 * recurring_us > sum(spots.values())

    def _comes_often(self, spot: Spot) -> bool:
        """In several steps, and so close together that the base's capture could not have missed it."""
        idle = max(
            self._idle(self._new, spot), self._new.held.get(spot, _NO_IDLE), key=lambda each: each.steps
        )
        steps = idle.steps
        if spot.reason in _WARMING_UP and idle.in_first:
            steps -= 1
        return steps > 1 and self._new.recorded_steps // idle.steps <= self._base.recorded_steps

    def _of_activity(self, reason: Topic, counter: str) -> Claim:
        spots = {spot: self._growth.pop(spot) for spot in list(self._growth) if spot.reason == reason}
        cost_us = sum(spots.values())
        doubled = cost_us >= (DOUBLED - 1) * sum(self._idle(self._base, spot).time_us for spot in spots)
        if not counter:  # another loader is other code
            new_code_us = sum(
                self._idle(self._new, spot).time_us for spot in spots if self._is_new_code(spot)
            )
            return Claim(reason, cost_us, doubled and 2 * new_code_us > cost_us, self._recurs(spots), spots)
        base, new = self._calls(counter)
        changed = new > MORE_CALLS * base
        if reason == "gc":  # the collector also runs by chance, but not in every step
            changed &= new - base >= 1
        if reason in _WARMING_UP:
            changed &= self._new.has_warm_steps
        # After warm-up, even one compilation is a fault. Loading comes whenever a kernel is first used.
        recurs = self._recurs(spots)
        if reason == "compile" and not is_loading_code(spots):
            sides = [(self._idle(self._base, spot), self._idle(self._new, spot)) for spot in spots]
            recurs |= any(now.steps > max(old.steps, now.in_first) for old, now in sides)
        return Claim(reason, cost_us, changed and doubled, recurs, spots, (base, new))

    def _of_places(self, topic: Topic, owed_us: Callable[[Spot, Idle], float]) -> Claim | None:
        """The growth at places whose time doubled, netted against the time that other places lost."""
        spots, base_us = {}, 0.0
        for spot, growth_us in self._growth.items():
            before_us = self._idle(self._base, spot).time_us
            claimed_us = min(growth_us, owed_us(spot, self._idle(self._new, spot)))
            if claimed_us > 0 and claimed_us >= (DOUBLED - 1) * before_us:
                spots[spot] = claimed_us
                base_us += before_us
        gross_us = sum(spots.values())
        if not spots or base_us + gross_us < DOUBLED * (base_us + self._freed_us):
            return None
        for spot, growth_us in self._growth.items():
            if spot in spots:
                self._growth[spot] -= spots[spot]
            elif growth_us < 0 and spot.reason in _RUNNING:
                self._growth[spot] = 0.0
        cost_us, self._freed_us = gross_us - self._freed_us, 0.0
        return Claim(topic, cost_us, True, self._recurs(spots), spots)

    def _lost_graphs(self) -> Claim | None:
        """Many more launches for the same kernels."""
        base, new = self._base.counts, self._new.counts
        before, after = (side[metrics.LAUNCHES] + side[metrics.GRAPH_LAUNCHES] for side in (base, new))
        more_kernels = new[metrics.KERNELS] - base[metrics.KERNELS]
        is_more_work = 2 * more_kernels > after - before and not self._base.has_whole_graphs
        if not base[metrics.GRAPH_LAUNCHES] or after <= MORE_CALLS * before or is_more_work:
            return None
        reasons = _RUNNING | {"device_gap"}
        claim = self._of_places("graphs", lambda spot, idle: idle.time_us * (spot.reason in reasons))
        if claim:
            claim.recurs = True
        return claim

    def _new_syncs(self) -> Claim | None:
        """A sync costs its time afterwards, when the host has lost its lead."""
        added, (base, new) = self._added_calls(metrics.SYNCS.name), self._calls(metrics.SYNCS.name)
        if not added or new <= base:
            return None
        claim = self._of_places("sync", lambda _, idle: sum(idle.after_us.get(place, 0.0) for place in added))
        busy_us = [
            side.times_us[metrics.WALL] - side.times_us[metrics.IDLE] for side in (self._base, self._new)
        ]
        lead_us = self._more_blocked_us() - max(busy_us[1] - busy_us[0], 0)
        claim = claim or Claim("sync", 0.0, proven=True)
        for spot, time_us in self._take_exposed(lead_us - claim.cost_us).items():
            claim.spots[spot] = claim.spots.get(spot, 0.0) + time_us
            claim.cost_us += time_us
        after_us = {
            place: sum(self._idle(self._new, spot).after_us.get(place, 0.0) for spot in claim.spots)
            for place in added
        }
        costliest = max(sorted(added), key=lambda place: (after_us[place], added[place]))
        claim.calls, claim.site = (base, new), self._new.calls[metrics.SYNCS.name, costliest]
        claim.recurs = self._recurs(claim.spots) and (self._new.steps == 1 or claim.site.row.steps > 1)
        return claim

    def _more_blocked_us(self) -> float:
        """How much longer the host waits for a busy device. A copy that only lost its cover is no shorter."""

        def growth_us(base: dict[Spot, Idle], new: dict[Spot, Idle], reason: str) -> float:
            before, after = (
                sum(idle.time_us for spot, idle in spots.items() if spot.reason == reason)
                for spots in (base, new)
            )
            return after - before

        more_us = 0.0
        for reason in sorted(_WAITING):
            held_us = growth_us(self._base.held, self._new.held, reason)
            idle_us = growth_us(self._base.idle, self._new.idle, reason)
            more_us += held_us if held_us < 0 else max(held_us - max(idle_us, 0), 0)
        return more_us

    def _take_exposed(self, lead_us: float) -> dict[Spot, float]:
        """Up to `lead_us` of the growth that nothing has proven, evenly from all spots that have some."""
        pools = [self._growth, *(claim.spots for claim in self._unproven)]
        growth = {spot: us for pool in pools for spot, us in pool.items() if spot.reason in HOST_REASONS}
        # The device also spaces kernels more widely when they are launched just in time.
        growth |= {spot: us for spot, us in self._growth.items() if spot.reason == "device_gap"}
        taken_us = min(lead_us, sum(growth.values()))
        if taken_us <= 0:
            return {}
        share = taken_us / sum(us for us in growth.values() if us > 0)
        exposed = {spot: share * us for spot, us in growth.items() if us > 0}
        for pool in pools:
            for spot in exposed.keys() & pool.keys():
                pool[spot] -= exposed[spot]
        for claim in self._unproven:
            claim.cost_us = sum(claim.spots.values())
        return exposed

    def _new_code(self) -> Claim | None:
        """It costs the time that the device waits in it, and the lead that the host loses in it."""
        claim = self._of_places("new_code", lambda spot, idle: idle.time_us * self._is_new_code(spot))
        held, freed_us = self._held_in_new_code()
        held_us = sum(held.values())
        if not held or held_us < DOUBLED * freed_us:
            return claim
        # What shortens a later wait for the device costs nothing.
        lead_us = held_us - freed_us + min(self._more_blocked_us(), 0)
        exposed = self._take_exposed(lead_us - (claim.cost_us if claim else 0))
        if not exposed:
            return claim
        claim = claim or Claim("new_code", 0.0, proven=True)
        claim.exposed, exposed_us = exposed, sum(exposed.values())
        claim.cost_us += exposed_us
        for spot, time_us in held.items():
            claim.spots[spot] = claim.spots.get(spot, 0.0) + exposed_us * time_us / held_us
            claim.exposed[spot] = claim.exposed.get(spot, 0.0) - exposed_us * time_us / held_us
        claim.recurs = self._recurs(claim.spots)
        return claim

    def _held_in_new_code(self) -> tuple[dict[Spot, float], float]:
        """The host's time there, and the time that it no longer spends in other functions."""
        held = {}
        freed_us: dict[str, float] = defaultdict(float)
        for sign, side in ((1, self._base), (-1, self._new)):
            for spot, hold in side.held.items():
                if spot.reason not in _RUNNING - _WAITING or not hold.time_us:
                    continue
                if side is self._new and self._is_new_code(spot):
                    held[spot] = hold.time_us
                else:
                    freed_us[spot.source or type_of(spot.path) or spot.op] += sign * hold.time_us
        return held, sum(max(us, 0) for us in freed_us.values())

    def _lost_overlap(self) -> Claim:
        compute_us, communication_us = lost_overlap_us(self._base, self._new)
        base, new = self._base.times_us, self._new.times_us
        halved_us = 0.0
        if DOUBLED * new[metrics.OVERLAP] <= base[metrics.OVERLAP]:
            # Kernels that no longer share the device run faster, which makes up for some of it.
            halved_us += max(compute_us + min(new[metrics.COMPUTE] - base[metrics.COMPUTE], 0), 0)
        if DOUBLED * hidden_communication_us(self._new) <= hidden_communication_us(self._base):
            halved_us += communication_us
        kernels = self._base.counts[metrics.KERNELS]
        same_work = abs(self._new.counts[metrics.KERNELS] - kernels) <= SAME_WORK * kernels
        if halved_us > 0 and same_work:
            return Claim("overlap", halved_us, proven=bool(kernels))
        # With less work there is less to overlap, which is no loss.
        net_us = compute_us + min(new[metrics.COMPUTE] - base[metrics.COMPUTE], 0)
        return Claim("overlap", max(net_us, 0) + communication_us, proven=False)


def loads_code(op: str) -> bool:
    return bool(_LOADS_CODE.search(op))


def is_loading_code(spots: dict[Spot, float]) -> bool:
    """Whether most of this time to compile went to loading code that was compiled already."""
    return 2 * sum(us for spot, us in spots.items() if loads_code(spot.op)) > sum(spots.values())


def hidden_communication_us(side: Breakdown) -> float:
    return side.times_us[metrics.COMMUNICATION] - side.times_us[metrics.EXPOSED]


def lost_overlap_us(base: Breakdown, new: Breakdown) -> tuple[float, float]:
    """Among compute kernels, and the communication that was hidden and is exposed now. Negative if gained."""
    exposed_us = new.times_us[metrics.EXPOSED] - base.times_us[metrics.EXPOSED]
    unhidden_us = hidden_communication_us(base) - hidden_communication_us(new)
    moved_us = min(exposed_us, unhidden_us, key=abs) if exposed_us * unhidden_us > 0 else 0.0
    return base.times_us[metrics.OVERLAP] - new.times_us[metrics.OVERLAP], moved_us
