"""One JSON object a line."""

import json
from dataclasses import dataclass
from functools import cache
from types import GenericAlias
from typing import Any

import msgspec
from msgspec.json import Decoder

from airflow_pipeplugin.data.block import Block, Locate, Record
from airflow_pipeplugin.data.sources.decoding import bad_byte
from airflow_pipeplugin.data.sources.folders import JSONL
from airflow_pipeplugin.data.sources.lines import count_lone_returns
from airflow_pipeplugin.data.sources.textual import TextualSource, reject

MAX_DEPTH = 256
USUAL_DEPTH = 7
_ONE_A_LINE = "JSONL holds one whole object on each line, with no array around them and no commas between"
_TWO_NULLS = b"null\nnull\n"


@dataclass(frozen=True, kw_only=True)
class Jsonl(TextualSource):
    name = "read_jsonl"
    suffixes = JSONL

    max_depth: int = MAX_DEPTH

    def parse(self, data: bytes, header: None, locate: Locate) -> Block:
        depth = min(self.max_depth, USUAL_DEPTH)
        if len(data) <= self.max_record_bytes and (records := _all_at_once(data, depth)):
            return Block(records, range(len(records)), locate)
        return self._parse_each(self.lines(data, locate), depth, locate)

    def _parse_each(self, lines: list[bytes], depth: int, locate: Locate) -> Block:
        decoded = map(_shallow_decoder(depth).decode, lines)
        records: list[Record] = []
        block = Block(records, range(len(lines)), locate)
        missing: set[int] = set()
        while (number := _extend_until_error(records, decoded) + len(missing)) < len(lines):
            line = lines[number]
            try:
                if (record := self._parse_unusual(line)) is not None:
                    records.append(record)
                    continue
            except UnicodeDecodeError as error:
                block.bad.append(reject(locate, number, bad_byte(error, self.encoding), line))
            except ValueError as error:
                block.bad.append(reject(locate, number, str(error), line))
            missing.add(number)
        if missing:
            block.origins = [number for number in block.origins if number not in missing]
        return block

    def _parse_unusual(self, line: bytes) -> Record | None:
        """A line that is blank, deep or wrong, or holds NaN or Infinity as Python writes them."""
        text = line.decode().removeprefix("\ufeff")  # joined files keep their byte-order marks
        if not text.strip():
            return None
        too_deep = f"the record is nested deeper than the limit of {self.max_depth}. Flatten it, or raise max_depth="
        try:
            record = json.loads(text)
            if text.count("{") + text.count("[") > self.max_depth and _depth(record) > self.max_depth:
                raise ValueError(too_deep)
            if "\\ud" in text or "\\uD" in text:
                json.dumps(record, ensure_ascii=False).encode()
        except RecursionError:
            raise ValueError(too_deep) from None
        except json.JSONDecodeError as error:
            raise ValueError(f"invalid JSON at character {error.pos + 1} ({error.msg}). {_ONE_A_LINE}") from None
        except UnicodeEncodeError as error:
            half = error.object[error.start]
            raise ValueError(f"{half!a} is half of a surrogate pair, which is not text and cannot be stored") from None
        if not isinstance(record, dict):
            raise ValueError(f"the line holds a JSON {_KINDS.get(type(record), 'value')}, not an object. {_ONE_A_LINE}")
        return record


_KINDS: dict[type, str] = {list: "array", str: "string", int: "number", float: "number"}


@cache
def _shallow_decoder(depth: int, *, or_null: bool = False) -> Decoder[Any]:
    """Takes only objects up to this depth, which checks the limit on nesting at no cost for nearly all records."""
    scalar: Any = None | bool | int | float | str
    value: Any = scalar
    for _ in range(depth - 1):
        value = scalar | GenericAlias(list, value) | GenericAlias(dict, (str, value))
    record = GenericAlias(dict, (str, value))
    return Decoder(record | None if or_null else record)


def _all_at_once(data: bytes, depth: int) -> list[Record] | None:
    """The records, if each line holds just one. One call is about a third quicker than one for each line.

    msgspec pays no heed to line ends, so we put two nulls after each. No value can hold those, and so none can span
    lines. A blank line makes four in a row, of which one stands where a record should.
    """
    if count_lone_returns(data):
        return None
    marked = data.replace(b"\n", b"\n" + _TWO_NULLS)
    ends = (len(marked) - len(data)) // len(_TWO_NULLS)
    try:
        values = _shallow_decoder(depth, or_null=True).decode_lines(marked)
    except msgspec.DecodeError, UnicodeDecodeError:
        return None
    records = values[::3]
    is_one_a_line = len(values) == 3 * ends + (not data.endswith(b"\n")) and None not in records
    return records if is_one_a_line else None


def _extend_until_error(records: list[Record], decoded: map[Record]) -> int:
    try:  # noqa: SIM105 - this runs for every blank line, and contextlib.suppress is slow
        records.extend(decoded)
    except msgspec.DecodeError, UnicodeDecodeError:
        pass
    return len(records)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, (dict, list))]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth
