"""Turns one block of Kineto events into columns. This is the hot loop of every large snapshot."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any

import msgspec
import numpy as np

from tracediff.base.terms import ROLES
from tracediff.readers.calls import LONG_CALL_NS, call_kind
from tracediff.readers.chrome.numbers import (
    Time,
    exact_ns,
    host_durations,
    integers,
    loose_int,
    nanoseconds,
    packed,
)
from tracediff.readers.chrome.repair import decode_leniently
from tracediff.readers.chrome.shapes import NULL, Event
from tracediff.readers.columns import block_count
from tracediff.readers.host import MODULE_PREFIX, is_kept_frame
from tracediff.readers.kineto.args import (
    CPU,
    AnnotationArgs,
    CallArgs,
    DeviceArgs,
    GridArgs,
    MemoryArgs,
    ModuleArgs,
    OpArgs,
    args_of,
    encode,
    runs_of_args,
)
from tracediff.readers.kineto.block import Block, Table
from tracediff.readers.kineto.remembered import REMEMBERED, Remembered, split_by_name
from tracediff.trace.activity import PYTHON_GC
from tracediff.trace.columns import Ints, LaunchKind, RangeKind

_STEP = "ProfilerStep#"
_MEMORY = "[memory]"
_GRID_OF_THREADS = "hipExtModuleLaunchKernel"  # every other launch gives its grid in blocks
_TIMELESS = frozenset("stfMC")  # phases of flows, metadata and counters
# From launches to their kernels, which the correlation ids tell as well.
UNUSED_FLOWS = frozenset({"ac2g", "async", "async_gpu", "async_cpu_to_gpu"})

_GROUPS = {
    "kernel": "kernel",
    "gpu_memcpy": "copy",
    "memcpy": "copy",
    "gpu_memset": "fill",
    "memset": "fill",
    "cpu_op": "op",
    "operator": "op",
    "python_function": "frame",
    "user_annotation": "annotation",
    "gpu_user_annotation": "device_annotation",
    "overhead": "overhead",
    "fwdbwd": "flow",
    "forward_backward": "flow",
    **dict.fromkeys(["cuda_runtime", "cuda_driver", "runtime", "xpu_runtime", "xpu_driver"], "call"),
    **dict.fromkeys(["mtia_runtime", "privateuse1_runtime", "privateuse1_driver"], "call"),
    **dict.fromkeys([*UNUSED_FLOWS, "cpu_instant_event"], "unused"),
    **dict.fromkeys(["cuda_sync", "cuda_event", "trace", "external_correlation"], "unused"),
}
# Signs that a span of an unknown category ran on an accelerator.
_OF_DEVICE = re.compile(r"kernel|memcpy|memset|^(mtia|hpu|tpu|npu|xpu|mlu|musa|neuron|privateuse1)", re.I)
_OPS_SAMPLED = 100  # of a block, for a stack: a profiler that writes them gives one to most ops
_ON_STREAM = re.compile(rb'"stream"\s*:')
_QUERY = re.compile(r"Get[A-Z]|Query|Occupancy|IsCapturing|PeekAt|SetDevice|Attribute|CallConfiguration")


def _group_of_frame(name: str) -> str | None:
    if name.startswith(MODULE_PREFIX):
        return "module"
    return "frame" if is_kept_frame(name) or name.startswith(_STEP) else None


def _is_query(name: str) -> bool:
    return call_kind(name) == LaunchKind.OTHER and bool(_QUERY.search(name))


@lru_cache(REMEMBERED)
def _blocks(grid: bytes, workgroup: bytes | None = None) -> int:
    """From the raw JSON of the sizes, which few kernels do not share with another."""

    def sizes(text: bytes) -> list[int]:
        listed = decode_leniently(text)
        return [loose_int(size) for size in listed] if isinstance(listed, list) else [-1]

    return block_count(sizes(grid), sizes(workgroup) if workgroup else ())


@lru_cache(REMEMBERED)
def _group_of(category: str | None) -> str:
    return _GROUPS.get((category or "").lower(), "other")


_FRAME_GROUPS, _IS_QUERY = Remembered(_group_of_frame), Remembered(_is_query)
_CALL_KINDS, _BLOCKS = Remembered(call_kind), Remembered(_blocks)


def _indexes(values: list[int]) -> Ints:
    return packed(values, "i")


def _low_bits(values: list[Any]) -> Ints:
    ids = integers(values)
    return np.where(ids < 0, -1, ids & 0x7FFFFFFF).astype(np.int32)


def _threads(block: Block, events: list[Event]) -> Ints:
    """Most events are on the thread of the one before them, which spares the look-up."""
    pid, tid = events[0].pid, events[0].tid
    thread, threads = block.threads[pid, tid], []
    for event in events:
        if event.tid != tid or event.pid != pid:
            pid, tid = event.pid, event.tid
            thread = block.threads[pid, tid]
        threads.append(thread)
    return _indexes(threads)


def _spans(block: Block, events: list[Event], durations: Callable[[list[Time]], Ints]) -> Table:
    return {
        "start_ns": nanoseconds([e.ts for e in events]),
        "duration_ns": durations([e.dur for e in events]),
        "thread": _threads(block, events),
        "name": _names(block, events),
    }


def _names(block: Block, events: list[Event]) -> Ints:
    names = block.names
    return _indexes([names[e.name] for e in events])


def _add_ranges(block: Block, events: list[Event], kind: RangeKind, group: str = "", **columns: Ints) -> None:
    if events:
        table = {**_spans(block, events, host_durations), **columns}
        table["kind"] = np.full(len(events), kind, dtype=np.int8)
        block.tables["ranges", group or kind.name] = table


def _add_ops(block: Block, events: list[Event]) -> None:
    args, operands = args_of(events, OpArgs), block.operands
    ids = [
        operands[encode((a.dims, a.old_dims, a.types, a.values, a.strides))]
        if a.collective is None
        else operands[encode((a.dims, a.old_dims, a.types, a.values, a.strides, e.args))]
        for e, a in zip(events, args, strict=True)
    ]
    block.has_op_stacks = any(len(a.stack) > len(NULL) for a in args[:_OPS_SAMPLED])
    order, sequence = _low_bits([a.external for a in args]), _low_bits([a.sequence for a in args])
    _add_ranges(block, events, RangeKind.OP, order=order, operands=_indexes(ids), sequence=sequence)


def _add_frames(block: Block, events: list[Event]) -> None:
    block.has_stacks |= any(e.name != PYTHON_GC and not e.name.startswith(_STEP) for e in events)
    _add_ranges(block, events, RangeKind.FRAME)


def _add_modules(block: Block, events: list[Event]) -> None:
    block.has_stacks = True
    for event in events:
        event.name = event.name.removeprefix(MODULE_PREFIX)
    order = _low_bits([a.order for a in args_of(events, ModuleArgs)])
    _add_ranges(block, events, RangeKind.MODULE, order=order)


def _add_annotations(block: Block, events: list[Event]) -> None:
    order = _low_bits([a.external for a in args_of(events, AnnotationArgs)])
    _add_ranges(block, events, RangeKind.ANNOTATION, order=order)


def _add_calls(block: Block, events: list[Event]) -> None:
    queries, events = split_by_name(events, _IS_QUERY)
    if queries:
        slow = np.flatnonzero(nanoseconds([e.dur for e in queries]) >= LONG_CALL_NS)
        _add_call_group(block, [queries[row] for row in slow.tolist()], "queries")
    _add_call_group(block, events, "")


def _add_call_group(block: Block, events: list[Event], group: str) -> None:
    if not events:
        return
    args, names = args_of(events, CallArgs), block.names
    table = block.tables["calls", group] = {
        **_spans(block, events, host_durations),
        "kind": packed(_CALL_KINDS.of([e.name for e in events]), "b"),
        "kernel": _indexes([names[str(a.kernel)] if a.kernel else -1 for a in args]),
        "correlation": integers([a.correlation for a in args]),
        "external": _low_bits([a.external or a.old_external for a in args]),
        "blocks": np.full(len(events), -1, dtype=np.int64),
    }
    rows = np.flatnonzero(table["name"] == names.get(_GRID_OF_THREADS, -1)).tolist()
    grids = args_of([events[row] for row in rows], GridArgs)
    table["blocks"][rows] = [_blocks(bytes(a.grid), bytes(a.block)) for a in grids]


def _add_memory(block: Block, events: list[Event]) -> None:
    args = args_of(events, MemoryArgs)
    on_cpu = integers([a.device_type for a in args]) == CPU
    block.tables["memory", ""] = {
        "time_ns": nanoseconds([e.ts for e in events]),
        "thread": _threads(block, events),
        "device": np.where(on_cpu, -1, _low_bits([a.device for a in args]).clip(min=0)).astype(np.int32),
        "address": integers([a.address for a in args]),
        "bytes": integers([a.size for a in args]),
        "total_allocated": integers([a.allocated for a in args]),
        "total_reserved": integers([a.reserved for a in args]),
    }


def _add_device_events(block: Block, events: list[Event], role: str) -> None:
    args, lengths = runs_of_args(events, DeviceArgs)  # on AMD, all kernels of a graph replay have the same
    columns = {
        "correlation": integers([a.correlation for a in args]),
        "device": _low_bits([a.device for a in args]),
        "stream": _low_bits([a.stream for a in args]),
        "external": _low_bits([a.external for a in args]),
    }
    if role == "kernel":
        columns["blocks"] = integers(
            _BLOCKS.of([b"null" if a.grid is NULL else encode(a.grid) for a in args])
        )
    else:
        columns["size_bytes"] = integers([a.size for a in args])
    block.tables["events", role] = {
        **_spans(block, events, nanoseconds),
        "role": np.full(len(events), ROLES.index(role), dtype=np.int8),
        **{key: np.repeat(column, lengths) for key, column in columns.items()},
    }


def _add_others(block: Block, events: list[Event]) -> None:
    _add_ranges(block, [e for e in events if e.name.startswith(_STEP)], RangeKind.ANNOTATION, "other")
    if re.search(rb'"(simulation_shapes|kernel_type)"', encode([e.args for e in events])):
        block.other_reader = "tensorcast"
    block.unread.update(
        e.cat for e in events if e.cat and (_OF_DEVICE.search(e.cat) or _ON_STREAM.search(bytes(e.args)))
    )


_ADDERS: dict[str, Callable[[Block, list[Event]], None]] = {
    "op": _add_ops,
    "frame": _add_frames,
    "module": _add_modules,
    "call": _add_calls,
    "memory": _add_memory,
    "other": _add_others,
    "annotation": _add_annotations,
    "overhead": partial(_add_ranges, kind=RangeKind.PROFILER),
    "device_annotation": partial(_add_ranges, kind=RangeKind.DEVICE_ANNOTATION),
    **{role: partial(_add_device_events, role=role) for role in ("kernel", "copy", "fill")},
}


def _note_other_phase(block: Block, event: Event, group: str) -> bool:
    """Returns whether it is a span after all. Device work always is, so that none vanishes unseen."""
    if event.ph in ("B", "E"):
        block.halves.append(msgspec.json.encode(event))
    elif event.ph in ("s", "f") and group == "flow":
        block.flows.append((event.ph, str(event.id), event.pid, event.tid, exact_ns(event.ts)))
    elif event.ph == "M" and b"Ascend Hardware" in bytes(event.args):
        block.other_reader = "ascend.timeline"
    else:
        return event.ph in (None, "x") or (group in ROLES and event.ph not in _TIMELESS)
    return False


def _grouped(block: Block, events: Iterable[Event]) -> dict[str, list[Event]]:
    """Most events are flows and frames that are not wanted. They are dropped here, as they come."""
    groups: dict[str, list[Event]] = defaultdict(list)
    category, group = None, "other"
    members, group_of_frame = groups[group], _FRAME_GROUPS.__getitem__
    for event in events:
        if event.cat != category:  # profilers write long runs of one category
            category, group = event.cat, _group_of(event.cat)
            members = groups[group]
        if event.ph != "X":
            if group == "unused" and event.ph in _TIMELESS:
                continue
            if event.name == _MEMORY and event.ph in ("i", "I") and group not in ROLES:
                groups["memory"].append(event)
                continue
            if not _note_other_phase(block, event, group):
                continue
        if group != "frame":
            members.append(event)
        elif own_group := group_of_frame(event.name):
            groups[own_group].append(event)
        else:
            block.has_stacks = True
    return groups


def reduce_block(events: Iterable[Event]) -> Block:
    block = Block()
    groups = _grouped(block, events)
    for group, add in _ADDERS.items():
        if groups[group]:
            add(block, groups[group])
    # A counter cannot be pickled.
    block.names, block.threads, block.operands = dict(block.names), dict(block.threads), dict(block.operands)
    return block
