"""Hands the blocks of a large file to worker processes, through memory that they share."""

import mmap
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from tracediff.base.workers import CAN_FORK, process_pool

T = TypeVar("T")
# A block's text, which is seldom needed again, and its result.
Scheduled = tuple[Callable[[], bytes], Callable[[], T]]

SERIAL_BLOCKS = 16  # a file of no more blocks is done before workers would have started
BLOCKS_A_TASK = 5  # each task costs about a millisecond to hand over and to take back
_SLOT_BYTES = 6 << 20
_SLOTS_PER_JOB = 2  # one that is worked on and one that waits; one more in all is being filled

_rings: dict[int, mmap.mmap] = {}  # forked workers find the shared blocks here


def schedule(
    blocks: Iterator[bytes], work: Callable[[bytes], T], jobs: int, stack: ExitStack
) -> Iterator[Scheduled[T]]:
    """The blocks in order, perhaps joined. Each must be dealt with before the next is asked for."""
    early = deque(islice(blocks, SERIAL_BLOCKS + 1 if jobs > 1 and CAN_FORK else 0))
    is_large = len(early) > SERIAL_BLOCKS
    blocks = chain((early.popleft() for _ in range(len(early))), blocks)
    if is_large:
        return _in_workers(blocks, work, jobs, stack)
    return (_here(block, work) for block in blocks)


def _here(block: bytes, work: Callable[[bytes], T]) -> Scheduled[T]:
    return lambda: block, partial(work, block)


def _in_workers(
    blocks: Iterator[bytes], work: Callable[[bytes], T], jobs: int, stack: ExitStack
) -> Iterator[Scheduled[T]]:
    slots = _SLOTS_PER_JOB * jobs + 1
    ring = stack.enter_context(mmap.mmap(-1, slots * _SLOT_BYTES))
    _rings[id(ring)] = ring
    stack.callback(_rings.pop, id(ring))
    pool = stack.enter_context(process_pool(jobs, tasks_each=_SLOTS_PER_JOB + 1))
    waiting: deque[Scheduled[T]] = deque()
    for number, parts in enumerate(_tasks(blocks)):
        if len(waiting) == slots:
            yield waiting.popleft()
        if len(parts[0]) > _SLOT_BYTES:
            waiting.append(_here(parts[0], work))
            continue
        ring.seek(start := number % slots * _SLOT_BYTES)
        place = id(ring), start, start + sum(map(ring.write, parts))
        waiting.append((partial(_shared, *place), pool.submit(_work_shared, work, *place).result))
    yield from waiting


def _tasks(blocks: Iterator[bytes]) -> Iterator[list[bytes]]:
    """Blocks that fit a slot together. One that fits none is alone."""
    parts: list[bytes] = []
    for block in blocks:
        if len(parts) == BLOCKS_A_TASK or (parts and sum(map(len, [*parts, block])) > _SLOT_BYTES):
            yield parts
            parts = []
        parts.append(block)
    if parts:
        yield parts


def _shared(ring: int, start: int, stop: int) -> bytes:
    return _rings[ring][start:stop]


def _work_shared(work: Callable[[bytes], T], ring: int, start: int, stop: int) -> T:
    return work(_shared(ring, start, stop))
