"""A shadow remembers a value as it was, and gives the patch that leads from there to a later value.

An atom is its own shadow. Shadows never change: comparing gives a new one, so a failed commit spoils nothing.
"""

from collections import Counter, OrderedDict
from collections.abc import Sequence
from itertools import chain, compress
from operator import is_not
from typing import Any

from airflow_pipeplugin.state.codec import SCALARS, encode
from airflow_pipeplugin.state.deltas.atoms import MANY, are_keys, is_atom, same, same_scalars
from airflow_pipeplugin.state.deltas.blocks import Blocks
from airflow_pipeplugin.state.deltas.lineup import Lineup, Run
from airflow_pipeplugin.state.deltas.matching import count_in_order, match_keys
from airflow_pipeplugin.state.deltas.packed import CONTAINERS, Packed, all_unchanged, pack
from airflow_pipeplugin.state.deltas.patches import Patch
from airflow_pipeplugin.state.kinds.registry import Memory, kind_of

SHORT_TUPLE = 32  # a longer one is compared item by item, like a list
SAMPLE = 16  # members that stand for a whole container when its size is guessed

Change = tuple[Patch | None, Any]  # the patch, which is None if nothing changed, and the new shadow


def capture(value: Any) -> Any:
    """The shadow of a value."""
    cls = type(value)
    if cls in SCALARS or (cls is tuple and len(value) <= SHORT_TUPLE and is_atom(value)):
        return value
    return (cls in CONTAINERS and pack(value)) or _capture_members(value)


def _capture_members(value: Any) -> Any:
    cls = type(value)
    if cls is list or cls is tuple:
        return _Sequence(cls, items := Lineup(value), _capture_all(items))
    if cls in (dict, OrderedDict, Counter) and are_keys((keys := Lineup(value)).items):
        return _Mapping(cls, keys, _capture_all(Lineup(value.values())), _attributes(value))
    if (cls is set or cls is frozenset) and are_keys((members := Lineup(value)).items):
        return _Set(cls, members)
    if memory := _memory(value):
        return _Flat(cls, Blocks.copy_of(memory))
    return value if is_atom(value) else _Opaque(cls, encode(value, allow_pickle=True))


def compare(shadow: Any, value: Any) -> Change:
    """The patch shares memory with the value, so encode it before the value changes again."""
    if type(shadow) is Packed:
        if all_unchanged((shadow,), (value,)):
            return None, shadow
        return compare(_capture_members(shadow.unpack()), value)[0], capture(value)
    if not isinstance(shadow, _Shadow):
        if same(shadow, value):
            return None, value
    elif type(value) is shadow.cls and (change := shadow.compare(value)):
        return change
    return ["new", value], capture(value)


def rough_size(shadow: Any) -> int:
    """About how many bytes the value takes, from a sample."""
    if isinstance(shadow, _Shadow):
        return shadow.rough_size()
    return len(shadow) + 8 if type(shadow) in (str, bytes, Packed) else 8


class _Shadow:
    cls: type

    def compare(self, value: Any) -> Change | None:
        """With a value of the same type. None if it has to be sent whole."""
        raise NotImplementedError

    def rough_size(self) -> int:
        raise NotImplementedError


class _Sequence(_Shadow):
    def __init__(self, cls: type, items: Lineup, shadows: Lineup) -> None:
        self.cls, self.items, self.shadows = cls, items, shadows

    def compare(self, value: Sequence[Any]) -> Change:
        items = Lineup(value)
        runs = self.items.runs(items)
        pairs = [] if self.shadows is self.items else runs.copy()  # the same object may have changed inside
        splices = []
        shadows: dict[int, Any] = {}
        for old, new in self.items.gaps(items, runs):
            paired = min(old.stop - old.start, new.stop - new.start)
            pairs.append(Run(old.start, new.start, paired))
            added = Lineup(items.items[new.start + paired : new.stop])
            if added.items or old.start + paired < old.stop:
                splices.append([old.start + paired, old.stop, list(added.items)])
            if (captured := _capture_all(added)) is not added:
                shadows.update(enumerate(captured.items, new.start + paired))
        replaced, patched = _compare_pairs(self.shadows, items, pairs, shadows)
        patch = ["sequence", splices, replaced, patched] if splices or replaced or patched else None
        return patch, _Sequence(self.cls, items, _overlay(items, shadows))

    def rough_size(self) -> int:
        return _rough_size_of(self.shadows)


class _Mapping(_Shadow):
    def __init__(self, cls: type, keys: Lineup, shadows: Lineup, attributes: bytes | None) -> None:
        self.cls, self.keys, self.shadows, self.attributes = cls, keys, shadows, attributes

    def compare(self, value: dict[Any, Any]) -> Change | None:
        keys, values = Lineup(value), Lineup(value.values())
        pairs, removed, added = match_keys(self.keys, keys)
        if not are_keys([keys.items[j] for j in added]) or _attributes(value) != self.attributes:
            return None
        shadows = {j: shadow for j in added if (shadow := capture(values.items[j])) is not values.items[j]}
        replaced, patched = _compare_pairs(self.shadows, values, pairs, shadows)
        assigned = {keys.items[j]: values.items[j] for j in chain(replaced, added)}
        nested = {keys.items[j]: patch for j, patch in patched.items()}
        in_order = count_in_order(pairs)
        moved = list(keys.items[in_order:]) if in_order + len(added) < len(keys.items) else []
        patch = ["mapping", removed, assigned, nested, moved] if removed or assigned or nested or moved else None
        return patch, _Mapping(self.cls, keys, _overlay(values, shadows), self.attributes)

    def rough_size(self) -> int:
        return _rough_size_of(self.keys) + _rough_size_of(self.shadows)


class _Set(_Shadow):
    """A set keeps the order of its members until it grows, so few of them need a closer look."""

    def __init__(self, cls: type, members: Lineup) -> None:
        self.cls, self.members = cls, members

    def compare(self, value: set[Any]) -> Change | None:
        members = Lineup(value)
        _, removed, positions = match_keys(self.members, members)
        added = [members.items[j] for j in positions]
        if not are_keys(added):
            return None
        return ["set", removed, added] if removed or added else None, _Set(self.cls, members)

    def rough_size(self) -> int:
        return _rough_size_of(self.members)


class _Flat(_Shadow):
    def __init__(self, cls: type, blocks: Blocks) -> None:
        self.cls, self.blocks = cls, blocks

    def compare(self, value: Any) -> Change | None:
        if not (memory := _memory(value)):
            return None
        patch, blocks = self.blocks.compare(memory)
        return patch, _Flat(self.cls, blocks)

    def rough_size(self) -> int:
        return self.blocks.size


class _Opaque(_Shadow):
    """Anything else, such as a random generator, is compared by its encoding and sent whole."""

    def __init__(self, cls: type, encoded: bytes) -> None:
        self.cls, self.encoded = cls, encoded

    def compare(self, value: Any) -> Change:
        encoded = encode(value, allow_pickle=True)
        return (None, self) if encoded == self.encoded else (["new", value], _Opaque(self.cls, encoded))

    def rough_size(self) -> int:
        return len(self.encoded)


def _capture_all(values: Lineup) -> Lineup:
    return values if set(map(type, values.items)) <= SCALARS else Lineup(tuple(map(capture, values.items)))


def _overlay(values: Lineup, shadows: dict[int, Any]) -> Lineup:
    """The shadows of some values, given those that are not the values themselves."""
    if not shadows:
        return values
    items = list(values.items)
    for position, shadow in shadows.items():
        items[position] = shadow
    return Lineup(items)


def _compare_pairs(
    old: Lineup, new: Lineup, pairs: list[Run], shadows: dict[int, Any]
) -> tuple[dict[int, Any], dict[int, Patch]]:
    """The values to replace and the patches to apply, by new position. Adds the new shadows to `shadows`."""
    replaced, patched = {}, {}
    for i, j, length in chain.from_iterable(old.unlike_blocks(new, pair) for pair in pairs):
        before, after = old.items[i : i + length], new.items[j : j + length]
        offsets = list(compress(range(length), map(is_not, before, after)))
        if len(offsets) >= MANY and same_scalars(before, after):
            continue
        if len(offsets) >= MANY and all_unchanged(before, after):
            shadows.update(enumerate(before, j))
            continue
        for offset in offsets:
            patch, shadow = compare(before[offset], value := after[offset])
            if shadow is not value:
                shadows[j + offset] = shadow
            if patch and patch[0] == "new":
                replaced[j + offset] = value
            elif patch:
                patched[j + offset] = patch
    return replaced, patched


def _attributes(mapping: Any) -> bytes | None:
    return encode(vars(mapping), allow_pickle=True) if type(mapping) is not dict and vars(mapping) else None


def _memory(value: Any) -> Memory | None:
    kind = kind_of(type(value))
    reduced = kind.reduce(value) if kind and kind.flat else None
    return reduced if isinstance(reduced, Memory) else None


def _rough_size_of(shadows: Lineup) -> int:
    step = len(shadows.items) // SAMPLE + 1
    return step * sum(map(rough_size, shadows.items[::step]))
