"""Joins blocks into tasks. Those of a large file go to worker processes, through memory that they share."""

import mmap
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, groupby, islice
from typing import TypeVar

from tracediff.base.workers import CAN_FORK, Task, process_pool
from tracediff.readers.chrome.repair import Text

T = TypeVar("T")
Block = list[Text]  # in pieces, which are copied only once
# A task's text, which is seldom needed again, and its result.
Scheduled = tuple[Callable[[], bytes], Callable[[], T]]

SERIAL_BLOCKS = 16  # a file of no more blocks is done before workers would have started
BLOCKS_A_TASK = 10  # whatever its size, a task costs about a millisecond
_SLOT_BYTES = 5 << 20
_SLOTS_PER_JOB = 2  # one that is worked on and one that waits; one more in all is being filled

_rings: dict[int, mmap.mmap] = {}  # forked workers find the shared blocks here


def schedule(
    blocks: Iterator[Block], work: Callable[[Text], T], jobs: int, stack: ExitStack
) -> Iterator[Scheduled[T]]:
    """The tasks in order. Each must be dealt with before the next is asked for."""
    early = deque(islice(blocks, SERIAL_BLOCKS + 1 if jobs > 1 and CAN_FORK else 0))
    is_large = len(early) > SERIAL_BLOCKS
    tasks = _tasks(chain((early.popleft() for _ in range(len(early))), blocks))
    if is_large:
        return _in_workers(tasks, work, jobs, stack)
    return (_here(blocks, work) for blocks in tasks)


def _size(block: Block) -> int:
    return sum(map(len, block))


def _tasks(blocks: Iterator[Block]) -> Iterator[Iterator[Block]]:
    """Blocks that fit a slot together, each read only when it is asked for. One that fits none is alone."""
    task = count = size = 0

    def task_of(block: Block) -> int:
        nonlocal task, count, size
        if count == BLOCKS_A_TASK or size + _size(block) > _SLOT_BYTES:
            task, count, size = task + 1, 0, 0
        count, size = count + 1, size + _size(block)
        return task

    return (members for _, members in groupby(blocks, task_of))


def _here(blocks: Iterator[Block], work: Callable[[Text], T]) -> Scheduled[T]:
    text = b"".join(chain.from_iterable(blocks))
    return lambda: text, partial(work, text)


def _in_workers(
    tasks: Iterator[Iterator[Block]], work: Callable[[Text], T], jobs: int, stack: ExitStack
) -> Iterator[Scheduled[T]]:
    slots = _SLOTS_PER_JOB * jobs + 1
    ring = stack.enter_context(mmap.mmap(-1, slots * _SLOT_BYTES))
    _rings[id(ring)] = ring
    stack.callback(_rings.pop, id(ring))
    pool = stack.enter_context(process_pool(jobs, tasks_each=_SLOTS_PER_JOB + 1))
    waiting: deque[Scheduled[T]] = deque()
    for number, blocks in enumerate(tasks):
        if len(waiting) == slots:
            yield waiting.popleft()
        first = next(blocks)
        if _size(first) > _SLOT_BYTES:
            waiting.append(_here(iter([first]), work))
            continue
        ring.seek(start := number % slots * _SLOT_BYTES)
        for piece in chain(first, chain.from_iterable(blocks)):
            ring.write(piece)
        stop = ring.tell()
        task = pool.submit(_work_shared, work, id(ring), start, stop)
        waiting.append((partial(_copied, task, ring, start, stop), task.result))
    yield from waiting


def _copied(task: Task[T], ring: mmap.mmap, start: int, stop: int) -> bytes:
    task.wait()  # its worker changes bytes of the slot, and puts them back
    return ring[start:stop]


def _work_shared(work: Callable[[Text], T], ring: int, start: int, stop: int) -> T:
    return work(memoryview(_rings[ring])[start:stop])
