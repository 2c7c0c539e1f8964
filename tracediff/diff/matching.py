"""Within one module, pairs the work of the two sides: by role, by op, by category, and by call counts."""

from collections.abc import Callable, Iterator
from math import isclose
from typing import Any, NamedTuple

from tracediff.base.terms import NOT_COMPUTE, UNSETTLED, Job
from tracediff.diff.entries import Entry, kernel_calls, main_category, op_calls, time_of
from tracediff.diff.terms import WHOLE_STEP, Match
from tracediff.query.groups import group_by, group_sides

MIN_IN_OPS = 0.5  # of a side's time; with less, its ops are too few to match by
MIN_IN_COMMON = 0.7  # of a role's time; two vendors share a few of PyTorch's own kernels by chance
_AS_OFTEN = 0.01  # relative; calls a step are weighted means
STAND_IN_RATIO = 4  # one kernel for the same maths is rarely this many times slower than another
MATRIX_CATEGORIES = frozenset({"gemm", "conv", "attention", "moe"})

Sides = tuple[list[Entry], list[Entry]]
Groups = list[list[Entry]]


class Unit(NamedTuple):
    """Work of the base and the work that stands for it on the new side. Either may be empty."""

    base: list[Entry]
    new: list[Entry]
    match: Match

    @property
    def job(self) -> Job | None:
        """The part and role of all of it, if it has only one."""
        jobs = {entry.job for entry in self.base + self.new}
        return jobs.pop() if len(jobs) == 1 else None

    @property
    def sides(self) -> Sides:
        return self.base, self.new


def has_ops(entries: list[Entry]) -> bool:
    return time_of(entry for entry in entries if entry.op) >= MIN_IN_OPS * time_of(entries)


def units(base: list[Entry], new: list[Entry]) -> Iterator[Unit]:
    lone = []
    for sides in group_sides(base, new, lambda entry: (entry.phase, entry.place, entry.direction)).values():
        for unit in _by_role(*sides):
            if unit.job and not (unit.base and unit.new):
                lone.append(unit)
            else:
                yield unit
    # Two frameworks may do one job in different modules.
    for group in group_by(lone, lambda unit: (_first(unit).phase, _first(unit).direction, unit.job)).values():
        old, now = _joined([unit.base for unit in group]), _joined([unit.new for unit in group])
        yield from [Unit(old, now, "category")] if old and now and group[0].job != UNSETTLED else group


def _first(unit: Unit) -> Entry:
    return (unit.base or unit.new)[0]


def _by_role(base: list[Entry], new: list[Entry]) -> Iterator[Unit]:
    """Within one module."""
    lone: list[Unit] = []
    for job, sides in group_sides(base, new, lambda entry: entry.job).items():
        if job and job != UNSETTLED and all(sides) and not _have_names_in_common(*sides):
            yield Unit(*sides, "category")  # many kernels for many
            continue
        for unit in _in_module(*sides):
            if job and not (unit.base and unit.new):
                lone.append(unit)
            else:
                yield unit
    # A light kernel may move to another role, or be fused with one. A GEMM never stands for another's job.
    gone = {entry.kernel for unit in lone for entry in unit.base}
    come = {entry.kernel for unit in lone for entry in unit.new}
    movable = []
    for unit in lone:
        work = unit.base + unit.new
        moved = all(entry.kernel in gone and entry.kernel in come for entry in work)
        if moved or main_category(work) not in MATRIX_CATEGORIES:
            movable.append(unit)
        else:
            yield unit
    old, now = _joined([unit.base for unit in movable]), _joined([unit.new for unit in movable])
    yield from _in_module(old, now) if old and now else movable


def _have_names_in_common(base: list[Entry], new: list[Entry]) -> bool:
    """Whether most of one side's time is in ops or kernels that the other side has too."""
    by_ops = has_ops(base) and has_ops(new)
    groups = group_sides(base, new, lambda entry: entry.op if by_ops and entry.op else entry.kernel)
    shared = [sides for sides in groups.values() if all(sides)]
    return any(
        sum(time_of(sides[number]) for sides in shared) >= MIN_IN_COMMON * time_of(side)
        for number, side in enumerate((base, new))
    )


def _by_name(
    base: list[Entry], new: list[Entry], key: Callable[[Entry], Any]
) -> tuple[list[Sides], Groups, Groups]:
    """The groups that both sides have, those that are gone, and those that have come."""
    groups = [sides for _, sides in sorted(group_sides(base, new, key).items())]
    gone = [old for old, now in groups if not now]
    come = [now for old, now in groups if not old]
    return [sides for sides in groups if all(sides)], gone, come


def _in_module(base: list[Entry], new: list[Entry]) -> Iterator[Unit]:
    by_ops = has_ops(base) == has_ops(new) or not (base and new)
    shared, gone, come = _by_name(
        base, new, lambda e: (e.op, "", "") if by_ops and e.op else ("", e.kernel, e.category)
    )
    for old, now in shared:
        aliased = any((entry.op, entry.kernel) != (entry.row.op, entry.row.kernel) for entry in old)
        yield Unit(old, now, "alias" if aliased else "name")
    for old, now in _stand_ins(gone, come):
        yield Unit(old, now, "category")
        gone = [group for group in gone if group is not old]
        come = [group for group in come if group is not now]
    categories = group_sides(gone, come, main_category)
    gone, come = [], []
    for olds, nows in categories.values():
        if olds and nows:
            yield Unit(_joined(olds), _joined(nows), "category")
        else:
            gone += olds
            come += nows
    # What vanished and what appeared with the same number of calls is a replacement or a fusion.
    for olds, nows in group_sides(gone, come, _rhythm).values():
        if olds and nows and 1 in (len(olds), len(nows)):
            yield Unit(_joined(olds), _joined(nows), "category")
        else:
            yield from (Unit(group, [], "removed") for group in olds)
            yield from (Unit([], group, "added") for group in nows)


def _stand_ins(gone: Groups, come: Groups) -> list[Sides]:
    """A large kernel of no known category, with the matrix kernel that it replaced or gave way to."""
    pairs = _unknown_partners(gone, come)
    return pairs or [(old, now) for now, old in _unknown_partners(come, gone)]


def _unknown_partners(groups: Groups, others: Groups) -> list[Sides]:
    """The partner is called as often and takes a like time, which the other side's namesakes do not."""
    unknown = [other for other in others if main_category(other) == "other"]
    pairs = []
    for group in sorted(groups, key=time_of, reverse=True) if unknown else ():
        category, time_us = main_category(group), time_of(group)
        namesakes_us = sum(time_of(other) for other in others if main_category(other) == category)
        if category not in MATRIX_CATEGORIES or STAND_IN_RATIO * namesakes_us > time_us:
            continue
        fitting = [
            other
            for other in unknown
            if _rhythm(other)[0] == _rhythm(group)[0]
            and time_us / STAND_IN_RATIO < time_of(other) < time_us * STAND_IN_RATIO
        ]
        if fitting:
            partner = max(fitting, key=time_of)
            pairs.append((group, partner))
            unknown = [other for other in unknown if other is not partner]
    return pairs


def _joined(groups: Groups) -> list[Entry]:
    return [entry for group in groups for entry in group]


def _rhythm(group: list[Entry]) -> tuple[float, str | None]:
    """A whole step holds too much for equal counts to be more than chance, so categories must agree too."""
    category = main_category(group)
    keeps_category = group[0].place == WHOLE_STEP or category in NOT_COMPUTE
    return round(op_calls(group), 3), category if keeps_category else None


def paired(unit: Unit, key: Callable[[Entry], str]) -> list[Sides]:
    """A unit's parts: those with one key together, then the rest by shapes, then largest with largest."""
    pairs, gone, come = _by_name(unit.base, unit.new, key)
    gone.sort(key=time_of, reverse=True)
    come.sort(key=time_of, reverse=True)
    for likeness in (_shapes, main_category, lambda group: group[0].is_kernel):
        for old in list(gone):
            partner = next((now for now in come if likeness(now) == likeness(old)), None)
            if partner:
                pairs.append((old, partner))
                gone = [group for group in gone if group is not old]
                come = [group for group in come if group is not partner]
    return [*pairs, *((old, []) for old in gone), *(([], now) for now in come)]


def paired_by_size(unit: Unit) -> set[tuple[str, str]]:
    """The kernels that `paired` sets side by side although others could as well stand there."""
    _, gone, come = _by_name(unit.base, unit.new, lambda entry: entry.kernel)

    def has_no_rival(old: list[Entry], now: list[Entry], likeness: Callable[[list[Entry]], object]) -> bool:
        alike = [sum(likeness(group) == likeness(old) for group in side) for side in (gone, come)]
        return alike == [1, 1] and likeness(old) == likeness(now)

    return {
        (old[0].kernel, now[0].kernel)
        for old, now in paired(unit, lambda entry: entry.kernel)
        if old and now and old[0].kernel != now[0].kernel and len(gone) + len(come) > 2
        if not any(has_no_rival(old, now, likeness) for likeness in (_shapes, main_category))
    }


def like_with_like(base: list[Entry], new: list[Entry]) -> list[Sides]:
    """The kernels of one role: each beside itself, or beside the only one that can have replaced it."""
    pairs, gone, come = _by_name(base, new, lambda entry: entry.kernel)
    by_ops = has_ops(base) and has_ops(new)

    def job_in_role(group: list[Entry]) -> tuple[str, bool]:
        return max(group, key=lambda entry: entry.us).op if by_ops else "", group[0].is_kernel

    groups = group_sides(gone, come, job_in_role)
    if not any(olds and nows for olds, nows in groups.values()):  # the ops were replaced too
        groups = group_sides(gone, come, lambda group: ("", group[0].is_kernel))
    for olds, nows in groups.values():
        if len(olds) == len(nows) == 1 and run_as_often(olds[0], nows[0]):
            pairs.append((olds[0], nows[0]))
        else:
            pairs += [*((old, []) for old in olds), *(([], now) for now in nows)]
    return pairs


def run_as_often(base: list[Entry], new: list[Entry]) -> bool:
    return isclose(kernel_calls(base), kernel_calls(new), rel_tol=_AS_OFTEN)


def _shapes(entries: list[Entry]) -> object:
    return main_category(entries), entries[0].is_kernel, {entry.row.inputs for entry in entries}
