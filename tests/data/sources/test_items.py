import numpy as np
import pytest

from airflow_pipeplugin import Blob, from_items
from airflow_pipeplugin.data.stream import InputChangedError, Setting
from tests.data.sources.helpers import blocks, outcome, records


@pytest.mark.parametrize("count", [0, 1, 127, 1000])
def test_every_item_is_read_once_with_its_number(count):
    assert outcome(from_items({"n": n} for n in range(count))) == ({n + 1: {"n": n} for n in range(count)}, {})


def test_changing_a_record_changes_no_other_and_no_later_pass():
    shared = {"seen": []}
    chunks = from_items([shared] * 1000).source.open(None, Setting(), verify=False)
    first = chunks.read(0).records()
    first[0]["seen"].append(1)
    assert first[1] == chunks.read(0).records()[0] == shared == {"seen": []}


def test_a_blob_may_hold_the_items():
    assert records(from_items(Blob("rows")), Setting(blobs={"rows": [{"n": 1}]})) == [{"n": 1}]


@pytest.mark.parametrize("make", [int, np.array, lambda n: {(1, 2): n}, lambda n: {n}])
def test_other_items_are_never_mixed_with_old_progress(make):
    listing = from_items([{"n": make(1)}]).source.freeze(Setting())
    assert len(from_items([{"n": make(1)}]).source.open(listing, Setting(), verify=True)) == 1
    with pytest.raises(InputChangedError):
        from_items([{"n": make(2)}]).source.open(listing, Setting(), verify=True)


def test_a_small_list_is_cut_finely_enough_for_a_slow_function():
    assert max(map(len, blocks(from_items([{}] * 2000)))) <= 8


def test_one_dict_is_not_a_list_of_records():
    with pytest.raises(TypeError, match="a list of records"):
        from_items({"n": 1})
