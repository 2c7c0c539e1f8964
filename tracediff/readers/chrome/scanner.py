"""Streams a Chrome JSON trace: cuts the event array into blocks and decodes them on all cores.

A cut is a guess. It is proven when the block before it decodes to its end. When it is not, the
unread rest is put before the next block, which is decoded again. So no layout is assumed, and the
result is the same for any block size and any number of workers.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np

from tracediff.base.errors import FileError, NotATraceError
from tracediff.base.terms import Notice
from tracediff.base.units import counted
from tracediff.readers.chrome.events import ANY_BOUNDARY, LIKELY_BOUNDARY, MAX_SKIPPED, Decoded, decode_runs
from tracediff.readers.chrome.repair import MAX_MENDED_BYTES, Text, decode_mending, open_brackets
from tracediff.readers.chrome.schedule import Block, schedule
from tracediff.readers.chrome.shapes import Event, run_decoder
from tracediff.readers.source import Source, TruncatedError

T = TypeVar("T")
Reduce = Callable[[Iterable[Event]], T]
Work = Callable[[], tuple[T, Decoded]]

# The largest real events are under 1 MB, and so is the metadata of a job with thousands of ranks.
MAX_EVENT_BYTES = 16 << 20
MAX_METADATA_BYTES = 16 << 20
_LARGEST_KEPT_BYTES = 31 << 20  # glibc ignores pieces of 32 MB
_MAX_NESTED_KEYS = 16
_NOT_A_PROFILER = "pass the profiler's own file"

_ARRAY_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')


@dataclass
class Scan(Generic[T]):
    parts: list[T] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    has_events: bool = False
    salvaged: bool = False
    skipped_events: bool = False  # `salvaged` counts only those that would be device work to Kineto


def scan(
    source: Source,
    reduce: Reduce[T],
    absorb: Callable[[T], T] = lambda part: part,
    unused_flows: frozenset[str] = frozenset(),
) -> Scan[T]:
    """Run `reduce`, a module-level function, on each block's events, and `absorb` here on its results.

    The events are decoded as `reduce` takes them, and it must take them all. One that it drops at once costs
    less than one that it holds on to. Flows of the categories in `unused_flows` may be left out.
    """
    _keep_freed_memory()
    with source.nesting_checked():
        return _Scanner(source, partial(_work, reduce, unused_flows), absorb).run()


@cache
def _keep_freed_memory() -> None:
    """Once glibc has freed this much in one piece, it keeps the memory of smaller ones.

    Otherwise the memory of each block, and later of each temporary column, goes back to the system and is
    faulted in again, a fifth of the time. numpy then asks for large pages where the blocks will lie.
    """
    bytes(_LARGEST_KEPT_BYTES)
    np.empty(_LARGEST_KEPT_BYTES, dtype=np.int8)


def _work(
    reduce: Reduce[T], unused_flows: frozenset[str], block: Text, *, final: bool = False
) -> tuple[T, Decoded]:
    decoded = Decoded()
    runs = decode_runs(block, run_decoder(unused_flows), decoded, final=final)
    return reduce(chain.from_iterable(runs)), decoded


def _last_cut(chunk: bytes) -> int:
    """An offset near the end at which an event seems to start, or 0."""
    for boundary in (LIKELY_BOUNDARY, ANY_BOUNDARY):
        for window in (4096, len(chunk)):
            if match := boundary.search(chunk, max(len(chunk) - window, 0)):
                return match.end()
    return 0


def _starts_with_a_document(data: bytes) -> bool:
    try:
        json.JSONDecoder(strict=False, parse_int=len).raw_decode(data.decode("latin-1").lstrip())
    except ValueError:
        return decode_mending(data)[0] is not None
    return True


def _holds_overlong_event(*pieces: Text) -> bool:
    """Only a block that is overlong itself is walked event by event."""
    if sum(map(len, pieces)) <= MAX_EVENT_BYTES:
        return False
    decoder, text, end = json.JSONDecoder(strict=False, parse_int=len), b"".join(pieces).decode("latin-1"), 0
    while (start := text.find("{", end)) >= 0 and len(text) - start > MAX_EVENT_BYTES:
        try:
            end = decoder.raw_decode(text, start)[1]
        except ValueError:
            return False  # a damaged event, which is mended or skipped later
        if end - start > MAX_EVENT_BYTES:
            return True
    return False


class _Scanner(Generic[T]):
    def __init__(
        self, source: Source, work: Callable[..., tuple[T, Decoded]], absorb: Callable[[T], T]
    ) -> None:
        self.source, self.work, self.absorb = source, work, absorb
        self.result: Scan[T] = Scan()
        self.total = Decoded()
        self.damage: TruncatedError | None = None  # the first that only --salvage reads past
        self.tail = bytearray()  # what follows the last cut

    def run(self) -> Scan[T]:
        chunks = self._chunks()
        head, first = self._find_array(chunks)
        with ExitStack() as stack:
            blocks = self._blocks(chain([first], chunks))
            for text, work in schedule(blocks, self.work, self.source.jobs, stack):
                self._take(text, work)
        self._take(lambda: bytes(self.tail), None)
        if not self.total.ended:
            self._damaged("the JSON is truncated among its events")
        self._report(mended_metadata=self._read_metadata(head))
        return self.result

    def _chunks(self) -> Iterator[bytes]:
        try:
            yield from self.source.text_blocks()
        except TruncatedError as error:
            self.damage = self.damage or error

    def _damaged(self, cause: str, remedy: str = "") -> None:
        self.damage = self.damage or TruncatedError(self.source.label, cause, remedy)
        if not self.source.salvage:
            raise self.damage

    def _too_long(self, what: str, limit: int) -> FileError:
        cause = f"{what} is over {limit >> 20} MB, more than profilers write"
        return self.source.error(cause, _NOT_A_PROFILER)

    def _refuse_overlong_event(self, *pieces: Text) -> None:
        if _holds_overlong_event(*pieces):
            raise self._too_long("one event or value", MAX_EVENT_BYTES)

    def _find_array(self, chunks: Iterator[bytes]) -> tuple[bytes, bytes]:
        """The text up to and with the event array's opening bracket, and what has been read past it."""
        data, searched, nested = bytearray(), 0, 0
        for chunk in chunks:
            data += chunk
            if bare := re.match(rb"\s*\[", data):
                return b"", bytes(data[bare.end() :])
            while nested < _MAX_NESTED_KEYS and (
                key := _ARRAY_KEY.search(data, searched, MAX_METADATA_BYTES)
            ):
                head, searched, nested = bytes(data[: key.end()]), key.end(), nested + 1
                if self._opens_events(head):
                    return head, bytes(data[key.end() :])
            searched = max(len(data) - 4096, searched)
            if len(data) > MAX_METADATA_BYTES:
                raise self._too_long('the text before "traceEvents"', MAX_METADATA_BYTES)
        if self.damage or not _starts_with_a_document(bytes(data)):
            raise self.source.error("it is truncated or damaged before its first event", "record it again")
        cause = 'it is JSON without a "traceEvents" list'
        raise NotATraceError(self.source.label, cause, "pass a profiler trace or a snapshot")

    def _opens_events(self, head: bytes) -> bool:
        """Whether the key that `head` ends with is at the top level."""
        if (metadata := decode_mending(head + b"]}")[0]) is not None:
            return isinstance(metadata, dict) and metadata.get("traceEvents") == []
        if len(head) <= MAX_MENDED_BYTES and open_brackets(head) > 2:
            return False
        self._damaged("the JSON is damaged before its events")
        return True

    def _blocks(self, chunks: Iterator[bytes]) -> Iterator[Block]:
        for chunk in chunks:
            if cut := _last_cut(chunk):
                block: Block = [bytes(self.tail), memoryview(chunk)[:cut]]
                self._refuse_overlong_event(*block)
                yield block
                self.tail.clear()
            self.tail += chunk[cut:]
            if len(self.tail) > MAX_EVENT_BYTES:
                raise self._too_long("one event or value", MAX_EVENT_BYTES)

    def _take(self, text: Callable[[], bytes], work: Work[T] | None) -> None:
        """Fold in the next block. The final one comes without `work`."""
        total = self.total
        if total.ended:
            total.rest += text()
            if len(total.rest) > MAX_METADATA_BYTES:
                raise self._too_long("the text after the events", MAX_METADATA_BYTES)
            return
        if work and not total.rest:
            part, decoded = work()
        else:
            block = total.rest + text()
            self._refuse_overlong_event(block)
            part, decoded = self.work(block, final=work is None)
        if len(decoded.rest) > MAX_EVENT_BYTES:
            raise self._too_long("one event or value", MAX_EVENT_BYTES)
        total.rest, total.ended = decoded.rest, decoded.ended
        self.result.has_events |= decoded.has_events
        total.mended += decoded.mended
        total.skipped += decoded.skipped
        total.lost += decoded.lost
        if total.skipped > MAX_SKIPPED:
            raise self.source.error(f"over {MAX_SKIPPED:,} of its events are unreadable", _NOT_A_PROFILER)
        self.result.parts.append(self.absorb(part))

    def _read_metadata(self, head: bytes) -> bool:
        """Returns whether it had to be mended."""
        after = self.total.rest.rstrip(b"\0\x1a \t\r\n") if self.total.ended else b""
        metadata, mended = decode_mending(head + b"]" + after) if head else (None if after else {}, False)
        if _ARRAY_KEY.search(after) and (metadata is None or metadata["traceEvents"]):
            self._damaged("a second trace follows the first", "put each in a file of its own")
        if metadata is None:
            self._damaged("the JSON is truncated or damaged after its events")
            metadata = decode_mending(head + b"]}")[0] or decode_mending(b'{"":[]' + after)[0]
        self.result.metadata = metadata or {}
        return mended

    def _report(self, mended_metadata: bool) -> None:
        total, notices = self.total, self.result.notices
        if self.damage:
            self._damaged(self.damage.cause)
            message = f"Salvaged: {self.damage.cause}. Record it again to gate on it."
            notices.append(Notice("salvaged", message))
        self.result.salvaged = bool(self.damage or total.lost)
        mended = [counted(total.mended, "event")] if total.mended else []
        if mended_metadata:
            mended.append("the metadata")
        if mended:
            message = f"Mended invalid JSON in {' and '.join(mended)}."
            notices.append(Notice("events_mended", f"{message} Newer PyTorch versions write valid JSON."))
        if total.skipped:
            self.result.skipped_events = True
            effect = (
                f"{total.lost:,} may have been device work or step marks. Record it again to gate on it."
                if total.lost
                else "None was device work, so the totals hold. Record the trace again if they matter."
            )
            message = f"Skipped {counted(total.skipped, 'unreadable event')}. {effect}"
            notices.append(Notice("events_skipped", message))
