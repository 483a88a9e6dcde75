import inspect
import pickle
import random
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from enum import IntEnum
from importlib import import_module
from pathlib import Path, PurePosixPath, PureWindowsPath
from zoneinfo import ZoneInfo

import numpy as np
import pendulum
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st

from airflow_pipeplugin.state import frame
from airflow_pipeplugin.state.codec import copy, decode, encode, encode_pieces, register
from airflow_pipeplugin.state.errors import DamagedError, FormatError, UnstorableError
from airflow_pipeplugin.state.kinds.registry import MODULES
from tests.support.equality import exact

Point = namedtuple("Point", "x y")
Level = IntEnum("Level", "LOW")


@dataclass
class Custom:
    x: int = 1


def round_trip(value):
    return decode(encode(value))


def as_a_retry_loads_it(value):
    return copy(decode(encode(decode(encode(value), unbuilt=True)), unbuilt=True))


EACH_WAY = pytest.mark.parametrize("round_trip", [round_trip, copy, as_a_retry_loads_it])


HASHABLE = [
    *(None, True, 0, -1, 2**63, 2**64, -(2**63) - 1, 10**5000, 1.0, -0.0, float("nan"), float("inf")),
    *("", "é\u2028", "bad\udc80name", b"", b"\x00" * 5000, (), (1, ("list", [2][0])), frozenset({1, "a"})),
    *(date(2024, 2, 29), time(1, 2, 3, 4), time(1, tzinfo=UTC), timedelta(-1, 2, 3), datetime(1, 1, 1)),
    datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=-3), "BRT")),
    datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1),
    *(pendulum.datetime(2024, 1, 2, tz=zone) for zone in ("UTC", "Asia/Tokyo", 2)),
    *(pendulum.date(2024, 1, 2), pendulum.time(1, 2), pendulum.duration(months=1, days=-9, seconds=5.5)),
    pendulum.datetime(2024, 3, 2) - pendulum.datetime(2024, 1, 1),
    *(Path("/a/b"), PurePosixPath("a"), PureWindowsPath("C:/a")),
    *(np.float32(0.1), np.float64(1), np.int8(-1), np.longlong(1), np.True_, np.complex64(1j), np.float16("nan")),
    *(np.str_("é"), np.str_(""), np.bytes_(b"a"), np.datetime64("2024-01-02"), np.timedelta64(1, "ms")),
]
OTHERS = [
    *([], {}, set(), bytearray(b"ab"), ["tuple", [1]], [2**70, "\udc80", 1], [b"a" * 5000, b"b" * 5000]),
    *(OrderedDict(b=1, a=2), Counter({"b": 0, "a": -1}), {"b": {1: [{2}]}, "a": None}),
    *(np.array(1.5), np.zeros((0, 3)), np.arange(12).reshape(3, 4)[::2, ::-1], np.arange(6)[::2]),
    *(np.arange(3, dtype=">i2"), np.array(["a", "bcd"]), np.array(["2024-01-01"], "M8[D]")),
    *(np.array([[1, None], [(2,), "a"]], dtype=object), np.array(["a", "bcd"], np.dtypes.StringDType())),
    *(np.ones(2, [("a", "f4", (2,)), ("b", "U3")]), np.ones(2, [("a", "i4"), ("b", "O")]), np.ones(1, "i4,f8")[0]),
    np.broadcast_to(np.int64(1), (3,)),
]


@pytest.fixture(autouse=True)
def _print_long_ints():
    limit = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    yield
    sys.set_int_max_str_digits(limit)


@pytest.mark.parametrize("value", HASHABLE + OTHERS, ids=lambda value: type(value).__name__)
@EACH_WAY
def test_a_value_keeps_its_exact_type(value, round_trip):
    assert exact(round_trip(value)) == exact(value)
    assert exact(round_trip([1, value])) == exact([1, value])


def test_any_hashable_value_may_be_a_key_or_a_member():
    for key in HASHABLE:
        assert exact(round_trip([{key: 1}, {key}])) == exact([{key: 1}, {key}])


KEYS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()) | st.binary() | st.datetimes()
ARRAYS = numpy_st.arrays(numpy_st.scalar_dtypes(), numpy_st.array_shapes(min_dims=0, min_side=0, max_side=3))


@EACH_WAY
@given(
    st.recursive(
        KEYS | ARRAYS | st.sets(KEYS),
        lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS | st.tuples(KEYS), inner),
        max_leaves=12,
    )
)
def test_random_values_round_trip(round_trip, value):
    assert exact(round_trip(value)) == exact(value)


@pytest.mark.parametrize("odd", [1.0, True, None, 2**70, "\ud800", b"x" * 5000, (1,), {1: 2}])
def test_a_list_of_records_keeps_its_types_and_key_order(odd):
    records = [{"b": 1, "a": "x"}, {}, {"a": odd, "b": 2}]
    assert exact(decode(encode(records))) == exact(records)


@pytest.mark.parametrize(
    "odd", [["tuple", [1]], [], 2**70, "\ud800", b"x", bytearray(1), (1,), {1}, {1: 2}, Counter(a=1), np.float64(1)]
)
@pytest.mark.parametrize("depth", [1, 2, 3, 8, 9, 12])
def test_nested_records_keep_their_types_at_any_depth(odd, depth):
    for level in range(depth):
        odd = {"b": odd, "a": [0.5]} if level % 2 else [odd, {}]
    records = [{"turns": [{"role": "user"}]}, {"odd": odd}]
    assert exact(round_trip(records)) == exact(records)


def test_records_nested_to_the_limit_round_trip():
    value = None
    for _ in range(256):
        value = {"a": value}
    assert round_trip(value) == value


def test_arrays_come_back_writable_unshared_and_in_their_own_order():
    frozen = np.frombuffer(bytes(48)).reshape(2, 3).T
    data = encode(frozen)
    first = decode(data)
    first += 1
    assert first.flags.f_contiguous
    assert not decode(data).any()


def test_a_copy_shares_no_memory_that_can_change():
    value = [np.zeros(3), bytearray(3)]
    unbuilt = decode(encode(value), unbuilt=True)
    for member in (*copy(value), *copy(unbuilt)):
        member[0] = 1
    assert exact(value) == exact(copy(unbuilt)) == exact([np.zeros(3), bytearray(3)])


def test_large_buffers_are_not_copied_on_the_way_out():
    array, keys = np.zeros(10_000, np.uint8), [bytes(10_000)]
    pieces = encode_pieces([array, keys])
    assert np.shares_memory(array, np.asarray(pieces[-2]))
    assert pieces[-1] is keys[0]


@pytest.mark.parametrize(
    ("generator", "draw"),
    [
        (random.Random(1), lambda rng: rng.gauss()),
        (np.random.RandomState(1), lambda rng: rng.normal()),
        (np.random.default_rng(1), lambda rng: (rng.integers(9, dtype="u4"), rng.spawn(1)[0].random())),
        (np.random.Generator(np.random.Philox(1)), lambda rng: rng.random()),
        (np.random.MT19937(1), lambda rng: rng.random_raw()),
    ],
)
@EACH_WAY
def test_a_generator_carries_on_where_it_was(generator, draw, round_trip):
    draw(generator)
    copy = round_trip(generator)
    assert type(copy) is type(generator)
    assert [draw(copy) for _ in range(3)] == [draw(generator) for _ in range(3)]


@EACH_WAY
def test_an_arrow_table_keeps_its_schema(round_trip):
    table = pa.table({"a": pa.array(["x", "y", None]).dictionary_encode(), "b": [[1], [], None]}, metadata={"k": "v"})
    for value in (table, table.slice(1), table.slice(0, 0)):
        assert round_trip(value).equals(value, check_metadata=True)


@pytest.mark.parametrize("culprit", [Custom(), Point(1, 2), Level.LOW, defaultdict(int), np.ma.array([1]), len])
def test_anything_else_is_an_error_that_names_the_blob_and_the_path(culprit):
    with pytest.raises(UnstorableError) as caught:
        encode({"layers": [0, OrderedDict(act=(culprit,))]}, name="model")
    message = str(caught.value)
    assert "model['layers'][1]['act'][0] is of type" in message
    assert type(culprit).__name__ in message
    assert "allow_pickle=True" in message


@pytest.mark.parametrize(
    ("culprit", "advice"),
    [
        *((defaultdict(int), "dict(it)"), (deque(), "list(it)"), (Point(1, 2), "it._asdict()")),
        *((Level.LOW, "it.value"), (Custom(), "asdict(it)"), (pa.array([1]), "numpy.asarray(it)")),
        *((len, "plain values"), (np.ones(1, "i4,f8")[["f1", "f0"]], "repack_fields")),
    ],
)
def test_the_error_says_what_to_store_instead(culprit, advice):
    with pytest.raises(UnstorableError) as caught:
        encode([culprit])
    assert advice in str(caught.value)


def test_a_pickle_whose_class_is_gone_is_explained(monkeypatch):
    data = encode(Custom(), allow_pickle=True)
    monkeypatch.delitem(globals(), "Custom")
    with pytest.raises(FormatError, match=r"class that cannot be found.*Custom"):
        decode(data, allow_pickle=True)


def test_an_unstorable_key_is_called_a_key():
    with pytest.raises(UnstorableError, match=r"value\['a'\] \(a key or member\) is of type .*Level"):
        encode({"a": {Level.LOW: 1}})


def test_a_culprit_inside_an_array_is_placed_at_the_array():
    with pytest.raises(UnstorableError, match=r"value\[0\] \(inside the ndarray\) is of type .*Custom"):
        encode([np.array([1, Custom()])])


def test_a_value_that_contains_itself_is_refused():
    value = []
    value.append(value)
    with pytest.raises(UnstorableError, match="contains itself"):
        encode(value)


def test_records_that_all_refer_to_their_own_list_are_refused():
    records = []
    records += [{"siblings": records} for _ in range(1000)]
    with pytest.raises(UnstorableError, match="contains itself"):
        encode(records)


def test_pickle_is_written_and_read_only_when_allowed(monkeypatch):
    value = {"a": [Custom(), Point(1, 2)]}
    data = encode(value, allow_pickle=True)
    assert exact(decode(data, allow_pickle=True)) == exact(value)
    monkeypatch.setattr(pickle, "loads", lambda _: pytest.fail("unpickled"))
    with pytest.raises(FormatError, match="allow_pickle=True"):
        decode(data)


def test_what_even_pickle_cannot_store_is_named():
    with pytest.raises(UnstorableError, match=r"blob\['f'\] is of type function, which cannot be pickled"):
        encode({"f": lambda: 1}, name="blob", allow_pickle=True)


def test_a_registered_type_is_stored_without_pickle():
    class Ruler(Custom):
        pass

    register(Ruler, lambda ruler: ruler.x, Ruler, tag="ruler")
    assert round_trip([Ruler(3)]) == [Ruler(3)]


def test_a_fresh_process_loads_the_kinds_that_it_meets():
    code = "import sys; from airflow_pipeplugin.state.codec import decode; print(decode(sys.stdin.buffer.read()))"
    data = encode([np.arange(2), date(2024, 1, 2)])
    printed = subprocess.run([sys.executable, "-c", code], input=data, capture_output=True, check=True).stdout
    assert printed == b"[array([0, 1]), datetime.date(2024, 1, 2)]\n"


@pytest.mark.parametrize("tag", ["Dataset", "History"])
def test_our_own_kinds_are_found_where_the_registry_looks(tag):
    assert f'tag="{tag}"' in inspect.getsource(import_module(f"airflow_pipeplugin.{MODULES[tag]}"))


def test_every_changed_or_missing_byte_is_detected():
    data = encode({"a": np.arange(3), "b": "text"})
    for position in range(len(data)):
        for damaged in (data[:position], data[:position] + bytes([data[position] ^ 2]) + data[position + 1 :]):
            with pytest.raises(DamagedError):
                decode(damaged)


def test_a_newer_format_is_refused_by_name(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(frame, "FORMAT", 7)
        data = encode(1)
    with pytest.raises(FormatError, match=r"format version 7.*up to version 1"):
        decode(data)
