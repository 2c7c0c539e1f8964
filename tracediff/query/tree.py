"""The tree that module paths form."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

Name = TypeVar("Name", bound=Hashable)
Sum = TypeVar("Sum")


def with_ancestors(paths: Iterable[tuple[Name, ...]]) -> list[tuple[Name, ...]]:
    """Each once, a parent before its children."""
    known: dict[tuple[Name, ...], None] = {}
    for path in paths:
        missing = []
        while path and path not in known:
            missing.append(path)
            path = path[:-1]
        known.update(dict.fromkeys(reversed(missing)))
    return list(known)


class Tree(Generic[Name]):
    """Each path hangs from the nearest one above it, else from `()`. No recursion: trees can be deep."""

    def __init__(self, paths: Iterable[tuple[Name, ...]]) -> None:
        self.parents: dict[tuple[Name, ...], tuple[Name, ...]] = dict.fromkeys(paths, ())
        self._children = defaultdict(list)
        for path in self.parents:
            parent = path[:-1]
            while parent and parent not in self.parents:
                parent = parent[:-1]
            self.parents[path] = parent
            self._children[parent].append(path)

    def roll_up(self, sums: Mapping[tuple[Name, ...], Sum], add: Callable[[Sum, Sum], None]) -> None:
        """Add each path's sum to its parent's, so that every sum includes its children."""
        for path in sorted(self.parents, key=len, reverse=True):
            if self.parents[path]:
                add(sums[self.parents[path]], sums[path])

    def depth_first(self, size: Callable[[tuple[Name, ...]], Any]) -> Iterator[tuple[tuple[Name, ...], int]]:
        """Each path with its depth, the largest child first. Ties keep the order that they were given in."""
        waiting: list[tuple[tuple[Name, ...], int]] = [((), -1)]
        while waiting:
            path, depth = waiting.pop()
            if path:
                yield path, depth
            children = sorted(self._children[path], key=size, reverse=True)
            waiting += [(child, depth + 1) for child in reversed(children)]
