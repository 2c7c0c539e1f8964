"""The device events of a profile: what ran on a GPU's streams, or the ops that XLA ran on the CPU."""

import re
from functools import cache, partial

import numpy as np

from tracediff.base.terms import DIRECTIONS, WHOLE_GRAPH
from tracediff.readers import columns
from tracediff.readers.chrome.numbers import loose_int
from tracediff.readers.columns import block_count, numbers, role
from tracediff.readers.nsys.tables import copy_name
from tracediff.readers.rocprof.process import kernel_role
from tracediff.readers.xla.profile import Events, Label, Profile
from tracediff.readers.xla.scopes import origin_of, without_counter
from tracediff.trace.arrays import among, distinct, members
from tracediff.trace.columns import DeviceEvents, Interner, Ints

GPU_PLANE = re.compile(r"/device:GPU:(\d{1,9})")
_ENDED = "end: "
_COPY = re.compile(r"Memcpy(?:([HDP])2([HDP])|Other)|Copy(Host|Device)To(Host|Device)")
_MEMORIES = re.compile(r"kind_src:(\w+) kind_dst:(\w+)")
_SIZE = re.compile(r"(?:size|num_bytes):([1-9]\d{0,17})\b")  # ROCm writes 0 where it does not know
_GRID = re.compile(r"grid:(\d{1,18}),(\d{1,18}),(\d{1,18})")
_NO_WORK = re.compile(r"cu[A-Z]\w*(Synchronize|WaitEvent)|Memory(Alloc|Free|Residency)")
_GRAPH = re.compile(r"CudaGraph(?:Exec)?\W*(\d{0,18})")
_GENERATED_KERNEL = re.compile(r"([a-z][a-z_]{0,200}[a-z])_[_\d]*\d(\.kd)?")
_CONTROL_FLOW = ("while", "call", "conditional", "cond", "closed_call")


def on_gpus(profile: Profile, ran: Events, names: Interner, operands: Interner) -> DeviceEvents:
    """Until they are linked, an event's launch holds its correlation id."""
    ran = ran.take(~profile.labelled(ran, lambda label: _NO_WORK.fullmatch(label.event)))
    graph = profile.of_labels(ran, _graph_number)
    # A graph's span is left out if its kernels are there too.
    kept = (graph < 0) | ~np.isin(ran.correlation_id, ran.correlation_id[graph < 0])
    ran, graph = ran.take(kept), graph[kept]
    roles = profile.of_labels(ran, _role)
    return columns.device_events(
        ran.start_ns,
        ran.duration_ns,
        profile.named(ran, names, _kernel_name),
        role=roles,
        device=_devices(profile, ran, roles),
        stream=_streams(profile, ran),
        launch=ran.correlation_id,
        size_bytes=profile.of_labels(ran, _size_bytes),
        blocks=profile.of_labels(ran, _blocks),
        graph=graph,
        step=ran.group_id,
        op_call=_op_calls(profile, ran),
        **_origins(profile, ran, names, operands),
    )


def _devices(profile: Profile, ran: Events, roles: Ints) -> Ints:
    """A GPU that only copies holds data for the others, so its copies count as the first other one's."""
    planes = [GPU_PLANE.search(line.plane) for line in profile.lines]
    device = numbers(int(plane[1]) if plane else 0 for plane in planes)[ran.line]
    computing = distinct(device[(roles != role("copy")) & (roles != role("fill"))])
    return np.where(among(device, computing), device, computing[0]) if len(computing) else device


def _streams(profile: Profile, ran: Events) -> Ints:
    """Numbered by name, since the two files list the lines in different orders."""
    order = {line: number for number, line in enumerate(sorted(profile.lines))}
    return numbers(order[line] for line in profile.lines)[ran.line]


def _op_calls(profile: Profile, ran: Events) -> Ints:
    """A call is the kernels in a row of one op, until its first kernel comes again."""
    ops, kernels = Interner(), Interner()
    order = np.lexsort((ran.start_ns, ran.line))
    op = profile.of_labels(ran, lambda label: ops[label.program_id, label.hlo_op, label.tf_op])[order]
    kernel = profile.of_labels(ran, lambda label: kernels[label.event])[order]
    opens = (np.diff(op, prepend=-1) != 0) | (np.diff(ran.line[order], prepend=-1) != 0)
    opens |= kernel == kernel[opens][np.cumsum(opens) - 1]
    calls = np.empty(len(order), dtype=np.int64)
    calls[order] = np.cumsum(opens) - 1
    return calls


def _origins(profile: Profile, ran: Events, names: Interner, operands: Interner) -> dict[str, Ints]:
    origin = cache(partial(origin_of, programs=profile.programs))

    def product(label: Label) -> int:
        instruction = profile.programs.find(label.hlo_module, label.program_id, label.hlo_op)
        return operands[instruction.product] if instruction and instruction.product else -1

    return {
        "operands": profile.of_labels(ran, product),
        "op": profile.named(ran, names, lambda label: origin(label).op),
        "scope": profile.named(ran, names, lambda label: origin(label).path),
        "direction": profile.of_labels(ran, lambda label: DIRECTIONS.index(origin(label).direction)),
    }


def _graph_number(label: Label) -> int:
    graph = _GRAPH.fullmatch(label.event)
    return int(graph[1] or 0) if graph else -1


def _role(label: Label) -> int:
    if _COPY.fullmatch(label.event):
        return role("copy")
    return role("fill") if label.event == "Memset" else kernel_role(label.event)


def _kernel_name(label: Label) -> str:
    """Copies and fills are named as by the PyTorch profiler."""
    if copy := _COPY.fullmatch(label.event):
        direction = "to".join(end[0] for end in copy.groups() if end) or "Unknown"
        memories = _MEMORIES.search(label.memcpy_details)
        return copy_name(direction, *(map(str.title, memories.groups()) if memories else ("", "")))
    if label.event == "Memset":
        return "Memset (Device)"
    if _GRAPH.fullmatch(label.event):
        return WHOLE_GRAPH
    generated = _GENERATED_KERNEL.fullmatch(label.event) if label.hlo_module else None
    return generated[1] if generated else label.event or "(unnamed)"


def _size_bytes(label: Label) -> int:
    size = _SIZE.search(label.memcpy_details or label.memset_details)
    return int(size[1]) if size else -1


def _blocks(label: Label) -> int:
    grid = _GRID.search(label.kernel_details)
    return block_count([int(size) for size in grid.groups()]) if grid else -1


def cpu_ops(profile: Profile, on_host: Events) -> Events:
    """Without loops and calls, whose ops have events of their own."""

    def works(label: Label) -> bool:
        if not label.hlo_op or label.event != label.hlo_op:
            return False
        instruction = profile.programs.find(label.hlo_module, label.program_id, label.hlo_op)
        return (instruction.opcode if instruction else without_counter(label.hlo_op)) not in _CONTROL_FLOW

    ops = on_host.take(profile.labelled(on_host, works))
    ops = ops.take(np.argsort(ops.start_ns, kind="stable"))
    _extend_to_ends(profile, ops, on_host)
    return ops


def _extend_to_ends(profile: Profile, ops: Events, on_host: Events) -> None:
    """An op that hands its work to a pool of threads returns at once. Another event tells when it ended."""
    names = Interner()
    ends = on_host.take(profile.labelled(on_host, lambda label: label.event.startswith(_ENDED)))
    ended = profile.named(ends, names, lambda label: label.event.removeprefix(_ENDED))
    ends_ns = {name: np.sort(ends.start_ns[rows]) for name, rows in members(ended)}
    for name, rows in members(profile.named(ops, names, lambda label: label.event)):
        start_ns = ops.start_ns[rows]
        own_ns = ends_ns.get(name, start_ns[:0])
        own_ns = own_ns[own_ns >= start_ns[0]][: len(rows)]  # an op may have begun before the capture
        if len(own_ns) == len(rows) and (own_ns >= start_ns).all():
            ops.duration_ns[rows] = np.maximum(ops.duration_ns[rows], own_ns - start_ns)


def on_cpu(profile: Profile, ops: Events, names: Interner, operands: Interner) -> DeviceEvents:
    """They run apart from Python, as a device's kernels do."""
    origins = _origins(profile, ops, names, operands)
    device = profile.of_labels(ops, lambda label: loose_int(label.device_ordinal))
    events = columns.device_events(ops.start_ns, ops.duration_ns, origins["op"], device=device, **origins)
    events.name[events.name < 0] = names["(unnamed)"]
    columns.give_lanes(events, np.ones(len(events), dtype=bool))
    return events
