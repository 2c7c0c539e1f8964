"""The table of hot spots. A row has one figure, so it repeats that of the Modules or Categories table."""

from tracediff.base.module_paths import type_of
from tracediff.diff.model import Change
from tracediff.diff.terms import change
from tracediff.gate.model import Comparison, HotSpot
from tracediff.reports.table import Column, Row, Table

TITLE = "Hot spots"
_RULE = Column("Rule that would gate it", "name", least=32)
_NOTE = "These rows grew enough to fail, but are not gated."


def table(result: Comparison, change_columns: list[Column]) -> Table:
    if len(result.phases) > 1 or max(result.base.ranks, result.new.ranks) > 1:
        return _growths(result)
    rows = []
    for spot in result.hot_spots:
        listed = _listed_rows(result, spot) or [spot]
        times = Change(**change(sum(r.base_us or 0 for r in listed), sum(r.new_us or 0 for r in listed)))
        figures = [times.base_us, times.new_us, times.delta_us, times.delta_pct]
        rows.append(Row([spot.rule, *figures, len(listed) if len(listed) > 1 else None], item=spot))
    columns = [_RULE, *change_columns, Column("Paths summed", "count")]
    return Table(TITLE, [column._replace(adds=False) for column in columns], rows, _NOTE)


def _growths(result: Comparison) -> Table:
    """The other tables average over phases and ranks, and a hot spot is of one. So it gives no time."""
    where = "in that phase" if len(result.phases) > 1 else "on the worst rank"
    columns = [_RULE, Column("Phase"), Column(f"Growth {where}", "change")]
    rows = [
        Row([spot.rule, spot.phase if len(result.phases) > 1 else None, spot.delta_pct], item=spot)
        for spot in result.hot_spots
    ]
    return Table(TITLE, columns, rows, _NOTE)


def _listed_rows(result: Comparison, spot: HotSpot) -> list[Change]:
    """A rule on a module covers its type wherever it is used. A use inside another is in that one's time."""
    scope, _, name = spot.subject.partition(" ")
    if scope == "category":
        return [row for row in result.categories if row.name == name]
    uses = [row for row in result.modules if name in (row.type, type_of(row.new_path or ""))]
    paths = [row.path for row in uses]
    return [row for row in uses if not any(row.path.startswith(f"{path}/") for path in paths)]
