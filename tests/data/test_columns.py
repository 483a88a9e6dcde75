import pickle
from collections import defaultdict

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from airflow_pipeplugin.data.columns import pick, transpose

values = st.none() | st.integers() | st.tuples(st.integers())


@given(st.lists(st.dictionaries(st.sampled_from("abc"), values), max_size=4))
def test_columns_hold_every_field_in_order_of_appearance(records):
    names = list(dict.fromkeys(name for record in records for name in record))
    assert list(transpose(records).items()) == [(name, [record.get(name) for record in records]) for name in names]


def test_a_mapping_that_makes_up_values_is_not_asked_to():
    assert transpose([{"a": 1}, defaultdict(int, b=2)]) == {"a": [1, None], "b": [None, 2]}


@given(st.integers(0, 9), st.integers(0, 9))
def test_a_run_of_records_is_the_same_from_a_list_and_a_table(start, stop):
    records = [{"id": number, "tags": ["x"] * number} for number in range(9)]
    whole = pa.Table.from_pylist(records)
    table = pa.concat_tables([whole[:4], whole[4:]])
    assert pick(records, range(start, stop)) == pick(table, range(start, stop)).to_pylist() == records[start:stop]


def test_a_run_of_a_table_does_not_carry_the_rest_along():
    table = pa.table({"text": ["x" * 1000] * 1000})
    assert len(pickle.dumps(pick(table, range(5, 7)))) < 4000
