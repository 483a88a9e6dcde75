"""A shadow remembers a value as it was, and gives the patch that leads from there to a later value.

An atom is its own shadow. Comparing uses a shadow up, and gives a new one.
"""

from abc import ABC, abstractmethod
from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_pipeplugin.state.codec import SCALARS, encode
from airflow_pipeplugin.state.deltas.atoms import are_keys, are_scalars, differing, is_atom, not_identical, pick, same
from airflow_pipeplugin.state.deltas.blocks import Blocks
from airflow_pipeplugin.state.deltas.lineup import Lineup, Run
from airflow_pipeplugin.state.deltas.matching import match_keys
from airflow_pipeplugin.state.deltas.packed import CONTAINERS, Packed, all_unchanged, pack
from airflow_pipeplugin.state.deltas.patches import Patch
from airflow_pipeplugin.state.kinds.registry import Memory, Unbuilt, kind_of

SHORT_TUPLE = 32  # a longer one is compared item by item, like a list
TINY = 128  # a packed container of fewer bytes is no larger than its patch would be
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
    if cls is Unbuilt:
        return _Stored(value.kind.cls, value.memory)
    if memory := _memory(value):
        return _Flat(cls, Blocks.copy_of(memory))
    return value if is_atom(value) else _Opaque(cls, encode(value, allow_pickle=True))


def compare(shadow: Any, value: Any) -> Change:
    """The patch shares memory with the value, so encode it before the value changes again."""
    if type(shadow) is Packed:
        if all_unchanged((shadow,), (value,)):
            return None, shadow
        if len(shadow) >= TINY:
            return compare(_capture_members(shadow.unpack()), value)[0], capture(value)
    elif not isinstance(shadow, _Shadow):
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


@dataclass(eq=False)
class _Shadow(ABC):
    cls: type

    @abstractmethod
    def compare(self, value: Any) -> Change | None:
        """With a value of the same type. None if it has to be sent whole."""

    @abstractmethod
    def rough_size(self) -> int: ...


@dataclass(eq=False)
class _Sequence(_Shadow):
    items: Lineup
    shadows: Lineup  # the very same lineup if each item is its own shadow

    def compare(self, value: Sequence[Any]) -> Change:
        items = Lineup(value)
        members = _Members(self.shadows, items)
        runs = list(self.items.runs(items))
        if self.shadows is not self.items:  # the same object may have changed inside
            members.compare_runs(runs)
        splices = []
        for old, new in self.items.gaps(items, runs):
            paired = min(old.stop - old.start, new.stop - new.start)
            members.compare_runs([Run(old.start, new.start, paired)])
            if old.stop - old.start != new.stop - new.start:
                splices.append([old.start + paired, old.stop, members.add(range(new.start + paired, new.stop))])
        changes = [splices, members.replaced, members.patched]
        return ["sequence", *changes] if any(changes) else None, _Sequence(self.cls, items, members.shadows())

    def rough_size(self) -> int:
        return _rough_size_of(self.shadows)


@dataclass(eq=False)
class _Mapping(_Shadow):
    keys: Lineup
    shadows: Lineup
    attributes: bytes | None

    def compare(self, value: dict[Any, Any]) -> Change | None:
        keys = Lineup(value)
        match = match_keys(self.keys, keys)
        new_keys = pick(keys.items, match.added)
        if not are_keys(new_keys) or _attributes(value) != self.attributes:
            return None
        members = _Members(self.shadows, Lineup(value.values()))
        members.compare_runs(match.runs)
        members.compare_strays(match.strays)
        assigned = {keys.items[position]: member for position, member in members.replaced.items()}
        assigned.update(zip(new_keys, members.add(match.added), strict=True))
        patched = {keys.items[position]: patch for position, patch in members.patched.items()}
        in_order = match.count_in_order()
        moved = list(keys.items[in_order:]) if in_order + len(new_keys) < len(keys.items) else []
        changes = [match.removed, assigned, patched, moved]
        shadow = _Mapping(self.cls, keys, members.shadows(), self.attributes)
        return ["mapping", *changes] if any(changes) else None, shadow

    def rough_size(self) -> int:
        return _rough_size_of(self.keys) + _rough_size_of(self.shadows)


@dataclass(eq=False)
class _Set(_Shadow):
    """A set keeps the order of its members until it grows, so few of them need a closer look."""

    members: Lineup

    def compare(self, value: set[Any]) -> Change | None:
        members = Lineup(value)
        match = match_keys(self.members, members)
        added = pick(members.items, match.added)
        if not are_keys(added):
            return None
        return ["set", match.removed, added] if match.removed or added else None, _Set(self.cls, members)

    def rough_size(self) -> int:
        return _rough_size_of(self.members)


@dataclass(eq=False)
class _Flat(_Shadow):
    blocks: Blocks

    def compare(self, value: Any) -> Change | None:
        if not (memory := _memory(value)):
            return None
        patch, blocks = self.blocks.compare(memory)
        return patch, _Flat(self.cls, blocks)

    def rough_size(self) -> int:
        return self.blocks.size


@dataclass(eq=False)
class _Stored(_Shadow):
    """Nothing changes these bytes, so they need no copy until there is something to compare."""

    memory: Memory

    def compare(self, value: Any) -> Change | None:
        return _Flat(self.cls, Blocks.copy_of(self.memory)).compare(value)

    def rough_size(self) -> int:
        return len(self.memory.data)


@dataclass(eq=False)
class _Opaque(_Shadow):
    """Anything else, such as a random generator, is compared by its encoding and sent whole."""

    encoded: bytes

    def compare(self, value: Any) -> Change:
        encoded = encode(value, allow_pickle=True)
        return (None, self) if encoded == self.encoded else (["new", value], _Opaque(self.cls, encoded))

    def rough_size(self) -> int:
        return len(self.encoded)


class _Members:
    """Compares a sequence's items, or a mapping's values, with their old shadows. Results go by new position."""

    def __init__(self, old_shadows: Lineup, values: Lineup) -> None:
        self._old, self._new = old_shadows, values
        self._shadows: dict[int, Any] = {}  # only those that are not the values themselves
        self.replaced: dict[int, Any] = {}
        self.patched: dict[int, Patch] = {}

    def compare_runs(self, runs: Iterable[Run]) -> None:
        for run in runs:
            for i, j, length in self._old.unlike_blocks(self._new, run):
                self._compare(range(j, j + length), self._old.items[i : i + length], self._new.items[j : j + length])

    def compare_strays(self, origins: dict[int, int]) -> None:
        self._compare(list(origins), pick(self._old.items, origins.values()), pick(self._new.items, origins))

    def add(self, positions: Sequence[int]) -> list[Any]:
        """Remember the values that are new here, and return them."""
        values = pick(self._new.items, positions)
        if not are_scalars(values):
            for position, value in zip(positions, values, strict=True):
                self._remember(position, capture(value))
        return values

    def shadows(self) -> Lineup:
        if not self._shadows:
            return self._new
        items = list(self._new.items)
        for position, shadow in self._shadows.items():
            items[position] = shadow
        return Lineup(items)

    def _compare(self, positions: Sequence[int], shadows: Sequence[Any], values: Sequence[Any]) -> None:
        if are_scalars(shadows) and are_scalars(values):
            self.replaced |= {positions[offset]: values[offset] for offset in differing(shadows, values)}
        elif all_unchanged(shadows, values):
            self._shadows.update(zip(positions, shadows, strict=True))
        else:
            for offset in not_identical(shadows, values):
                patch, shadow = compare(shadows[offset], values[offset])
                self._remember(positions[offset], shadow)
                if patch and patch[0] == "new":
                    self.replaced[positions[offset]] = values[offset]
                elif patch:
                    self.patched[positions[offset]] = patch

    def _remember(self, position: int, shadow: Any) -> None:
        if shadow is not self._new.items[position]:
            self._shadows[position] = shadow


def _capture_all(values: Lineup) -> Lineup:
    return values if are_scalars(values.items) else Lineup(tuple(map(capture, values.items)))


def _attributes(mapping: Any) -> bytes | None:
    return encode(vars(mapping), allow_pickle=True) if type(mapping) is not dict and vars(mapping) else None


def _memory(value: Any) -> Memory | None:
    kind = kind_of(type(value))
    reduced = kind.reduce(value) if kind and kind.flat else None
    return reduced if isinstance(reduced, Memory) else None


def _rough_size_of(shadows: Lineup) -> int:
    step = len(shadows.items) // SAMPLE + 1
    return step * sum(map(rough_size, shadows.items[::step]))
