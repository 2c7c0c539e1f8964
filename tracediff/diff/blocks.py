"""Sets two sides' repeated modules side by side: time by layer index, and kernel by kernel."""

from collections import Counter
from difflib import SequenceMatcher
from itertools import product, zip_longest
from typing import NamedTuple

from tracediff.base.module_paths import is_within, type_of
from tracediff.diff.model import BlockChange, Cause, ItemPair, VariantChange, job_fields
from tracediff.diff.modules import Alignment
from tracediff.diff.roles import Roles
from tracediff.diff.samples import KindPair, Steps
from tracediff.diff.terms import Match, change
from tracediff.kernels.categories import may_do_dense_matrix_work
from tracediff.query.groups import group_sides
from tracediff.query.modules import layer_times_us
from tracediff.query.variants import describe, layer_name, layer_names, letter
from tracediff.snapshot.core import Core
from tracediff.snapshot.tables import Block, Detail, Item, Sequence

MIN_LIKENESS = 0.5  # of two variants' sequences of categories
MIN_LAYERS = 3  # with fewer, none can stand out from the rest
ONE_LAYER_SHARE = 0.5  # of a change, for a layer to stand out
ONE_LAYER_LEAD = 3  # times the next layer's part; a change spread over a few layers names none


def _by_place(steps: Steps, places: dict[str, str]) -> dict[tuple[str, str], Block]:
    blocks = [
        block for table in sorted(steps.tables, key=lambda table: table.steps) for block in table.blocks
    ]
    blocks.sort(key=lambda block: sum(block.index_us))
    return {(places[block.path], block.direction): block for block in blocks if block.path in places}


def _counterparts(pair: KindPair, alignment: Alignment, roles: Roles) -> list[tuple[str, Block, Block]]:
    """Each block that both sides have, with its place. The largest first."""
    blocks = []
    if alignment.level != "categories":
        olds, nows = _by_place(pair.base, alignment.places[0]), _by_place(pair.new, alignment.places[1])
        blocks = [(key[0], olds[key], nows[key]) for key in sorted(olds.keys() & nows.keys())]
    if roles.known and not any(_is_layer(old) for _, old, _ in blocks):  # their modules share no names
        old, now = _main_layer(pair.base), _main_layer(pair.new)
        blocks += [(old.path, old, now)] if old and now else []
    return sorted(blocks, key=lambda block: -sum(block[1].index_us))


def _is_layer(block: Block) -> bool:
    return any(layer_name(sequence.kernels) for sequence in block.sequences)


def _main_layer(steps: Steps) -> Block | None:
    layers = [b for table in steps.tables for b in table.blocks if b.direction == "forward" and _is_layer(b)]
    return max(layers, key=lambda block: sum(block.index_us), default=None)


def block_changes(pair: KindPair, alignment: Alignment, roles: Roles, detail: Detail) -> list[BlockChange]:
    blocks = _counterparts(pair, alignment, roles)
    if detail.types:
        blocks = [each for name in detail.types for each in _of_type(blocks, name)]
    sides = _Sides(pair.base.core, pair.new.core, roles, alignment.level == "modules")
    return [
        BlockChange(
            phase=pair.phase,
            path=place,
            type=type_of(place),
            direction=old.direction,
            base_index_us=layer_times_us(old),
            new_index_us=layer_times_us(now),
            asked=bool(detail.types or detail.indexes),
            variants=_variants(_asked_for(old, detail), _asked_for(now, detail), sides, detail),
        )
        for place, old, now in blocks
    ]


def _of_type(blocks: list[tuple[str, Block, Block]], name: str) -> list[tuple[str, Block, Block]]:
    """Its own blocks, which a trace gives. A snapshot has only its kernels within the layers."""
    own = [block for block in blocks if name in (type_of(block[1].path), type_of(block[2].path))]
    if own:
        return own
    pieces = [(f"{place}/{name}", _within(old, name), _within(now, name)) for place, old, now in blocks]
    return [(place, old, now) for place, old, now in pieces if old.sequences and now.sequences]


def _within(block: Block, name: str) -> Block:
    sequences = []
    for sequence in block.sequences:
        items = [item for item in sequence.kernels if name in item.module.split("/")]
        sequences += [sequence.model_copy(update={"kernels": items})] if items else []
    return block.model_copy(update={"sequences": sequences, "index_us": [], "index_calls": []})


def _asked_for(block: Block, detail: Detail) -> Block:
    asked = [sequence for sequence in block.sequences if sequence.index in detail.indexes]
    return block.model_copy(update={"sequences": asked}) if len(asked) >= len(detail.indexes) > 0 else block


class _Sides(NamedTuple):
    base: Core
    new: Core
    roles: Roles
    by_module: bool


def _categories(sequence: Sequence) -> list[str]:
    return [item.category for item in sequence.kernels]


def _paired(base: Block, new: Block) -> list[tuple[Sequence | None, Sequence | None]]:
    """By id, else by their names and layer indexes, else by their sequences of categories."""
    olds, nows = base.sequences, new.sequences
    shared_layers = Counter(zip(base.index_variants, new.index_variants, strict=False))
    only_pair = len(olds) == len(nows) == 1
    scored = []
    for (i, old), (j, now) in product(enumerate(olds), enumerate(nows)):
        same = old.variant == now.variant
        likeness = SequenceMatcher(None, _categories(old), _categories(now), autojunk=False).ratio()
        names = {layer_name(old.kernels), layer_name(now.kernels)}
        one_name, unlike = len(names) == 1 and all(names), len(names) == 2 and all(names)
        if old.asked and now.asked:
            fits = old.index == now.index
        else:
            fits = same or only_pair or one_name or (likeness >= MIN_LIKENESS and not unlike)
        if fits:
            in_common = shared_layers[old.variant, now.variant] if one_name else 0
            scored.append((same, one_name, in_common, likeness, -abs(old.index - now.index), i, j))
    partners: dict[int, Sequence] = {}
    unpaired = dict(enumerate(nows))
    for *_, i, j in sorted(scored, reverse=True):
        if i not in partners and j in unpaired:
            partners[i] = unpaired.pop(j)
    return [
        *((old, partners.get(i)) for i, old in enumerate(olds)),
        *((None, now) for now in unpaired.values()),
    ]


def _match(old: Sequence | None, now: Sequence | None) -> Match:
    if old and now:
        return "name" if old.variant == now.variant else "category"
    return "removed" if old else "added"


def _description(sequence: Sequence | None, block: Block, core: Core) -> str:
    siblings = [each.variant for each in block.sequences]
    return describe(sequence.variant, siblings, core.structures, layer_names(core)) if sequence else ""


def _variants(base_block: Block, new_block: Block, sides: _Sides, detail: Detail) -> list[VariantChange]:
    base, new = sides.base, sides.new
    base_layers, new_layers = Counter(base_block.index_variants), Counter(new_block.index_variants)
    pairs = _paired(base_block, new_block)
    # The base's most common variant first, and those that it lacks last.
    pairs.sort(key=lambda pair: (-base_layers[pair[0].variant], pair[0].variant) if pair[0] else (1, ""))
    if detail.indexes:
        pairs.sort(key=lambda pair: min(sequence.index for sequence in pair if sequence))
    changes = []
    for position, (old, now) in enumerate(pairs):
        old_items, new_items = old.kernels if old else [], now.kernels if now else []
        indexes = {sequence.index for sequence in (old, now) if sequence}
        changes.append(
            VariantChange(
                base_variant=old.variant if old else None,
                new_variant=now.variant if now else None,
                letter=letter(position),
                name=layer_name(old_items or new_items),
                index=min(indexes) if len(indexes) == 1 and indexes <= set(detail.indexes) else None,
                description=_description(old, base_block, base) if old else _description(now, new_block, new),
                match=_match(old, now),
                base_calls=base_layers[old.variant] if old else 0,
                new_calls=new_layers[now.variant] if now else 0,
                kernels=_by_role(old_items, new_items, sides),
                **change(*(sum(item.duration_us for item in items) for items in (old_items, new_items))),
            )
        )
    return changes


def _by_role(base: list[Item], new: list[Item], sides: _Sides) -> list[ItemPair]:
    """In the base's order. A kernel that only the new side has follows the one before it in its role."""
    positions = {id(item): position for position, item in enumerate(base)}
    placed = []
    for job, (old, now) in group_sides(base, new, sides.roles.job).items():
        position = positions[id(old[0])] if old else len(base)
        counts = {sum(item.role == "kernel" for item in items) for items in (old, now)}
        for a, b in _aligned(old, now, sides.by_module):
            pair = ItemPair(
                base=a,
                new=b,
                **job_fields(job),
                **change(a.duration_us if a else 0, b.duration_us if b else 0),
            )
            if not (a and b and _do_the_same(a, b, counts if job else None)):
                pair.delta_pct = None
            position = positions[id(a)] if a else position
            placed.append((position, pair))
    return [pair for _, pair in sorted(placed, key=lambda each: each[0])]


def _do_the_same(old: Item, now: Item, counts: set[int] | None) -> bool:
    """`counts` has the numbers of kernels that the two sides run in the role, if there is one."""
    if old.kernel == now.kernel:
        return old.runs == now.runs
    if counts is None:
        return old.category == now.category
    same_op = bool(old.op) and (old.op, old.inputs) == (now.op, now.inputs)
    return old.role == now.role and (counts == {1} or (len(counts) == 1 and same_op))


def _is_helper(item: Item) -> bool:
    """A fill, or the split-K reduction of a GEMM."""
    return item.role == "fill" or (item.category == "gemm" and not may_do_dense_matrix_work(item.kernel))


def _aligned(old: list[Item], now: list[Item], by_module: bool) -> list[tuple[Item | None, Item | None]]:
    def tokens(items: list[Item]) -> list[tuple[str, str, bool]]:
        return [(item.category, item.module if by_module else "", _is_helper(item)) for item in items]

    pairs: list[tuple[Item | None, Item | None]] = []
    for tag, a, a_end, b, b_end in SequenceMatcher(
        None, tokens(old), tokens(now), autojunk=False
    ).get_opcodes():
        if tag == "replace":  # a helper on one side only must not take a kernel's place
            for sides in group_sides(old[a:a_end], now[b:b_end], _is_helper).values():
                pairs += zip_longest(*sides)
        else:
            pairs += zip_longest(old[a:a_end], now[b:b_end])
    return pairs


def standing_out(cause: Cause, blocks: list[BlockChange], weight: float) -> int | None:
    """The layer that has most of the change of the block around `cause`, if that can account for it."""
    for block in blocks:
        inside = is_within(cause.path, block.path) and block.direction == cause.direction
        if inside and len(block.base_index_us) == len(block.new_index_us) >= MIN_LAYERS and cause.delta_us:
            parts = [
                (now - old) * weight / cause.delta_us
                for old, now in zip(block.base_index_us, block.new_index_us, strict=True)
            ]
            largest, second = sorted(parts, reverse=True)[:2]
            if largest >= ONE_LAYER_SHARE * max(1, sum(parts)) and largest > ONE_LAYER_LEAD * second:
                return parts.index(largest)
    return None
