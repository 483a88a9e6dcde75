import pyarrow as pa
import pytest

from airflow_pipeplugin import Blob, from_chunks
from airflow_pipeplugin.data.stream import Setting
from tests.data.sources.helpers import blocks, records


def ranges(stop=4):
    return ((start, start + 2) for start in range(0, stop, 2))


def numbers(chunk, stop=4):
    row = {}
    for row["n"] in range(*chunk):
        yield row


def test_chunks_are_read_in_order_and_name_their_records_places():
    read = blocks(from_chunks(ranges, numbers))
    assert [record for block in read for record in block.records()] == [{"n": n} for n in range(4)]
    assert read[1].place(1) == ("chunk (2, 4)", 2)


def test_a_blob_deep_inside_args_is_resolved():
    pipe = from_chunks(
        lambda limits: limits["stops"], lambda stop, **_: [{"n": stop}], args={"limits": {"stops": [Blob("n")]}}
    )
    assert list(pipe.open(Setting(blobs={"n": 6}))) == [{"n": 6}]


def test_args_reach_both_functions_with_blobs_resolved():
    assert len(records(from_chunks(ranges, numbers, args={"stop": Blob("n")}), Setting(blobs={"n": 6}))) == 6


def test_the_list_is_frozen():
    keys = [(0, 1)]
    source = from_chunks(lambda: keys, numbers).source
    listing = source.freeze(Setting())
    keys.append((1, 2))
    assert len(source.open(listing, Setting(), verify=True)) == 1


def test_chunks_that_other_runs_took_are_left_out():
    first, second = (from_chunks(ranges, numbers, args={"stop": stop}, only_new=True).source for stop in (4, 6))
    assert second.freeze(Setting(), set(first.identities(first.freeze(Setting())))) == ((4, 6),)


def test_a_table_stays_a_table():
    table = pa.table({"n": [1]})
    assert from_chunks(ranges, lambda _: table).source.open((0,), Setting(), verify=False).read(0).data is table


@pytest.mark.parametrize("result", [None, [(1, 2)], {"n": 1}])
def test_what_is_no_records_is_refused(result):
    with pytest.raises(TypeError, match="read_fn must give dicts or an Arrow table"):
        from_chunks(ranges, lambda _: result).source.open((0,), Setting(), verify=False).read(0)


def test_stop_iteration_is_not_the_end_of_the_data():
    with pytest.raises(RuntimeError, match="StopIteration"):
        from_chunks(ranges, lambda _: next(iter([]))).source.open((0,), Setting(), verify=False).read(0)
