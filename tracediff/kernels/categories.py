"""Which category a kernel belongs to."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from tracediff.base.patterns import UserPattern
from tracediff.base.terms import NOT_COMPUTE, OPTIMIZER, Role
from tracediff.kernels.data import read_text, read_toml
from tracediff.kernels.demangle import digest
from tracediff.kernels.names import base_name
from tracediff.kernels.phrases import PhraseRules, words_of

_RULES_FILE = "rules.toml"
_BY_ROLE = {"copy": "memory", "fill": "memory", "collective": "communication", "runtime": "runtime_overhead"}
_FUSED = re.compile(
    r"triton_(?:poi|red|per|tem|for|spl|mix|unk|flex)(?:_fused)?(?![a-z])|cpp_fused|triton_?$"
)
# Categories of the helpers that a GEMM or convolution library launches beside its main kernel.
_HELPERS = frozenset({None, "memory", "elementwise", "reduction"})
_MATRIX = frozenset({"gemm", "conv", "attention", "moe"})


class UserRule(NamedTuple):
    category: str
    pattern: UserPattern


class Rules:
    """The user's rules, then the built-in ones."""

    def __init__(self, user: Sequence[UserRule] = ()) -> None:
        self.user = tuple(user)
        self._known: dict[tuple[str, tuple[str, ...], str, Role], str] = {}

    def category(self, kernel: str, ops: tuple[str, ...] = (), path: str = "", role: Role = "kernel") -> str:
        """`kernel` and `ops` are stable names; `ops` are all the enclosing ones, outermost first."""
        key = (kernel, ops, path, role)
        if key not in self._known:
            self._known[key] = (
                self._by_user(kernel, ops) or _BY_ROLE.get(role) or _builtin(kernel, ops, path) or "other"
            )
        return self._known[key]

    def _by_user(self, kernel: str, ops: tuple[str, ...]) -> str | None:
        names = (kernel, *ops[-1:])
        return next((rule.category for rule in self.user if any(map(rule.pattern.found_in, names))), None)


def builtin_digest() -> str:
    """Changes when the built-in rules do."""
    return digest(read_text(_RULES_FILE))


def may_do_dense_matrix_work(kernel: str) -> bool:
    """False for a kernel known to do something else, such as the copy or reduction beside a GEMM."""
    category = _by_kernel(kernel)
    return (category is None or category in _MATRIX) and _context(base_name(kernel)) != "not_dense_work"


class _Tables:
    def __init__(self) -> None:
        data = read_toml(_RULES_FILE)
        self.names = PhraseRules((rule["category"], rule["match"]) for rule in data["name"])
        self.fused = PhraseRules((rule["category"], rule["match"]) for rule in data["fused"])
        self.movement = frozenset(data["fused_words"]["movement"].split())
        kernels = dict.fromkeys(rule["kernel"] for rule in data["template"])
        self.generic = PhraseRules((kernel, kernel) for kernel in kernels)
        self.templates = {
            kernel: PhraseRules(
                (rule["category"], rule["match"]) for rule in data["template"] if rule["kernel"] == kernel
            )
            for kernel in kernels
        }
        self.context = PhraseRules(data["context"].items())


@cache
def rule_tables() -> _Tables:
    return _Tables()


def _builtin(kernel: str, ops: tuple[str, ...], path: str) -> str | None:
    by_name = _by_kernel(kernel)
    if by_name in NOT_COMPUTE:
        return by_name
    found = _with_ops(by_name, ops)
    modules = path.split("/")
    in_optimizer = OPTIMIZER in modules or any(op.startswith("Optimizer.step") for op in ops)
    if in_optimizer and found not in _MATRIX and found not in NOT_COMPUTE:
        return "optimizer"
    if found == "gemm" and _serves_experts(ops, modules[-1]):
        return "moe"
    return found


def _with_ops(by_name: str | None, ops: tuple[str, ...]) -> str | None:
    """An ATen op does one thing, so it decides. Another op may wrap many, so the name comes first."""
    if not ops:
        return by_name
    by_op = _by_name(ops[-1])
    for op in ops:
        if op.startswith("aten::") and _context(op) == "whole_ops":
            return _by_name(op)
    if by_op and ops[-1].startswith("aten::"):
        return by_op
    if by_op in ("gemm", "conv") and (by_name in _HELPERS or by_name == "gemm"):
        return by_op
    # Further out, `elementwise` or `memory` would only be a word in the name of someone's range.
    outer = (found for found in map(_by_name, reversed(ops)) if found not in _HELPERS)
    return by_name or by_op or next(outer, None)


def _serves_experts(ops: tuple[str, ...], module: str) -> bool:
    if "dense_layers" in map(_context, (*ops, module)):
        return False
    return _context(module) == "expert_modules" or any("::" in op and _by_name(op) == "moe" for op in ops)


@cache
def _context(name: str) -> str | None:
    return rule_tables().context.first_match(name)


@cache
def _by_kernel(kernel: str) -> str | None:
    outer, _, arguments = kernel.partition("<")
    base = base_name(kernel)
    # A launcher's namespace can be the only sign of the library, as in cutlass_cudnn::Kernel.
    name = base if base == outer or not arguments else f"{outer}::{base}"
    tables = rule_tables()
    if arguments and (generic := _generic(name)):
        return tables.templates[generic].first_match(arguments) or _by_name(name)
    return _by_name(name)


@cache
def _generic(name: str) -> str | None:
    return rule_tables().generic.first_match(name)


@cache
def _by_name(name: str) -> str | None:
    tables = rule_tables()
    if fused := _FUSED.match(name):
        words = words_of(name[fused.end() :])
        only_moves = words and tables.movement.issuperset(words)
        return tables.fused.first_match(name) or ("memory" if only_moves else "elementwise")
    if name.startswith("aclnn") and name.count("_") == 2:
        # aclnn<Api>_<Implementation>_<Type>: the type is what ran, as in the CSV's Type column.
        api, _, kind = name.split("_")
        return tables.names.first_match(kind) or tables.names.first_match(api)
    return tables.names.first_match(name)
