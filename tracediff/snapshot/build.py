"""Reduces one device's attributed events to the core of a snapshot."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from functools import partial

import numpy as np

from tracediff.attribute.aside import aside_notices
from tracediff.attribute.timeline import union_ns
from tracediff.attribute.work import StepKind, Work
from tracediff.base.terms import ASIDES, Lengths, Notice, is_made_up
from tracediff.base.workers import meanwhile
from tracediff.kernels.categories import builtin_digest
from tracediff.kernels.names import base_name
from tracediff.snapshot.build_blocks import build_blocks
from tracediff.snapshot.build_rows import Placed, StepSlots, build_nodes, us
from tracediff.snapshot.build_steps import StepMeasures, measure_host
from tracediff.snapshot.build_strips import MAX_STRIPS, strip_of
from tracediff.snapshot.core import OPS_PROFILED, WITH_PARTS, Core, Device, Warning
from tracediff.snapshot.folding import MAX_ROWS, tidy
from tracediff.snapshot.lanes import Counts, Kind, Lane, Series
from tracediff.snapshot.metrics import DEVICE, WALL
from tracediff.snapshot.sampling import MAX_SAMPLES, SAMPLES_A_RANK, preferred, thin
from tracediff.snapshot.tables import Detail, Table
from tracediff.trace.arrays import distinct, group, members, sums
from tracediff.trace.columns import DeviceEvents, Interner, Ints, RangeKind

MAX_TABLES = 24  # kinds with detailed rows; further ones have coarse rows, as far as there is room
MAX_SERIES = 400  # kinds with step totals of their own
# With fewer, there is little time to gain. With more, the analysis sets the peak of memory, which a second
# thread would raise by a sixth.
ROWS_IN_THREADS = range(100_000, 1_500_000)
_FINGERPRINT_KERNELS = 8
_UNNAMED = {"nvidia": "NVIDIA GPU", "amd": "AMD GPU", "ascend": "Ascend NPU"}


def build(work: Work, device: int, detail: Detail, jobs: int = 1) -> Core:
    rows = len(work) + len(work.trace.ranges) + len(work.trace.launches)
    in_threads = jobs > 1 and rows in ROWS_IN_THREADS
    of_host = partial(measure_host, work)
    host = meanwhile(of_host) if in_threads else of_host
    ranked = _kinds_by_time(work)
    tables, table_of_step = _empty_tables(work, set(ranked[:MAX_TABLES]), _coarse_kinds(work, ranked))
    slot_of_step, is_first = np.full(len(work.steps), -1), np.zeros(len(work.steps), dtype=bool)
    for number, steps in members(table_of_step):
        table = tables[number]
        is_first[steps[0]] = True
        table.attended = _attended([work.steps[step].lengths for step in steps.tolist()])
        if table.phase != "(incomplete)" and not table.rare:
            positions = preferred(len(steps))[: SAMPLES_A_RANK if table.coarse else MAX_SAMPLES]
            slot_of_step[steps[positions]] = np.arange(len(positions))
            table.sampled = [(0, work.trace.rank or 0, device, position) for position in positions]
    placed = Placed(work, tables, StepSlots(table_of_step, slot_of_step, is_first))
    build_nodes(placed)
    lane = _lane(work, device, tables)
    measures = StepMeasures(placed, host(), in_threads=in_threads)
    build_blocks(placed, measures.idle, detail)
    lane.code, lane.code_us = measures.code, measures.code_us
    lane.series = _series(placed, measures, set(ranked[:MAX_SERIES]), _drawn_kinds(ranked))
    thin([lane])
    for table in tables:
        table.stage = lane.stage if table.steps else ""
    trace = work.trace
    used = {variant for table in tables for node in table.nodes for variant in node.variants.split("/")}
    core = Core(
        schema_version=2,
        device=Device(name="CPU", vendor="cpu")
        if work.on_cpu
        else Device(
            name=trace.device_name or _UNNAMED.get(trace.vendor, "unknown"),
            vendor=trace.vendor,
            compute_units=trace.compute_units,
            memory_gib=trace.memory_gib,
        ),
        clock="cpu" if work.on_cpu or trace.vendor == "cpu" else "device",
        format=trace.format,
        stepless=trace.is_totals,
        salvaged=trace.salvaged,
        marked_by=work.marked_by,
        sized_by=dict(sorted(work.sized_by.items())),
        unrecorded=sorted(trace.unrecorded),
        measured=sorted([WITH_PARTS, *(metric.name for metric in measures.columns if metric.since > 1)]),
        profiled=_profiled(work),
        versions=dict(sorted(trace.versions.items())),
        options=dict(sorted(trace.options.items())),
        rules=builtin_digest(),
        warnings=[
            Warning(code=c, message=m) for c, m in sorted({*trace.notices, *work.notices, *_advice(work)})
        ],
        lanes=[lane],
        structures={key: parts for key, parts in sorted(work.calls.parts.items()) if key and key in used},
        tables=sorted((table for table in tables if table.nodes), key=Kind.order),
    )
    lane.device_name = core.device.name
    tidy(core)
    return core


def _kinds_by_time(work: Work) -> list[StepKind]:
    step_ns = sums(work.step, work.events.duration_ns, len(work.steps)).tolist()
    time_ns: Counter[StepKind] = Counter()
    for step, duration_ns in zip(work.steps, step_ns, strict=True):
        time_ns[step.kind] += duration_ns * step.complete
    return [kind for kind, _ in time_ns.most_common()]


def _coarse_kinds(work: Work, ranked: list[StepKind]) -> set[StepKind]:
    """Those after the detailed ones, but for any whose rows would surely be folded for size."""
    if len(ranked) <= MAX_TABLES:
        return set()
    places = {kind: place for place, kind in enumerate(ranked)}
    inside = work.step >= 0
    place = np.array([places[step.kind] for step in work.steps])[work.step[inside]]
    _, first = group(place, work.kernel[inside], work.calls.kind[work.call[inside]], work.direction[inside])
    rows_so_far = np.bincount(place[first], minlength=len(ranked)).cumsum()
    return set(ranked[MAX_TABLES : min(int((rows_so_far <= MAX_ROWS).sum()), MAX_SERIES)])


def _key(kind: StepKind, common: set[StepKind]) -> tuple[StepKind, bool]:
    return (kind, False) if kind in common else (StepKind(kind.phase), True)


def _fields(kind: StepKind | str, rare: bool) -> dict[str, object]:
    if kind in ASIDES:
        return {"phase": "(no step)", "work": kind}
    return {"phase": kind} if isinstance(kind, str) else {**kind._asdict(), "rare": rare}


def _empty_tables(work: Work, detailed: set[StepKind], coarse: set[StepKind]) -> tuple[list[Table], Ints]:
    """The first tables are for work in no step, one for each of ASIDES."""
    common = detailed | coarse
    ids = Interner({(aside, False): number for number, aside in enumerate(ASIDES)})
    numbers = [
        ids[_key(step.kind, common) if step.complete else ("(incomplete)", False)] for step in work.steps
    ]
    steps = Counter(numbers)
    tables = [
        Table.model_validate(
            {**_fields(kind, rare), "coarse": kind in coarse and not rare, "steps": steps[n], "nodes": []}
        )
        for (kind, rare), n in ids.items()
    ]
    return tables, np.array(numbers, dtype=np.int64)


def _attended(of_steps: list[Lengths | None]) -> tuple[int, int] | None:
    known = [
        each for each in of_steps if each and 0 < each.doubled_pairs <= 2 * each.query_tokens * each.kv_tokens
    ]
    if len(known) < len(of_steps):
        return None
    return sum(each.kv_tokens for each in known), sum(each.doubled_pairs for each in known)


def _digest(names: Iterable[str], size: int) -> str:
    return hashlib.sha256("\n".join(sorted(names)).encode(errors="replace")).hexdigest()[:size]


def _lane(work: Work, device: int, tables: list[Table]) -> Lane:
    events, trace = work.events, work.trace
    recorded_ns = events.duration_ns + work.overrun_ns
    # Annotations that stand in for modules differ between ranks by chance, so they make no stage.
    nodes = [node for table in tables if table.steps for node in table.nodes]
    has_modules = bool((trace.ranges.kind == RangeKind.MODULE).any())
    types = {node.type for node in nodes if has_modules and not is_made_up(node.type)}
    kernel_us: Counter[str] = Counter()
    for table in tables:
        for _, row in table.rows():
            kernel_us[base_name(row.kernel)] += round(row.total_us * 1000)
    largest = sorted(kernel_us, key=lambda name: (-kernel_us[name], name))[:_FINGERPRINT_KERNELS]
    timed = not (trace.is_totals or work.on_cpu)
    return Lane(
        rank=trace.rank,
        device=device,
        stage=_digest(types, 6) if types else "",
        world_size=trace.world_size,
        fingerprint=" ".join(sorted(_digest([name], 4) for name in largest)),
        events=len(work) if events.count is None else int(events.count.sum()),
        total_us=us(recorded_ns.sum()),
        busy_us=us(_busy_ns(events, recorded_ns)) if timed else None,
        unlinked_us=us(recorded_ns[~work.linked].sum()) if trace.links_launches else None,
        reported_us=None if trace.reported_total_ns is None else us(trace.reported_total_ns),
        incomplete_steps=sum(not step.complete for step in work.steps),
        captured_ns=_captured_ns(work),
    )


def _busy_ns(events: DeviceEvents, recorded_ns: Ints) -> int:
    devices = distinct(events.device)
    if len(devices) == 1:  # as nearly always, and then no column is copied
        return union_ns(events.start_ns, recorded_ns)
    on_each = (events.device == device for device in devices)
    return sum(union_ns(events.start_ns[rows], recorded_ns[rows]) for rows in on_each)


def _captured_ns(work: Work) -> tuple[int, int] | None:
    epoch_ns, events = work.trace.epoch_ns, work.events
    if epoch_ns is None or not len(work):
        return None
    return epoch_ns + int(events.start_ns[0]), epoch_ns + int((events.start_ns + events.duration_ns).max())


def _drawn_kinds(ranked: list[StepKind]) -> set[StepKind]:
    """Those that get a strip: the largest of each phase, and then the largest of the rest."""
    leading = {kind.phase: kind for kind in reversed(ranked)}
    return set(sorted(ranked, key=lambda kind: kind != leading[kind.phase])[:MAX_STRIPS])


def _series(
    placed: Placed, measures: StepMeasures, common: set[StepKind], drawn: set[StepKind]
) -> list[Series]:
    work, ids = placed.work, Interner()
    numbers = [ids[_key(step.kind, common)] if step.complete else -1 for step in work.steps]
    kinds, collectives = [_fields(*key) for key in ids], measures.collectives()
    everything = []
    for number, steps in members(np.array(numbers, dtype=np.int64)):
        if number < 0:
            continue
        series = Series.model_validate({**kinds[number], "steps": len(steps), DEVICE.key: []})
        series.opens = work.steps[steps[0]].window.opens
        series.collectives = [collectives[step] for step in steps.tolist() if step in collectives]
        for metric, column in measures.columns.items():
            values = column[steps]
            if not metric.exact:
                series.set_values(metric, (values / 1000).tolist())
            elif values.any():
                series.counts[metric.name] = Counts.of(values.tolist())
        if measures.idle and work.steps[steps[0]].kind in drawn and not series.rare:
            series.strip = strip_of(placed, measures.idle, _typical(steps, measures.columns[WALL]))
        everything.append(series)
    return sorted(everything, key=Kind.order)


def _typical(steps: Ints, wall_ns: Ints) -> int:
    """The step of median wall time. The first may be warm-up, so it is taken only if it is alone."""
    later = steps[1:] if len(steps) > 1 else steps
    return int(later[np.argsort(wall_ns[later], kind="stable")[(len(later) - 1) // 2]])


def _profiled(work: Work) -> list[str]:
    trace = work.trace
    seen = {
        OPS_PROFILED: (trace.ranges.kind == RangeKind.OP).any(),
        "with_stack": trace.has_stacks,
        "record_shapes": any(site.operands.shapes and not site.operands.is_product for site in work.sites),
        "profile_memory": len(trace.memory) > 0,
    }
    return sorted(option for option, shows in seen.items() if shows or option in trace.options)


def _advice(work: Work) -> list[Notice]:
    trace, notices = work.trace, aside_notices(work)
    if work.on_cpu:
        message = (
            "The trace has no device events, so times are the ops' own CPU time. "
            "For device time, add ProfilerActivity.CUDA."
        )
        notices.append(Notice("cpu_time", message))
    if not trace.from_torch_profiler or not len(work):
        return notices
    if not work.sites and not work.replayed.all():
        notices.append(Notice("no_ops", "The trace has no ops. Record with ProfilerActivity.CPU too."))
    elif work.sites and not any(site.operands.shapes for site in work.sites):
        notices.append(
            Notice("no_shapes", "Ops have no shapes, so no FLOP rates. Record with record_shapes=True.")
        )
    if not trace.has_stacks:
        notices.append(Notice("no_modules", f"The trace has no modules. {_remedy_for_modules(work)}"))
    return notices


def _remedy_for_modules(work: Work) -> str:
    if work.trace.has_op_stacks:
        return "Its PyTorch is too old to mark them; record with a current one."
    if "with_stack" in work.trace.options:
        return "Stacks were on, but it holds no Python frame; start the profiler in the model's thread."
    if not work.sites:
        return "Record with both ProfilerActivity.CPU and with_stack=True."
    return "Record with with_stack=True."
