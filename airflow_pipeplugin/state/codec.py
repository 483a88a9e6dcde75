"""Values to bytes and back, with their exact types, and with no pickle unless that is allowed.

Scalars and runs of records like JSON's are MessagePack's own. All else is a tagged array, such as `["tuple", [1, 2]]`.
"""

import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterator
from itertools import chain
from typing import Any

import msgspec

from airflow_pipeplugin.state import frame
from airflow_pipeplugin.state.advice import PLAIN_VALUES, advice_for
from airflow_pipeplugin.state.errors import FormatError, UnstorableError
from airflow_pipeplugin.state.kinds.registry import Memory, Unbuilt, kind_named, kind_of, register
from airflow_pipeplugin.state.storage import Bytes

__all__ = ["SCALARS", "are_plain_records", "copy", "decode", "encode", "encode_pieces", "register"]

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
COLLECTIONS: dict[str, Callable[[list[Any]], Any]] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
MAPPINGS: dict[str, Callable[[dict[Any, Any]], Any]] = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
LARGE = 4096  # longer bytes are written beside the tree rather than copied into it
PLAIN_DEPTH = 8

_PLAIN = SCALARS - {bytes}  # bytes may be large, and so are left to the buffers
_pack = msgspec.msgpack.encode


def encode(value: Any, *, name: str = "value", allow_pickle: bool = False) -> bytes:
    """Raises `UnstorableError`, which gives the path to the culprit, starting from `name`."""
    return b"".join(encode_pieces(value, name=name, allow_pickle=allow_pickle))


def encode_pieces(value: Any, *, name: str = "value", allow_pickle: bool = False) -> list[Bytes]:
    """The same bytes, not joined. A piece that is a memoryview shares memory with the value."""
    tree, buffers = _take_apart(value, name, allow_pickle)
    return frame.seal(tree, list(buffers.values()))


def decode(data: Bytes, *, allow_pickle: bool = False, unbuilt: bool = False) -> Any:
    """A new, writable value. Raises `DamagedError`, or `FormatError` for a newer version or a forbidden pickle.

    With `unbuilt`, its arrays and tensors are left as `Unbuilt` views of the data.
    """
    tree, buffers = frame.unseal(data)
    return _Decoder(buffers, allow_pickle, unbuilt).value(msgspec.msgpack.decode(tree))


def copy(value: Any, *, name: str = "value", allow_pickle: bool = False) -> Any:
    """What storing and loading it would give, with each buffer copied only once."""
    tree, buffers = _take_apart(value, name, allow_pickle)
    return _Decoder(buffers, allow_pickle).value(msgspec.msgpack.decode(tree))


def _take_apart(value: Any, name: str, allow_pickle: bool) -> tuple[bytes, dict[slice, Bytes]]:
    encoder = _Encoder(allow_pickle)
    try:
        return _pack(encoder.tree(value)), encoder.buffers
    except _Refusal as refusal:
        raise UnstorableError(refusal.explain(name, allow_pickle)) from refusal.__cause__
    except RecursionError:
        raise UnstorableError(f"Cannot store {name}: it contains itself, or is nested too deeply.") from None


class _Refusal(Exception):
    """Gathers the path to a value on its way out, so that the path costs nothing when all is well."""

    def __init__(self, what: str, advice: str = PLAIN_VALUES) -> None:
        self.what, self.advice, self.path = what, advice, ""

    def explain(self, name: str, allow_pickle: bool) -> str:
        or_pickle = "" if allow_pickle else ", or set allow_pickle=True on the job"
        return f"Cannot store {name}: {name}{self.path} is {self.what}. {self.advice}{or_pickle}."


class _Encoder:
    def __init__(self, allow_pickle: bool) -> None:
        self.allow_pickle = allow_pickle
        self.buffers: dict[slice, Bytes] = {}  # by their place, once they are joined
        self.size = 0

    def tree(self, value: Any) -> Any:
        cls = type(value)
        if cls in SCALARS:
            return self.scalar(value)
        if cls is dict or cls is Counter or cls is OrderedDict:
            tree = [cls.__name__, self.items(value, None), self.items(value.values(), value)]
            # A torch module's state keeps its layers' versions in an attribute.
            return ["attributes", tree, self.tree(vars(value))] if cls is not dict and vars(value) else tree
        if cls is list or cls is tuple:
            return [cls.__name__, self.items(value, range(len(value)))]
        if cls is set or cls is frozenset:
            return [cls.__name__, self.items(value, None)]
        if cls is Memory:
            return ["memory", self.tree(value.layout), *self.buffer(value.data)]
        if cls is Unbuilt:
            return [value.kind.tag, self.tree(value.memory)]
        return self.registered(value)

    def scalar(self, value: Any) -> Any:
        cls = type(value)
        if cls is int and not -(2**63) <= value < 2**64:
            return ["int", value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)]
        if cls is str and not value.isascii():
            try:
                return msgspec.Raw(_pack(value))
            except UnicodeEncodeError:  # lone surrogates, as in a file name that is not UTF-8
                return ["str", value.encode("utf-8", "surrogatepass")]
        if cls is bytes and len(value) > LARGE:
            return ["bytes", *self.buffer(value)]
        return value

    def items(self, items: Collection[Any], labels: Collection[Any] | None) -> Any:
        """The members of a container. `labels` are their keys or positions, where they have any."""
        types = set(map(type, items))
        scalars = types <= SCALARS and not (types == {bytes} and sum(map(len, items)) > LARGE * len(items))
        if scalars or (types == {dict} and are_plain_records(items, PLAIN_DEPTH)):
            try:
                return msgspec.Raw(_pack(list(items)))
            except OverflowError, UnicodeEncodeError:
                pass  # one of them needs a tag
        trees: list[Any] = []
        try:
            for item in items:
                trees.append(self.tree(item))
        except _Refusal as refusal:
            step = " (a key or member)" if labels is None else f"[{list(labels)[len(trees)]!r}]"
            refusal.path = step + refusal.path
            raise
        return trees

    def buffer(self, data: bytes | memoryview) -> tuple[int, int]:
        start, self.size = self.size, self.size + len(data)
        self.buffers[start : self.size] = data
        return start, self.size

    def registered(self, value: Any) -> list[Any]:
        cls = type(value)
        what, advice = f"of type {cls.__module__}.{cls.__qualname__}".replace("builtins.", ""), None
        if kind := kind_of(cls):
            try:
                return [kind.tag, self.tree(kind.reduce(value))]
            except UnstorableError as error:
                what, advice = str(error), PLAIN_VALUES
            except _Refusal as refusal:
                refusal.path = f" (inside the {cls.__name__})"  # users know nothing of its reduced form
                raise
        if not self.allow_pickle:
            raise _Refusal(what, advice or advice_for(value))
        try:
            return ["pickle", self.scalar(pickle.dumps(value, protocol=5))]
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise _Refusal(f"{what}, which cannot be pickled ({error})") from error


def are_plain_records(dicts: Collection[dict[Any, Any]], depth: int = 0, lists: Collection[list[Any]] = ()) -> bool:
    """Whether they hold only text keys, scalars and, to this depth, lists and dicts. It looks at a level at a time."""

    def values() -> Iterator[Any]:
        return chain.from_iterable(chain(map(dict.values, dicts), lists))

    others = set(map(type, values())) - _PLAIN
    if not others <= {dict, list} or (others and not depth) or not set(map(type, chain.from_iterable(dicts))) <= {str}:
        return False
    # Each only once, or a value that contains itself would multiply at each level.
    inner: Any = {cls: {id(value): value for value in values() if type(value) is cls}.values() for cls in others}
    return not inner or are_plain_records(inner.get(dict, ()), depth - 1, inner.get(list, ()))


class _Decoder:
    def __init__(self, buffers: memoryview | dict[slice, Any], allow_pickle: bool, unbuilt: bool = False) -> None:
        self.buffers, self.allow_pickle, self.unbuilt = buffers, allow_pickle, unbuilt

    def value(self, tree: Any) -> Any:
        if type(tree) is not list:
            return tree
        match tree:
            case [tag, keys, values] if tag in MAPPINGS:
                mapping = dict(zip(self.items(keys), self.items(values), strict=True))
                return mapping if tag == "dict" else MAPPINGS[tag](mapping)
            case ["attributes", bare, attributes]:
                vars(mapping := self.value(bare)).update(self.value(attributes))
                return mapping
            case [tag, items] if tag in COLLECTIONS:
                return COLLECTIONS[tag](self.items(items))
            case ["memory", layout, start, end]:
                return Memory(self.value(layout), self.buffers[start:end])
            case ["bytes", start, end]:
                return bytes(self.buffers[start:end])
            case ["int", data]:
                return int.from_bytes(data, "little", signed=True)
            case ["str", data]:
                return data.decode("utf-8", "surrogatepass")
            case ["pickle", data]:
                return self.unpickle(self.value(data))
        kind = kind_named(tree[0])
        if not self.unbuilt:
            return kind.rebuild(self.value(tree[1]))
        reduced = _Decoder(self.buffers, self.allow_pickle).value(tree[1])  # a kind is rebuilt from built values
        return Unbuilt(kind, reduced) if kind.flat and type(reduced) is Memory else kind.rebuild(reduced)

    def items(self, trees: list[Any]) -> list[Any]:
        return list(map(self.value, trees)) if list in map(type, trees) else trees

    def unpickle(self, data: bytes) -> Any:
        if not self.allow_pickle:
            raise FormatError(
                "The stored value holds a pickle, and loading one can run any code. "
                "If you trust the workspace, set allow_pickle=True on the job."
            )
        try:
            return pickle.loads(data)
        except (AttributeError, ImportError) as error:
            raise FormatError(
                f"The stored value holds a pickle of a class that cannot be found ({error}). "
                "Put the class back, or start afresh under a new run id or in a new folder."
            ) from error
