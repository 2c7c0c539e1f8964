"""Capture traces know the modules, ops and shapes of each launch in a graph. This lends them to replays."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from tracediff.attribute.health import capture_spans
from tracediff.attribute.layers import MATRIX
from tracediff.attribute.modules import assign_modules
from tracediff.attribute.ops import assign_ops, assign_sources
from tracediff.attribute.replays import BUILTIN_RULES, Graph, Replay, categories_of
from tracediff.attribute.spans import Spans
from tracediff.attribute.templates import Template, stamp
from tracediff.attribute.work import CallKind, Site, Work, ranges_of
from tracediff.base.terms import GRAPH, Notice
from tracediff.base.units import counted
from tracediff.trace.arrays import members, pick, with_ancestors, with_rows
from tracediff.trace.columns import DeviceEvents, Ints, LaunchKind, RangeKind, Trace

_BATCH_MARK = re.compile(r"capture_(?:graph_bs_)?(\d{1,9})")
_BATCH_FILE = re.compile(r"(?<![a-z])bs_?(\d{1,9})")
MIN_AGREEMENT = 0.9  # of matrix ops that must meet a matrix kernel, where launches name no kernel


@dataclass(eq=False)
class CapturedGraph:
    """Lists and arrays have an entry for each launch, in order."""

    batch: int | None
    kernels: list[str]  # "" where the launch does not name its kernel
    is_kernel: list[bool]
    sites: list[Site | None]
    op_call: Ints
    sources: list[str | None]
    modules: Template | None  # None where the capture has no layers to show, as under torch.compile


def read_capture(trace: Trace, file_name: str) -> list[CapturedGraph]:
    """The graphs that a trace captured, in order."""
    windows, launches = capture_spans(trace.launches), trace.launches
    window = windows.enclosing(launches.thread, launches.start_ns)
    rows = np.flatnonzero(
        (window >= 0) & (launches.kind != LaunchKind.GRAPH) & (launches.kind <= LaunchKind.OTHER)
    )
    trace.names = [*trace.names, ""]
    blank = np.zeros(len(rows), dtype=np.int64)
    name = np.where(launches.kernel[rows] >= 0, launches.kernel[rows], len(trace.names) - 1)
    work = Work(trace, DeviceEvents(launches.start_ns[rows], blank, name, blank, blank, blank, rows))
    ops = Spans(ranges_of(trace, RangeKind.OP))
    assign_ops(work, ops, ops.enclosing(work.thread, work.launch_ns))
    frames = assign_sources(work)
    if has_modules := len(ranges_of(trace, RangeKind.MODULE)) > 0:
        assign_modules(work, ops, frames, None)
    marks = Spans(ranges_of(trace, RangeKind.ANNOTATION, _BATCH_MARK.match))
    mark = marks.enclosing(windows.ranges.thread, windows.ranges.start_ns)
    sites, sources, graphs = [*work.sites, None], [*work.sources, None], []
    for number, own in members(window[work.events.launch]):
        label = trace.names[marks.ranges.name[mark[number]]] if mark[number] >= 0 else ""
        batch = _BATCH_MARK.match(label) or _BATCH_FILE.search(file_name)
        graphs.append(
            CapturedGraph(
                batch=int(batch[1]) if batch else None,
                kernels=[work.kernels[kernel] for kernel in work.kernel[own].tolist()],
                is_kernel=(launches.kind[work.events.launch[own]] == LaunchKind.KERNEL).tolist(),
                sites=[sites[site] for site in work.site[own].tolist()],
                op_call=work.op_call[own],
                sources=[sources[source] for source in work.source[own].tolist()],
                modules=_module_template(work, own) if has_modules else None,
            )
        )
    return graphs


def _module_template(work: Work, rows: Ints) -> Template | None:
    calls = np.flatnonzero(with_ancestors(work.calls.parent, work.call[rows]))
    local = np.full(len(work.calls.parent), -1)
    local[calls] = np.arange(len(calls))
    parent, table = pick(local, work.calls.parent[calls]), list(work.calls.kinds)
    kinds = [table[kind] for kind in work.calls.kind[calls].tolist()]
    siblings = Counter((up, kind.type) for up, kind in zip(parent.tolist(), kinds, strict=True))
    if not any(count > 1 and name != "GraphModule" for (_, name), count in siblings.items()):
        return None
    call = pick(local, work.call[rows])
    call[call < 0] = len(calls)
    return Template(np.append(parent, -1), [*kinds, CallKind(GRAPH)], call, work.calls.parts)


def _pair(work: Work, replay: Replay, captured: CapturedGraph) -> Ints | None:
    """For each of the replay's rows, the launch that it replays. None if the capture does not fit."""
    order = np.argsort(replay.rows)
    kernels = [work.kernels[kernel] for kernel in work.kernel[replay.rows[order]].tolist()]
    every = range(len(captured.kernels))
    # A launch call of another kind made a node only if it was a copy or a fill inside an op.
    with_copies = [n for n in every if captured.is_kernel[n] or captured.sites[n]]
    options = (with_copies, [n for n in every if captured.is_kernel[n]], list(every))
    launches = next((option for option in options if len(option) == len(kernels)), None)
    if launches is None:
        return None
    queues: dict[str, list[int]] = defaultdict(list)
    for launch in reversed(launches):
        queues[captured.kernels[launch]].append(launch)
    paired = []
    for kernel in kernels:
        if not (queue := queues[kernel] or queues[""]):
            return None
        paired.append(queue.pop())
    if not _plausible(captured, paired, categories_of(work, replay.rows[order])):
        return None
    result = np.empty(len(order), dtype=np.int64)
    result[order] = paired
    return result


def _plausible(captured: CapturedGraph, paired: list[int], categories: list[str]) -> bool:
    agreements = [
        category in MATRIX | {"memory"}
        for launch, category in zip(paired, categories, strict=True)
        if not captured.kernels[launch]
        and (site := captured.sites[launch])
        and BUILTIN_RULES.category("", site.stack) == "gemm"
    ]
    return sum(agreements) >= MIN_AGREEMENT * len(agreements)


def apply_captures(work: Work, steps: dict[int, list[Replay]], graphs: list[CapturedGraph]) -> set[Replay]:
    """Returns the replays that got their modules. The others still need their layers inferred."""
    batches: dict[int | None, list[CapturedGraph]] = defaultdict(list)
    for graph in graphs:
        batches[graph.batch].append(graph)
    pairings: dict[tuple[Graph, CapturedGraph], Ints | None] = {}
    matched: dict[tuple[Graph, CapturedGraph], list[Replay]] = defaultdict(list)
    misfits = 0
    for step, replays in steps.items():
        kind = work.steps[step].kind if step >= 0 else None
        candidates = _candidates(
            batches, (kind.tokens or kind.requests) if kind else None, kind.requests if kind else None
        )
        for position, replay in enumerate(replays):
            for captured in (graph for own in candidates for graph in [*own[position : position + 1], *own]):
                if (key := (replay.graph, captured)) not in pairings:
                    pairings[key] = _pair(work, replay, captured)
                if pairings[key] is not None:
                    matched[key].append(replay)
                    break
            else:
                misfits += 1
    done: set[Replay] = set()
    for key, replays in matched.items():
        if (launches := pairings[key]) is not None:
            _lend(work, np.stack([replay.rows for replay in replays]), key[1], launches)
            done.update(replays if key[1].modules else ())
    if misfits or not steps:
        problem = f"No capture fits {counted(misfits, 'graph replay')}, whose layers are inferred instead"
        remedy = "Capture with the same model, build and batch sizes as the trace."
        message = (
            f"{problem}. {remedy}" if steps else "The trace has no graph replays, so --capture was not used."
        )
        work.notices.append(Notice("capture_unused", message))
    return done


def _candidates(
    batches: dict[int | None, list[CapturedGraph]], tokens: int | None, requests: int | None
) -> list[list[CapturedGraph]]:
    """The smallest captured batch that is not below the step's; engines count it in tokens or requests."""
    sizes = sorted(size for size in batches if size is not None)
    if tokens is None:  # a guess among several sizes would give wrong shapes
        chosen: list[int | None] = list(sizes) if len(sizes) == 1 else []
    else:
        chosen = [
            next((size for size in sizes if size >= wanted), None) for wanted in (tokens, requests or tokens)
        ]
    return [batches[size] for size in dict.fromkeys([*chosen, None]) if size in batches]


def _lend(work: Work, rows: Ints, captured: CapturedGraph, launches: Ints) -> None:
    """`rows` has a line for each replay."""
    sites = [captured.sites[launch] for launch in launches.tolist()]
    sources = [captured.sources[launch] for launch in launches.tolist()]
    site_ids = [work.sites[site] if site else -1 for site in sites]
    work.source = with_rows(work.source, rows, [work.sources[text] if text else -1 for text in sources])
    op_call = np.unique(captured.op_call[launches], return_inverse=True)[1]
    numbers = work.op_call.max() + 1 + op_call + rows.shape[1] * np.arange(len(rows))[:, None]
    work.give_ops(rows, site_ids, np.where(captured.op_call[launches] >= 0, numbers, -1))
    if captured.modules:
        stamp(
            work,
            captured.modules._replace(call=captured.modules.call[launches]),
            rows,
            np.full(len(rows), -1),
        )
