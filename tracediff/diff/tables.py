"""The difference by category, module, op and kernel."""

from collections.abc import Callable, Sequence
from typing import Any

from tracediff.base.units import percent
from tracediff.diff.causes import kernel_change
from tracediff.diff.entries import Entry, Scales, main_category, net_time_of, time_of
from tracediff.diff.matching import Sides, Unit, like_with_like, paired, paired_by_size
from tracediff.diff.model import (
    REMAINDER,
    CategoryChange,
    Change,
    KernelChange,
    ModuleChange,
    OpChange,
    job_fields,
)
from tracediff.diff.modules import Alignment
from tracediff.diff.terms import Match, change
from tracediff.query.groups import group_by, group_sides
from tracediff.query.rates import Tally
from tracediff.query.tree import Tree, with_ancestors

NO_OP = "(no op)"
_NEGLIGIBLE_US = 0.05  # what rounding the rows can leave


def _left_over(rows: Sequence[Change], total: Change, scales: Scales) -> dict[str, Any] | None:
    base = (total.base_us or 0) - sum(row.base_us or 0 for row in rows)
    new = (total.new_us or 0) - sum(row.new_us or 0 for row in rows)
    if not scales.comparable or max(abs(base), abs(new)) < _NEGLIGIBLE_US:
        return None
    return {**change(base, new), "delta_pct": None}


def categories(base: list[Entry], new: list[Entry], total: Change, scales: Scales) -> list[CategoryChange]:
    base_us, new_us = (total.base_us, total.new_us) if scales.comparable else (time_of(base), time_of(new))

    def row(name: str, fields: Any) -> CategoryChange:
        old, now = percent(fields["base_us"], base_us or 0), percent(fields["new_us"], new_us or 0)
        points = None if old is None or now is None else round(now - old, 3)
        return CategoryChange(
            name=name, base_share_pct=old, new_share_pct=now, delta_share_points=points, **fields
        )

    groups = group_sides(base, new, lambda entry: entry.category)
    rows = [row(name, scales.of_kernels(*sides)) for name, sides in groups.items()]
    rows.sort(key=lambda row: (-row.larger_us, row.name))
    rest = _left_over(rows, total, scales)
    return [*rows, row(REMAINDER, rest)] if rest else rows


class _Branch:
    """One side's work in one place."""

    def __init__(self, entries: list[Entry]) -> None:
        self.self_us = self.total_us = time_of(entries)
        self.tally = Tally(entry.row for entry in entries)
        self.present = bool(entries)

    def absorb(self, child: "_Branch") -> None:
        self.total_us += child.total_us
        self.tally.absorb(child.tally)
        self.present |= child.present


def _match(match: Match, in_base: bool, in_new: bool) -> Match:
    """What the sides ran decides whether a row is added or removed, whatever its parts were paired by."""
    if not in_new:
        return "removed"
    if not in_base:
        return "added"
    return "name" if match in ("added", "removed") else match


def modules(
    sides: Sides,
    calls: tuple[dict[str, float], dict[str, float]],
    alignments: list[Alignment],
    total: Change,
    scales: Scales,
) -> list[ModuleChange]:
    base, new = (group_by(side, lambda entry: tuple(entry.place.split("/"))) for side in sides)
    tree = Tree(with_ancestors(base | new))
    olds, nows = ({path: _Branch(side.get(path, [])) for path in tree.parents} for side in (base, new))
    tree.roll_up(olds, _Branch.absorb)
    tree.roll_up(nows, _Branch.absorb)
    rows = []
    for path, depth in tree.depth_first(lambda p: (round(max(olds[p].total_us, nows[p].total_us), 3), p)):
        place, old, now = "/".join(path), olds[path], nows[path]
        known = next((each for each in alignments if place in each.matches), Alignment())
        rows.append(
            ModuleChange(
                path=place,
                type=path[-1],
                depth=depth,
                match=_match(known.matches.get(place, "name"), old.present, now.present),
                base_path=known.paths[0].get(place, place) if old.present else None,
                new_path=known.paths[1].get(place, place) if now.present else None,
                base_self_us=round(old.self_us, 3),
                new_self_us=round(now.self_us, 3),
                **scales.of_sums(
                    (old.total_us, now.total_us), (calls[0][place], calls[1][place]), (old.tally, now.tally)
                ),
            )
        )
    rest = _left_over([row for row in rows if not row.depth], total, scales)
    if rest:
        rest.update(base_self_us=rest["base_us"], new_self_us=rest["new_us"], base_path=None, new_path=None)
        rows.append(ModuleChange(path=REMAINDER, type=REMAINDER, depth=0, match="name", **rest))
    return rows


def _merged(units: list[Unit], key: Callable[[Entry], str]) -> list[tuple[Sides, Match]]:
    """The units' parts. Parts in different modules that pair the same two things become one."""
    merged: dict[tuple[str | None, ...], tuple[Sides, Match]] = {}
    for unit in units:
        for parts in paired(unit, key):
            names = tuple(key(part[0]) if part else None for part in parts)
            sides, _ = merged.setdefault(names, (([], []), unit.match))
            sides[0].extend(parts[0])
            sides[1].extend(parts[1])
    return list(merged.values())


def ops(units: list[Unit], total: Change, scales: Scales) -> list[OpChange]:
    """Where a side has no ops, the other's cannot be set against anything: their category is."""
    if not any(entry.op for unit in units for entry in unit.base + unit.new):
        return []
    has_ops = group_by(units, lambda unit: all(entry.op for entry in unit.base + unit.new))
    rows = [
        _op_change(sides, match, [side[0].row.op for side in sides if side], scales)
        for sides, match in _merged(has_ops.get(True, []), lambda entry: f"{entry.op} {entry.row.inputs}")
    ]
    for sides, match in _merged(has_ops.get(False, []), lambda entry: entry.category):
        row = _op_change(sides, match, [NO_OP], scales)
        row.base_inputs = row.new_inputs = None
        rows.append(row)
    rows.sort(key=lambda row: (-row.larger_us, row.name, row.base_inputs or "", row.new_inputs or ""))
    rest = _left_over(rows, total, scales)
    if rest:
        rows.append(
            OpChange(
                name=REMAINDER, category=REMAINDER, base_inputs=None, new_inputs=None, match="name", **rest
            )
        )
    return rows


def _op_change(sides: Sides, match: Match, names: list[str], scales: Scales) -> OpChange:
    old, now = sides
    return OpChange(
        name=names[0],
        new_name=names[-1] if names[-1] != names[0] else None,
        category=main_category(old + now),
        base_inputs=old[0].row.inputs if old else None,
        new_inputs=now[0].row.inputs if now else None,
        match=_match(match, bool(old), bool(now)),
        **scales.of_ops(old, now),
    )


def kernels(units: list[Unit], total: Change, scales: Scales) -> list[KernelChange]:
    """Within a role, kernels are paired over all modules. Elsewhere they are paired unit by unit."""
    outside = [unit for unit in units if not any(entry.job for entry in unit.base + unit.new)]
    guessed = {names for unit in outside for names in paired_by_size(unit)}
    rows = []
    for (old, now), _ in _merged(outside, lambda entry: entry.kernel):
        rows.append(kernel_change(old, now, scales))
        if old and now and (old[0].kernel, now[0].kernel) in guessed:
            rows[-1].delta_pct = None
    base = [entry for unit in units for entry in unit.base if entry.job]
    new = [entry for unit in units for entry in unit.new if entry.job]
    for job, sides in group_sides(base, new, lambda entry: entry.job).items():
        for old, now in like_with_like(*sides):
            net = Change(**change(net_time_of(old), net_time_of(now), comparable=scales.comparable))
            row = kernel_change(old, now, scales).model_copy(update={**job_fields(job), "net": net})
            if not (old and now):
                row.delta_pct = net.delta_pct = None
            rows.append(row)
    rows.sort(key=lambda row: (-row.larger_us, row.base_kernel or "", row.new_kernel or ""))
    rest = _left_over(rows, total, scales)
    if rest:
        rows.append(
            KernelChange(category=REMAINDER, op=None, base_kernel=REMAINDER, new_kernel=REMAINDER, **rest)
        )
    return rows
