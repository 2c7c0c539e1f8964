"""The shapes that a run of sound events is decoded to. The narrower a shape, the fewer objects it takes."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache, reduce
from operator import attrgetter, or_
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw

from tracediff.readers.chrome.numbers import FLOAT_EXACT_US, MAX_US, Time
from tracediff.readers.chrome.repair import Text

NO_ARGS = Raw(b"{}")
NULL = Raw(b"null")
_MAX_LEARNED = 64  # phases and categories together; profilers have about 20
_PATIENCE = 4  # runs
_LAST_EVENTS = 4  # of a run, which show whether flows have begun again
_EXACT_TIME = Annotated[int, Meta(ge=0, lt=int(MAX_US))] | Annotated[float, Meta(ge=0, lt=FLOAT_EXACT_US)]
_EXACT_TIMES = [("ts", _EXACT_TIME, NULL), ("dur", _EXACT_TIME, NULL)]

if TYPE_CHECKING:
    _Time = Time
else:
    _Time = Raw  # msgspec takes no union with it


class Event(msgspec.Struct, gc=False):
    """A time stays text, which is exact however it is written, unless a number is known to hold it."""

    ph: str | None = None
    cat: str | None = None
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: _Time = NULL
    dur: _Time = NULL
    id: int | str | None = None
    args: Raw = NO_ARGS


def _one_of(values: Iterable[str | None]) -> Any:
    return Literal[tuple(values)]


def list_decoder(*shapes: Any) -> "msgspec.json.Decoder[list[Any]]":
    return msgspec.json.Decoder(GenericAlias(list, reduce(or_, shapes)))


class RunDecoder:
    """Tries the narrow shapes first, which take times that fit numbers and the categories seen so far.

    Such an event takes three objects fewer, and its times need no second decoding. The narrowest takes only
    spans and unused flows, and reads no more of a flow than its category. As a span takes a little longer in
    it, it is used only while flows keep coming.
    """

    def __init__(self, unused_flows: frozenset[str]) -> None:
        self._unused_flows = unused_flows
        self._seen: dict[str, set[str | None]] = {"ph": {None}, "cat": {None}}
        self._runs_without_flows = 0
        self._any = list_decoder(Event)
        self._usual: msgspec.json.Decoder[list[Any]] | None = None
        self._spans_and_flows: msgspec.json.Decoder[list[Any]] | None = None

    def decode(self, run: Text) -> list[Event]:
        """Flows of the unused categories may be left out."""
        if self._spans_and_flows and self._runs_without_flows < _PATIENCE:
            with suppress(msgspec.ValidationError):
                both = self._spans_and_flows.decode(run)
                spans = list(filter(Event.__instancecheck__, both))
                self._runs_without_flows = 0 if len(spans) < len(both) else self._runs_without_flows + 1
                return spans
        events = self._whole(run)
        if any(event.cat in self._unused_flows for event in events[-_LAST_EVENTS:]):
            self._runs_without_flows = 0
        return events

    def _whole(self, run: Text) -> list[Event]:
        if self._usual:
            with suppress(msgspec.ValidationError):
                return self._usual.decode(run)
        events = self._any.decode(run)
        self._learn(events)
        return events

    def _learn(self, events: list[Event]) -> None:
        seen = {key: known.union(map(attrgetter(key), events)) for key, known in self._seen.items()}
        if seen == self._seen or sum(map(len, seen.values())) > _MAX_LEARNED:
            return
        fields: list[Any] = [(key, _one_of(values), None) for key, values in seen.items()]
        usual = msgspec.defstruct("UsualEvent", fields + _EXACT_TIMES, bases=(Event,), gc=False)
        self._seen, self._usual = seen, list_decoder(usual)
        if self._unused_flows:
            self._spans_and_flows = list_decoder(_span(usual), *_flows(self._unused_flows))


def _span(usual: type) -> type:
    """The key that chooses a shape cannot also fill a field. So `ph` gets a key that no event has."""
    phase = ("ph", _one_of("X"), msgspec.field(default="X", name="implied ph"))
    return msgspec.defstruct("Span", [phase], bases=(usual,), tag_field="ph", tag="X", gc=False)


def _flows(categories: frozenset[str]) -> list[type]:
    fields = [("cat", _one_of(categories))]
    return [msgspec.defstruct("Flow", fields, tag_field="ph", tag=phase, gc=False) for phase in "sf"]


run_decoder = cache(RunDecoder)  # what it has learned serves the process's later blocks
