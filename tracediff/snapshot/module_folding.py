"""Folds the smallest modules of a very large or very deep tree into a remainder under their parents."""

from collections import Counter
from collections.abc import Container, Iterable

from tracediff.base.module_paths import parent_of, type_of
from tracediff.snapshot.combine import add_host_rows, add_nodes
from tracediff.snapshot.core import Core
from tracediff.snapshot.tables import OTHER_MODULES, Node, Table

_NO_CALL_US = 1e18  # a least time that any real call replaces


def is_folded(path: str) -> bool:
    return path.endswith(OTHER_MODULES)


def module_times_ns(tables: Iterable[Table]) -> Counter[str]:
    """Of each named module, children included."""
    times_ns: Counter[str] = Counter()
    for node in (node for table in tables for node in table.nodes):
        times_ns[node.path] += sum(round(row.total_us * 1000) for row in node.rows)
    for path in sorted(times_ns, key=len, reverse=True):
        parent = parent_of(path)
        if parent in times_ns:
            times_ns[parent] += times_ns[path]
    return Counter({path: time_ns for path, time_ns in times_ns.items() if not is_folded(path)})


def fold_modules(core: Core, most: int) -> None:
    """Keep the `most` paths with the most time. A parent has no less than its child, so it stays too."""
    times_ns = module_times_ns(core.tables)
    if len(times_ns) <= most:
        return
    kept = set(sorted(times_ns, key=lambda path: (-times_ns[path], len(path), path))[:most])
    for table in core.tables:
        table.nodes = with_only(table.nodes, kept)
        table.blocks = [block for block in table.blocks if block.path in kept]
        for row in (*table.idle, *table.held, *table.counts):
            if row.path in times_ns:
                row.path = _within(row.path, kept)
        table.idle = add_host_rows(table.idle, same_steps=True)
        table.held = add_host_rows(table.held, same_steps=True)
        table.counts = add_host_rows(table.counts, same_steps=True)
    types = {type_of(path) for path in kept}
    variants = {node.variant for table in core.tables for node in table.nodes}
    core.structures = {
        variant: {part: count for part, count in parts.items() if types.issuperset(part.split("/"))}
        for variant, parts in core.structures.items()
        if variant in variants
    }


def with_only(nodes: list[Node], kept: Container[str]) -> list[Node]:
    """Copies, in which all modules but the `kept` are their nearest kept ancestor's remainder."""
    copies = []
    for node in nodes:
        copy = node.model_copy(update={"rows": [row.model_copy() for row in node.rows]})
        if node.path not in kept:
            copy.path = _within(node.path, kept)
            depth = copy.path.count("/")
            variants = "/".join([*node.variants.split("/")[:depth], ""])
            copy.variants = variants if variants.strip("/") else ""
            if node.path.count("/") > depth:  # its calls are parts of its parent's
                copy.calls, copy.squares_ns2, copy.min_us, copy.max_us = 0, 0, _NO_CALL_US, 0
        copies.append(copy)
    return add_nodes(copies)


def _within(path: str, kept: Container[str]) -> str:
    if path in kept:
        return path
    end = 0  # of the kept part, with its slash
    while (slash := path.find("/", end)) >= 0 and path[:slash] in kept:
        end = slash + 1
    return path[:end] + OTHER_MODULES
