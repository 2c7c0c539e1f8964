"""What the links on one snapshot's page open, and where each row lies."""

from collections.abc import Iterator

from tracediff.base.terms import Job
from tracediff.base.units import format_time
from tracediff.diff.evidence import PartEvidence
from tracediff.diff.model import RowChange
from tracediff.diff.terms import change
from tracediff.query.groups import group_by
from tracediff.query.parts import PART_NAMES, job_name
from tracediff.reports.document import Fact, Location, Place, Tile
from tracediff.reports.drill import figures, waits, work
from tracediff.reports.drill.ids import (
    ALL_KERNELS,
    category_id,
    kernel_id,
    module_id,
    module_place,
    op_id,
    part_id,
    reason_id,
    role_id,
)
from tracediff.reports.subtotals import capital
from tracediff.studies.analysis import model

_RATES = ("tflops_per_s", "tb_per_s", "pct_of_peak", "limit")
_NET = "The mean step, net of overlap"


def _tiles(label: str, row: model.ModuleShare | model.CategoryShare | model.RoleShare) -> list[Tile]:
    is_module = isinstance(row, model.ModuleShare)
    calls = row.calls if isinstance(row, model.ModuleShare) else row.kernels
    bounds = getattr(row, "at_least", ())
    rates = {f"base_{name}": getattr(row, name) for name in _RATES if name not in bounds}
    changes = RowChange(**change(row.time_us, None), base_calls=calls, **rates)
    time, *others = figures.tiles(label, changes, 1, "Calls" if is_module else "Kernels")
    whole = "the layers" if isinstance(row, model.RoleShare) else "all kernels"
    return [time._replace(detail=f"{row.share_pct:.1f}% of {whole}"), *others]


class Places:
    def __init__(self, part: model.Part, evidence: PartEvidence) -> None:
        self._part = part
        self._time = "Sum of kernels, " + ("in all" if part.steps is None else "in the mean step")
        self.work = work.Work(evidence, [""], self._time)
        self.all = {place.id: place for place in self._places()}
        self._nodes = dict(self._tree_links(evidence))

    def _places(self) -> Iterator[Place]:
        part = self._part
        yield Place(
            ALL_KERNELS, "Kernels", "All kernels", tiles=[Tile(self._time, format_time(part.time_us))]
        )
        yield from self.work.places()
        for module in part.modules:
            yield module_place(module.path, _tiles(self._time, module))
        for each in part.categories:
            yield Place(
                category_id(each.name), "Category", each.name, [ALL_KERNELS], _tiles(self._time, each)
            )
        for name, roles in group_by(part.parts, lambda role: role.part).items():
            place, tile = part_id(part.phase, name), Tile(_NET, format_time(sum(r.time_us for r in roles)))
            yield Place(place, "Part of the layers", capital(PART_NAMES[name]), [ALL_KERNELS], [tile])
            for role in roles:
                job = Job(role.part, role.role)
                facts = [Fact("Shapes", "; ".join(role.shapes)), Fact("Note", role.note)]
                yield Place(
                    role_id(part.phase, job),
                    "Role",
                    capital(job_name(job)),
                    [place],
                    _tiles(_NET, role),
                    facts,
                )
        if part.idle:
            yield Place(waits.WALL, "Wall time", "Why the device waits", tiles=[self._idle(part.idle)])
        for reason, rows in group_by(part.idle, lambda row: row.reason).items():
            yield waits.reason_place(reason, [self._idle(rows)])

    @staticmethod
    def _idle(rows: list[model.IdleShare]) -> Tile:
        return Tile("Idle, in the mean step", format_time(sum(row.time_us for row in rows)))

    def _tree_links(self, evidence: PartEvidence) -> Iterator[tuple[int, str]]:
        """The tree has no paths, but its rows come depth first."""
        units = {(u.base[0].path, u.base[0].direction, u.base[0].op): u for u in evidence.units}
        above: list[str] = []
        for node in self._part.tree:
            del above[node.depth :]
            unit = units.get(("/".join(above), node.direction or "forward", node.name))
            above.append(node.name)
            if node.kind == "module":
                yield id(node), module_id("/".join(above))
            else:
                yield id(node), self.work.id_of(unit) if unit else kernel_id(node.name)

    def _module(self, place: str) -> str:
        """One that launches no kernel goes with the nearest above it that does."""
        path = waits.module_of(place)
        while path and module_id(path) not in self.all:
            path = path.rpartition("/")[0]
        return module_id(path) if path else ""

    def locate(self, item: object) -> Location:
        match item:
            case Location():
                return item
            case model.IdleShare():
                return Location(self._module(item.place) or reason_id(item.reason), [reason_id(item.reason)])
            case model.CallKernel():
                return self.work.find(
                    self._part.phase, item.module, item.op, item.inputs, item.kernel, item.role
                )
        return Location(self._link(item))

    def _link(self, item: object) -> str:
        match item:
            case model.TreeNode():
                return self._nodes[id(item)]
            case model.ModuleShare():
                return module_id(item.path)
            case model.TypeShare():
                paths = [module for module in self._part.modules if module.type == item.type]
                return module_id(paths[0].path) if len(paths) == 1 else ""
            case model.CategoryShare():
                return category_id(item.name)
            case model.RoleShare():
                return role_id(self._part.phase, Job(item.part, item.role))
            case model.OpShare():
                return op_id(item.name)
            case model.KernelShare() | model.Uncategorized():
                return kernel_id(item.name)
            case model.CounterPlace():
                return self._module(item.place)
        return ""
