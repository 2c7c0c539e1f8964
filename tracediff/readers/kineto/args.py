"""The arguments that each kind of Kineto event is read for. All others are skipped."""

from collections.abc import Sequence
from functools import cache
from itertools import compress, islice
from operator import ne
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from tracediff.readers.chrome.events import Args, decode_args
from tracediff.readers.chrome.repair import UNDECODABLE
from tracediff.readers.chrome.shapes import NULL, Event, list_decoder
from tracediff.trace.columns import Ints

CPU = 0  # PyTorch's device type
encode = msgspec.json.Encoder().encode  # joins raw JSON faster than `bytes.join`


class OpArgs(msgspec.Struct, gc=False):
    dims: Raw = msgspec.field(default=NULL, name="Input Dims")
    old_dims: Raw = msgspec.field(default=NULL, name="Input dims")
    types: Raw = msgspec.field(default=NULL, name="Input type")
    values: Raw = msgspec.field(default=NULL, name="Concrete Inputs")
    strides: Raw = msgspec.field(default=NULL, name="Input Strides")
    stack: Raw = msgspec.field(default=NULL, name="Call stack")
    external: Any = msgspec.field(default=-1, name="External id")
    sequence: Any = msgspec.field(default=-1, name="Sequence number")
    collective: Any = msgspec.field(default=None, name="Collective name")


class ModuleArgs(msgspec.Struct, gc=False):
    order: Any = msgspec.field(default=0, name="Python id")


class AnnotationArgs(msgspec.Struct, gc=False):
    external: Any = msgspec.field(default=-1, name="External id")


class GridArgs(msgspec.Struct, gc=False):
    grid: Raw = NULL
    block: Raw = NULL


class MemoryArgs(msgspec.Struct, gc=False):
    device_type: Any = msgspec.field(default=CPU, name="Device Type")
    device: Any = msgspec.field(default=0, name="Device Id")
    address: Any = msgspec.field(default=-1, name="Addr")
    size: Any = msgspec.field(default=0, name="Bytes")
    allocated: Any = msgspec.field(default=-1, name="Total Allocated")
    reserved: Any = msgspec.field(default=-1, name="Total Reserved")


class CallArgs(msgspec.Struct, gc=False):
    correlation: Any = -1
    external: Any = msgspec.field(default=None, name="External id")
    old_external: Any = msgspec.field(default=-1, name="external id")
    kernel: Any = None


class DeviceArgs(msgspec.Struct, gc=False):
    correlation: Any = -1
    device: Any = -1
    stream: Any = -1
    size: Any = msgspec.field(default=-1, name="bytes")
    external: Any = msgspec.field(default=-1, name="External id")
    grid: Raw = NULL


_list_decoder = cache(list_decoder)


def args_of(events: Sequence[Event], shape: type[Args]) -> list[Args]:
    return _decoded([e.args for e in events], shape)


def runs_of_args(events: Sequence[Event], shape: type[Args]) -> tuple[list[Args], Ints]:
    """Once for each run of events with the same arguments, and the runs' lengths."""
    texts = [e.args for e in events]
    begins = bytes([True, *map(ne, islice(texts, 1, None), texts)])
    starts = np.flatnonzero(np.frombuffer(begins, dtype=bool))
    return _decoded(list(compress(texts, begins)), shape), np.diff(starts, append=len(texts))


def _decoded(texts: list[Raw], shape: type[Args]) -> list[Args]:
    try:
        decoded: list[Args] = _list_decoder(shape).decode(encode(texts))
    except UNDECODABLE:
        return [decode_args(text, shape) for text in texts]
    return decoded
