"""Worker processes that never outlive the command.

Each worker has a pipe of its own. The standard pool shares one, and waits for ever when a worker is
killed halfway through sending a result.
"""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from tracediff.base.errors import TracediffError

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

T = TypeVar("T")
Item = TypeVar("Item")

# Workers are forked, so that they share memory with the reader and need no `__main__` guard.
CAN_FORK = hasattr(os, "fork")
_MAX_DEFAULT_JOBS = 8  # one process inflates, and it cannot feed more decoders than this
_GRACE_S = 2.0  # for a worker to remove its scratch files before it is killed
_ADVICE = "most often for lack of memory; try again with --jobs 1"


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_DEFAULT_JOBS)


def in_threads(function: Callable[[Item], T], items: Iterable[Item], jobs: int) -> Generator[T, None, None]:
    """`map` for work that is done outside Python's lock, as numpy's and SQLite's is.

    It keeps only a few items ahead. An error of `items` comes after the results of the items before it.
    """
    if jobs == 1:
        yield from map(function, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    ahead: deque[Future[T]] = deque()
    failure = None

    def until_failure() -> Iterator[Item]:
        nonlocal failure
        try:
            yield from items
        except TracediffError as error:
            failure = error

    with ThreadPoolExecutor(jobs) as threads:
        for item in until_failure():
            ahead.append(threads.submit(function, item))
            if len(ahead) > jobs:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    if failure:
        raise failure


def meanwhile(work: Callable[[], T]) -> Callable[[], T]:
    """Starts `work` in a thread. Returns the function that waits for its result."""
    from concurrent.futures import ThreadPoolExecutor

    thread = ThreadPoolExecutor(1)
    future = thread.submit(work)

    def result() -> T:
        thread.shutdown()
        return future.result()

    return result


class Task(Generic[T]):
    def __init__(self, pool: "Pool", call: tuple[Callable[..., T], tuple[Any, ...]]) -> None:
        self.pool, self.call = pool, call
        self.outcome: tuple[T, Exception | None] | None = None

    def wait(self) -> tuple[T, Exception | None]:
        while self.outcome is None:
            self.pool.collect()
        return self.outcome

    def result(self) -> T:
        value, error = self.wait()
        if error:
            raise error
        return value


class Pool:
    """It has no threads: tasks and results move only inside `submit` and `Task.result`."""

    def __init__(self, tasks_each: int) -> None:
        self._tasks_each = tasks_each
        self._unsent: deque[Task[Any]] = deque()
        self._sent: dict[Connection, deque[Task[Any]]] = {}
        self._pids: dict[Connection, int] = {}

    def submit(self, function: Callable[..., T], *arguments: Any) -> Task[T]:
        """The arguments must be small, since a busy worker does not read its pipe."""
        task = Task(self, (function, arguments))
        self._unsent.append(task)
        with _deaths_reported():
            self._send()
        return task

    def _send(self) -> None:
        while self._unsent:
            pipe = min(self._sent, key=lambda each: len(self._sent[each]))
            if len(self._sent[pipe]) >= self._tasks_each:
                return
            pipe.send(self._unsent[0].call)
            self._sent[pipe].append(self._unsent.popleft())

    def collect(self) -> None:
        """Wait for at least one result."""
        from multiprocessing.connection import wait

        ready = wait(list(self._sent))
        with _deaths_reported():
            for pipe in filter(ready.__contains__, self._sent):
                outcome = pipe.recv()
                self._sent[pipe].popleft().outcome = outcome
            self._send()

    def add_worker(self) -> None:
        from multiprocessing.connection import Pipe

        parent, (ours, theirs) = os.getpid(), Pipe()
        # A signal between the fork and the worker's own handlers would run the command's in both.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            if pid := os.fork():
                self._pids[ours], self._sent[ours] = pid, deque()
                return
            try:
                for pipe in (ours, *self._sent):
                    pipe.close()
                _serve(theirs, parent)
            finally:
                os._exit(0)
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def dismiss(self) -> None:
        """Tell the workers to end, without waiting for them."""
        for pipe, pid in self._pids.items():
            pipe.close()
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    def stop(self) -> None:
        deadline = time.monotonic() + _GRACE_S
        self.dismiss()
        for pid in self._pids.values():
            with suppress(ChildProcessError):  # a host program may ignore SIGCHLD
                while not os.waitpid(pid, os.WNOHANG)[0]:
                    if time.monotonic() > deadline:
                        os.kill(pid, signal.SIGKILL)
                    time.sleep(0.002)


@contextmanager
def _deaths_reported() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError) as error:
        raise TracediffError(f"a worker process was killed, {_ADVICE}") from error


def _unwind(_signal: int, _frame: FrameType | None) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit


def _follow(parent: int) -> NoReturn:
    while os.getppid() == parent:
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_S)
    os._exit(0)


def _serve(pipe: "Connection", parent: int) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _unwind)
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGTERM})
    while True:
        function, arguments = pipe.recv()
        outcome: tuple[Any, Exception | None]
        try:
            outcome = function(*arguments), None
        except Exception as error:  # noqa: BLE001 - raised again by `Task.result`
            outcome = None, error
        pipe.send(outcome)
        del outcome


@contextmanager
def process_pool(jobs: int, tasks_each: int = 1) -> Iterator[Pool]:
    """Short tasks want `tasks_each` above 1, so that a worker never waits for its next."""
    pool = Pool(tasks_each)
    try:
        try:
            for _ in range(jobs):
                pool.add_worker()
        except OSError as error:
            raise TracediffError(
                f"a worker process cannot be started ({error.strerror}), {_ADVICE}"
            ) from error
        yield pool
    finally:
        pool.stop()
