"""Repeated blocks by layer index, and single calls kernel by kernel."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import median
from typing import Any

from tracediff.base.module_paths import is_within, type_of
from tracediff.base.units import percent
from tracediff.kernels.peaks import Peaks
from tracediff.query.groups import group_by
from tracediff.query.modules import layer_times_us
from tracediff.query.rates import Tally, significant
from tracediff.query.variants import layer_name
from tracediff.snapshot import tables as stored
from tracediff.snapshot.tables import Block, Item, Row, Table
from tracediff.studies.analysis.model import CallKernel, Layers, ModuleCall
from tracediff.studies.analysis.scope import Scope

# Layers of one variant differ by up to 10% in the public traces, without any being at fault.
SLOW_LAYER_RATIO = 1.2
_ALIKE_LAYERS = 4  # fewer have no usual time to stand out from
_USUAL_SHARE = 0.75  # of the layers; where fewer are alike, as in a ResNet, their shapes differ


def _blocks(scope: Scope) -> list[tuple[Table, Block]]:
    """Each block once, from the step kind in which it has the most time. The largest first."""
    pairs = [(table, block) for table in scope.tables for block in table.blocks]
    best: dict[tuple[str, str], tuple[Table, Block]] = {}
    for table, block in sorted(pairs, key=lambda pair: (not pair[1].sequences, -sum(pair[1].index_us))):
        best.setdefault((block.path, block.direction), (table, block))
    return list(best.values())


def _place(table: Table, path: str, direction: str) -> dict[str, Any]:
    return {
        "path": path,
        "type": type_of(path),
        "direction": direction,
        "inferred": any(node.inferred for node in table.nodes if node.path == path),
        "kind": table.label(),
    }


def _is_layer(table: Table, block: Block) -> bool:
    """False for a module that was asked for and runs several times inside a layer."""
    return not any(
        block.path.startswith(f"{outer.path}/") and len(block.index_us) != len(outer.index_us) > 1
        for outer in table.blocks
    )


def layers(scope: Scope) -> list[Layers]:
    repeated = []
    for table, block in _blocks(scope):
        if len(block.index_us) < 2 or not _is_layer(table, block):
            continue
        place = _place(table, block.path, block.direction)
        times = layer_times_us(block)
        repeated.append(
            Layers(
                **place,
                index_us=times,
                index_variants=[scope.variant(place["type"], each).letter for each in block.index_variants],
                min_us=min(times),
                median_us=round(median(times), 3),
                max_us=max(times),
                slow_indexes=_slow(times, block.index_variants),
            )
        )
    return repeated


def _slow(times: list[float], variants: list[str]) -> list[int]:
    slow = []
    for indexes in group_by(range(len(variants)), variants.__getitem__).values():
        usual = median(times[index] for index in indexes)
        alike = sum(usual / SLOW_LAYER_RATIO <= times[i] <= usual * SLOW_LAYER_RATIO for i in indexes)
        if len(indexes) >= _ALIKE_LAYERS and alike >= _USUAL_SHARE * len(indexes):
            slow += [index for index in indexes if times[index] > SLOW_LAYER_RATIO * usual]
    return sorted(slow)


def _item_rates(items: Sequence[Item], peaks: Peaks | None) -> list[dict[str, Any]]:
    """An op's amounts are on its longest kernel, so that one also answers for the time of the others."""
    rates = []
    for _, group in groupby(items, lambda item: (item.module, item.op, item.inputs, item.formula)):
        kernels = list(group)
        helpers = [item for item in kernels if not item.flops and not item.size_bytes]
        extra_us = sum(item.duration_us for item in helpers) / max(len(kernels) - len(helpers), 1)
        for item in kernels:
            fields = item.model_dump(include=set(stored.Kernel.model_fields))
            rates.append(Tally([Row(**fields, count=1, total_us=item.duration_us + extra_us)]).rates(peaks))
    return rates


def _kernels(scope: Scope, items: Sequence[Item], wall_us: float | None) -> list[CallKernel]:
    whole_us = wall_us or sum(item.duration_us for item in items)
    return [
        CallKernel(
            **item.model_dump(include={"module", "op", "inputs", "kernel", "category", "formula", "source"}),
            part=item.part,
            role=item.part_role,
            runs=item.runs,
            gap_reason=item.gap_reason,
            net_us=round(item.net_us, 3),
            stream=None if wall_us is None else item.stream,
            start_us=None if wall_us is None else round(item.start_us - items[0].start_us, 3),
            time_us=item.duration_us,
            share_pct=percent(item.duration_us, whole_us) or 0.0,
            tflop=significant(item.flops / 1e12) if item.flops else None,
            **rates,
        )
        for item, rates in zip(items, _item_rates(items, scope.peaks), strict=True)
    ]


def _call(
    scope: Scope,
    place: dict[str, Any],
    sequence: stored.Sequence,
    indexes: tuple[int, ...],
    *,
    whole: bool = True,
) -> ModuleCall:
    variant = scope.variant(place["type"], sequence.variant if whole else "")
    kernel_us = round(sum(item.duration_us for item in sequence.kernels), 3)
    return ModuleCall(
        **place,
        variant=variant.letter,
        name=layer_name(sequence.kernels) if whole else "",
        description=variant.description,
        origin="instance" if sequence.index in indexes else "median",
        index=sequence.index,
        rank=sequence.rank,
        kernel_us=kernel_us,
        wall_us=sequence.wall_us,
        overlap_us=None if sequence.cut else max(round(kernel_us - sequence.busy_us, 3), 0.0),
        idle_us=max(round(sequence.wall_us - sequence.busy_us, 3), 0.0),
        cut=sequence.cut,
        kernels=_kernels(scope, sequence.kernels, sequence.wall_us),
    )


def _sequences(block: Block, indexes: tuple[int, ...]) -> list[stored.Sequence]:
    """Those asked for if they are stored, else every variant's, the largest first."""
    time_us: dict[str, float] = defaultdict(float)
    for variant, us in zip(block.index_variants, block.index_us, strict=True):
        time_us[variant] += us
    asked = [sequence for sequence in block.sequences if sequence.index in indexes]
    if len(asked) >= len(indexes) > 0:
        return asked
    return sorted(block.sequences, key=lambda sequence: -time_us[sequence.variant])


def main_calls(scope: Scope, indexes: tuple[int, ...]) -> list[ModuleCall]:
    calls = []
    for table, block in _blocks(scope):
        place = _place(table, block.path, block.direction)
        place["index_of"] = "layer" if len(block.index_us) > 1 and _is_layer(table, block) else "call"
        calls += [_call(scope, place, sequence, indexes) for sequence in _sequences(block, indexes)]
    return calls


def calls_of(scope: Scope, type_name: str, indexes: tuple[int, ...]) -> list[ModuleCall]:
    """Of each path that ends in the type: its stored call, a piece of its layer's, or else its mean call."""
    # A recomputation repeats the forward kernels.
    of_type = scope.modules.where(lambda node: node.type == type_name and node.direction != "recompute")
    groups = of_type.by(lambda node: (node.path, node.direction))
    stored = main_calls(scope, indexes)
    calls: list[ModuleCall] = []
    for path, direction in sorted(groups, key=lambda key: (-groups[key].time_ns, key)):
        calls += (
            [call for call in stored if (call.path, call.direction) == (path, direction)]
            or list(_pieces(scope, path, direction, indexes))
            or [_mean_call(scope, path, direction)]
        )
    return [call for call in calls if call.origin == "instance"] or calls


def _calls_in(table: Table, path: str, direction: str) -> int:
    return sum(node.calls for node in table.nodes if (node.path, node.direction) == (path, direction))


def _pieces(scope: Scope, path: str, direction: str, indexes: tuple[int, ...]) -> Iterator[ModuleCall]:
    """A sequence does not mark where a call ends, so only a module called once a layer can be cut out."""
    for table, block in _blocks(scope):
        inside = path.startswith(f"{block.path}/") and block.direction == direction
        if not inside or not _once_a_layer(table, block, path):
            continue
        below = path[len(block.path) + 1 :]
        for sequence in _sequences(block, indexes):
            items = [
                item.model_copy(update={"module": item.module[len(below) + 1 :]})
                for item in sequence.kernels
                if is_within(item.module, below)
            ]
            if items and sequence.is_in_order:
                piece = sequence.model_copy(update={"kernels": items, **_span(items)})
                yield _call(scope, _place(table, path, direction), piece, indexes, whole=False)


def _once_a_layer(table: Table, block: Block, path: str) -> bool:
    depth = block.path.count("/") + 1
    spare: dict[str, int] = defaultdict(int)
    for node in table.nodes:
        if node.direction == block.direction and node.path in (path, block.path):
            above = "/".join(node.variants.split("/")[:depth]).strip("/")
            spare[above] += -node.calls if node.path == path else node.calls
    return min(spare.values(), default=0) >= 0


def _span(items: list[Item]) -> dict[str, float]:
    busy_us, end_us = 0.0, items[0].start_us
    for item in items:
        stop_us = max(item.start_us + item.duration_us, end_us)
        busy_us, end_us = busy_us + stop_us - max(item.start_us, end_us), stop_us
    return {"busy_us": round(busy_us, 3), "wall_us": round(end_us - items[0].start_us, 3)}


def _mean_call(scope: Scope, path: str, direction: str) -> ModuleCall:
    table = max(scope.tables, key=lambda each: _calls_in(each, path, direction))
    calls = max(_calls_in(table, path, direction), 1)
    items = [
        Item(
            **row.model_dump(include=set(stored.Kernel.model_fields) - {"flops", "size_bytes", "overlap_us"}),
            overlap_us=round(row.overlap_us / calls, 3),
            flops=row.flops and row.flops // calls,
            size_bytes=row.size_bytes and row.size_bytes // calls,
            module=node.path[len(path) + 1 :],
            start_us=0,
            duration_us=round(row.total_us / calls, 3),
        )
        for node, row in table.rows()
        if node.direction == direction and is_within(node.path, path)
    ]
    return ModuleCall(
        **_place(table, path, direction),
        index=None,
        rank=None,
        wall_us=None,
        overlap_us=None,
        idle_us=None,
        variant="",
        description="",
        origin="mean",
        kernel_us=round(sum(item.duration_us for item in items), 3),
        cut=0,
        kernels=sorted(_kernels(scope, items, None), key=lambda kernel: -kernel.time_us),
    )
