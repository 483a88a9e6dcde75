"""How many records `skip_errors` lets a pipe reject."""

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_pipeplugin.data.block import RecordError, Rejected

_REMEDY = "Fix the records or the function, or raise the limit"


@dataclass(frozen=True)
class Limit:
    """The limit of one flow, which may hold only a part of the pipe or of its records."""

    value: float | None = None
    skipping: bool = False  # by this limit, or by that of a pipe which mixes this one
    whole: bool = True  # the flow sees all rejections and all records, so it can judge a fraction

    def check_count(self, rejected: int, latest: Sequence[Rejected]) -> None:
        if self.value is None or 0 < self.value < 1 or rejected <= self.value:
            return
        first_past = latest[int(self.value) - rejected]
        raise RecordError(f"More records were rejected than skip_errors({self.value}) allows. {_REMEDY}. {first_past}")

    def check_fraction(self, rejected: int, read: int) -> None:
        if self.whole and self.value and self.value < 1 and rejected and rejected / max(read, 1) > self.value:
            raise RecordError(
                f"{rejected} of {read} records were rejected, more than skip_errors({self.value}) allows. {_REMEDY}"
            )
