"""A comparison's tables of counters."""

from collections.abc import Iterator, Sequence

from tracediff.base.units import percent
from tracediff.diff.model import CounterChange
from tracediff.gate.model import Comparison, Topic
from tracediff.reports.counters import LABELS, amount
from tracediff.reports.document import Rows, Section, View
from tracediff.reports.table import IN_WORKBOOK, ON_PAGE, Column, Row, Table, Value
from tracediff.snapshot.metrics import PEAK_MEMORY

_WHOLE = Rows(terminal=None, markdown=40, page=20)
_HOLDERS = Rows(terminal=4, markdown=10, page=10)


def gates_counts_alone(result: Comparison) -> bool:
    topics = {check.topic for check in result.checks}
    return Topic.COUNT in topics and all(check.base_us is None for check in result.checks)


class CounterTables:
    def __init__(self, result: Comparison, labels: Sequence[str], view: View) -> None:
        self._result, self._labels, self._view = result, labels, view

    def sections(self) -> Iterator[Section]:
        """The terminal has room only for what changed, and tells nothing twice."""
        result, is_file = self._result, self._view.is_file
        folded = not gates_counts_alone(result)
        checked = {(check.phase, check.count.name) for check in result.checks if check.count}
        if is_file or len(result.checks) > 1:
            yield Section(self.checks(), "Each rule on a counter, with its limit.", _WHOLE, folded=folded)
        counters = [each for each in result.counters if each.base or each.new]
        if not is_file:
            changed = [each for each in counters if each.trend in ("grew", "shrank")]
            counters = [each for each in changed if (each.phase, each.name) not in checked]
        yield Section(self._counters(counters), "Counts of work and memory, a step.", _WHOLE, folded=folded)
        changed = [each for each in result.counters if each.trend in ("grew", "shrank")]
        peaks = [each for each in changed if each.name == PEAK_MEMORY.name]
        about = "What held more or less memory at the peak."
        yield Section(self._places("Memory at the peak", peaks), about, _HOLDERS)
        if is_file:
            others = [each for each in changed if each.name != PEAK_MEMORY.name]
            yield Section(self._places("Counter places", others), "Where each counter changed.")

    def _columns(self) -> list[Column]:
        return [
            Column("Phase", rank=1 if len(self._result.phases) > 1 else IN_WORKBOOK),
            *(Column(label, "count") for label in self._labels),
            Column("Change", "count"),
            Column("%", "change", rank=2),
            Column("Unit", rank=IN_WORKBOOK),
        ]

    def _cells(self, phase: str | None, base: float | None, new: float | None, unit: str) -> list[Value]:
        delta = None if base is None or new is None else round(new - base, 3)
        return [
            phase,
            *(amount(value, unit, self._view) for value in (base, new)),
            amount(delta, unit, self._view, signed=True),
            None if delta is None else percent(delta, base or 0),
            unit,
        ]

    def checks(self) -> Table:
        columns = [Column("Verdict"), Column("Subject", "name"), *self._columns(), Column("Rank", rank=1)]
        columns += [Column("Limit", "count", rank=3), Column("Rule", "name", rank=4, least=16)]
        columns += [Column("Place", "name", rank=IN_WORKBOOK), Column("Reason", rank=IN_WORKBOOK)]
        rows = []
        for check in self._result.checks:
            count = check.count
            if count:
                cells = [
                    check.verdict,
                    check.subject,
                    *self._cells(check.phase, count.base, count.new, count.unit),
                ]
                cells += [check.rank, amount(count.limit, count.unit, self._view), check.rule]
                notes = list(filter(None, [count.place, check.reason])) if check.verdict != "pass" else []
                rows.append(Row([*cells, count.place, check.reason], notes=notes, item=check))
        return Table("Checks of counters", columns, rows)

    def _counters(self, counters: list[CounterChange]) -> Table:
        columns = [Column("Counter"), *self._columns(), Column("Largest change", "name", rank=IN_WORKBOOK)]
        rows, told = [], set[str]()
        for each in counters:
            places = [place.place for place in each.places[:1] if place.place and each.trend != "same"]
            cells = self._cells(each.phase, each.base, each.new, each.unit)
            notes = [place for place in places if place not in told]
            told.update(places)
            rows.append(Row([LABELS[each.name], *cells, "".join(places)], notes=notes, item=each))
        unknown = any(None in (each.base, each.new) for each in counters)
        return Table("Counters a step", columns, rows, "A blank was not recorded." if unknown else "")

    def _places(self, title: str, counters: list[CounterChange]) -> Table:
        named = len({each.name for each in counters}) > 1
        columns = [Column("Place", "name", least=40), Column("Counter", rank=1 if named else ON_PAGE)]
        rows = [
            Row(
                [place.place, LABELS[each.name], *self._cells(each.phase, place.base, place.new, each.unit)],
                weight=abs(place.new - place.base) / max(each.base or 0, each.new or 0),
                item=place,
            )
            for each in counters
            for place in each.places
            if place.place
        ]
        return Table(title, [*columns, *self._columns()], rows)
