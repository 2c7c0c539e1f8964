"""Every call of a host op: which do work themselves, and which of those cast, copy or read a value."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tracediff.attribute.calls import steps_at
from tracediff.attribute.work import Work, name_mask, renamed
from tracediff.base.terms import TO_PYTHON
from tracediff.kernels.cost import is_matrix_op
from tracediff.kernels.names import op_name
from tracediff.trace.arrays import chains, distinct, lowest, nearest, pick, with_ancestors
from tracediff.trace.columns import Ints, Mask
from tracediff.trace.operands import Operands


def _aten(names: str) -> frozenset[str]:
    return frozenset(f"aten::{name}" for name in names.split())


# These only describe a tensor, or reserve its memory.
_VIEWS = _aten(
    """alias as_strided as_strided_ view view_as _unsafe_view _reshape_alias t t_ transpose transpose_ permute
    numpy_T mT mH matrix_H adjoint movedim moveaxis swapaxes swapdims expand expand_as broadcast_to
    broadcast_tensors squeeze squeeze_ unsqueeze unsqueeze_ unflatten unfold diagonal select slice narrow
    split split_with_sizes unsafe_split unsafe_split_with_sizes tensor_split hsplit vsplit chunk unsafe_chunk
    unbind meshgrid atleast_1d atleast_2d atleast_3d view_as_real view_as_complex real imag conj _conj
    _neg_view resolve_conj resolve_neg detach detach_ lift_fresh set_ set_data resize_ resize_as_ empty
    empty_like empty_strided empty_permuted new_empty new_empty_strided _efficientzerotensor size stride numel
    dim is_same_size is_floating_point is_complex is_pinned is_coalesced is_leaf result_type can_cast
    promote_types _has_compatible_shallow_copy_type _has_same_storage_numel record_stream retain_grad
    requires_grad_ _version output_nr values _values indices _indices _nnz sparse_dim dense_dim
    _assert_tensor_metadata _fused_sdp_choice _use_cudnn_ctc_loss cudnn_is_acceptable _nnpack_available"""
)
# These do nothing, or hand all their work to another op.
_FORWARDERS = _aten(
    """to _to_copy type_as contiguous clone reshape reshape_as flatten ravel item is_nonzero dropout dropout_
    feature_dropout alpha_dropout zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full
    pin_memory _pin_memory"""
)
# Many ops begin or end with one of these, which is then part of their work.
_HELPERS = _aten("copy_ fill_ zero_")
_BOOKKEEPING = (
    *("autograd::", "torch::autograd::", "profiler::", "prim::"),
    *("inductor::_reinterpret_tensor", "inductor::_alloc_from_pool", "_c10d_functional::wait_tensor"),
)
_BATCHED = ("aten::_foreach_", "aten::_amp_foreach_")
_COPY = "aten::copy_"
# A device's host waits in these: for a value, or for the size of a result that depends on values.
_READS = _aten(
    "_local_scalar_dense nonzero masked_select equal _unique2 unique_dim unique_consecutive bincount"
)
_CONVERSIONS = _aten("to _to_copy")


def _is_operator(name: str) -> bool:
    """Not a backward node, a user's autograd function or a compiler's range, which a refactor may add."""
    return "::" in name and not name.startswith(_BOOKKEEPING)


def _changes_dtype(operands: Operands) -> bool:
    """A Python number is converted on its way into an op. It has no dimensions, and is no cast."""
    dtypes = [dtype for dtype, _ in operands.tensors()]
    return len(dtypes) == 2 and dtypes[0] != dtypes[1]


class OpCalls:
    """Columns are parallel to `work.ops`."""

    def __init__(self, work: Work) -> None:
        self._work, self.ranges, self._parent = work, work.ops.ranges, work.ops.parent
        self.name, self.names = renamed(work.trace.names, self.ranges.name, op_name)
        self.is_operator = name_mask(self.names, self.name, _is_operator)
        self.is_view = self._named(_VIEWS)
        launched = np.flatnonzero(work.innermost_op >= 0)
        first = lowest(work.innermost_op[launched], launched, len(self.name))
        self._own_event = np.where(first < len(work), first, -1)
        self.event = self._events()
        self.step = pick(work.step, self.event)
        if not work.on_cpu:
            self.step = np.where(self.event >= 0, self.step, steps_at(work, self.ranges.start_ns))

    def _named(self, names: frozenset[str]) -> Mask:
        return name_mask(self.names, self.name, names.__contains__)

    def _inside(self, outer: Mask) -> Mask:
        return pick(nearest(self._parent, outer), self._parent) >= 0

    def _events(self) -> Ints:
        """An event of each operator, or of the one that it serves. It tells the op's step and module."""
        event = self._own_event.copy()
        rows = np.flatnonzero(event >= 0)
        while len(rows := rows[self._parent[rows] >= 0]):
            above = self._parent[rows]
            lacks = (event[above] < 0) & self.is_operator[above]
            event[above[lacks]] = event[rows[lacks]]
            rows = distinct(above[lacks])
        served = nearest(self._parent, (event >= 0) | ~self.is_operator)
        is_served = (event < 0) & (pick(self.is_operator.astype(np.int8), served, 0) > 0)
        return np.where(is_served, pick(event, served), event)

    @cached_property
    def working(self) -> Mask:
        """The ops that do work themselves. So wrapping, renaming or viewing adds none."""
        is_helper = self._named(_HELPERS)
        main = self.is_operator & ~self.is_view & ~self._named(_FORWARDERS) & ~is_helper
        if self._work.on_cpu:  # a device runs each of these as a whole, and a CPU tensor by tensor
            main &= ~self._inside(name_mask(self.names, self.name, lambda name: name.startswith(_BATCHED)))
        working = main & ~with_ancestors(self._parent, self._parent[main])
        if not self._work.on_cpu:
            working |= (self._own_event >= 0) & ~is_helper
        return working | (is_helper & ~self._inside(working | is_helper))

    def of_operands(self, chosen: Mask, figure: Callable[[Operands], int]) -> Ints:
        """For each chosen call, worked out once for equal operands."""
        used, number = np.unique(self.ranges.operands[chosen], return_inverse=True)
        operands = self._work.trace.operands
        figures = [figure(operands[each]) if each >= 0 else 0 for each in used.tolist()]
        return np.array(figures, dtype=np.int64)[number]

    @cached_property
    def casts(self) -> Mask:
        casts = self._named(frozenset({_COPY}))
        casts[casts] = self.of_operands(casts, _changes_dtype) > 0
        return casts

    @cached_property
    def copies(self) -> Mask:
        """Of a CPU: neither a conversion, nor the bias that a matrix op starts its result from."""
        direct = name_mask(self.names, self.name, lambda name: name in _CONVERSIONS or is_matrix_op(name))
        is_part: Mask = pick(direct.astype(np.int8), self._parent, 0) > 0
        return self._named(frozenset({_COPY})) & ~is_part

    @cached_property
    def reads(self) -> Mask:
        """Of a CPU: the calls that would wait for a device. One that calls another of them is one wait."""
        reads = self._named(_READS) | (self._named(frozenset({TO_PYTHON})) & ~self._inside(self.is_operator))
        return reads & ~self._inside(reads)

    @cached_property
    def taped(self) -> Mask:
        """One op for each node that autograd made. The sequence number moves on only when it makes one."""
        rows = np.flatnonzero(self.is_operator & (self.ranges.sequence >= 0))
        rows = rows[np.lexsort((self.ranges.start_ns[rows], self.ranges.thread[rows]))]
        moves_on = (np.diff(self.ranges.sequence[rows]) > 0) & (np.diff(self.ranges.thread[rows]) == 0)
        taped = np.zeros(len(self.name), dtype=bool)
        taped[rows[:-1][moves_on]] = True
        return taped & ~self._named(_CONVERSIONS)  # autocast records its casts of weights even under no_grad

    def asking(self, rows: Ints) -> Ints:
        """For an op that only reserves memory, the operator that called it, if any."""
        caller = pick(nearest(self._parent, ~self.is_view), rows)
        return np.where(pick(self.is_operator.astype(np.int8), caller, 0) > 0, caller, rows)

    def stacks(self, rows: Ints) -> tuple[Ints, list[tuple[str, ...]]]:
        """For each row, an index into the list: the ops around it and itself, outermost first."""
        chain, table = chains(self._parent, self.name, with_ancestors(self._parent, rows))
        return chain[rows], [tuple(self.names[name] for name in names) for names in table]
