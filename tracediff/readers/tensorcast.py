"""Traces that the TensorCast simulator writes. Each performance model is a process with every op."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tracediff.base.terms import BOUNDS, Bound, Notice
from tracediff.readers.chrome.numbers import BAD_TIME, exact_ns
from tracediff.readers.chrome.repair import decode_leniently
from tracediff.readers.chrome.scanner import scan
from tracediff.readers.chrome.shapes import Event
from tracediff.readers.columns import device_events, each_distinct, interned, numbers, role
from tracediff.readers.source import Source
from tracediff.trace.columns import Interner, Trace
from tracediff.trace.operands import Operands, dtype_name

ACCEPTED_MISS = "accepted_miss"  # stands in for a kernel type where the simulator has none


class _Op(NamedTuple):
    pid: str
    model: str
    stream: str
    start_ns: int
    duration_ns: int
    name: str
    origin: str
    kernel_type: str
    operands: Operands | None
    bound: int


def _seconds(args: dict[str, Any], key: str) -> float:
    try:
        value = float(args.get(key, 0))
    except (TypeError, ValueError):
        return 0.0
    return value if math.isfinite(value) else 0.0


def _bound(args: dict[str, Any]) -> Bound:
    """The simulator's rule: the largest time, with ties going to memory, then to communication."""
    matrix, vector = _seconds(args, "mma_ops_time_s"), _seconds(args, "gp_ops_time_s")
    times: dict[Bound, float] = {
        "memory": _seconds(args, "memory_access_time_s"),
        "communication": _seconds(args, "comm_time_s"),
        "matrix" if matrix >= vector else "vector": _seconds(args, "compute_time_s") or matrix + vector,
    }
    return max(times, key=times.__getitem__) if any(times.values()) else "unknown"


def _operands(args: dict[str, Any]) -> Operands | None:
    try:
        listed = args.get("simulation_shapes") or []
        shapes = tuple(
            tuple(map(int, shape)) for shape in (json.loads(listed) if isinstance(listed, str) else listed)
        )
    except (TypeError, ValueError, OverflowError):
        return None
    # A float32 tensor is printed without its dtype, so dtypes count only when every tensor has one.
    dtypes = tuple(map(dtype_name, re.findall(r"dtype=(torch\.\w+)", str(args.get("Inputs", "")))))
    return Operands(shapes, dtypes if len(dtypes) == len(shapes) else ()) if shapes else None


def _reduce(events: Iterable[Event]) -> tuple[list[_Op], dict[str, str]]:
    ops, models = [], {}
    for event in events:
        loose = decode_leniently(bytes(event.args))
        args = loose if isinstance(loose, dict) else {}
        if event.ph == "M" and event.name == "process_name":
            models[str(event.pid)] = re.sub(r"\s*\(PID: \d+\)$", "", str(args.get("name", "")))
        elif event.ph == "X":
            where = (str(event.pid), event.cat or "", str(event.tid), exact_ns(event.ts), exact_ns(event.dur))
            origin, kernel_type = (str(args.get(key) or "").strip() for key in ("source", "kernel_type"))
            name = event.name or "(unnamed)"
            ops.append(_Op(*where, name, origin, kernel_type, _operands(args), BOUNDS.index(_bound(args))))
    return ops, models


def _choose(source: Source, models: dict[str, list[_Op]]) -> tuple[list[_Op], list[Notice]]:
    listed = ", ".join(models)
    if source.model is not None:
        chosen = next((name for name in models if name.lower() == source.model.lower()), None)
        if chosen is None:
            raise source.error(f"has no performance model {source.model!r}", f"give --model one of: {listed}")
        return models[chosen], []
    chosen = max(models, key=lambda name: any(op.origin for op in models[name]))
    message = f"The trace has several performance models ({listed}); this is {chosen}. Choose with --model."
    return models[chosen], [Notice("several_models", message)] if len(models) > 1 else []


def _by_model(ops: list[_Op], titles: dict[str, str]) -> dict[str, list[_Op]]:
    processes: dict[str, list[_Op]] = {}
    for op in ops:
        processes.setdefault(op.pid, []).append(op)
    models: dict[str, list[_Op]] = {}
    for pid, members in processes.items():
        title = titles.get(pid) or members[0].model or pid
        models[f"{title}-{pid}" if title in models else title] = members
    return models


def read(source: Source) -> list[Trace]:
    scanned = scan(source, _reduce)
    ops = [op for part, _ in scanned.parts for op in part]
    if not ops:
        raise source.error("is a simulator's trace without ops", "run the simulation again")
    titles = {pid: title for _, models in scanned.parts for pid, title in models.items()}
    ops, notices = _choose(source, _by_model(ops, titles))
    names, operands = Interner(), Interner()
    kernels = [op.name if op.kernel_type in ("", ACCEPTED_MISS) else op.kernel_type for op in ops]
    start_ns = numbers(op.start_ns for op in ops)
    events = device_events(
        np.where(start_ns == BAD_TIME, 0, start_ns),
        numbers(op.duration_ns for op in ops),
        interned(names, kernels),
        role=each_distinct(
            lambda name: role("collective" if re.fullmatch(r"hcom_\w+", name) else "kernel"), kernels
        ),
        stream=interned(Interner(), (op.stream for op in ops)),
        op=interned(names, (op.name for op in ops)),
        operands=interned(operands, (op.operands for op in ops)),
        bound=numbers(op.bound for op in ops),
        origin=interned(names, (op.origin for op in ops)),
        kernel_type=interned(names, (op.kernel_type for op in ops)),
    )
    trace = Trace("tensorcast", list(names), events, operands=list(operands), is_simulated=True)
    trace.device_name = "TensorCast simulation"
    trace.notices = scanned.notices + notices
    trace.salvaged = scanned.salvaged or scanned.skipped_events
    return [trace]
