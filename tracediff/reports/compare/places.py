"""What the links on a comparison's page open, and where each row lies."""

from collections.abc import Iterator, Sequence

from tracediff.base.units import format_amount, format_time
from tracediff.diff import model
from tracediff.diff.causes import main_text
from tracediff.diff.entries import Entry
from tracediff.diff.evidence import DiffEvidence
from tracediff.diff.model import REMAINDER
from tracediff.diff.terms import WHOLE_STEP
from tracediff.gate.lead import wall_of
from tracediff.gate.model import Comparison, Finding
from tracediff.query.groups import group_by
from tracediff.query.idle import KERNELS
from tracediff.query.parts import PART_NAMES, job_name
from tracediff.reports.compare import parts, words
from tracediff.reports.compare.links import counter_id, link_of, phase_id
from tracediff.reports.counters import LABELS
from tracediff.reports.document import Fact, Location, Place, Tile
from tracediff.reports.drill import waits, work
from tracediff.reports.drill.figures import ARROW, change_tile, tiles
from tracediff.reports.drill.ids import (
    ALL_KERNELS,
    category_id,
    module_id,
    module_place,
    part_id,
    reason_id,
    role_id,
)
from tracediff.reports.subtotals import capital

_HOST = ("launch", "python")
# The reasons for wall time and the counters that are the evidence of a finding, and of its opposite.
_EVIDENCE = {
    ("graphs_lost", "graphs_gained"): (*_HOST, "device_gap", "graph_launches", "launches"),
    ("new_sync", "sync_removed"): ("sync", "syncs"),
    ("recompiled", "fewer_compilations", "code_loading", "less_code_loading"): ("compile", "compiles"),
    ("graph_breaks", "fewer_graph_breaks", "compile_lost", "compile_gained"): ("compiled_regions",),
    ("data_loading", "data_loading_faster"): ("data_loading",),
    ("gc_pauses", "fewer_gc_pauses"): ("gc",),
    ("allocator_churn", "less_allocator_churn"): ("allocator", "allocator_calls"),
    ("host_overhead", "host_faster"): _HOST,
    ("overlap_lost", "overlap_gained"): ("overlap",),
    ("late_rank",): ("waiting_for_rank",),
    ("communication_slower", "communication_faster"): ("communication", "collectives", "collective_bytes"),
    ("device_gaps", "fewer_device_gaps"): ("device_gap",),
    ("casts_added", "casts_removed"): ("casts",),
    ("copies_added", "copies_removed"): ("copies", "copy_bytes"),
    ("memory_grew", "memory_shrank"): ("peak_memory",),
}
_MODULES_NAMED = 3
_NAMED_SHARE = 0.1  # of a finding's change, for a module to be named


class Places:
    def __init__(self, result: Comparison, evidence: DiffEvidence, labels: Sequence[str]) -> None:
        self._result, self._evidence, self._labels = result, evidence, labels
        self._findings = {f"finding:{number}": each for number, each in enumerate(result.findings, 1)}
        self._weighted = ", weighted over the phases" if len(result.phases) > 1 else ""
        self._time = "Sum of kernels" + (self._weighted if result.basis == "steps" else ", in all")
        self._weights = {phase.name: phase.weight for phase in result.phases}
        self.work = work.Work(
            evidence, labels, self._time, self._weights, self._around_entry, result.unlike_jobs
        )
        # Each of a step of its own phase.
        self.wall_causes = [
            cause.model_copy(update={"delta_us": round(cause.delta_us / self._weights[cause.phase], 3)})
            for cause in result.wall_causes
            if cause.phase in self._weights
        ]
        self._units = {id(cause): unit for cause, unit in evidence.causes}
        self._modules = {
            path: each.path for each in result.modules for path in (each.base_path, each.new_path) if path
        }
        self._counters = {id(place): each for each in result.counters for place in each.places}
        self._phases = {
            id(pair): block.phase
            for block in result.blocks
            for each in block.variants
            for pair in each.kernels
        }
        self.all = {place.id: place for place in self._places()}
        self._add_causes()

    def _around_entry(self, entry: Entry) -> list[str]:
        findings = [name for name, finding in self._findings.items() if entry.key in finding.explains]
        talks = [reason_id("communication")] if entry.category == "communication" else []
        return [*findings, *talks, *([phase_id(entry.phase)] if self._weighted else [])]

    def _findings_on(self, name: str) -> list[str]:
        """Of a reason or a counter."""
        codes = [code for codes, names in _EVIDENCE.items() if name in names for code in codes]
        return [place for place, finding in self._findings.items() if finding.code in codes]

    def _findings_at(self, source: str | None) -> list[str]:
        return [place for place, finding in self._findings.items() if source and finding.source == source]

    def _module(self, path: str) -> str:
        """Of a path of either side. One that launches no kernel goes with the nearest above it that does."""
        while path and path not in self._modules:
            path = path.rpartition("/")[0]
        return module_id(self._modules[path]) if path else ""

    def _places(self) -> Iterator[Place]:
        result = self._result
        figures = [change_tile(self._time, result.total)]
        if len(result.phases) == 1 and not result.same_device and result.phases[0].busy.larger_us:
            figures.insert(0, change_tile("Busy time, net of overlap", result.phases[0].busy))
        yield Place(ALL_KERNELS, "Kernels", "All kernels", tiles=figures)
        yield from self.work.places()
        for module in result.modules:
            if module.path not in (REMAINDER, WHOLE_STEP):
                sides = zip(self._labels, (module.base_path, module.new_path), strict=True)
                paths = [
                    Fact(f"Path in {label}", path) for label, path in sides if path and path != module.path
                ]
                figures = [
                    *self.work.by_phase(module_id(module.path)),
                    *tiles(self._time, module, 2, f"Calls{self._weighted}"),
                ]
                yield module_place(module.path, figures, paths)
        for each in result.categories:
            if each.name != REMAINDER:
                figures = [
                    *self.work.by_phase(category_id(each.name)),
                    *tiles(self._time, each, 2, f"Kernels{self._weighted}"),
                ]
                yield Place(category_id(each.name), "Category", each.name, [ALL_KERNELS], figures)
        yield from self._parts()
        yield from self._waits()
        yield from self._counter_places()
        for name, finding in self._findings.items():
            yield self._finding(name, finding)

    def _parts(self) -> Iterator[Place]:
        by_part = group_by(self._result.parts, lambda role: (role.phase, role.part))
        for (phase, part), roles in by_part.items():
            label = f"{'A' if not self._weighted else f'A {phase}'} step, net of overlap"
            summed = parts.summed(roles)
            if all(role.unlike for role in roles):
                summed.delta_pct = None
            title, figures = capital(PART_NAMES[part]), [change_tile(label, summed)]
            yield Place(part_id(phase, part), "Part of the layers", title, [ALL_KERNELS], figures)
            for role in roles:
                title, figures = capital(job_name(role.job)), tiles(label, role, 2, "Kernels")
                notes = dict.fromkeys(filter(None, [role.base_note, role.new_note]))
                shapes = dict.fromkeys(filter(None, map("; ".join, (role.base_shapes, role.new_shapes))))
                facts = [Fact("Shapes", ARROW.join(shapes)), *(Fact("Note", note) for note in notes)]
                yield Place(role_id(phase, role.job), "Role", title, [part_id(phase, part)], figures, facts)

    def _waits(self) -> Iterator[Place]:
        result, walls = self._result, []
        for phase in result.phases:
            wall = wall_of(result, phase)
            label = (
                f"{'Mean wall' if wall.basis == 'mean' else 'Wall'} time {parts.a_step(self._result, phase)}"
            )
            walls += [change_tile(label, wall)] if wall.larger_us else []
            times = {label: wall, "Sum of kernels": phase, "Idle": phase.idle}
            figures = [change_tile(label, each) for label, each in times.items() if each.larger_us]
            if self._weighted:
                yield Place(phase_id(phase.name), "Phase", phase.name, tiles=figures)
        if walls:
            yield Place(waits.WALL, "Wall time", "The whole step", tiles=walls)
        for reason, causes in group_by(self.wall_causes, lambda cause: cause.reason).items():
            figures = []
            for phase in result.phases:
                delta_us = sum(cause.delta_us for cause in causes if cause.phase == phase.name)
                label = f"Change {parts.a_step(self._result, phase)}"
                figures.append(Tile(label, format_time(delta_us, signed=True), sign=delta_us))
            if reason in waits.REASONS:
                yield waits.reason_place(reason, figures, self._findings_on(reason))

    def _counter_places(self) -> Iterator[Place]:
        for each in self._result.counters:
            if each.places and each.trend in ("grew", "shrank"):
                amounts = ARROW.join(format_amount(value or 0, each.unit) for value in (each.base, each.new))
                tile = Tile(f"A {each.phase} step" if self._weighted else "A step", amounts)
                within, title = ["", *self._findings_on(each.name)], capital(LABELS[each.name])
                yield Place(counter_id(each.phase, each.name), "Counter", title, within, [tile])

    def _finding(self, name: str, finding: Finding) -> Place:
        changes_us: dict[str, float] = {}
        for unit in self._evidence.units if finding.explains else ():
            for sign, entries in zip((-1, 1), unit.sides, strict=True):
                for entry in (entry for entry in entries if entry.key in finding.explains):
                    changes_us[entry.place] = changes_us.get(entry.place, 0) + sign * entry.us
        for cause in self._result.wall_causes if not changes_us and finding.source else ():
            path = self._module(waits.module_of(cause.place)).removeprefix("module:")
            if path and cause.source == finding.source:
                changes_us[path] = changes_us.get(path, 0) + cause.delta_us
        least_us = _NAMED_SHARE * sum(map(abs, changes_us.values()))
        paths = sorted(changes_us, key=lambda path: -abs(changes_us[path]))[:_MODULES_NAMED]
        facts = [
            Fact("Module", path, module_id(path))
            for path in paths
            if abs(changes_us[path]) >= least_us and path != WHOLE_STEP
        ]
        cost_us = finding.cost_us / self._weights[finding.phase]
        figures = (
            [Tile(f"Cost {self._result.extent}", format_time(cost_us, signed=True), sign=cost_us)]
            if cost_us
            else []
        )
        facts.append(Fact("Source", finding.source or ""))
        if not finding.explains and not any(finding.code in codes for codes in _EVIDENCE):
            facts.append(Fact("It concerns", "all kernels", ALL_KERNELS))
        return Place(name, "Finding", finding.message, (), figures, facts)

    def _add_causes(self) -> None:
        """What only the ranked causes know of an op."""
        for cause, unit in self._evidence.causes:
            place = self.all.get(self.work.id_of(unit))
            if place:
                gainer = words.gainer(cause, self._labels)
                gain = f"{cause.closing_gain_pct:.1f}% of its step" if cause.closing_gain_pct else ""
                facts = [
                    Fact("Change", cause.kind.replace("_", " ")),
                    Fact(
                        "Layer", f"mostly layer {cause.layer_index}" if cause.layer_index is not None else ""
                    ),
                    Fact(f"{gainer} could gain", gain),
                    Fact("Not gated", cause.ignored or ""),
                ]
                self.all[place.id] = place._replace(facts=[*place.facts, *facts])

    def doing(self, cause: model.Cause) -> str:
        return self.work.about(self._units[id(cause)], with_phase=False)

    def source_of(self, part: model.PartChange) -> str:
        """The line that launches most of a role's time. The line that replays a graph tells nothing."""
        entries = [entry for unit in self._evidence.units for entry in unit.base + unit.new]
        in_role = [entry for entry in entries if (entry.phase, entry.job) == (part.phase, part.job)]
        return main_text(in_role, lambda entry: entry.row.source if entry.row.op else "") or ""

    def of_item(self, pair: model.ItemPair, side: str) -> Location:
        item = getattr(pair, side)
        phase = self._phases[id(pair)]
        return self.work.find(phase, item.module, item.op, item.inputs, item.kernel, item.part_role)

    def _of_wall_cause(self, cause: model.WallCause) -> Location:
        within = [
            waits.WALL,
            reason_id(cause.reason),
            phase_id(cause.phase),
            *self._findings_at(cause.source),
        ]
        if cause.reason == KERNELS:
            return Location(phase_id(cause.phase) if self._weighted else ALL_KERNELS, within)
        return Location(self._module(waits.module_of(cause.place)) or reason_id(cause.reason), within)

    def locate(self, item: object) -> Location:
        match item:
            case Location():
                return item
            case model.WallCause():
                return self._of_wall_cause(item)
            case model.ItemPair():
                return self.of_item(item, "new" if item.new else "base")
            case model.PlaceChange():
                counter = self._counters[id(item)]
                within = [counter_id(counter.phase, counter.name), *self._findings_at(item.source)]
                return Location(self._module(item.path), within)
            case model.Cause() if id(item) in self._units:
                return Location(self.work.id_of(self._units[id(item)]))
            case Finding():
                return Location(next(name for name, finding in self._findings.items() if finding is item))
        return Location(link_of(item, self._result))
