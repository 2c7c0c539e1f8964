"""Tells a server's wait for requests, which is never gated, from the host's work between two steps."""

import re

import numpy as np

from tracediff.attribute.host import Doing, Spent
from tracediff.attribute.host_events import HostEvents
from tracediff.attribute.work import Work
from tracediff.trace.arrays import distinct, sums
from tracediff.trace.columns import HostRanges, Interner, Ints, Mask

# A scheduler takes about a millisecond between two steps, so a far longer pause may be a wait.
REQUEST_WAIT_NS = 5_000_000
REQUEST_WAIT_TIMES_USUAL = 10
# Of a pause, in functions whose names suggest that they can wait. An idle loop also spins through others.
WAITING_SHARE = 0.1
_WAITING_FUNCTION = re.compile(
    r"wait|sleep|idle|poll|recv|receive|fetch|queue|acquire|read|request|loop|serve|run|main|<module>"
)


def with_request_waits(work: Work, events: HostEvents, spent: Spent, doings: Interner) -> Ints:
    """`spent.doing`, in which a long pause before a prefill is a wait, unless stacks show work in it.

    Before a decode step the server has requests, so its usual look for new ones is work like any other.
    """
    step = spent.step
    phases = np.array([each.kind.phase for each in work.steps])
    prefills, decodes = phases == "prefill", phases == "decode"
    if not (prefills.any() or decodes.any()):
        return spent.doing
    known: list[Doing] = list(doings)
    in_python = np.array([each.reason == "python" for each in known], dtype=bool)[spent.doing]
    in_poll = np.array([each.reason == "no_work" for each in known], dtype=bool)[spent.doing]
    before_mark = in_python & (spent.before_mark > 0)

    def by_step(pieces: Mask) -> Ints:
        return sums(step[pieces], spent.duration_ns[pieces], len(phases))

    pause_ns = by_step(before_mark | in_poll)
    usual_ns = 0 if prefills.all() else np.median(pause_ns[~prefills])
    is_long = pause_ns > max(REQUEST_WAIT_NS, REQUEST_WAIT_TIMES_USUAL * usual_ns)
    waited = prefills & is_long
    if len(polls := events.doing("no_work")):
        for number in np.flatnonzero(waited).tolist():
            waited[number] = 2 * _polling_ns(work, polls, number) > pause_ns[number]
    else:
        may_wait = np.array([_may_wait(each.source) for each in known], dtype=bool)[spent.doing]
        waited &= by_step(before_mark & may_wait) >= WAITING_SHARE * pause_ns
    doing = np.where(before_mark & waited[step], doings[Doing("no_work")], spent.doing)
    working = in_poll & (decodes & ~is_long)[step]
    for number in distinct(doing[working]).tolist():
        doing[working & (doing == number)] = doings[known[number]._replace(reason="python")]
    return doing


def _may_wait(source: str) -> bool:
    return not source or bool(_WAITING_FUNCTION.search(source.rpartition(" ")[2]))


def _polling_ns(work: Work, polls: HostRanges, step: int) -> int:
    """From the server's first look for requests to its last, between the previous step's mark and this."""
    since_ns = work.steps[step - 1].window.host_begin_ns if step else np.iinfo(np.int64).min
    until_ns = work.steps[step].window.host_begin_ns
    polls = polls.take((polls.start_ns >= since_ns) & (polls.start_ns < until_ns))
    return int((polls.start_ns + polls.duration_ns).max() - polls.start_ns.min()) if len(polls) else 0
