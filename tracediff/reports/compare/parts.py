"""The tables of a comparison by part and role."""

from tracediff.diff.model import Change, PartChange, PhaseChange
from tracediff.diff.terms import change
from tracediff.gate.model import Comparison
from tracediff.query.groups import group_by
from tracediff.query.parts import PART_NAMES, ROLE_NAMES, job_name
from tracediff.reports.role_rates import BOUND_NOTE
from tracediff.reports.subtotals import OUTSIDE, capital
from tracediff.reports.table import IN_WORKBOOK, Column, Row, Table, Value, table_of

TITLE = "Time by part and role"
NEGLIGIBLE_US = 0.05  # what rounding the rows can leave
_UNLIKE = ("different_clocks", "no_whole_step", "stepless", "no_common_kind", "unmarked")


def has_like_steps(result: Comparison) -> bool:
    return bool(result.phases) and not any(notice.code in _UNLIKE for notice in result.notices)


def across_devices(result: Comparison) -> bool:
    """Whether two devices ran steps that can be set against each other."""
    return has_like_steps(result) and not result.same_device


def parts_of(result: Comparison, phase: PhaseChange) -> list[PartChange]:
    return [part for part in result.parts if part.phase == phase.name]


def summed(rows: list[PartChange]) -> Change:
    return Change(**change(sum(row.base_us or 0 for row in rows), sum(row.new_us or 0 for row in rows)))


def outside(result: Comparison, phase: PhaseChange) -> Change:
    """The busy time that is in no layer."""
    inside = summed(parts_of(result, phase))
    base_us, new_us = phase.busy.base_us or 0, phase.busy.new_us or 0
    return Change(**change(base_us - (inside.base_us or 0), new_us - (inside.new_us or 0)))


def a_step(result: Comparison, phase: PhaseChange) -> str:
    """`in all` for totals."""
    return result.extent if phase.name == "step" else f"a {phase.name} step"


def _times(labels: list[str]) -> list[Column]:
    return [
        Column(labels[0], "time", "base_us"),
        Column(labels[1], "time", "new_us"),
        Column("Change", "delta", "delta_us", bar=True),
        Column("%", "change", "delta_pct"),
    ]


def table(result: Comparison, labels: list[str], rates: list[Column]) -> Table:
    """Each part with its roles under it. With what is outside the layers, they add up to the busy time."""
    columns = [Column("Part and role", least=26), *_times(labels), *rates]
    rows: list[Row] = []

    def add_sum(name: str, times: Change, depth: int, *, are_alike: bool = True, item: object = None) -> None:
        pct = times.delta_pct if are_alike and (times.base_us or 0) > 0 and (times.new_us or 0) > 0 else None
        cells: list[Value] = [name, times.base_us, times.new_us, times.delta_us, pct]
        rows.append(Row([*cells, *[None] * len(rates)], depth, times.larger_us, strong=True, item=item))

    phases = [phase for phase in result.phases if parts_of(result, phase)]
    depth = int(len(result.phases) > 1)
    for phase in phases:
        if depth:
            add_sum(f"Busy time {a_step(result, phase)}", phase.busy, 0)
        for part, roles in group_by(parts_of(result, phase), lambda row: row.part).items():
            are_alike = not all(role.unlike for role in roles)
            add_sum(capital(PART_NAMES[part]), summed(roles), depth, are_alike=are_alike, item=roles)
            if part not in ("communication", "other"):
                figures = table_of("", columns[1:], roles).rows
                for role, row in zip(roles, figures, strict=True):
                    cells = [capital(ROLE_NAMES[role.role]), *row.cells]
                    rows.append(Row(cells, depth + 1, role.larger_us, item=role))
        rest = outside(result, phase)
        if max(abs(rest.base_us or 0), abs(rest.new_us or 0)) > NEGLIGIBLE_US:
            add_sum(OUTSIDE, rest, depth)
        if not depth:
            add_sum(f"Busy time {a_step(result, phase)}", phase.busy, 0)
    return Table(TITLE, columns, rows, _note(result, labels))


def _note(result: Comparison, labels: list[str]) -> str:
    notes = ["A step, over all layers. Where kernels overlap, the time is counted once."]
    if not result.same_device:
        notes.append(f"A + means that {labels[1]} is slower.")
    if any(not (part.base_calls and part.new_calls) for part in result.parts):
        notes.append("A role that one side lacks may be fused into another there: compare the whole part.")
    if reasons := dict.fromkeys(part.unlike for part in result.parts if part.unlike):
        notes.append(f"Roles that hold different work have no percentage: {'; '.join(reasons)}.")
    if any(part.base_at_least or part.new_at_least for part in result.parts):
        notes.append(BOUND_NOTE)
    is_sized = any(part.base_shapes or part.new_shapes or part.base_note for part in result.parts)
    if not result.same_device and not is_sized:
        notes.append("For each role's distance from the hardware's limit, pass --model-config config.json.")
    return " ".join(notes)


def roles(result: Comparison, labels: list[str], details: list[Column]) -> Table:
    """A row a role, with no subtotals, so that it can be sorted and drawn."""

    def name(part: PartChange) -> str:
        return capital(job_name(part.job)) + (f", {part.phase}" if len(result.phases) > 1 else "")

    rule = Column("Name in rules", key=lambda part: f"role:{part.job}", rank=IN_WORKBOOK)
    columns = [Column("Role", key=name), *_times(labels), *details, rule]
    note = "A step, over all layers, net of overlap."
    if any(part.base_at_least or part.new_at_least for part in result.parts):
        note += f" {BOUND_NOTE}"
    return table_of("Roles", columns, result.parts, note=note)
