import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from http import HTTPStatus
from pathlib import Path
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_pipeplugin.data.block import RecordError
from airflow_pipeplugin.data.sinks import parquet
from airflow_pipeplugin.data.sinks.base import ParquetSink
from airflow_pipeplugin.data.sinks.schema import concat, to_table
from tests.support.sinks import write

NOON = datetime(2026, 3, 1, 12, 0, 0, 5)


@pytest.fixture(params=["in one part", "in separate parts", "in large parts"])
def write_column(request, tmp_path, monkeypatch):
    if request.param == "in large parts":
        monkeypatch.setattr(parquet, "_TINY_BYTES", 0)

    def write_values(values):
        records = [{"v": value} for value in values]
        chunks = [records] if request.param == "in one part" else [[record] for record in records]
        return write(ParquetSink(), chunks, tmp_path)

    return write_values


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([None, "é"], pa.string()),
        ([None, None], pa.null()),
        ([1, None, 2.5], pa.float64()),
        ([2**53, 0.5], pa.float64()),
        ([1, 2**64 - 1], pa.uint64()),
        ([np.int8(1), 1000], pa.int64()),
        ([np.uint8(200), np.int8(-1)], pa.int16()),
        ([np.float32(0.5), 0.1], pa.float64()),
        ([np.float32(0.1), np.int32(2**24 + 1)], pa.float64()),
        ([np.float16(0.5), np.float16(2)], pa.float16()),
        ([np.bool_(True), False], pa.bool_()),
        ([np.str_("a"), "b"], pa.string()),
        ([b"\xff", None], pa.binary()),
        ([None, date(2026, 3, 1)], pa.date32()),
        ([NOON, None], pa.timestamp("us")),
        ([NOON.replace(tzinfo=timezone(timedelta(hours=2))), NOON.replace(tzinfo=UTC)], pa.timestamp("us", "UTC")),
        ([time(1, 2, 3, 4)], pa.time64("us")),
        ([timedelta(days=-1, microseconds=3)], pa.duration("us")),
        ([Decimal("1.5"), Decimal("100.125")], pa.decimal128(6, 3)),
        ([Decimal("1.5"), 3], pa.decimal128(21, 1)),
        ([[], None, [1], [None, 2.5]], pa.list_(pa.float64())),
        ([[], [[]], [["a"]]], pa.list_(pa.list_(pa.string()))),
        ([{}, None, {}], pa.struct([])),
        ([[{}], []], pa.list_(pa.struct([]))),
    ],
)
def test_values_are_kept_in_the_narrowest_type_that_holds_them_all(write_column, values, kind):
    dataset = write_column(values)
    assert dataset.schema == pa.schema([("v", kind)])
    assert [record["v"] for record in dataset] == values


@pytest.mark.parametrize(
    ("values", "expected", "kind"),
    [
        ([np.arange(2, dtype="u2"), np.arange(0, dtype="u2")], [[0, 1], []], pa.list_(pa.uint16())),
        ([np.arange(2, dtype="u2"), None], [[0, 1], None], pa.list_(pa.uint16())),
        ([np.arange(2, dtype="i4"), [2**40]], [[0, 1], [2**40]], pa.list_(pa.int64())),
        ([np.arange(4, dtype=">i4")[::2]], [[0, 2]], pa.list_(pa.int32())),
        ([np.eye(2, dtype="f4"), np.ones((1, 1), "f4")], [[[1, 0], [0, 1]], [[1]]], pa.list_(pa.list_(pa.float32()))),
        ([np.eye(2, dtype="f4").T], [[[1, 0], [0, 1]]], pa.list_(pa.list_(pa.float32()))),
        ([np.array(["a", "bc"])], [["a", "bc"]], pa.list_(pa.string())),
        ([np.array(3)], [3], pa.int64()),
        ([np.datetime64("2026-03-01")], [date(2026, 3, 1)], pa.date32()),
        ([np.timedelta64(3, "s")], [timedelta(seconds=3)], pa.duration("s")),
        ([np.datetime64("2026-03-01T12:00")], [datetime(2026, 3, 1, 12)], pa.timestamp("us")),
        ([np.ma.array([1, 2], mask=[0, 1])], [[1, None]], pa.list_(pa.int64())),
        ([(1, 2)], [[1, 2]], pa.list_(pa.int64())),
        ([Path("a/b"), "c"], ["a/b", "c"], pa.string()),
    ],
)
def test_arrays_become_lists_of_their_own_type(write_column, values, expected, kind):
    dataset = write_column(values)
    assert dataset.schema.types == [kind]
    assert [record["v"] for record in dataset] == expected


def test_tensors_are_stored_as_arrays():
    torch = pytest.importorskip("torch")

    record = {"ids": torch.arange(2), "loss": torch.tensor(0.5, requires_grad=True), "e": torch.ones(1).bfloat16()}
    assert to_table([record]).to_pylist() == [{"ids": [0, 1], "loss": 0.5, "e": [1.0]}]


def test_pandas_values_keep_their_nanoseconds_and_nulls(write_column):
    pd = pytest.importorskip("pandas")

    fine = {"at": pd.Timestamp("2026-03-01 00:00:00.000000001"), "took": pd.Timedelta(1)}
    dataset = write_column([{"at": NOON, "took": pd.NA}, fine, {"at": pd.NaT, "took": timedelta(1)}])
    expected = [{"at": NOON, "took": None}, fine, {"at": None, "took": timedelta(1)}]
    assert [record["v"] for record in dataset] == expected


def test_a_tiny_part_may_be_of_any_depth_that_a_large_one_may(tmp_path):
    value = 1
    for depth in range(95):
        value = {"a": value}
        if depth > 55:
            assert list(write(ParquetSink(), [[{"v": value}]], tmp_path)) == [{"v": value}]


def test_the_schema_does_not_depend_on_the_size_of_parts(tmp_path):
    record = {"at": np.datetime64("2026-03-01T12:00:01"), "turns": [{"ids": [1]}], "none": {}, "text": "x" * 100}
    tiny, large = (write(ParquetSink(), [[record] * count], tmp_path / str(count)) for count in (1, 1000))
    assert tiny.schema.serialize() == large.schema.serialize()
    assert list(tiny) * 1000 == list(large)


@pytest.mark.parametrize(("wrap", "deepest"), [(lambda value: [value], 48), (lambda value: {"a": value}, 95)])
def test_nesting_that_readers_would_refuse_is_refused(write_column, wrap, deepest):
    value = 1
    for _ in range(deepest):
        value = wrap(value)
    assert list(write_column([None, value])) == [{"v": None}, {"v": value}]
    with pytest.raises(RecordError, match=r"line 2: column 'v.* nested more deeply"):
        write_column([None, wrap(value)])


def test_a_table_with_two_columns_of_one_name_is_refused(tmp_path):
    with pytest.raises(RecordError, match="column 'a' is there twice"):
        write(ParquetSink(), [pa.table([[1], [2]], ["a", "a"])], tmp_path)


def test_keys_that_appear_late_are_kept_at_any_depth(write_column):
    dataset = write_column([{}, {"b": [{"x": 1}]}, None, {"a": "late", "b": [{"y": True, "x": 0.5}]}])
    assert [record["v"] for record in dataset] == [
        {"b": None, "a": None},
        {"b": [{"x": 1.0, "y": None}], "a": None},
        None,
        {"b": [{"x": 0.5, "y": True}], "a": "late"},
    ]


@pytest.mark.parametrize(
    ("values", "column", "line"),
    [
        ([1, None, "1", 2], "v", 3),
        ([1.5, True], "v", 2),
        ([True, 1], "v", 2),
        (["a", b"a"], "v", 2),
        ([NOON.date(), NOON], "v", 2),
        ([NOON, NOON.replace(tzinfo=UTC)], "v", 2),
        ([Decimal("0.1"), 0.1], "v", 2),
        ([[1], 1], "v", 2),
        ([{"a": 1}, [1]], "v", 2),
        ([{"a": [{"b": 1}]}, {"a": []}, {"a": [{"b": "x"}]}], "v.a[].b", 3),
        ([0.5, 2**53 + 1], "v", 2),
        ([2**63, -1], "v", 2),
        ([1, 2**64], "v", 2),
        (["a", "\ud800"], "v", 2),
        ([None, {1, 2}], "v", 2),
        ([None, {1: 2}], "v", 2),
        ([None, time(1, tzinfo=UTC)], "v", 2),
        ([None, np.array([1j])], "v[]", 2),
        ([dict.fromkeys(map(str, range(start, start + 5001))) for start in (0, 5001)], "v", 2),
    ],
)
def test_what_would_be_changed_or_rounded_is_refused_with_its_column_and_place(write_column, values, column, line):
    with pytest.raises(RecordError) as caught:
        write_column(values)
    assert str(caught.value).startswith(f"in.jsonl, line {line}: column {column!r} ")
    assert "map()" in str(caught.value)


def test_a_conflict_between_parts_names_the_record_not_just_its_part(tmp_path):
    chunks = [[{"m": {"a": 1}}], [{"m": None}, {"m": {"ab": 2}}, {"m": {"a": "x"}}]]
    with pytest.raises(RecordError, match=r"in.jsonl, line 4: column 'm.a' holds string here, but int64"):
        write(ParquetSink(), chunks, tmp_path)


def test_records_with_no_fields_are_counted(tmp_path):
    dataset = write(ParquetSink(), [[{}, {}], [{}]], tmp_path)
    assert list(dataset) == [{}, {}, {}]
    assert dataset.to_arrow().shape == (3, 0)


def test_tables_of_arrows_other_types_are_widened_too(tmp_path):
    first = pa.table({"label": pa.array(["a"]).dictionary_encode(), "ids": pa.array([[1]], pa.list_(pa.int32(), 1))})
    second = pa.table({"ids": pa.array([[1, 2]], pa.large_list(pa.int64())), "label": pa.array(["b"], "large_string")})
    expected = [{"label": "a", "ids": [1]}, {"label": "b", "ids": [1, 2]}]
    assert concat([first, second]).to_pylist() == expected
    assert list(write(ParquetSink(), [first, second], tmp_path)) == expected


def _shapes():
    """Strategies for the values of one column."""
    numbers = st.integers(-(2**53), 2**53) | st.floats(allow_nan=False)
    leaves = st.sampled_from([st.text(max_size=3), numbers, st.booleans(), st.dates(), st.binary(max_size=3)])
    return st.recursive(leaves, lambda inner: inner.map(_lists) | _dicts(inner), max_leaves=5)


def _lists(items):
    return st.lists(st.none() | items, max_size=2)


def _dicts(shapes):
    fields = st.dictionaries(st.sampled_from("abc"), shapes.map(lambda shape: st.none() | shape))
    return fields.map(lambda optional: st.fixed_dictionaries({}, optional=optional))


def _without_null_keys(value):
    if isinstance(value, dict):
        return {key: _without_null_keys(each) for key, each in value.items() if each is not None}
    return [_without_null_keys(each) for each in value] if isinstance(value, list) else value


@given(chunks=_dicts(_shapes()).flatmap(lambda record: st.lists(st.lists(record, max_size=3), max_size=4)))
def test_neither_schema_nor_records_depend_on_where_parts_end(tmp_path_factory, chunks):
    records = [record for chunk in chunks for record in chunk]
    dataset = write(ParquetSink(), chunks, tmp_path_factory.mktemp("workspace"))
    assert dataset.to_arrow() == to_table(records)
    assert _without_null_keys(list(dataset)) == _without_null_keys(records)


def test_writing_imports_no_pandas_and_leaves_pyarrow_able_to_use_it(tmp_path):
    pytest.importorskip("pandas")
    script = f"""
import sys, numpy as np, pyarrow as pa
from airflow_pipeplugin.data.sinks.base import ParquetSink
from tests.support.sinks import write
chunks = [[{{"a": 1, "ids": np.arange(3), "m": {{}}}}], [{{"a": 0.5, "late": "x"}}]]
assert len(list(write(ParquetSink(), chunks, {str(tmp_path)!r}))) == 2
assert "pandas" not in sys.modules
import pandas
assert pa.table(pandas.DataFrame({{"a": [1.0, np.nan]}}))["a"].null_count == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[3])


def test_a_pyarrow_without_the_private_name_only_costs_the_import_of_pandas():
    pytest.importorskip("pandas")
    script = """
import pyarrow as pa
private = vars(pa.lib).pop("_pandas_api")
from airflow_pipeplugin.data.sinks.schema import to_table
pa.lib._pandas_api = private
assert to_table([{"a": 1}]).to_pylist() == [{"a": 1}]
import pandas
assert pa.array(pandas.Series([1.0, None])).null_count == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_ids_and_enums_are_stored_as_jsonl_stores_them():
    record = {"id": UUID(int=1), "status": HTTPStatus.OK, "side": Enum("Side", {"LEFT": "l"}).LEFT}
    assert to_table([record]).to_pylist() == [{"id": str(UUID(int=1)), "status": 200, "side": "l"}]
