"""Decodes one block of a Chrome trace's event array.

Runs of sound events are decoded at once. Around a bad event the runs shrink, until it is alone and is
mended or skipped. What becomes of an event depends on the text alone, never on where a block ends: if the
block is too short to tell, the event is left over for the next one.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from tracediff.readers.chrome.repair import EVENT_FIELD, UNDECODABLE, Text, decode_leniently, is_utf8, repairs
from tracediff.readers.chrome.shapes import Event, RunDecoder

Args = TypeVar("Args", bound=msgspec.Struct)
# Each is tried in several ways, so without a limit a file of rubbish would take hours.
MAX_SKIPPED = 100_000


@dataclass
class Decoded:
    """What a block held, apart from its events."""

    rest: bytes = b""  # an event that the block cut short, or what follows the array
    ended: bool = False  # the array's closing bracket was in this block
    has_events: bool = False
    mended: int = 0
    skipped: int = 0
    lost: int = 0  # of those skipped, the ones that may have been device work or step marks


class _Read(NamedTuple):
    events: list[Event]
    end: int


class _Extent(NamedTuple):
    """How far the text is JSON, but for what its strings hold."""

    end: int
    is_whole: bool = False
    is_cut: bool = False  # nothing is wrong up to the end of the block


_FIRST_KEY = rb'(?=\{\s*"(?:ph|name|cat|args|pid|tid|ts|dur|id|bp|s)"\s*:)'
# A guess at where one event ends and the next begins. Only decoding proves it right.
ANY_BOUNDARY = re.compile(rb"\}\s*,\s*(?=\{)")
LIKELY_BOUNDARY = re.compile(rb"\}\s*,\s*" + _FIRST_KEY)
_BROKEN_END = re.compile(
    rb'(?=,\s*%b)|(?<=\})(?=\s*(?:,\s*)?\]\s*(?:,\s*"|(?:\}|(?!\s))[\s\0\x1a]*\Z))' % _FIRST_KEY
)
_BETWEEN = re.compile(rb"[\s,]*")
_CATEGORY = re.compile(rb'"cat"\s*:\s*"(\w*)"')
_HOST_ONLY = re.compile(rb"python_function|cpu_op|operator|cpu_instant_event|ac2g|fwdbwd|async\w*", re.I)
_MAY_HIDE_WORK = re.compile(rb"ProfilerStep#|\0{16}")

_ONE = msgspec.json.Decoder(Event)
_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_MEASURE = json.JSONDecoder(strict=False, parse_int=len)  # `int` refuses thousands of digits

_SHORTEST_RUN_BYTES = 2048
_LONGEST_RUN_BYTES = 512 << 10  # so that its text and events stay in the processor's cache
_TOKEN_BYTES = 16  # an error this close to the end may be a cut `-Infinity` or escape
_OVERSHOOT_BYTES = 256  # a string that lacks its closing quote runs on into the next event's first key
_MAX_ENDS_TRIED = 8


def decode_args(args: Raw, shape: type[Args]) -> Args:
    """Arguments that are no object are none. A number that no float can hold is unknown."""
    with suppress(*UNDECODABLE):
        return msgspec.json.decode(args, type=shape)
    for repair in repairs(bytes(args)):
        with suppress(*UNDECODABLE):
            return msgspec.json.decode(repair.text, type=shape)
    return shape()


def decode_runs(block: Text, decoder: RunDecoder, result: Decoded, *, final: bool) -> Iterator[list[Event]]:
    """The events, a run at a time. `result` is complete once the last were taken.

    `block` starts at an event. Unless it is final, it ends with `},` and perhaps white space. If it
    can be written to, nothing else may read or write it meanwhile.
    """
    at, stride = 0, _LONGEST_RUN_BYTES
    while (at := _after_separators(block, at)) < len(block) and result.skipped <= MAX_SKIPPED:
        if block[at] == ord("]"):
            result.ended, result.rest = True, bytes(block[at + 1 :])
            return
        if stride >= _SHORTEST_RUN_BYTES:
            events, end = _read_run(block, at, stride, decoder)
            stride = min(2 * stride, _LONGEST_RUN_BYTES) if end > at else stride // 8
            result.has_events |= end > at
        else:
            block = bytes(block)
            if not (read := _read_event(block, at, final, result)):
                result.rest = block[at:]
                return
            events, end = read
            stride += end - at
            result.has_events |= bool(events)
        at = end
        yield events


def _after_separators(block: Text, at: int) -> int:
    between = _BETWEEN.match(block, at)
    return between.end() if between else at


def _read_run(block: Text, at: int, size: int, decoder: RunDecoder) -> _Read:
    """About `size` bytes of events. If they are not all sound, it ends where it began."""
    window = at + size, at + 2 * size
    if boundary := LIKELY_BOUNDARY.search(block, *window) or ANY_BOUNDARY.search(block, *window):
        end = boundary.start() + 1
    else:
        end = at + bytes(block[at : at + 2 * size]).rfind(b"}") + 1
    with suppress(*UNDECODABLE), _in_brackets(block, at, end) as run:
        events = decoder.decode(run)
        if is_utf8(run):
            return _Read(events, end)
    return _Read([], at)


@contextmanager
def _in_brackets(block: Text, start: int, end: int) -> Iterator[Text]:
    """Where it can, this borrows the byte on either side, which spares a copy of the text."""
    view = memoryview(block)
    if view.readonly or not 0 < start < end < len(view):
        yield b"".join((b"[", view[start:end], b"]"))
        return
    borrowed = view[start - 1], view[end]
    view[start - 1], view[end] = b"[]"
    try:
        yield view[start - 1 : end + 1]
    finally:
        view[start - 1], view[end] = borrowed


def _extent(block: bytes, at: int, final: bool) -> _Extent:
    """The window grows as needed, since each error costs the decoder a pass over all that it was given."""
    size = 1024
    while True:
        text = block[at : at + size].decode("latin-1")  # keeps byte offsets
        is_all = at + size >= len(block)
        try:
            end = _MEASURE.raw_decode(text)[1]
            if is_all or end < size - _TOKEN_BYTES:
                return _Extent(at + end, is_whole=True)
        except json.JSONDecodeError as error:
            closes_later = final and is_all and "}" in text[error.pos :]
            near_end = error.pos >= len(text) - _TOKEN_BYTES and not closes_later
            is_cut = near_end or error.msg.startswith("Unterminated")
            if is_all or not is_cut:
                return _Extent(at + error.pos, is_cut=is_cut)
        size *= 4


def _read_event(block: bytes, at: int, final: bool, result: Decoded) -> _Read | None:
    """Read or skip the event at `at`. None if the block is too short to tell."""
    extent = _extent(block, at, final)
    if extent.is_whole:
        piece = block[at : extent.end]
        if event := _event_of(piece) or _mended(piece, result):
            return _Read([event], extent.end)
        _skip(piece, result, is_value=True)
        return _Read([], extent.end)
    if extent.is_cut and not final:
        return None
    ends = []
    for ending in _BROKEN_END.finditer(block, max(at + 1, extent.end - _OVERSHOOT_BYTES)):
        ends.append(ending.end())
        piece = block[at : ending.end()]
        if _holds_two_events(piece):
            break
        if event := _mended(piece, result):
            return _Read([event], ending.end())
        if len(ends) == _MAX_ENDS_TRIED or piece.count(b"{") <= piece.count(b"}"):
            break
    else:
        if not final:
            return None
    if extent.is_cut or not ends:
        return None
    _skip(block[at : ends[0]], result, is_value=False)
    return _Read([], ends[0])


def _holds_two_events(piece: bytes) -> bool:
    fields = EVENT_FIELD.findall(piece)
    return max(fields.count(b"ph"), fields.count(b"cat"), fields.count(b"ts")) > 1


def _skip(piece: bytes, result: Decoded, *, is_value: bool) -> None:
    """What is skipped counts as lost unless it shows that it was not device work."""
    categories = _CATEGORY.findall(piece)
    on_host = len(categories) == 1 and _HOST_ONLY.fullmatch(categories[0]) and not _holds_two_events(piece)
    harmless = (is_value and b"{" not in piece) or (on_host and not _MAY_HIDE_WORK.search(piece))
    result.skipped += 1
    result.lost += not harmless


def _mended(piece: bytes, result: Decoded) -> Event | None:
    for repair in repairs(piece):
        if event := _event_of(repair.text):
            result.mended += repair.changes_text
            return event
    return None


def _event_of(piece: bytes) -> Event | None:
    """Of a piece that is a JSON object, though its fields may have odd types."""
    with suppress(*UNDECODABLE):
        return _loose_event(piece) if is_utf8(piece) else None
    return None


def _loose_event(piece: bytes) -> Event:
    with suppress(msgspec.ValidationError):
        return _ONE.decode(piece)
    fields = _FIELDS.decode(piece)
    texts = {key: _as_text(fields[key]) for key in fields.keys() & {"ph", "cat", "name", "pid", "tid", "id"}}
    values: dict[str, Any] = {key: fields[key] for key in fields.keys() & {"ts", "dur", "args"}}
    values.update((key, text) for key, text in texts.items() if text)
    return Event(**values)


def _as_text(raw: Raw) -> str:
    value = decode_leniently(bytes(raw))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
