import csv
import io
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_pipeplugin import read_csv
from airflow_pipeplugin.data.block import RecordError
from airflow_pipeplugin.data.sources.csv import borders
from airflow_pipeplugin.data.sources.csv.dialect import Dialect
from tests.data.sources.helpers import CHUNK_SIZES, blocks, open_chunks, outcome, records, write

CLEAN = [{"name": "Zoë", "note": "a, b; c"}, {"name": "007", "note": ""}, {"name": "Al", "note": "x"}]


@pytest.fixture
def sheet(tmp_path):
    return lambda text, **options: read_csv(write(tmp_path / "a.csv", text), **options)


@given(
    st.lists(st.tuples(st.text('a,;"\n\ré ', max_size=6), st.text('a,"\n', min_size=1, max_size=4)), max_size=8),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(",;\t|"),
    st.integers(1, 30),
)
def test_what_python_writes_is_read_back_wherever_chunk_borders_fall(tmp_path_factory, rows, quoting, delimiter, size):
    rows = [(left, right + "z") for left, right in rows]
    csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows([("l", "r"), *rows])
    path = write(tmp_path_factory.getbasetemp() / "written.csv", text.getvalue())
    assert records(read_csv(path, chunk_bytes=size)) == [{"l": left, "r": right} for left, right in rows]


@settings(max_examples=300)
@given(st.text('a, ""\n\r', max_size=40), st.integers(1, 12), st.sampled_from(["l,r", "l, r"]))
def test_even_broken_quotes_give_the_same_outcome_for_any_chunks(tmp_path_factory, text, size, header):
    path = write(tmp_path_factory.getbasetemp() / "broken.csv", header + "\nx,y\n" + text)
    options = {"delimiter": ","}
    assert outcome(read_csv(path, chunk_bytes=size, **options)) == outcome(read_csv(path, chunk_bytes=99, **options))


@settings(max_examples=500)
@given(st.text('a,""\n', max_size=30), st.integers(0, 30))
def test_a_search_for_a_border_may_begin_anywhere(text, start):
    data, dialect = bytearray(text.encode()), Dialect(",", quoted=True)
    assert borders._search(data, start, dialect) in (0, borders._search(data, 0, dialect))


@settings(max_examples=500)
@given(
    st.lists(
        st.sampled_from(["a", ",", ",", '"', '""', '"a,\n"', "\n", "\r\n", "\r", " ", "\ufeff", "\0"]), max_size=12
    ),
    st.sampled_from(["l\nx\n", "l,r\nx,y\n"]),
    st.sampled_from([3, 99]),
    st.booleans(),
)
def test_parsing_straight_to_arrow_gives_the_same_outcome(tmp_path_factory, parts, top, size, quoted):
    path = write(tmp_path_factory.getbasetemp() / "arrow.csv", top + "x" * (top[1] != ",") + "".join(parts))
    pipe = read_csv(path, skip_rows=1, names=top.split()[0].split(","), delimiter=",", quoted=quoted, chunk_bytes=size)
    assert outcome(pipe, arrow=True) == outcome(pipe)


def test_an_ordinary_file_is_parsed_straight_to_arrow(sheet):
    [block] = blocks(sheet('a,b\n"x\n""y""",NA\n\n5" nail,\n', chunk_bytes=99), arrow=True)
    assert block.data.to_pylist() == [{"a": 'x\n"y"', "b": "NA"}, {"a": '5" nail', "b": ""}]
    assert block.place(1).line == 5


def test_a_large_file_with_quoted_newlines_and_stray_quotes_is_cut_into_many_pieces(sheet):
    pipe = sheet("size,note\n" + '5" nail,"first\n""second"",\nthird"\n' * 3000)
    chunks = open_chunks(pipe)
    assert chunks.seekable
    assert len(chunks) > 100
    assert records(pipe) == [{"size": '5" nail', "note": 'first\n"second",\nthird'}] * 3000


@pytest.mark.parametrize("size", [None, 3, 1000])
@pytest.mark.parametrize(
    "text",
    [
        'name,note\nZoë,"a, b; c"\n007,\nAl,x',
        '\ufeffname,note\r\nZoë,"a, b; c"\r\n007,\r\nAl,x\r\n',
        'name,note\rZoë,"a, b; c"\r007,\rAl,x\r',
        'name;note\nZoë;"a, b; c"\n007;\nAl;x\n',
        "name\tnote\nZoë\ta, b; c\n007\t\nAl\tx\n",
        "name|note\nZoë|a, b; c\n007|\nAl|x\n",
        '\n,\nname,note\n\nZoë,"a, b; c"\n  \n,\n007,\nAl,x\n\n,,,\n',
        'name,note,,\nZoë,"a, b; c",,\n007,,,\nAl,x,,\n',
        'name, note\nZoë, "a, b; c"\n007, \nAl, x\n',
        'name ,note \nZoë,"a, b; c",\n007,,\nAl,x,\n',
        '"name";"note"\n"Zoë";"a, b; c"\n"007";""\n"Al";"x"\n',
    ],
)
def test_files_as_people_save_them_give_the_clean_result(sheet, text, size):
    assert records(sheet(text, chunk_bytes=size)) == CLEAN


@pytest.mark.parametrize(
    "title", ["Report", "Report,", "Report,,", "Report\nMarch\n", "sep=,", "Tom, Al, and Zoë", "Notes, March"]
)
def test_a_title_gives_a_message_that_names_skip_rows(sheet, title):
    text = title + '\nname,note\nZoë,"a, b; c"\n007,\nAl,x\n'
    with pytest.raises(RecordError, match=r"a\.csv, line 1: .*skip_rows="):
        records(sheet(text))
    assert records(sheet(text, skip_rows=title.count("\n") + 1)) == CLEAN


def test_a_title_above_semicolons_is_not_read_as_one_column(sheet):
    with pytest.raises(RecordError, match=r"';'.*skip_rows=.*delimiter="):
        records(sheet("Report\na;b\n1;2\n"))


def test_a_padded_title_above_decimal_commas_names_the_real_delimiter(sheet):
    with pytest.raises(RecordError, match=r"have 3, separated by ';'.*skip_rows="):
        records(sheet("Report;;\nid;item;price\n" + "1;nail;0,5\n" * 9))


def test_a_delimiter_that_is_in_doubt_must_be_named(sheet):
    text = "item;price, EUR\nnail;1,5\n"
    with pytest.raises(RecordError, match="delimiter=';'"):
        records(sheet(text))
    assert records(sheet(text, delimiter=";")) == [{"item": "nail", "price, EUR": "1,5"}]


def test_the_extension_tsv_settles_a_doubt(tmp_path):
    assert records(read_csv(write(tmp_path / "a.TSV", "id\tlast, first\n1\tNg, Al\n"))) == [
        {"id": "1", "last, first": "Ng, Al"}
    ]


def test_the_rows_settle_which_delimiter_the_header_uses(sheet):
    assert records(sheet("item;price, EUR\nnail;2\n")) == [{"item": "nail", "price, EUR": "2"}]


def test_one_column_may_hold_other_delimiters(sheet):
    assert records(sheet('text\na;b\nc\nd\n""\n')) == [{"text": text} for text in ["a;b", "c", "d", ""]]


def test_a_repeated_column_name_is_refused(sheet):
    with pytest.raises(RecordError, match="names 'a' 2 times"):
        records(sheet("a,a\n1,2\n"))


def test_merged_headings_above_the_header_are_not_taken_for_it(sheet):
    with pytest.raises(RecordError, match=r"column 2 has no name.*skip_rows="):
        records(sheet("Who,,Scores\nfirst,last,points\nAl,Ng,3\n"))


def test_an_index_column_without_a_name_is_kept(sheet):
    assert records(sheet(",a\n0,x\n")) == [{"": "0", "a": "x"}]


@pytest.mark.parametrize("text", ["", "\n", "a,b", "a,b\r\n", "\ufeff"])
def test_empty_and_header_only_files_have_no_records(sheet, text):
    assert records(sheet(text)) == []


def test_names_stand_in_for_a_header(sheet):
    assert records(sheet("1;2\n3;4\n", names=["a", "b"])) == [{"a": "1", "b": "2"}, {"a": "3", "b": "4"}]


def test_quotes_may_be_plain_text(sheet):
    pipe = sheet('a\tb\n"Hi" he said\t"\n', quoted=False, chunk_bytes=2)
    assert records(pipe) == [{"a": '"Hi" he said', "b": '"'}]


def test_a_cell_may_be_larger_than_pythons_own_limit(sheet):
    assert records(sheet("a,b\n" + "x" * 2_000_000 + ",1\n")) == [{"a": "x" * 2_000_000, "b": "1"}]


def test_types_convert_cells_and_empty_ones_become_none(sheet):
    types = {"i": int, "f": float, "b": bool, "d": Decimal, "s": str}
    good, bad = outcome(sheet("i,f,b,d,s\n1,2.5,False,0.1,\n,,,,x\n1.5,1,1,1,\n1,1,maybe,1,\n", types=types))
    assert good == {
        2: {"i": 1, "f": 2.5, "b": False, "d": Decimal("0.1"), "s": ""},
        3: {"i": None, "f": None, "b": None, "d": None, "s": "x"},
    }
    assert "column 'i' holds '1.5', which int cannot read" in bad[4][0]
    assert "column 'b' holds 'maybe'" in bad[5][0]


def test_types_for_a_missing_column_are_refused(sheet):
    with pytest.raises(RecordError, match=r"types= names 'c', but the columns are \['a', 'b'\]"):
        records(sheet("a,b\n1,2\n", types={"c": int}))


@pytest.mark.parametrize("size", CHUNK_SIZES)
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"1", "has 1 cell, but the header has 2"),
        (b"1,2,3", "has 3 cells, but the header has 2"),
        (b'"open,2', "quote that is not closed"),
        (b'"Hi" he said,2', "quoted=False"),
        (b"caf\xe9,2", "encoding="),
    ],
)
def test_a_bad_row_is_rejected_with_its_line_and_reading_goes_on(sheet, row, cause, size):
    good, bad = outcome(sheet(b'a,b\n"x\ny",1\n' + row + b'\nz,5\n"q",6\nlast,7\n', chunk_bytes=size))
    assert {line: record["b"] for line, record in good.items()} == {2: "1", 5: "5", 6: "6", 7: "7"}
    assert list(bad) == [4]
    assert cause in bad[4][0]
    assert bad[4][1] == row.decode(errors="backslashreplace")
