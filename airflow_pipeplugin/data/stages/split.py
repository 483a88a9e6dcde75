"""Keeps the records whose key hashes into a range."""

from __future__ import annotations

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

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(share < 0 for share in self.shares.values()) or not math.isclose(sum(self.shares.values()), 1):
            raise ValueError(f"split: the shares must be fractions that add up to 1, not {dict(self.shares)}")

    def apply(self, rows: Rows, fn: Function) -> Rows:
        low, high = self._bounds()
        hashes, picks = self.hashes(rows, fn)
        return rows.select([pick for pick, value in zip(picks, hashes, strict=True) if low <= value < high])

    def _bounds(self) -> tuple[bytes, bytes]:
        names = sorted(self.shares)  # so that the order in which they are written moves no record
        ends = [0.0, *accumulate(self.shares[name] for name in names)]
        start = names.index(self.part)
        low, high = (_hash_at(end / ends[-1]) for end in ends[start : start + 2])
        return low, high


def _hash_at(fraction: float) -> bytes:
    return b"\xff" * 17 if fraction >= 1 else int(fraction * 2**64).to_bytes(8)
