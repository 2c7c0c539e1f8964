"""The FLOPs and bytes of each call of an op."""

from typing import NamedTuple

import numpy as np

from tracediff.attribute.layers import HEAVY
from tracediff.attribute.replays import BUILTIN_RULES, categories_of
from tracediff.attribute.work import Work
from tracediff.kernels.cost import Cost, is_matrix_op, op_cost
from tracediff.kernels.peaks import Peaks, find_peaks
from tracediff.trace.arrays import constant, group, highest, lowest, members, narrow, sums, with_rows
from tracediff.trace.columns import Ints, Mask


class Priced(NamedTuple):
    costs: list[Cost | None]
    implied: list[Cost | None]  # by the operands alone, even where the time shows that work was skipped
    cost: Ints  # for each event, the cost of its op's call
    leads: Mask  # the one event of each call that carries the cost: its longest, matrix kernels first


class _Calls(NamedTuple):
    """Calls of ops. An event without an op is a call of its own."""

    of_event: Ints
    lead: Ints  # the event that carries its cost
    kernels: Ints  # equal for calls with the same kernels
    is_single: Mask  # it has one event

    def events_of(self, calls: Ints) -> dict[int, Ints]:
        is_wanted = np.zeros(len(self.lead), dtype=bool)
        is_wanted[calls] = True
        events = np.flatnonzero(is_wanted.take(self.of_event))
        return {call: events[rows] for call, rows in members(self.of_event[events])}


def price(work: Work) -> Priced:
    calls, sites = _calls(work), list(work.sites)
    lengths_of_event, lengths = work.lengths()
    own_site = work.site.take(calls.lead)
    # Only attention depends on the step's lengths; leaving the rest alone keeps the distinct costs few.
    needs_lengths = [is_matrix_op(s.op) and _lacks_flops(op_cost(s.op, s.operands)) for s in sites]
    needing = np.flatnonzero(np.array([*needs_lengths, False]).take(own_site))
    length = with_rows(constant(len(own_site)), needing, lengths_of_event[calls.lead[needing]])
    columns = (own_site, calls.kernels, length, _copied_bytes(work, calls))
    number, distinct = group(*columns)
    number = narrow(number)
    cost_of_event, launched = number.take(calls.of_event), calls.events_of(distinct)
    total_ns = sums(cost_of_event, work.events.duration_ns, len(distinct))
    mean_ns = total_ns / np.bincount(number, minlength=len(distinct))
    peaks = find_peaks(work.trace.device_name, work.trace.compute_units, memory_gib=work.trace.memory_gib)
    costs: list[Cost | None] = []
    implied: list[Cost | None] = []
    for example, time_ns in zip(distinct.tolist(), mean_ns.tolist(), strict=True):
        site, _, at, size_bytes = (int(column[example]) for column in columns)
        kernels = tuple(sorted({work.kernels[k] for k in work.kernel[launched[example]].tolist()}))
        cost = None
        if site >= 0 and sites[site].priced:
            cost = op_cost(sites[site].op, sites[site].operands, kernels, lengths[at] if at >= 0 else None)
        if size_bytes > 0 and _lacks_flops(cost):
            # A copy within the device reads and writes its memory.
            cost = Cost(None, size_bytes * (2 if "DtoD" in kernels[0] else 1), "", "")
        implied.append(cost)
        costs.append(None if site >= 0 and _overstated(cost, sites[site].op, time_ns, peaks) else cost)
    leads = np.zeros(len(work), dtype=bool)
    leads[calls.lead] = True
    return Priced(costs, implied, cost_of_event, leads)


def _calls(work: Work) -> _Calls:
    """Those of ops come first."""
    rows, alone = np.flatnonzero(work.op_call >= 0), narrow(np.flatnonzero(work.op_call < 0))
    call, first = group(work.op_call[rows])
    size = len(first)
    of_event = np.empty(len(work), dtype=np.int32)
    of_event[rows], of_event[alone] = call, np.arange(size, size + len(alone), dtype=np.int32)
    codes = np.arange(1, len(work.kernels) + 1) ** 3
    kernels = narrow(group(np.concatenate([sums(call, codes[work.kernel[rows]], size), codes]))[0])
    return _Calls(
        of_event,
        lead=np.concatenate([_leads(work, rows, call, size), alone]),
        kernels=np.concatenate([kernels[:size], kernels[size:].take(work.kernel[alone])]),
        is_single=np.concatenate([np.bincount(call) == 1, np.ones(len(alone), dtype=bool)]),
    )


def _copied_bytes(work: Work, calls: _Calls) -> Ints:
    """A copy's own size is exact, where the copy is all that its op did."""
    if work.events.size_bytes is None:
        return constant(len(calls.lead))
    return np.where(calls.is_single, narrow(work.events.size_bytes)[calls.lead], -1)


def _leads(work: Work, rows: Ints, call: Ints, calls: int) -> Ints:
    kinds, examples = group(work.kernel[rows], work.site[rows])
    is_matrix = np.array([category in HEAVY for category in categories_of(work, rows[examples])], dtype=bool)
    weight = work.events.duration_ns[rows] + (is_matrix.astype(np.int64) << 60)[kinds]
    longest = np.flatnonzero(weight == highest(call, weight, calls)[call])
    return narrow(lowest(call[longest], rows[longest], calls))


def _lacks_flops(cost: Cost | None) -> bool:
    return cost is None or cost.flops is None


def _overstated(cost: Cost | None, op: str, time_ns: float, peaks: Peaks | None) -> bool:
    """Attention and MoE can skip work that their shapes imply. A rate above the peak proves that they did."""
    if cost is None or cost.flops is None or not peaks or not (peak := peaks.matrix_tflops(cost.dtype)):
        return False
    return cost.flops > 1000 * peak * time_ns and BUILTIN_RULES.category(op, (op,)) in ("attention", "moe")
