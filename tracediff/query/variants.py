"""Letters for variants, and a few words on what sets each apart."""

from collections.abc import Collection, Iterable, Mapping
from string import ascii_uppercase

from tracediff.attribute.signs import is_linear_attention
from tracediff.base.module_paths import is_within
from tracediff.snapshot.core import Core
from tracediff.snapshot.tables import Kernel, Row

MAX_SIBLINGS = 16  # that a variant is described against; against all, the work would be quadratic
_WORDS = 3  # a description must fit in a table's cell
_MAX_WORD = 48


def letter(position: int) -> str:
    return ascii_uppercase[position % 26] + (str(position // 26) if position >= 26 else "")


def layer_names(core: Core) -> dict[str, str]:
    """What each variant of a transformer layer is, by its id: `MoE layer`, `dense layer`."""
    rows: dict[str, list[Row]] = {}
    for table in core.tables:
        for path in {block.path for block in table.blocks}:
            for node in table.nodes:
                if node.variants and is_within(node.path, path):
                    rows.setdefault(node.variants.split("/")[path.count("/")], []).extend(node.rows)
    names = {variant: layer_name(own) for variant, own in rows.items() if variant}
    return {variant: name for variant, name in names.items() if name}


def layer_name(kernels: Iterable[Kernel]) -> str:
    """Empty unless they are those of a transformer layer."""
    parts, is_linear = set(), False
    for kernel in kernels:
        parts.add(kernel.part)
        if kernel.part_role == "core":
            is_linear |= is_linear_attention(kernel.kernel, kernel.category)
    if None in parts or "attention" not in parts or parts.isdisjoint(("moe", "mlp")):
        return ""
    linear = "linear-attention " if is_linear else ""
    return f"{linear}{'MoE' if 'moe' in parts else 'dense'} layer"


def describe(
    variant: str,
    siblings: list[str],
    structures: Mapping[str, Mapping[str, int]],
    names: Mapping[str, str],
) -> str:
    """Its name among `names`, then the parts that it has more of than another, else those that it lacks."""
    parts = structures.get(variant, {})
    words = []
    if variant in names:
        words.append(names[variant])
        siblings = [sibling for sibling in siblings if names.get(sibling) == names[variant]]
    others = [structures.get(sibling, {}) for sibling in siblings if sibling != variant]
    alike = [other for other in others if _has_experts(other) == _has_experts(parts)]
    if len(alike) < len(others) and not words:
        words.append("MoE" if _has_experts(parts) else "dense")
        others = alike  # among its own sort, a dense layer is set apart by something other than its MLP
    more = [part for part in parts if any(parts[part] > other.get(part, 0) for other in others)]
    fewer = [part for part in parts if any(parts[part] < other.get(part, 0) for other in others)]
    lacking = {part for other in others for part in other if part not in parts}
    if lacking and not more:
        words += [f"no {_short(part)}" for part in _telling(lacking)]
    else:
        for part in _telling(more or fewer):
            only_here = more and not all(part in other for other in others)
            words.append(_short(part) if only_here else f"{parts[part]} x {_short(part)}")
    return ", ".join(dict.fromkeys(words[:_WORDS]))


def _has_experts(structure: Mapping[str, int]) -> bool:
    return any("moe" in part.lower() or "expert" in part.lower() for part in structure)


def _telling(parts: Collection[str]) -> list[str]:
    """Attention first, and no part of a part that is named already."""
    outermost = [part for part in parts if part.partition("/")[0] not in parts or "/" not in part]
    return sorted(outermost, key=lambda part: (not part.startswith("attention"), part.count("/"), part))


def _short(part: str) -> str:
    name = part.partition(": ")[2] or part.rpartition("/")[2]
    return name.partition("<")[0].rpartition("::")[2][:_MAX_WORD] or name[:_MAX_WORD]
