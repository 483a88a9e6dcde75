"""Keeps the records whose key hashes into a range."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING

from airflow_pipeplugin.data.stages.base import Function
from airflow_pipeplugin.data.stages.keys import Keyed

if TYPE_CHECKING:
    from airflow_pipeplugin.data.stages.rows import Rows


@dataclass(frozen=True)
class Split(Keyed):
    name = "split"
    part: str = field(kw_only=True)
    shares: Mapping[str, float] = field(kw_only=True)
    depth: int = field(default=0, kw_only=True)  # how many splits come before it

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(share < 0 for share in self.shares.values()) or not math.isclose(sum(self.shares.values()), 1):
            raise ValueError(f"split: the shares must be fractions that add up to 1, not {dict(self.shares)}")

    def apply(self, rows: Rows, fn: Function) -> Rows:
        from xxhash import xxh3_64_intdigest

        names = sorted(self.shares)  # so that the order in which they are written moves no record
        ends = [0.0, *accumulate(self.shares[name] for name in names)]
        start = names.index(self.part)
        low, high = (int(end / ends[-1] * 2**64) for end in ends[start : start + 2])
        # A share that is split again must not meet the same numbers, as it holds only a range of them.
        salt = xxh3_64_intdigest(repr((names, self.depth)).encode())
        hashes, picks = self.hashes(rows, fn)
        numbers = (xxh3_64_intdigest(value, salt) for value in hashes)
        return rows.select([pick for pick, number in zip(picks, numbers, strict=True) if low <= number < high])
