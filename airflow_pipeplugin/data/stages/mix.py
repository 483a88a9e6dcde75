"""The source that draws its records from other pipes."""

import math
from collections.abc import Sequence, ValuesView
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from airflow_pipeplugin.data.pipe import Pipe


@dataclass(frozen=True)
class Mix:
    name: ClassVar[str] = "mix"
    pipes: Sequence[Pipe]
    weights: Sequence[float] | None = field(default=None, kw_only=True)
    until: str = field(default="all", kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.pipes, (Sequence, ValuesView)) or not self.pipes:
            raise TypeError(f"mix takes a list of one or more pipes, not {self.pipes!r:.80}")
        for pipe in self.pipes:
            if not hasattr(pipe, "stages") or pipe.sink is not None:
                raise TypeError(f"mix takes pipes that have no sink, not {pipe!r:.80}")
        object.__setattr__(self, "pipes", tuple(self.pipes))
        if self.until not in ("all", "first"):
            raise ValueError(f"mix: until is 'all' or 'first', not {self.until!r}")
        if self.until == "first" and any(pipe.remembers for pipe in self.pipes):
            raise ValueError(
                "mix(until='first') cannot have only_new or across_runs before it: later runs would skip records "
                "that it never gave. Move it to a following task"
            )
        if self.weights is None:
            return
        object.__setattr__(self, "weights", tuple(self.weights))
        if len(self.weights) != len(self.pipes):
            raise ValueError(f"mix has {len(self.pipes)} pipes but {len(self.weights)} weights; give one for each")
        if not all(0 <= weight < math.inf for weight in self.weights) or not any(self.weights):
            raise ValueError(f"mix: weights must be zero or more, and not all zero: {list(self.weights)}")

    @property
    def paths(self) -> tuple[Any, ...]:
        return tuple(path for pipe in self.pipes for path in pipe.source_paths())
