"""All work as one tree, from an op in its module down to its shapes and kernels, and the places in it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

from tracediff.base.terms import Job
from tracediff.diff.causes import delta_of, kind_of, main_text
from tracediff.diff.entries import Entry, main_category, time_of
from tracediff.diff.evidence import Evidence
from tracediff.diff.matching import Unit, paired
from tracediff.diff.model import Change, RowChange
from tracediff.diff.terms import WHOLE_STEP, change
from tracediff.query.groups import group_by, group_sides
from tracediff.query.parts import job_name
from tracediff.reports.document import Fact, Location, Place, Rows, Section, Tile
from tracediff.reports.drill import figures
from tracediff.reports.drill.figures import ARROW, SIDES
from tracediff.reports.drill.ids import (
    ALL_KERNELS,
    category_id,
    digest_id,
    kernel_id,
    module_id,
    op_id,
    role_id,
)
from tracediff.reports.drill.names import short_kernel_names
from tracediff.reports.subtotals import capital
from tracediff.reports.table import IN_WORKBOOK, ON_PAGE, Column, Kind, Row, Table, table_of

TITLE = "Ops, shapes and kernels"
MAX_PLACES = 800  # of ops, and as many of kernels; smaller ones have a row but no page of their own
_OPENED = 3  # ops whose kernels show at first


def _entries(unit: Unit) -> list[Entry]:
    return unit.base + unit.new


def _size_us(unit: Unit) -> float:
    return max(map(time_of, unit.sides))


def _from_to(unit: Unit, text: Callable[[Entry], str]) -> str:
    return ARROW.join(dict.fromkeys(filter(None, (main_text(side, text) for side in unit.sides))))


def _doing(unit: Unit) -> str:
    """Its op, or else its role or category."""
    ops = {entry.row.op for entry in _entries(unit)}
    named = _from_to(unit, lambda entry: entry.row.op)
    if named:
        return f"{named} and others" if len(ops - {""}) > named.count(ARROW) + 1 else named
    if unit.job and unit.job.role != "other":
        return job_name(unit.job)
    return f"{main_category(_entries(unit))} kernels"


def _name(unit: Unit) -> tuple[str, ...]:
    first = _entries(unit)[0]
    return first.phase, first.place, first.direction, _doing(unit)


class Work:
    """`labels` has a name for each side. `more` gives further places that an entry lies in.

    `weights` are the phases' shares of the steps, by which a comparison has weighted its entries.
    The `unlike` roles hold different work on the two sides, and get no percentage.
    """

    def __init__(
        self,
        evidence: Evidence,
        labels: Sequence[str],
        time_label: str,
        weights: Mapping[str, float] | None = None,
        more: Callable[[Entry], Sequence[str]] = lambda _: (),
        unlike: Container[Job] = (),
    ) -> None:
        units = evidence.units
        self._scales, self._labels, self._time_label = evidence.scales, labels, time_label
        self._weights = weights if weights and len(weights) > 1 else {}
        self._more, self._unlike = more, unlike
        self._by_change = evidence.scales.comparable and len(labels) > 1
        self._units = sorted(units, key=lambda unit: (-self._weight(unit), -_size_us(unit)))
        self._ids = {id(unit): self._new_id(unit) for unit in self._units[:MAX_PLACES]}
        self._sides = [entry for unit in units for entry in unit.base], [e for u in units for e in u.new]
        self._by_kernel = group_by(
            ((entry, unit) for unit in self._units for entry in _entries(unit)),
            lambda pair: pair[0].row.kernel,
        )
        self._namesakes = Counter(map(_name, units))
        self.short_names = short_kernel_names(self._by_kernel)

    def _weight(self, unit: Unit) -> float:
        return abs(delta_of(unit)) if self._by_change else _size_us(unit)

    @staticmethod
    def _new_id(unit: Unit) -> str:
        return digest_id("work", [side[0].key if side else None for side in unit.sides])

    def id_of(self, unit: Unit) -> str:
        return self._ids.get(id(unit), "")

    def find(self, phase: str, module: str, op: str, inputs: str, kernel: str, role: str | None) -> Location:
        """Of a kernel of one call. `module` is the end of its path."""
        runs = [pair for pair in self._by_kernel.get(kernel, []) if pair[0].phase == phase]
        if not runs:
            return Location()

        def fit(pair: tuple[Entry, Unit]) -> tuple[object, ...]:
            row, path = pair[0].row, pair[0].path
            return (
                row.part_role == role,
                row.op == op,
                path.endswith(module),
                row.inputs == inputs,
                pair[0].us,
            )

        entry, unit = max(runs, key=fit)
        return Location(self.id_of(unit), [kernel_id(kernel), *self._around([entry])])

    def _around(self, entries: list[Entry]) -> list[str]:
        places = []
        for entry in entries:
            places += [module_id(entry.place), category_id(entry.category), *self._more(entry)]
            places += [role_id(entry.phase, entry.job)] if entry.job else []
            places += [op_id(entry.row.op)] if entry.row.op else []
        return list(dict.fromkeys(places))

    def _figures(self, unit: Unit, *, of_kernels: bool = False) -> RowChange:
        """FLOPs belong to ops, whose helper kernels take time too, so a kernel alone gets no rate."""
        if of_kernels:
            fields = self._scales.of_kernels(*unit.sides, rated=False)
        else:
            fields = self._scales.of_ops(*unit.sides)
        if not all(unit.sides) or (not of_kernels and unit.job in self._unlike):
            fields["delta_pct"] = None
        return RowChange.model_construct(**fields)

    def _tiles(self, unit: Unit, *, of_kernels: bool = False) -> list[Tile]:
        return figures.tiles(self._time_label, self._figures(unit, of_kernels=of_kernels), len(self._labels))

    def _only_in(self, unit: Unit) -> str | None:
        if len(self._labels) == 1 or all(unit.sides):
            return None
        return f"only {self._labels[0] if unit.base else self._labels[1]}"

    def about(self, unit: Unit, *, with_phase: bool = True) -> str:
        """With its role or its main kernel, where other work in its module has the same name."""
        first = _entries(unit)[0]
        kernel = main_text(_entries(unit), lambda entry: entry.row.kernel) or ""
        apart = job_name(unit.job) if unit.job and first.row.op else self.short_names.get(kernel, kernel)
        marks = [
            apart if self._namesakes[_name(unit)] > 1 else "",
            first.phase if self._weights and with_phase else "",
            first.direction.replace("forward", ""),
        ]
        return f"{_doing(unit)} ({', '.join(filter(None, marks))})" if any(marks) else _doing(unit)

    def _of_a_step(self, unit: Unit) -> Unit:
        """Of its own phase, without that phase's weight."""
        weight = self._weights.get(_entries(unit)[0].phase, 1)
        if weight == 1:
            return unit
        base, new = (
            [replace(e, us=e.us / weight, per_step=e.per_step / weight) for e in s] for s in unit.sides
        )
        return Unit(base, new, unit.match)

    @cached_property
    def _phase_times_us(self) -> dict[tuple[str, str], list[float]]:
        """Of each side, by module or category, and phase."""
        times_us: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
        for side, entries in enumerate(self._sides):
            for entry in entries:
                paths = accumulate(entry.place.split("/"), "{}/{}".format)
                for place in (category_id(entry.category), *map(module_id, paths)):
                    times_us[place, entry.phase][side] += entry.us / self._weights[entry.phase]
        return dict(times_us)

    def by_phase(self, place: str) -> Iterator[Tile]:
        """Of a module or a category, where there are several phases."""
        for phase in self._weights:
            if (place, phase) in self._phase_times_us:
                times = Change(**change(*self._phase_times_us[place, phase]))
                yield figures.change_tile(f"Sum of kernels, a {phase} step", times)

    def _grouped(self, entries: tuple[list[Entry], list[Entry]], key: Callable[[Entry], str]) -> list[Unit]:
        groups = [Unit(*sides, "name") for name, sides in group_sides(*entries, key).items() if name]
        return sorted(groups, key=_size_us, reverse=True)

    def places(self) -> Iterator[Place]:
        """Of each op in its module, and of each op and kernel wherever it runs."""
        for unit in self._units[:MAX_PLACES]:
            first, job = _entries(unit)[0], unit.job
            facts = [
                Fact("Module", first.place, module_id(first.place)) if first.place != WHOLE_STEP else None,
                Fact("Role", capital(job_name(job)), role_id(first.phase, job)) if job else None,
                Fact("Source", _from_to(unit, lambda entry: entry.row.source)),
            ]
            known = [fact for fact in facts if fact and fact.text]
            label = f"Sum of kernels, a {first.phase} step" if self._weights else self._time_label
            tiles = figures.tiles(label, self._figures(self._of_a_step(unit)), len(self._labels))
            yield Place(self.id_of(unit), "Op", self.about(unit), [module_id(first.place)], tiles, known)
        for unit in self._grouped(self._sides, lambda entry: entry.row.op)[:MAX_PLACES]:
            name = _entries(unit)[0].row.op
            yield Place(op_id(name), "Op, in all modules", name, [ALL_KERNELS], self._tiles(unit))
        for unit in self._grouped(self._sides, lambda entry: entry.row.kernel)[:MAX_PLACES]:
            name, category = _entries(unit)[0].row.kernel, main_category(_entries(unit))
            known = [Fact("Whole name", name), Fact("Category", category, category_id(category))]
            title, tiles = self.short_names.get(name, name), self._tiles(unit, of_kernels=True)
            yield Place(kernel_id(name), "Kernel, in all modules", title, [ALL_KERNELS], tiles, known, name)

    def _columns(self) -> list[Column]:
        def of_sides(unit: str, kind: Kind, field: str, rank: int) -> list[Column]:
            if len(self._labels) == 1:
                return [Column(capital(unit) or "Time", kind, f"base_{field}", rank, bar=not unit)]
            sides = zip(SIDES, self._labels, strict=True)
            return [Column(label, kind, f"{side}_{field}", rank, unit) for side, label in sides]

        return [
            *of_sides("", "time", "us", 0),
            Column("Change", "delta", "delta_us", bar=True),
            Column("%", "change", "delta_pct"),
            *of_sides("calls", "count", "calls", 2),
            *of_sides("TFLOP/s", "rate", "tflops_per_s", 4),
            *of_sides("TB/s", "rate", "tb_per_s", ON_PAGE),
            *(c._replace(adds=False) for c in of_sides("% of peak", "share", "pct_of_peak", IN_WORKBOOK)),
        ]

    def _lines(self, unit: Unit) -> Iterator[tuple[Row, RowChange]]:
        """Each row's first cells, and its figures. An op with one set of shapes has them as a note."""
        place, about, link = _entries(unit)[0].place, self.about(unit), self.id_of(unit)
        unit = self._of_a_step(unit)
        shapes = [Unit(*sides, "name") for sides in paired(unit, lambda e: f"{e.row.op} {e.row.inputs}")]
        shapes.sort(key=self._weight, reverse=True)
        inputs = _from_to(unit, lambda entry: entry.row.inputs) if len(shapes) == 1 else ""
        kind = kind_of(unit).replace("_", " ") if self._by_change and delta_of(unit) else self._only_in(unit)
        cells = [about if place == WHOLE_STEP else f"{place}, {about}", kind]
        row = Row(cells, 0, self._weight(unit), [inputs] if inputs else [], strong=True)
        yield row._replace(item=Location(link)), self._figures(unit)
        if len(shapes) == 1 or not any(entry.row.inputs for entry in _entries(unit)):
            yield from self._kernel_lines(unit, 1)
            return
        several_ops = len({entry.row.op for entry in _entries(unit)}) > 1
        for part in shapes:
            texts = [_from_to(part, lambda e: e.row.op) * several_ops, _from_to(part, lambda e: e.row.inputs)]
            text = " ".join(filter(None, texts)) or "(no shapes)"
            yield Row([text, self._only_in(part)], 1, self._weight(part)), self._figures(part)
            yield from self._kernel_lines(part, 2)

    def _kernel_lines(self, unit: Unit, depth: int) -> Iterator[tuple[Row, RowChange]]:
        """Those of both sides first, then those that left, then those that came."""
        kernels = self._grouped(unit.sides, lambda entry: entry.row.kernel)
        for kernel in sorted(kernels, key=lambda each: (not each.base, not each.new)):
            name = _entries(kernel)[0].row.kernel
            location = Location(kernel_id(name), self._around(_entries(kernel)))
            changes = self._figures(kernel, of_kernels=True)
            for side, entries in zip(SIDES, kernel.sides, strict=True):
                if not entries:
                    changes = changes.model_copy(update={f"{side}_us": None, f"{side}_calls": None})
            yield Row([name, self._only_in(kernel)], depth, self._weight(kernel), item=location), changes

    def section(self, note: str) -> Section:
        lines = [line for unit in self._units for line in self._lines(unit)]
        timed = table_of("", self._columns(), [changes for _, changes in lines])
        rows = [
            row._replace(cells=[*row.cells, *times.cells])
            for (row, _), times in zip(lines, timed.rows, strict=True)
        ]
        columns = [Column("Op, shapes or kernel", "name"), Column("Kind"), *timed.columns]
        widget = {"opened": _OPENED, "searched": True}
        return Section(Table(TITLE, columns, rows, note), rows=Rows(page=22), widget=widget)
