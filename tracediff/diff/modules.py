"""Aligns two module trees by meaning: each path of either side gets a common place."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Literal, NamedTuple

from tracediff.base.module_paths import is_within, parent_of, type_of
from tracediff.base.terms import EPILOGUE, GRAPH, MODEL, OUTSIDE_MODULES, PROLOGUE, is_made_up
from tracediff.diff.entries import Entry, main_category, time_of
from tracediff.diff.terms import OUTSIDE_LAYERS, WHOLE_STEP, Match
from tracediff.query.groups import group_by
from tracediff.query.tree import with_ancestors

# PyTorch's own wrappers, and tracediff's. Others are recognised by what they hold.
WRAPPERS = frozenset(
    {
        *("DistributedDataParallel", "DataParallel", "FullyShardedDataParallel", "OptimizedModule"),
        *("CheckpointWrapper", "OffloadWrapper", "GraphModule", GRAPH, MODEL, PROLOGUE, EPILOGUE),
    }
)
MAX_WRAPPERS = 4  # nested in one another
MIN_LIKENESS = 0.5  # of a renamed class
INLINED_SHARE = 0.3  # of a lone module's time that must turn up in the other side's parent
MIN_MATCHED = 0.5  # of one side's time; with less, the trees have nothing to say about each other
MIN_INFERRED = 0.25  # of a side's time in inferred layers, for it to count as a graph replay
_MAX_RENAMES = 10_000  # pairs tried at one level

Level = Literal["modules", "layers", "categories"]


class Structure(NamedTuple):
    """One side of one phase."""

    entries: list[Entry]
    inferred: set[str]  # paths of inferred layers
    blocks: list[str]  # paths of repeated modules


@dataclass
class Alignment:
    places: tuple[dict[str, str], dict[str, str]] = field(default_factory=lambda: ({}, {}))
    matches: dict[str, Match] = field(default_factory=dict)  # by place
    paths: tuple[dict[str, str], dict[str, str]] = field(default_factory=lambda: ({}, {}))  # by place
    level: Level = "modules"


@dataclass(eq=False)
class _Module:
    name: str  # after aliases
    path: str
    children: dict[str, "_Module"] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)

    def descendants(self) -> list["_Module"]:
        modules = [self]
        for module in modules:
            modules += module.children.values()
        return modules

    def work(self) -> list[Entry]:
        """Children included."""
        return [entry for module in self.descendants() for entry in module.entries]

    @cached_property
    def features(self) -> set[str]:
        words = {word for entry in self.work() for word in (entry.category, entry.op) if word}
        return words | {module.name for module in self.descendants()[1:]}

    @cached_property
    def category(self) -> str:
        return main_category(self.work())


def _tree(entries: Iterable[Entry], aliases: Mapping[str, str]) -> _Module:
    by_path = group_by(entries, lambda entry: tuple(entry.path.split("/")))
    modules: dict[tuple[str, ...], _Module] = {(): _Module("", "")}
    for path in with_ancestors(by_path):
        name = path[-1]
        modules[path] = _Module(aliases.get(name, name), "/".join(path), entries=by_path.get(path, []))
        modules[path[:-1]].children[name] = modules[path]
    return modules[()]


def align(base: Structure, new: Structure, aliases: Mapping[str, str]) -> Alignment:
    """Also sets each entry's place."""
    alignment = _by_layers(base, new) or _by_tree(_tree(base.entries, aliases), _tree(new.entries, {}))
    sides = (base, new)
    for side, places in zip(sides, alignment.places, strict=True):
        for entry in side.entries:
            entry.place = places[entry.path]
    old_places, new_places = ({entry.place for entry in side.entries} for side in sides)
    inside = [[entry for entry in side.entries if _names_a_module(entry.path)] for side in sides]
    if not any(inside) and old_places == new_places:
        alignment.level = "categories"
        return alignment
    # What lies outside modules is in one place whatever the two sides run, so the modules must agree too.
    common = old_places & new_places
    modules_agree = all(inside) and _mostly_in(set(filter(_names_a_module, common)), inside)
    if modules_agree and _mostly_in(common, [base.entries, new.entries]):
        return alignment
    for entry in (*base.entries, *new.entries):
        entry.place, entry.direction = WHOLE_STEP, "forward"
    old, now = (dict.fromkeys(side, WHOLE_STEP) for side in alignment.places)
    return Alignment((old, now), {WHOLE_STEP: "category"}, level="categories")


def _mostly_in(places: set[str], sides: list[list[Entry]]) -> bool:
    return any(time_of(e for e in side if e.place in places) >= MIN_MATCHED * time_of(side) for side in sides)


def _names_a_module(path: str) -> bool:
    return not all(map(is_made_up, path.split("/")))


def _by_layers(base: Structure, new: Structure) -> Alignment | None:
    """Inferred layers can be compared with real ones, but their insides cannot."""

    def time_under(side: Structure, paths: Iterable[str]) -> float:
        return time_of(entry for entry in side.entries if any(is_within(entry.path, path) for path in paths))

    base_replayed, new_replayed = (
        time_under(side, side.inferred) > MIN_INFERRED * time_of(side.entries) for side in (base, new)
    )
    eager, replayed = (new, base) if base_replayed else (base, new)
    if base_replayed == new_replayed or not eager.blocks:
        return None
    layer = max(sorted(eager.blocks), key=lambda path: time_under(eager, [path]))
    inferred = max(sorted(replayed.inferred), key=lambda path: time_under(replayed, [path]))
    place = type_of(layer)
    alignment = Alignment(matches={place: "inferred", OUTSIDE_LAYERS: "category"}, level="layers")
    for side, places, paths in zip((base, new), alignment.places, alignment.paths, strict=True):
        main, repeated = (layer, eager.blocks) if side is eager else (inferred, replayed.inferred)
        # A hybrid model's layers are of several classes, side by side.
        layers = [path for path in repeated if parent_of(path) == parent_of(main)]
        paths[place] = main
        for path in {*(entry.path for entry in side.entries), *layers}:
            places[path] = place if any(is_within(path, each) for each in layers) else OUTSIDE_LAYERS
    return alignment


Group = dict[str, list[_Module]]


def _by_tree(base: _Module, new: _Module) -> Alignment:
    alignment = Alignment()
    waiting = [("", [base], [new])]
    while waiting:
        above, *parents = waiting.pop()
        children = [[child for module in side for child in module.children.values()] for side in parents]
        sides = [group_by(side, lambda module: module.name) for side in children]
        lifted = _unwrap(sides, above, alignment)
        renames = _renames(*sides)
        if above:
            _inline(sides, parents, renames, above, alignment)
        for old, name, match in _pairs(sides[0], sides[1], renames):
            olds, nows = sides[0].get(old, []), sides[1].get(name, [])
            shown = type_of((olds or nows)[0].path)
            place = f"{above}/{shown}" if above else shown
            if match == "name" and shown != name:
                match = "alias"
            elif match == "name" and lifted.intersection(olds + nows):
                match = "unwrapped"
            alignment.matches[place] = match
            for modules, places, paths in zip((olds, nows), alignment.places, alignment.paths, strict=True):
                places.update((module.path, place) for module in modules)
                if modules:
                    paths[place] = modules[0].path
            waiting.append((place, olds, nows))
    return alignment


def _pairs(base: Group, new: Group, renames: dict[str, str]) -> list[tuple[str, str, Match]]:
    """Each class's name in the base and on the new side."""
    pairs: list[tuple[str, str, Match]] = [(old, name, "renamed") for old, name in renames.items()]
    pairs += [(name, name, "name" if name in new else "removed") for name in base if name not in renames]
    pairs += [(name, name, "added") for name in new if name not in base and name not in renames.values()]
    return pairs


def _holds(module: _Module, names: set[str]) -> bool:
    level = [module]
    for _ in range(MAX_WRAPPERS):
        level = [child for each in level for child in each.children.values()]
        if any(child.name in names and (child.children or len(level) == 1) for child in level):
            return True
    return False


def _unwrap(sides: list[Group], above: str, alignment: Alignment) -> set[_Module]:
    """Replace each wrapper that only one side has by its children. Returns those that moved up."""
    lifted: set[_Module] = set()
    for _ in range(2 * MAX_WRAPPERS):
        lone = [set(sides[0]) - set(sides[1]), set(sides[1]) - set(sides[0])]
        wrappers = [(side, name) for side in (0, 1) for name in sorted(lone[side] & WRAPPERS)] or [
            (side, name)
            for side in (0, 1)
            for name in sorted(lone[side])
            if not is_made_up(name) and any(_holds(module, lone[1 - side]) for module in sides[side][name])
        ]
        if not wrappers:
            break
        for side, name in wrappers:
            for wrapper in sides[side].pop(name):
                alignment.places[side][wrapper.path] = above or OUTSIDE_MODULES
                lifted.update(wrapper.children.values())
                for child in wrapper.children.values():
                    sides[side].setdefault(child.name, []).append(child)
    return lifted


def _inline(
    sides: list[Group],
    parents: list[list[_Module]],
    renames: dict[str, str],
    place: str,
    alignment: Alignment,
) -> None:
    """A module whose work the other side does in the parent, compiled or as a function, joins it."""
    direct = [[entry for module in modules for entry in module.entries] for modules in parents]
    childless = [not side for side in sides]
    for side, other, renamed in ((0, 1, set(renames)), (1, 0, set(renames.values()))):
        if not direct[other]:
            continue
        for name in sorted(sides[side].keys() - sides[other].keys() - renamed):
            below = [module for each in sides[side][name] for module in each.descendants()]
            work = [entry for module in below for entry in module.entries]
            category = main_category(work)
            theirs, ours, moved = (
                time_of(e for e in each if e.category == category)
                for each in (direct[other], direct[side], work)
            )
            if theirs - ours >= INLINED_SHARE * moved or (childless[other] and theirs > ours):
                alignment.places[side].update((module.path, place) for module in below)
                del sides[side][name]


def _renames(base: Group, new: Group) -> dict[str, str]:
    """Among classes that one side lacks, pairs that hold the same modules and ops."""
    gone = [name for name in sorted(base) if name not in new and not is_made_up(name)]
    come = [name for name in sorted(new) if name not in base and not is_made_up(name)]
    if len(gone) * len(come) > _MAX_RENAMES:
        return {}
    scored = []
    for old, name in product(gone, come):
        a, b = base[old][0], new[name][0]
        likeness = len(a.features & b.features) / len(a.features | b.features)
        if old.endswith(name) or name.endswith(old):  # as FSDP renames them
            likeness += MIN_LIKENESS
        if len(gone) == len(come) == 1 and a.category == b.category:
            likeness += MIN_LIKENESS
        if likeness >= MIN_LIKENESS:
            scored.append((-likeness, sorted((old, name)), old, name))
    renames: dict[str, str] = {}
    for *_, old, name in sorted(scored):
        if old not in renames and name not in renames.values():
            renames[old] = name
    return renames
