import json
import math
import random

import pytest

from airflow_pipeplugin import read_jsonl
from tests.data.sources.helpers import CHUNK_SIZES, blocks, outcome, records, write


def nested(depth):
    return '{"a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@pytest.mark.parametrize("size", CHUNK_SIZES)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_blank_lines_and_byte_order_marks_are_skipped(tmp_path, size, end):
    text = end.join(['\ufeff{"a": "é\u2028x"}', "", "  \t", '\ufeff{"a": 2}', '{"a": 3}'])
    good, bad = outcome(read_jsonl(write(tmp_path / "a.jsonl", text), chunk_bytes=size))
    assert good == {1: {"a": "é\u2028x"}, 4: {"a": 2}, 5: {"a": 3}}
    assert not bad


def test_one_lines_fault_never_makes_up_for_anothers(tmp_path):
    good = ["{}", '{"a":1}', ' {"a":null} ']
    wrong = ["", " ", "null", "{}{}", "{} null", "null null", "{} null null {}", "{} null null {} null null {}"]
    halves = ['{"a":', "}", "1}", '{"a":[', "]}", '{"a":"', '"}', '{"a":{}']
    rng = random.Random(0)
    for _ in range(3000):
        text = "".join(
            rng.choice(rng.choice([good, wrong, halves])) + rng.choice(["\n", "\n", "\n", "\r\n", "\r", ""])
            for _ in range(rng.randint(1, 4))
        )
        expected = {number: one_object(line) for number, line in enumerate(text.splitlines(), 1) if line.strip()}
        parsed, bad = outcome(read_jsonl(write(tmp_path / "a.jsonl", text), chunk_bytes=10_000))
        assert parsed | dict.fromkeys(bad) == expected, text


def one_object(line):
    try:
        return json.loads(line)
    except ValueError:
        return None


def test_numbers_come_back_as_python_wrote_them(tmp_path):
    written = [{"n": n} for n in [2**64, -(2**63) - 1, 10**40, 1.0, 1, True, 0.1, -0.0, math.inf, -math.inf, math.nan]]
    path = write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, written)))
    assert repr(records(read_jsonl(path))) == repr(written)


@pytest.mark.parametrize("size", [None, 5, 10_000])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"a": 1', "invalid JSON at character"),
        (b'{"a": 1} {"a": 2}', "one whole object on each line"),
        (b"[1, 2]", "a JSON array, not an object"),
        (b"null", "not an object"),
        (b'{"a": "\\ud83d"}', "half of a surrogate pair"),
        (b'{"a": "caf\xe9"}', "encoding="),
        (nested(257).encode(), "limit of 256"),
    ],
)
def test_a_bad_line_is_rejected_with_its_place_and_reading_goes_on(tmp_path, size, line, cause):
    path = write(tmp_path / "a.jsonl", b'{"a": 1}\n\n' + line + b'\n{"a": 4}\n')
    good, bad = outcome(read_jsonl(path, chunk_bytes=size))
    assert good == {1: {"a": 1}, 4: {"a": 4}}
    assert list(bad) == [3]
    assert cause in bad[3][0]
    assert bad[3][1] == line.decode(errors="backslashreplace")


def test_an_object_spread_over_lines_is_not_one_record(tmp_path):
    good, bad = outcome(read_jsonl(write(tmp_path / "a.jsonl", '{\n"a": 1\n}\n'), chunk_bytes=100))
    assert (good, list(bad)) == ({}, [1, 2, 3])


@pytest.mark.parametrize("limit", [1, 3, 7, 8, 256, 400])
def test_the_limit_on_nesting_is_exact_and_adjustable(tmp_path, limit):
    within = nested(limit) if limit > 1 else '{"a": 1}'
    good, bad = outcome(read_jsonl(write(tmp_path / "a.jsonl", f"{within}\n{nested(limit + 1)}"), max_depth=limit))
    assert good == {1: json.loads(within)}
    assert "max_depth=" in bad[2][0]


def test_places_are_right_in_files_that_share_a_chunk(tmp_path):
    for name, text in {"a": '{"n": 1}\n{"n": 2}\nx', "b": "", "c": 'y\n\n{"n": 3}'}.items():
        write(tmp_path / f"{name}.jsonl", text)
    [block] = blocks(read_jsonl(tmp_path, chunk_bytes=1000))
    a, c = str(tmp_path / "a.jsonl"), str(tmp_path / "c.jsonl")
    assert [block.place(i) for i in range(3)] == [(a, 1), (a, 2), (c, 3)]
    assert [(bad.file, bad.line) for bad in block.bad] == [(a, 3), (c, 1)]
    assert block.origins[1] < block.bad[0].origin < block.bad[1].origin < block.origins[2]


def test_a_table_keeps_keys_that_appear_late(tmp_path):
    [block] = blocks(read_jsonl(write(tmp_path / "a.jsonl", '{"a": 1}\n{"a": 2.5, "b": "x"}'), chunk_bytes=100))
    assert block.table().to_pylist() == [{"a": 1, "b": None}, {"a": 2.5, "b": "x"}]


def test_a_table_rounds_no_large_int(tmp_path):
    path = write(tmp_path / "a.jsonl", f'{{"a": {2**60 + 1}}}\n{{"a": 2.5}}')
    [block] = blocks(read_jsonl(path, chunk_bytes=100))
    with pytest.raises(Exception, match=r"a\.jsonl, line 2"):
        block.table()
