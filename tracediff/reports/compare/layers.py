"""The tables of a comparison's layers: their time by index, and one call kernel by kernel."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

from tracediff.base.terms import LAYER
from tracediff.diff.model import BlockChange, ItemPair, VariantChange
from tracediff.diff.terms import ChangeFields, change
from tracediff.gate.model import Comparison
from tracediff.reports.compare import words
from tracediff.reports.subtotals import by_part, child_of, in_order
from tracediff.reports.table import IN_WORKBOOK, Column, Row, Table, Value, table_of


def _net(side: str) -> Callable[[ItemPair], Value]:
    return lambda pair: round(getattr(pair, side).net_us, 3) if getattr(pair, side) else None


def _net_change(pair: ItemPair) -> ChangeFields:
    """Blank unless the two do the same work."""
    times = (item.net_us if item and pair.delta_pct is not None else None for item in (pair.base, pair.new))
    return change(*times)


def _of_item(side: str, field: str) -> Callable[[ItemPair], Value]:
    return lambda pair: getattr(getattr(pair, side), field, None)


def _of_either(field: str) -> Callable[[ItemPair], Value]:
    return lambda pair: words.changed(getattr(pair.base, field, None), getattr(pair.new, field, None))


def by_index(result: Comparison, labels: Sequence[str]) -> Table:
    times = [Column(label, "time") for label in labels]
    columns = [Column("Block", rank=1), Column("Layer", "index"), *times]
    rows = [
        Row([words.block_title(block, result), index, *times_us])
        for block in result.blocks
        for index, times_us in enumerate(zip_longest(block.base_index_us, block.new_index_us))
    ]
    return Table("Layers", columns, rows, "The sum of each layer's kernels, so overlap counts twice.")


def _sequence(result: Comparison, labels: Sequence[str], block: BlockChange, variant: VariantChange) -> Table:
    pairs = variant.kernels
    itself = "(self)" if any(map(_of_either("module"), pairs)) else None
    columns = [
        Column(labels[0], "time", _net("base")),
        Column(labels[1], "time", _net("new")),
        Column("Change", "delta", lambda pair: _net_change(pair)["delta_us"], bar=True),
        Column("%", "change", lambda pair: _net_change(pair)["delta_pct"]),
        Column(labels[0], "name", _of_item("base", "kernel"), unit="kernel"),
        Column(labels[1], "name", _of_item("new", "kernel"), unit="kernel"),
        Column("Module", "path", lambda pair: _of_either("module")(pair) or itself, 1),
        Column("Category", key=_of_either("category"), rank=4),
        Column("Op", "name", _of_either("op"), IN_WORKBOOK),
        Column("Shapes", "name", _of_either("inputs"), IN_WORKBOOK),
        Column("Formula", "name", _of_either("formula"), IN_WORKBOOK),
        Column("Source", "path", _of_either("source"), IN_WORKBOOK),
    ]
    items = [item for pair in pairs for item in (pair.base, pair.new) if item]
    noun = "Layer" if variant.name or block.type == LAYER else "Call"
    note = "The median call of each side" if variant.index is None else f"{noun} {variant.index}"
    note += ", kernel by kernel"
    if any(item.overlap_us for item in items):
        note += ", net of overlap"
        for side, label in zip(("base", "new"), labels, strict=True):
            columns.append(Column(label, "time", _of_item(side, "duration_us"), IN_WORKBOOK, "duration"))
    note += f". {noun}s like it: {variant.base_calls} and {variant.new_calls}."
    if variant.description not in ("", variant.name):
        note += f" Variant: {variant.description}."
    if any(item.runs > 1 for item in items):
        note += " Late in this long call, the runs of each kernel are summed."
    title = words.block_title(block, result, variant)
    table = table_of(title, columns, pairs, weight=lambda pair: pair.larger_us, note=note)
    if any(pair.job for pair in pairs):
        return by_part(table, [pair.job for pair in pairs], result.unlike_jobs)
    modules = [(pair.base or pair.new or items[0]).module for pair in pairs]
    return in_order(table, list(map(child_of, modules)))


def sequences(result: Comparison, labels: Sequence[str]) -> list[Table]:
    return [
        _sequence(result, labels, block, variant) for block in result.blocks for variant in block.variants
    ]
