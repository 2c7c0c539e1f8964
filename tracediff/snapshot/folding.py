"""Keeps a snapshot small by folding what is rare into named remainders. No time is dropped."""

from collections import Counter

from tracediff.base.module_paths import type_of
from tracediff.base.terms import HOST_REASONS
from tracediff.snapshot.combine import add_host_rows, add_nodes, add_rows, add_tables
from tracediff.snapshot.core import Core
from tracediff.snapshot.lanes import Kind
from tracediff.snapshot.module_folding import fold_modules
from tracediff.snapshot.places import OTHER_PLACES
from tracediff.snapshot.sampling import MAX_SAMPLES, SAMPLES_A_RANK
from tracediff.snapshot.tables import OTHER_KERNELS, OTHER_SHAPES, CountRow, HostRow, Row, Table

# With the views and the step totals, this keeps the file under 2 MB.
BUDGET_BYTES = 750_000
_ROW_BYTES, _NODE_BYTES, _SAMPLE_BYTES, _COUNT_BYTES = 260, 300, 7, 100
MAX_ROWS = BUDGET_BYTES // _ROW_BYTES
DETAILED_KINDS = 8  # the largest keep their shapes and blocks, though smaller ones then lose their rows
# Shapes that follow the data, as in recommenders, are folded even when there is room, unless they give FLOPs.
MANY_SHAPES = 8
RARE_SHARE = 0.001
# Each round folds more: shapes under a share of the time, and all modules but the largest so many.
_ROUNDS = ((0.001, 600), (0.01, 250), (1.0, 60))
_USUAL_TEXT_BYTES = 1000  # the figures for a row and a node allow for names up to this long
_PATH_COPIES = 3  # a path is in the node, in its variants and in the view of modules
RARE_PLACE_SHARE = 0.004  # of a table's idle time
HELD_TIMES_RARE = 5  # only large holds explain a change, so they are folded sooner
MAX_COUNT_ROWS = 400  # of one counter in one table
FEW_PLACES = 24  # so few are all kept


def tidy(core: Core) -> None:
    """For one lane's core, as it is built."""
    for table in core.tables:
        table.nodes = add_nodes(table.nodes)
        _fold_shapes(table, RARE_SHARE, MANY_SHAPES, keep_rated=True)
        _fold_places(table, RARE_PLACE_SHARE)
        _fold_counts(table, MAX_COUNT_ROWS)
    fold(core)


def fold(core: Core) -> None:
    """Changes nothing within the budget, so ranks merge to the same result in any grouping."""
    if _size(core) > BUDGET_BYTES:
        for table in core.tables:
            _fold_shapes(table, RARE_SHARE, 2)
        _coarsen_small_kinds(core)
        _fold_small_kinds(core)
    for share, most_modules in _ROUNDS:
        if _size(core) > BUDGET_BYTES:
            for table in core.tables:
                _fold_shapes(table, share, 2)
                _fold_places(table, min(10 * share, 0.1))
                _fold_counts(table, max(round(0.1 / share), FEW_PLACES))
        if _size(core) > BUDGET_BYTES:
            fold_modules(core, most_modules)
        if _size(core) > BUDGET_BYTES:
            for table in core.tables:
                _fold_kernels(table, share / 10)


def _size(core: Core) -> int:
    return sum(map(_table_size, core.tables)) + _long_texts_size(core)


def _long_texts_size(core: Core) -> int:
    """Paths and stacks are as long as their nesting is deep."""
    paths = [node.path for table in core.tables for node in table.nodes]
    stacks = {row.stack for _, _, row in core.rows()}
    stacks |= {row.stack for table in core.tables for row in table.counts}
    path_bytes = sum(len(path) for path in paths if len(path) > _USUAL_TEXT_BYTES)
    return _PATH_COPIES * path_bytes + sum(len(stack) for stack in stacks if len(stack) > _USUAL_TEXT_BYTES)


def _table_size(table: Table) -> int:
    """Without the samples that many ranks add, which are on top of the budget."""
    rows = sum(len(node.rows) for node in table.nodes) + len(table.idle) + len(table.held)
    lists = rows + sum(bool(row.hidden_us) + bool(row.overlap_samples_us) for _, row in table.rows())
    samples = min(len(table.sampled), SAMPLES_A_RANK if table.coarse else MAX_SAMPLES)
    size = _NODE_BYTES * len(table.nodes) + _ROW_BYTES * rows + _COUNT_BYTES * len(table.counts)
    return size + _SAMPLE_BYTES * lists * samples


def _fold_places(table: Table, share: float) -> None:
    """The host's places are weighed among themselves."""
    of_host = [row for row in table.idle if row.name in HOST_REASONS]
    others = [row for row in table.idle if row.name not in HOST_REASONS]
    table.idle = sorted(_coarsened(of_host, share) + _coarsened(others, 2 * share), key=HostRow.key)
    table.held = _coarsened(table.held, HELD_TIMES_RARE * share)


def _fold_counts(table: Table, most: int) -> None:
    """A counter with more than `most` rows keeps its ops, which rules name, and forgets where they ran."""

    def without_kernel(row: CountRow) -> None:
        row.stack, row.kernel = "", "" if row.op else row.kernel

    def without_place(row: CountRow) -> None:
        row.path, row.source, row.kernel = OTHER_PLACES, "", ""

    by_name: dict[str, list[CountRow]] = {}
    for row in add_host_rows(table.counts, same_steps=True):
        by_name.setdefault(row.name, []).append(row)
    table.counts = []
    for rows in by_name.values():
        for forget in (without_kernel, without_place):
            if len(rows) > most:
                for row in sorted(rows, key=lambda row: -row.total)[most // 2 :]:
                    forget(row)
                rows = add_host_rows(rows, same_steps=True)
        table.counts += rows


def _coarsened(rows: list[HostRow], share: float) -> list[HostRow]:
    """A rare place forgets its op, then all but its function or module type, and at last that too."""

    def without_op(row: HostRow) -> None:
        if row.path or row.source:
            row.op = ""

    def without_path(row: HostRow) -> None:
        row.path = "" if row.source else type_of(row.path)

    def without_place(row: HostRow) -> None:
        if row.place:
            row.path, row.op, row.source = OTHER_PLACES, "", ""
        row.after = ""

    rows = add_host_rows(rows, same_steps=True)
    limit = share * sum(row.total for row in rows)
    for forget, below in ((without_op, limit), (without_path, limit), (without_place, limit / 4)):
        if len(rows) <= FEW_PLACES:
            break
        for row in rows:
            if row.total < below:
                forget(row)
        rows = add_host_rows(rows, same_steps=True)
    return rows


def _forget_shapes(row: Row) -> None:
    if row.inputs:
        row.inputs, row.formula = OTHER_SHAPES, ""


def _fold_shapes(table: Table, share: float, at_least: int, *, keep_rated: bool = False) -> None:
    """Where an op in one module has `at_least` shapes that each hold under `share` of the time."""
    limit_us = share * table.total_us()
    for node in table.nodes:
        if len(node.rows) < at_least:
            continue
        shape_us: Counter[tuple[str, str]] = Counter()
        for row in node.rows:
            if row.flops is None or not keep_rated:
                shape_us[row.op, row.inputs] += round(row.total_us * 1000)
        rare = {key for key, time_ns in shape_us.items() if time_ns < 1000 * limit_us and key[1]}
        shapes = Counter(op for op, _ in rare)
        if folded := [
            row for row in node.rows if (row.op, row.inputs) in rare and shapes[row.op] >= at_least
        ]:
            for row in folded:
                _forget_shapes(row)
            node.rows = add_rows(node.rows)


def _fold_kernels(table: Table, share: float) -> None:
    limit_us = share * table.total_us()
    for node in table.nodes:
        node.rows = add_rows(row if row.total_us >= limit_us else as_other_kernels(row) for row in node.rows)


def as_other_kernels(row: Row) -> Row:
    return Row(
        kernel=OTHER_KERNELS,
        category=row.category,
        count=row.count,
        total_us=row.total_us,
        samples_us=row.samples_us,
        hidden_us=row.hidden_us,
        part=row.part,
        part_role=row.part_role,
        overlap_us=row.overlap_us,
        overlap_samples_us=row.overlap_samples_us,
    )


def _small_kinds(core: Core) -> list[Table]:
    """The smallest first, without the largest of each phase."""
    tables = sorted((table for table in core.tables if table.sampled), key=Table.total_us)
    largest = {(table.phase, table.stage): table for table in tables}
    return [table for table in tables if table is not largest[table.phase, table.stage]]


def _coarsen(table: Table) -> None:
    taken: Counter[tuple[int, int]] = Counter()
    slots = []
    for slot, (_, rank, device, _) in enumerate(table.sampled):
        taken[rank, device] += 1
        if taken[rank, device] <= SAMPLES_A_RANK:
            slots.append(slot)
    table.rearrange_samples(slots)
    table.coarse, table.sampled, table.blocks = True, [table.sampled[slot] for slot in slots], []
    for _, row in table.rows():
        _forget_shapes(row)
    table.nodes = add_nodes(table.nodes)


def _coarsen_small_kinds(core: Core) -> None:
    size = _size(core)
    for table in _small_kinds(core)[: 1 - DETAILED_KINDS]:
        if size <= BUDGET_BYTES:
            return
        size -= _table_size(table)
        _coarsen(table)
        size += _table_size(table)


def _fold_small_kinds(core: Core) -> None:
    """Into their phase's remainder. That grows a little by it, so it can take several rounds."""
    while (size := _size(core)) > BUDGET_BYTES and (tables := _small_kinds(core)):
        for table in tables:
            if size <= BUDGET_BYTES:
                break
            size -= _table_size(table)
            table.sampled, table.counts = [], []
            _coarsen(table)
            table.requests = table.tokens = table.prefills = None
            table.work, table.rare, table.coarse = "", True, False
        regroup(core, core.tables)


def regroup(core: Core, tables: list[Table]) -> None:
    """Make `tables` the core's, with one table for each kind and stage."""
    alike: dict[tuple[object, ...], list[Table]] = {}
    for table in tables:
        alike.setdefault((*Kind.order(table), table.stage), []).append(table)
    core.tables = sorted(map(add_tables, alike.values()), key=lambda table: (table.order(), table.stage))
