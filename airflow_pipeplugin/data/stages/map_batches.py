"""The stage that calls the user's function on columns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from airflow_pipeplugin.data.columns import Data, concat, to_columns
from airflow_pipeplugin.data.stages.base import Function, require_count
from airflow_pipeplugin.data.stages.functions import Calling, Made

if TYPE_CHECKING:
    from airflow_pipeplugin.data.stages.rows import Rows


@dataclass(frozen=True)
class MapBatches(Calling):
    name = "map_batches"
    size: int | None = field(default=None, kw_only=True)
    format: str = field(default="dict", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size is not None:
            require_count(self.size, "map_batches: size")
        if self.format not in ("dict", "arrow"):
            raise ValueError(f"map_batches: format is 'dict' or 'arrow', not {self.format!r}")

    def grain(self, records: int) -> int:
        return self.size or records

    def call(self, rows: Rows, fn: Function) -> Made:
        results: list[Data] = []
        picks: list[int] = []
        for span in _spans(range(len(rows)), self.grain(len(rows))):
            if not self._call(rows, fn, span, results, picks):
                break
        return concat(results), picks

    def _call(self, rows: Rows, fn: Function, span: range, results: list[Data], picks: list[int]) -> bool:
        """Add one call's records to `results`. Returns whether to go on."""
        try:
            batch = rows.table(span) if self.format == "arrow" else to_columns(rows.data[span.start : span.stop])
            result = _as_data(fn(batch))
        except Exception as error:
            if len(span) > 1 and rows.may_skip(error):  # halve the batch until the bad records stand alone
                return all(self._call(rows, fn, half, results, picks) for half in _spans(span, (len(span) + 1) // 2))
            return rows.fail(span.start, error, count=len(span))
        results.append(result)
        picks.extend(span if len(result) == len(span) else [span.start] * len(result))
        return True


def _spans(whole: range, size: int) -> Iterator[range]:
    return (whole[start : start + size] for start in range(0, len(whole), size))


def _as_data(result: Any) -> Data:
    if isinstance(result, (list, Iterator)):
        return list(result)
    if isinstance(result, Mapping):
        columns = {name: _as_values(name, column) for name, column in result.items()}
        lengths = {name: len(values) for name, values in columns.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the function returned columns of different lengths: {lengths}")
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    if hasattr(result, "__arrow_c_stream__"):
        import pyarrow as pa

        return result if isinstance(result, pa.Table) else pa.RecordBatchReader.from_stream(result).read_all()
    raise TypeError(f"the function returned a {type(result).__name__}; return a dict of columns or an Arrow table")


def _as_values(name: str, column: Any) -> list[Any]:
    if hasattr(column, "to_pylist"):
        return list(column.to_pylist())
    # `tolist` would turn numpy's nanosecond times into plain numbers.
    if getattr(column, "ndim", None) == 1 and getattr(column.dtype, "kind", "") not in ("M", "m"):
        return list(column.tolist())
    if isinstance(column, (str, bytes, Mapping)) or not hasattr(column, "__len__"):
        raise TypeError(f"column {name!r} is one {type(column).__name__}; return a value for each record")
    return list(column)
