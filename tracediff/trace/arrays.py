"""Grouping and tree walks over integer columns. A tree is an array of parents, -1 at a root."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tracediff.trace.columns import Ints, Mask

_NARROW = 1 << 31
_LARGEST = (1 << 63) - 1
_TABLE_TIMES_ROWS = 4  # a table of all possible keys beats sorting up to this size
_FEW_DISTINCT = 1 << 16  # so many stay in the cache, where a search beats an indirect sort
_FEW_VALUES = 2  # with so many rows a value, copying the values costs less than mending the result
_LONG_RUN = 4  # with runs of equal rows this long on average, it pays to look at each run only once
_RUNS_SAMPLED = 4096  # rows, from the middle of a column


def pick(values: Ints, rows: Ints, missing: int = -1) -> Ints:
    """`values[rows]`, with `missing` where the row is -1."""
    if len(rows) >= _FEW_VALUES * len(values):
        return np.append(values, np.array(missing, dtype=values.dtype)).take(rows)  # quicker for 32-bit rows
    picked = values[rows]
    picked[rows < 0] = missing
    return picked


def narrow(values: Ints) -> Ints:
    """In 32 bits, if they fit. It is for ids and indexes: times and amounts would overflow in sums."""
    fits = values.min(initial=0) >= -_NARROW and values.max(initial=0) < _NARROW
    return values.astype(np.int32, copy=False) if fits else values


def no_rows(size: int) -> Ints:
    """A column of indexes that are all -1."""
    return np.full(size, -1, dtype=np.int32)


def constant(size: int, value: int = -1) -> Ints:
    """A column that takes no memory, and cannot be written to. Use `with_rows` to change it."""
    return np.broadcast_to(np.int32(value), size)


def with_rows(column: Ints, rows: Ints, values: Ints | list[int]) -> Ints:
    """The column with these rows set. A constant one is copied first, if there are any."""
    if rows.size:
        column = column if column.flags.writeable else column.copy()
        column[rows] = values
    return column


def distinct(values: Ints) -> Ints:
    """`np.unique`, many times as fast where values come in runs."""
    ordered = np.sort(values[run_starts(values)])
    return ordered[run_starts(ordered)]


def among(values: Ints, known: Ints) -> Mask:
    """`np.isin`, several times as fast where `known` is long."""
    if not len(known):
        return np.zeros(len(values), dtype=bool)
    known = np.sort(known)
    present: Mask = known.take(np.searchsorted(known, values), mode="clip") == values
    return present


def last_up_to(edges: Ints, values: Ints) -> Ints:
    """For each value, the last of the sorted edges that is not above it, or -1."""
    if not _has_long_runs(values):
        return np.searchsorted(edges, values, side="right") - 1
    starts = run_starts(values)
    return np.repeat(last_up_to(edges, values[starts]), np.diff(starts, append=len(values)))


def group(*columns: Ints) -> tuple[Ints, Ints]:
    """Number the distinct rows in sorted order. Returns each row's number and each number's first row."""
    rows = len(columns[0])
    if not _has_long_runs(*columns):
        return _group(columns)
    starts = run_starts(*columns)
    number, first = _group([column[starts] for column in columns])
    return np.repeat(number, np.diff(starts, append=rows)), starts[first]


def _has_long_runs(*columns: Ints) -> bool:
    middle = len(columns[0]) // 2
    if middle < _RUNS_SAMPLED:
        return False
    sample = [column[middle : middle + _RUNS_SAMPLED] for column in columns]
    return _LONG_RUN * len(run_starts(*sample)) <= _RUNS_SAMPLED


def _group(columns: Sequence[Ints]) -> tuple[Ints, Ints]:
    rows = len(columns[0])
    key, size = np.zeros(rows, dtype=np.int64), 1
    if not rows:
        return key, key
    for column in columns:
        low = int(column.min())
        span = int(column.max()) - low + 1
        if span == 1:
            continue
        if size * span > _TABLE_TIMES_ROWS * rows:
            # Closing the gaps in both mostly costs less than the sort that a large key would need.
            key, size = _ranks(key, 0, size)
        if size * span > _TABLE_TIMES_ROWS * rows:
            column, span = _ranks(column, low, span)
            low = 0
        if size > 1:
            key *= span
        key += column
        if low:
            key -= low
        size *= span
    key, size = _ranks(key, 0, size)
    first = np.full(size, rows, dtype=np.min_scalar_type(-rows - 1))
    np.minimum.at(first, key, np.arange(rows, dtype=first.dtype))
    return key, first.astype(np.int64)


def _ranks(values: Ints, low: int, span: int) -> tuple[Ints, int]:
    """Each value's place among the distinct ones, and their number. All lie within `span` from `low`."""
    if span > _TABLE_TIMES_ROWS * len(values):
        known = distinct(values)
        if len(known) > _FEW_DISTINCT:
            return np.unique(values, return_inverse=True)[1], len(known)
        return np.searchsorted(known, values), len(known)
    offsets = values if low == 0 and values.dtype == np.int64 else values.astype(np.int64) - low
    present = np.zeros(span, dtype=bool)
    present[offsets] = True
    used = np.flatnonzero(present)
    if len(used) == span:
        return offsets, span
    rank = np.empty(span, dtype=np.int64)
    rank[used] = np.arange(len(used))
    return rank.take(offsets), len(used)


def sums(groups: Ints, values: Ints | Mask, size: int) -> Ints:
    """For each group. Here and in `lowest` and `highest`, a row of group -1 is in none."""
    return _reduced(np.add, 0, groups, values, size)


def lowest(groups: Ints, values: Ints, size: int) -> Ints:
    return _reduced(np.minimum, _LARGEST, groups, values, size)


def highest(groups: Ints, values: Ints, size: int) -> Ints:
    return _reduced(np.maximum, -_LARGEST, groups, values, size)


def _reduced(operation: np.ufunc, empty: int, groups: Ints, values: Ints | Mask, size: int) -> Ints:
    if _has_long_runs(groups):
        starts = run_starts(groups)
        groups, values = groups[starts], operation.reduceat(values, starts, dtype=np.int64)
    result = np.full(size + 1, empty, dtype=np.int64)
    operation.at(result, groups, values.astype(np.int64, copy=False))
    return result[:-1]


def run_starts(*columns: Ints) -> Ints:
    """Where each run of equal rows begins."""
    return np.flatnonzero(_begins_run(columns))


def _begins_run(columns: Sequence[Ints]) -> Mask:
    begins = np.zeros(len(columns[0]), dtype=bool)
    begins[:1] = True
    for column in columns:
        begins[1:] |= column[1:] != column[:-1]
    return begins


def sorted_rows(keys: Sequence[Ints], on_ties: Callable[[Ints], Sequence[Ints]]) -> Ints:
    """The rows in order of the keys, the weightiest first. `on_ties` gives further keys for tied rows."""
    order = np.lexsort(keys[::-1])
    begins = _begins_run([key[order] for key in keys])
    places = np.flatnonzero(~(begins & np.roll(begins, -1)))
    tied = order[places]
    order[places] = tied[np.lexsort([*on_ties(tied)[::-1], np.cumsum(begins[places])])]
    return order


def members(groups: Ints) -> Iterator[tuple[int, Ints]]:
    """Each group with its rows, in order."""
    if len(groups) and groups.min() == groups.max():
        return iter([(int(groups[0]), np.arange(len(groups)))])
    order = np.argsort(groups, kind="stable")
    starts = run_starts(groups[order])
    return zip(groups[order[starts]].tolist(), np.split(order, starts[1:]), strict=False)


def nearest(parent: Ints, wanted: Mask) -> Ints:
    """Each node's closest wanted ancestor, itself included."""
    if not wanted.any():
        return np.full(len(parent), -1)
    closest = np.where(wanted, np.arange(len(parent)), parent)
    active = np.flatnonzero(closest >= 0)
    while len(active := active[~wanted[closest[active]]]):
        closest[active] = closest[closest[active]]
        active = active[closest[active] >= 0]
    return closest


def with_ancestors(parent: Ints, nodes: Ints) -> Mask:
    marked = np.zeros(len(parent), dtype=bool)
    nodes = nodes[run_starts(nodes)]
    while len(nodes := nodes[nodes >= 0]):
        nodes = nodes[~marked[nodes]]
        marked[nodes] = True
        nodes = parent[nodes]
    return marked


def depths(parent: Ints, nodes: Ints | None = None) -> Ints:
    """Of all nodes, or of `nodes`, which hold their own ancestors."""
    if nodes is not None:
        place = no_rows(len(parent) + 1)
        place[nodes] = np.arange(len(nodes))
        parent = place[parent[nodes]].astype(np.intp)
    depth, above = (parent >= 0).astype(np.int64), parent.copy()
    while len(active := np.flatnonzero(above >= 0)):
        depth[active], above[active] = depth[active] + depth[above[active]], above[above[active]]
    return depth


def chains(parent: Ints, label: Ints, wanted: Mask) -> tuple[Ints, list[tuple[int, ...]]]:
    """Number the distinct label paths from a root to each wanted node, whose ancestors are wanted too."""
    chain = np.full(len(parent), -1)
    table: list[tuple[int, ...]] = []
    nodes = np.flatnonzero(wanted)
    for depth, rows in members(depths(parent, nodes)):
        level = nodes[rows]
        above = chain[parent[level]] if depth else np.full(len(level), -1)
        number, first = group(above, label[level])
        chain[level] = number + len(table)
        pairs = zip(above[first].tolist(), label[level[first]].tolist(), strict=True)
        table += [(*(table[up] if depth else ()), last) for up, last in pairs]
    return chain, table
