"""Works a fact about a name out once, though millions of events have that name."""

from collections.abc import Callable
from itertools import compress
from operator import not_
from typing import Any

from tracediff.readers.chrome.shapes import Event

REMEMBERED = 1 << 16  # names


class Remembered(dict[Any, Any]):
    """A function's results by its argument."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __missing__(self, key: Any) -> Any:
        if len(self) >= REMEMBERED:
            self.clear()
        self[key] = result = self._function(key)
        return result

    def of(self, keys: list[Any]) -> list[Any]:
        """Twice as fast as subscripts, or as calls of `lru_cache`."""
        return list(map(self.__getitem__, keys))


def split_by_name(events: list[Event], test: Remembered) -> tuple[list[Event], list[Event]]:
    """Those whose names pass the test, and the others."""
    passed = test.of([e.name for e in events])
    if not any(passed):
        return [], events
    return list(compress(events, passed)), list(compress(events, map(not_, passed)))
